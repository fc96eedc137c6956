"""Summarises the requests of a network that generates."""

from collections.abc import Iterator

import numpy as np
from msgspec.structs import replace

from layerscope.analysis.generation.decode_work import DecodeWork
from layerscope.analysis.generation.requests import FIRST, Steps
from layerscope.analysis.generation.summary import ContextRange, Generation, OutsidePart, RequestSummary
from layerscope.analysis.generation.token_times import Activities, Requests, Tokens, time_tokens
from layerscope.analysis.layer_summaries import microseconds
from layerscope.analysis.network_summary import NetworkSummary
from layerscope.analysis.networks import latency_of
from layerscope.analysis.runs import Runs
from layerscope.analysis.stacks.functions import split_time
from layerscope.analysis.stacks.sampled_time import SampledTime
from layerscope.analysis.stacks.summary import TimePart
from layerscope.records.capture_data import CaptureData
from layerscope.records.generation import UNKNOWN_COUNT, Activity
from layerscope.records.lookup import Column, find, group_rows
from layerscope.records.nesting import covered_time

OTHER_WORK, OTHER_REQUESTS = "other", "other requests"

_MOST_LISTED_REQUESTS = 1000
_NEGLIGIBLE = 0.01
"""A profiled step is as good as a plain one if profiling took at most this much of it."""
_MOST_FUNCTIONS, _FEWEST_SAMPLES = 5, 10
_MOST_CONTEXT_RANGES, _FEWEST_STEPS_IN_A_RANGE = 5, 12
_PLAIN, _DISTURBED, _PROFILED, _WARMUP, _PROFILED_WARMUP = range(5)
"""How good a step is as a sample of the program's usual speed, best first."""
_CAVEATS = {
    _DISTURBED: "ran beside layerscope's own work",
    _PROFILED: "ran under the layer profiler",
    _WARMUP: "were the model's first, which also set things up",
    _PROFILED_WARMUP: "were the model's first, and ran under the layer profiler",
}


def summarise_generation(capture: CaptureData, runs: Runs, network: NetworkSummary) -> Generation | None:
    if not (steps := runs.steps):
        return None
    rows, activities = steps.rows, Activities(capture.activities)
    quality = _quality(steps, runs, capture.networks[rows["network"][0]].most_profiling_ns)
    requests, tokens = time_tokens(capture, steps, activities)
    request_quality = np.zeros(len(requests.start), np.int64)
    np.maximum.at(request_quality, steps.request[~steps.is_decode], quality[~steps.is_decode])
    answered, first_caveat = _best(request_quality, np.isfinite(requests.first_token_ns))
    usual, token_caveat = _best(quality[tokens.step], np.ones(len(tokens.step), bool))
    step, time_ns, gain = tokens.step[usual], tokens.time_ns[usual], tokens.gain[usual]
    model_us = float((rows["duration"][step] / gain).mean()) / 1000 if len(step) else None
    per_token = latency_of(time_ns / gain)
    decodes = rows[steps.is_decode]
    alike = steps.is_decode & (rows["sequences"] == (np.bincount(decodes["sequences"], minlength=1).argmax()))
    work = _decode_work(capture, runs, steps, alike, network)
    context = float(rows["context"][alike].mean()) if work else 0.0
    bytes_per_token = work.total_at(work.bytes, context) if work else None
    alike_ns = rows["duration"][step[alike[step]]]
    busy_ns = covered_time(requests.start, requests.end - requests.start)
    return Generation(
        network=network.label,
        requests=len(requests.start),
        sequences=int(requests.sequences.sum()),
        most_at_once=_most_at_once(requests),
        prompt_tokens=int(requests.prompt_tokens.sum()),
        generated_tokens=int(requests.generated_tokens.sum()),
        first_token=latency_of(requests.first_token_ns[answered]),
        per_token=per_token,
        prefill_tokens_per_s=_per_second(
            requests.prompt_tokens[answered].sum(), requests.first_token_ns[answered].sum()
        ),
        decode_tokens_per_s=_per_second(
            float(gain @ requests.tokens_per_gain[steps.request[step]]), time_ns.sum()
        ),
        total_tokens_per_s=_per_second(requests.generated_tokens.sum(), busy_ns),
        model_us=model_us,
        outside_us=max(per_token.mean_us - model_us, 0.0) if per_token and model_us is not None else None,
        outside=_outside(steps, tokens, usual, activities),
        tokenising_us=_tokenising_us(steps, tokens, activities, len(requests.start)),
        macs_per_token=work.total_at(work.macs, context) if work else None,
        bytes_per_token=bytes_per_token,
        bytes_per_s=_per_second(bytes_per_token or 0, alike_ns.mean()) if len(alike_ns) else None,
        uses_cache=steps.uses_cache,
        copies_cache=bool(decodes["copies_cache"].any()),
        prompt_logits=_prompt_logits(steps),
        by_context=list(_by_context(steps, alike, step, time_ns / gain, work)),
        request_list=list(_listed(steps, requests, tokens)),
        notes=tuple(
            f"The only {what} that could be timed {caveat}, so that time may be high. Record more requests."
            for what, caveat in (("first tokens", first_caveat), ("later tokens", token_caveat))
            if caveat
        ),
    )


def functions_between_steps(capture: CaptureData, steps: Steps, sampled: SampledTime) -> list[TimePart]:
    """For requests that run one at a time. It names the work of a loop that has no hook of ours."""
    follows = np.flatnonzero(steps.is_decode & (steps.previous != FIRST))
    before = steps.rows[steps.previous[follows]]
    if not len(follows):
        return []
    split = split_time(
        capture, sampled.during(before["start"] + before["duration"], steps.rows["start"][follows])
    )
    if split.samples < _FEWEST_SAMPLES:
        return []
    return [replace(each, time_us=each.time_us / len(follows)) for each in split.functions[:_MOST_FUNCTIONS]]


def _quality(steps: Steps, runs: Runs, most_profiling_ns: int | None) -> Column:
    numbers, every = steps.rows["inference"], runs.every
    is_warmup, is_slowed = (
        np.isin(numbers, every["number"][each]) for each in (runs.is_warmup, every["profiled"])
    )
    if most_profiling_ns is not None:  # The first run is slow for other reasons.
        is_light = most_profiling_ns <= _NEGLIGIBLE * steps.rows["duration"]
        is_slowed &= ~is_light | (steps.rows["start"] == runs.network_start)
    is_disturbed = np.isin(numbers, runs.disturbed["number"])
    return np.select(
        [is_warmup & is_slowed, is_warmup, is_disturbed, is_slowed],
        [_PROFILED_WARMUP, _WARMUP, _DISTURBED, _PROFILED],
        _PLAIN,
    )


def _best(quality: Column, is_known: Column) -> tuple[Column, str | None]:
    """The positions of the best samples, and what is wrong with them."""
    best = int(quality[is_known].min()) if is_known.any() else _PLAIN
    return np.flatnonzero(is_known & (quality == best)), _CAVEATS.get(best)


def _per_second(count: float, time_ns: float) -> float | None:
    return float(count / time_ns * 1e9) if count and time_ns > 0 else None


def _most_at_once(requests: Requests) -> int:
    ended = np.searchsorted(np.sort(requests.end), np.sort(requests.start), "right")
    return max(int((np.arange(1, len(ended) + 1) - ended).max()), 1)


def _outside(steps: Steps, tokens: Tokens, usual: Column, activities: Activities) -> list[OutsidePart]:
    rows, gain, begin, end = (
        steps.rows[tokens.step[usual]],
        tokens.gain[usual],
        tokens.begin[usual],
        tokens.end[usual],
    )
    if not (whole := float((tokens.time_ns[usual] / gain).sum())):
        return []
    spent = {
        each.name.lower().replace("_", " "): activities.spent_ns(each, rows["track"], begin, end)
        for each in Activity
        if each != Activity.LAYERSCOPE
    }
    left = np.maximum(tokens.time_ns[usual] - rows["duration"] - sum(spent.values()), 0)
    # A program that takes its requests in turn makes each token wait for the passes of the others.
    passes = steps.rows[np.unique(steps.rows["inference"], return_index=True)[1]]
    passes = passes[np.argsort(passes["start"], kind="stable")]
    so_far = np.append(0, np.cumsum(passes["duration"]))
    first, last = (np.searchsorted(passes["start"], each) for each in (begin, rows["start"]))
    spent[OTHER_REQUESTS] = np.clip(so_far[last] - so_far[first], 0, left)
    spent[OTHER_WORK] = left - spent[OTHER_REQUESTS]
    totals = {name: float((times / gain).sum()) for name, times in spent.items()}
    return [
        OutsidePart(name=name, mean_us=total / len(gain) / 1000, share=min(total / whole, 1.0))
        for name, total in sorted(totals.items(), key=lambda each: -each[1])
        if total
    ]


def _tokenising_us(steps: Steps, tokens: Tokens, activities: Activities, requests: int) -> float | None:
    rows = activities.rows
    whole = activities.own_ns[
        (rows["activity"] == Activity.TOKENISING) & np.isin(rows["track"], steps.rows["track"])
    ]
    between = activities.spent_ns(
        Activity.TOKENISING, steps.rows["track"][tokens.step], tokens.begin, tokens.end
    )
    return max(float(whole.sum() - between.sum()), 0.0) / requests / 1000 if len(whole) else None


def _prompt_logits(steps: Steps) -> float | None:
    rows = steps.rows[~steps.is_decode & (steps.rows["logits"] != UNKNOWN_COUNT)]
    return float(rows["logits"].sum() / rows["length"].sum()) if rows["length"].any() else None


def _decode_work(
    capture: CaptureData, runs: Runs, steps: Steps, alike: Column, network: NetworkSummary
) -> DecodeWork | None:
    rows = steps.rows[alike]
    # The layers of a pass that serves several requests cannot be shared out among them.
    numbers, counts = np.unique(steps.rows["inference"], return_counts=True)
    executions = capture.executions[capture.executions["network"] == steps.rows["network"][0]]
    usable = np.intersect1d(np.intersect1d(numbers[counts == 1], rows["inference"]), executions["inference"])
    if not len(profiled := runs.every[np.isin(runs.every["number"], usable)]):
        return None
    contexts = rows["context"][find(rows["inference"], profiled["number"])]
    is_warm = np.isin(profiled["number"], runs.profiled["number"])
    return DecodeWork.of(executions, profiled, contexts, is_warm, network.layers, bool(steps.uses_cache))


def _by_context(
    steps: Steps, alike: Column, timed: Column, per_token_ns: Column, work: DecodeWork | None
) -> Iterator[ContextRange]:
    rows, is_timed = steps.rows[alike], alike[timed]
    if not len(rows):
        return
    contexts, times = steps.rows["context"][timed[is_timed]], per_token_ns[is_timed]
    count = min(max(len(np.unique(rows["context"])) // _FEWEST_STEPS_IN_A_RANGE, 1), _MOST_CONTEXT_RANGES)
    beyond_least = rows["context"].astype(np.int64) - rows["context"].min()
    for members in group_rows(beyond_least * count // (beyond_least.max() + 1)):
        least, most = int(rows["context"][members].min()), int(rows["context"][members].max())
        inside, cache_bytes = (
            times[(contexts >= least) & (contexts <= most)],
            int(rows["cache_bytes"][members].max()),
        )
        yield ContextRange(
            min_context=least,
            max_context=most,
            steps=len(members),
            per_token_us=float(np.median(inside)) / 1000 if len(inside) else None,
            attention_share=work.attention_share(least, most) if work else None,
            cache_bytes=None if cache_bytes == UNKNOWN_COUNT else cache_bytes,
        )


def _listed(steps: Steps, requests: Requests, tokens: Tokens) -> Iterator[RequestSummary]:
    owner, times = steps.request[tokens.step], tokens.time_ns / tokens.gain
    medians = {int(owner[at[0]]): np.median(times[at]) for at in group_rows(owner)[:_MOST_LISTED_REQUESTS]}
    for at in range(min(len(requests.start), _MOST_LISTED_REQUESTS)):
        yield RequestSummary(
            start_us=float(requests.start[at] - requests.start.min()) / 1000,
            duration_us=float(requests.end[at] - requests.start[at]) / 1000,
            sequences=int(requests.sequences[at]),
            prompt_tokens=int(requests.prompt_tokens[at]),
            generated_tokens=int(requests.generated_tokens[at]),
            first_token_us=microseconds(requests.first_token_ns[at]),
            per_token_us=microseconds(medians.get(at)),
        )
