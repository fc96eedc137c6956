"""Counters, in few lines: cores and processes are folded. The JSON has each of them apart."""

from collections import defaultdict
from collections.abc import Iterator
from dataclasses import dataclass

from layerscope.analysis.summary import CounterSummary, Summary
from layerscope.formats.wording import percent, quantity
from layerscope.records import system_counters as system
from layerscope.records.directory import RUNTIME_CATEGORY
from layerscope.reports.document import Column, Element, Facts, Grid, Row
from layerscope.reports.units import spelled_out, with_units

# Counters of the system that share a line: its label, and the word after each total.
_PAIRS = {
    system.MINOR_FAULTS: ("Page faults", "minor"),
    system.MAJOR_FAULTS: ("Page faults", "major"),
    system.VOLUNTARY_SWITCHES: ("Context switches", "voluntary"),
    system.INVOLUNTARY_SWITCHES: ("Context switches", "involuntary"),
}
_CORE_KINDS = {name: kind for kind, name in system.TIME_ON_CORES.items()}


@dataclass(frozen=True)
class _Folded:
    """One counter, over all its cores and processes."""

    parts: list[CounterSummary]

    @property
    def first(self) -> CounterSummary:
        return self.parts[0]

    @property
    def processes(self) -> int:
        return len({part.pid for part in self.parts})

    @property
    def extent(self) -> list[str]:
        cores = len({part.core for part in self.parts})
        return [
            f"{count} {noun}"
            for count, noun in ((cores, "cores"), (self.processes, "processes"))
            if count > 1
        ]

    @property
    def total(self) -> float | None:
        return None if self.first.total is None else sum(part.total or 0 for part in self.parts)

    @property
    def greatest(self) -> "_Folded":
        """The part with the greatest total."""
        return _Folded([max(self.parts, key=lambda part: part.total or 0)])

    @property
    def per_second(self) -> float | None:
        """Unknown for several processes, which need not have run at the same time."""
        rates = [part.per_second for part in self.parts]
        return None if None in rates or self.processes > 1 else sum(filter(None, rates))

    @property
    def levels(self) -> tuple[float, float, float]:
        """The least, mean and most of all its samples."""
        parts = self.parts
        mean = sum(part.mean * part.samples for part in parts) / sum(part.samples for part in parts)
        return min(part.min for part in parts), mean, max(part.max for part in parts)

    def spell(self, value: float) -> str:
        return with_units(value, self.first.units)


def counter_elements(summary: Summary) -> Iterator[Element]:
    """The program's and backends' own counters as a table, then a line for each of the system's."""
    groups: dict[tuple[object, ...], list[CounterSummary]] = defaultdict(list)
    # Hide the process's resident memory if the model's own was measured: it includes the profiler and a
    # second copy.
    has_own_memory = any(each.memory and each.memory.peak_resident_bytes for each in summary.networks)
    for each in summary.counters:
        if not (has_own_memory and (each.category, each.name) == (system.CATEGORY, system.RESIDENT_MEMORY)):
            groups[each.category, each.device, each.name, each.kind, each.units].append(each)
    folded = [_Folded(parts) for parts in groups.values()]
    if own := [each for each in folded if each.first.category not in (system.CATEGORY, RUNTIME_CATEGORY)]:
        yield _grid(own)
    lines = _system_lines([each for each in folded if each.first.category == system.CATEGORY])
    lines += _runtime_lines([each for each in folded if each.first.category == RUNTIME_CATEGORY])
    if lines:
        yield Facts(lines)


def _grid(counters: list[_Folded]) -> Grid:
    names = [each.first.name for each in counters]
    repeated = {name for name in names if names.count(name) > 1}
    columns = [Column("Counter", "name"), Column("Units", "text")]
    columns += map(Column, ("Total", "Per second", "Min", "Mean", "Max"))
    rows = [_cells(each, qualified=each.first.name in repeated) for each in counters]
    used = [index for index in range(len(columns)) if any(row[index] for row in rows)]
    return Grid([columns[index] for index in used], [Row([row[index] for index in used]) for row in rows])


def _cells(counter: _Folded, *, qualified: bool) -> list[str]:
    first = counter.first
    where = [first.category, first.device] if qualified else []
    details = ", ".join(filter(None, (*where, *counter.extent)))
    # One sample of a delta says little without its period, so deltas get a total and a rate instead.
    levels = counter.levels if counter.total is None else (None,) * 3
    figures = ("" if v is None else counter.spell(v) for v in (counter.total, counter.per_second, *levels))
    return [f"{first.name} ({details})" if details else first.name, spelled_out(first.units), *figures]


def _system_lines(counters: list[_Folded]) -> list[tuple[str, str]]:
    lines: dict[str, list[str]] = defaultdict(list)
    on_cores = sum(each.total or 0 for each in counters if each.first.name in _CORE_KINDS)
    for counter in counters:
        name = counter.first.name
        if name in _CORE_KINDS:
            if counter.total:
                lines["Ran on"].append(f"{_CORE_KINDS[name]} cores {percent(counter.total / on_cores)}")
        elif name in (system.UNDER_VOLTAGE, system.THROTTLED):
            share = counter.levels[1] / 100
            lines[name].append(f"{percent(share)} of the time" if share else "never")
        elif name in _PAIRS:
            label, word = _PAIRS[name]
            lines[label].append(f"{quantity(counter.total)} {word}")
        elif name.startswith(f"{system.ENERGY} "):
            # Every process reads the same meter, so their totals do not add up.
            lines[system.ENERGY].append(f"{name.partition(' ')[2]} {_system_text(counter.greatest)}")
        elif name.startswith(f"{system.TEMPERATURE} "):
            lines[system.TEMPERATURE].append(
                f"{name.partition(' ')[2]} up to {counter.spell(counter.levels[2])}"
            )
        else:
            lines[name].append(_system_text(counter))
    return [(label, ", ".join(texts)) for label, texts in lines.items()]


def _system_text(counter: _Folded) -> str:
    name, total, rate = counter.first.name, counter.total, counter.per_second
    least, mean, most = map(counter.spell, counter.levels)
    several = f"{counter.processes} processes" if counter.processes > 1 else None
    if name == system.RESIDENT_MEMORY:
        where = f", in any one of {several}" if several else ""
        return f"{most} at most, {mean} mean{where} (includes the profiler's memory)"
    if name == system.CORE_LOAD:
        cores: dict[int | None, list[CounterSummary]] = defaultdict(list)
        for part in counter.parts:
            cores[part.core].append(part)
        busiest = counter.spell(max(_Folded(parts).levels[1] for parts in cores.values()))
        return f"{mean} mean" + (f" of {len(cores)} cores, the busiest {busiest}" if len(cores) > 1 else "")
    if total is None:
        return f"{mean} mean, from {least} to {most}"
    if rate is None:
        return counter.spell(total) + (f" in {several}" if several else "")
    if name == system.CPU_TIME:
        return f"{counter.spell(total)}, {rate / 1e6:.2f} cores busy"
    pace = quantity(rate, "W") if counter.first.units == "joules" else f"{counter.spell(rate)} a second"
    return f"{counter.spell(total)} ({pace})"


def _runtime_lines(counters: list[_Folded]) -> list[tuple[str, str]]:
    """The runtime's counters, without the counts of backends, which say nothing about a model."""
    shown = [each for each in counters if each.total and each.first.units != "backends"] or counters
    text = ", ".join(f"{each.first.name} {quantity(_runtime_total(each))}" for each in shown)
    return [("Runtime", text)] if text else []


def _runtime_total(counter: _Folded) -> float | None:
    """Every process registers the same backends, so those do not add up."""
    return (counter.greatest if counter.first.units == "backends" else counter).total
