"""The `generation` part of the summary, which is also its JSON. Times are microseconds; unknown is None."""

from msgspec import Struct

from layerscope.analysis.network_summary import Latency
from layerscope.analysis.stacks.summary import TimePart


class RequestSummary(Struct, kw_only=True):
    start_us: float
    """Since the network's first request began."""
    duration_us: float
    sequences: int
    prompt_tokens: int
    generated_tokens: int
    first_token_us: float | None
    per_token_us: float | None
    """The median."""


class OutsidePart(Struct, kw_only=True):
    name: str
    mean_us: float
    """Per token."""
    share: float
    """Of the time per token."""


class ContextRange(Struct, kw_only=True):
    """The decode steps whose context has so many tokens."""

    min_context: int
    max_context: int
    steps: int
    per_token_us: float | None
    """The median."""
    attention_share: float | None
    """Of the layers' time, in the profiled steps."""
    cache_bytes: int | None
    """The largest."""


class Generation(Struct, kw_only=True):
    """A call for a batch of prompts is one request. Its steps each give one token to every sequence."""

    network: str
    """The network's label."""
    requests: int
    sequences: int
    most_at_once: int
    """The most requests that were under way at one time."""
    prompt_tokens: int
    generated_tokens: int
    first_token: Latency | None
    """The time from the start of a request to its first token."""
    per_token: Latency | None
    """From each token of a request until its next."""
    prefill_tokens_per_s: float | None
    decode_tokens_per_s: float | None
    """These two are a request's own rates, over all its sequences."""
    total_tokens_per_s: float | None
    """All the generated tokens, over the time in which any request was under way."""
    model_us: float | None
    outside_us: float | None
    """These two are means, which add up to the mean of `per_token`."""
    outside: list[OutsidePart]
    """What `outside_us` is spent on, largest first."""
    outside_functions: list[TimePart] = []
    """From stack samples: the functions that run between decode steps, with their time per step."""
    tokenising_us: float | None
    """Per request, before its first token and after its last."""
    macs_per_token: int | None
    bytes_per_token: int | None
    """These two are for one decode step, at the mean length of the context."""
    bytes_per_s: float | None
    """`bytes_per_token` over `model_us`."""
    uses_cache: bool | None
    copies_cache: bool
    """Whether each step writes a whole new cache."""
    prompt_logits: float | None
    """The fraction of the prompts' positions that logits were computed for."""
    by_context: list[ContextRange]
    """For the most common batch size."""
    request_list: list[RequestSummary]
    """The first 1,000 requests."""
    notes: tuple[str, ...]
