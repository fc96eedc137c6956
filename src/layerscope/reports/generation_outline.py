"""What a report says about a network that generates text."""

from collections.abc import Iterator

from layerscope.analysis.generation.summarise import OTHER_WORK
from layerscope.analysis.generation.summary import Generation
from layerscope.analysis.network_summary import Latency
from layerscope.formats.wording import UNKNOWN, duration, percent, plural, quantity, significant
from layerscope.reports.document import Column, Element, Grid, Row
from layerscope.reports.shape_grid import supported_percentiles

_MOST_OUTSIDE_PARTS, _MOST_FUNCTIONS = 5, 3


def generation_facts(generation: Generation) -> list[tuple[str, str]]:
    facts = {
        "Requests": _requests(generation),
        "First token": _times(generation.first_token, "request", generation.prefill_tokens_per_s),
        "Per token": _times(generation.per_token, "step", generation.decode_tokens_per_s),
        "Outside": _outside(generation),
        "Tokenising": f"{duration(generation.tokenising_us)} per request" if generation.tokenising_us else "",
        "Work": _work(generation),
    }
    return [(label, text) for label, text in facts.items() if text]


def context_elements(generation: Generation) -> Iterator[Element]:
    ranges = generation.by_context
    if len(ranges) < 2:
        return
    longest = max(each.per_token_us or 0.0 for each in ranges) or 1.0
    columns: dict[Column, list[str | float]] = {
        Column("Context", "name"): [f"{each.min_context:,}..{each.max_context:,}" for each in ranges],
        Column("Steps"): [f"{each.steps:,}" for each in ranges],
        Column("Per token"): [duration(each.per_token_us) for each in ranges],
        Column("", "bar"): [(each.per_token_us or 0.0) / longest for each in ranges],
        Column("Attention"): [percent(each.attention_share) for each in ranges],
        Column("Cache"): [quantity(each.cache_bytes or None, "B") for each in ranges],
    }
    shown = {column: cells for column, cells in columns.items() if set(cells) != {UNKNOWN}}
    yield Grid(list(shown), [Row(list(cells)) for cells in zip(*shown.values(), strict=True)])


def _requests(generation: Generation) -> str:
    text = f"{generation.requests:,}"
    if generation.sequences > generation.requests:
        text += f" with {plural(generation.sequences, 'sequence')}"
    text += f": {plural(generation.prompt_tokens, 'prompt token')}, {generation.generated_tokens:,} generated"
    if generation.most_at_once > 1 and generation.total_tokens_per_s:
        rate = significant(generation.total_tokens_per_s)
        text += f"; up to {generation.most_at_once:,} at once, {rate} tokens/s in total"
    return text


def _times(latency: Latency | None, noun: str, rate: float | None) -> str:
    if not latency:
        return ""
    tail = ", ".join(f"{name} {duration(time)}" for name, time in supported_percentiles(latency).items())
    text = (
        duration(latency.median_us)
        + f" {'median of' if latency.count > 1 else 'in'} {plural(latency.count, noun)}"
    )
    return text + f" ({tail})" * bool(tail) + (f", {significant(rate)} tokens/s" if rate else "")


def _outside(generation: Generation) -> str:
    if generation.outside_us is None or not generation.per_token or not generation.per_token.mean_us:
        return ""
    share = percent(generation.outside_us / generation.per_token.mean_us)
    text = f"{duration(generation.outside_us)} per token ({share}) is outside the model"
    parts = generation.outside[:_MOST_OUTSIDE_PARTS]
    if [each.name for each in parts] not in ([], [OTHER_WORK]):
        text += ": " + ", ".join(f"{each.name} {duration(each.mean_us)}" for each in parts)
    if (
        parts
        and parts[0].name == OTHER_WORK
        and (functions := generation.outside_functions[:_MOST_FUNCTIONS])
    ):
        text += ". By function: " + ", ".join(f"{each.name} {duration(each.time_us)}" for each in functions)
    return text


def _work(generation: Generation) -> str:
    amounts = [(generation.macs_per_token, "MAC"), (generation.bytes_per_token, "B")]
    if not (known := [quantity(*each) for each in amounts if each[0]]):
        return ""
    rate = f", {quantity(generation.bytes_per_s, 'B/s')}" if generation.bytes_per_s else ""
    return f"{' and '.join(known)} per decode step{rate}"
