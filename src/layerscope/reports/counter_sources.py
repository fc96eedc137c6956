"""The list that `layerscope counters` prints."""

from collections import defaultdict
from collections.abc import Iterable, Iterator

from layerscope.formats.wording import plural
from layerscope.records.directory import Counter
from layerscope.reports.document import Element, Facts, Heading, Remark
from layerscope.runtime.counter_sources import CounterSource


def source_elements(sources: Iterable[CounterSource]) -> Iterator[Element]:
    for source in sources:
        categories: dict[str, list[Counter]] = defaultdict(list)
        for counter in source.counters:
            categories[counter.category].append(counter)
        for category, counters in categories.items():
            yield Heading(source.backend, f"category {category}")
            yield Facts([(counter.name, _describe(counter)) for counter in counters])
        by_reason: dict[str, list[str]] = defaultdict(list)
        for missing, reason in source.unavailable.items():
            by_reason[reason].append(missing)
        if by_reason:
            yield Heading(source.backend, "not available here")
            yield from (Remark(f"{', '.join(missing)}: {reason}") for reason, missing in by_reason.items())


def _describe(counter: Counter) -> str:
    details = [counter.kind, counter.units, counter.device.name if counter.device else None]
    if counter.cores > 1:
        details.append(plural(counter.cores, "core"))
    return f"{counter.description} ({', '.join(filter(None, details))})"
