"""What `IProfiler::AnalyzeEventsAndWriteResults` writes.

Only the first table of a report is read: the statistics follow from it, and the tables for single
inferences are faulty in every version.
"""

import re
from collections import Counter, defaultdict
from dataclasses import dataclass, field
from typing import NamedTuple

import numpy as np

from layerscope.armnn.profiler_output.parsed import (
    NOT_LAYERS,
    WORKLOAD_ENDING,
    ParsedProfile,
    Workload,
    describe,
)
from layerscope.formats.saved_text import prefix_remover
from layerscope.profiler.events import EXECUTE, INFERENCE, LAID_OUT_ENDING, LOADING, NO_BACKEND

HEADING = re.compile(r"Event\sSequence\s.\sName\s*\|(\s*Duration \(us\))?")

# A wide number touches its neighbour, but each has six decimals.
_FIGURES = re.compile(r"\s(\d{1,16}\.\d{6})\s*+(-?\d{1,16}\.\d{6})\s*+(-?\d{1,16}\.\d{6})\s*+(\S.*)")
WORKLOAD_ROW = re.compile(WORKLOAD_ENDING + r"\s*" + _FIGURES.pattern)
_STATISTICS = re.compile(r"Event\sStats\s.\sName")
_LAID_OUT = LAID_OUT_ENDING.replace(" ", "_")


class _Event(NamedTuple):
    name: str
    backend: str
    duration: int
    """In millionths of the table's unit, as are the next two."""
    start: int
    stop: int


class _Run(NamedTuple):
    whole: _Event
    workloads: list[_Event]
    self_times: list[int]


@dataclass
class _Report:
    ours: bool
    """Whether layerscope wrote it. Its headings then say µs."""
    events: list[_Event] = field(default_factory=list)
    listed: bool = False
    """Whether the event sequence was printed to its end."""
    open_inferences: int = 0


def logged_profiles(text: str) -> tuple[list[ParsedProfile], bool]:
    """The profiles in a log, and whether all are whole."""
    reports: list[_Report] = []
    without_prefix, repeating = prefix_remover(""), False
    *lines, last = text.split("\n")
    for line in [*lines, last] if "End Inference" in last else lines:
        if "> Begin Inference" in line or "> End Inference" in line:
            repeating = "Begin" in line
            if reports and not repeating:
                reports[-1].open_inferences -= 1
        elif repeating:
            continue
        elif heading := HEADING.search(line):
            reports.append(_Report(bool(heading[1])))
            without_prefix = prefix_remover(line[: heading.start()])
        elif reports or WORKLOAD_ROW.search(line):
            reports = reports or [_Report(False)]
            _read_line(reports[-1], without_prefix(line))
    whole = all(report.listed and report.open_inferences <= 0 for report in reports) and not repeating
    return [profile for report in reports for profile in _profiles(report)], whole


def _read_line(report: _Report, line: str) -> None:
    if _STATISTICS.search(line):
        report.listed = True
    elif "Per Inference Stats" in line:
        report.open_inferences = sum(event.name == INFERENCE for event in report.events)
    elif not report.listed and (found := _FIGURES.search(line)):
        duration, start, stop = (int(each.replace(".", "")) for each in found.groups()[:3])
        report.events.append(_Event(line[: found.start()].strip(), found[4].strip(), duration, start, stop))


def _profiles(report: _Report) -> list[ParsedProfile]:
    """Group runs into networks by their workloads, since the table does not say which network ran."""
    runs = _runs(report.events) or _runs(_inside_one_execute(report.events))
    if not report.listed and len(runs) > 1 and len(runs[-1].workloads) < len(runs[-2].workloads):
        runs.pop()  # Half a run would lower every later layer's mean.
    networks = defaultdict(list)
    for run in runs:
        names = tuple(event.name for event in run.workloads[: 1 if report.ours else None])
        networks[run.whole.name, names].append(run)
    # The clock counts nanoseconds, so microseconds end in three zeros. The first versions did write ms.
    in_us = report.ours or all(event.duration % 1000 == 0 for event in report.events)
    return [_profile(each, report, 1000 if in_us else 1) for each in networks.values()]


def _inside_one_execute(events: list[_Event]) -> list[_Event]:
    """Wrap pasted rows that lack an inference row in a single Execute event."""
    if not any(event.name.endswith(WORKLOAD_ENDING) for event in events):
        return []
    start, stop = min(event.start for event in events), max(event.stop for event in events)
    return [_Event(EXECUTE, NO_BACKEND, stop - start, start, stop), *events]


def _profile(runs: list[_Run], report: _Report, per_ns: int) -> ParsedProfile:
    def ns(value: int) -> int:
        return max(min((value + per_ns // 2) // per_ns, 1 << 61), -(1 << 61))

    calls: dict[tuple[str, str, int], list[tuple[int, ...]]] = defaultdict(list)
    for number, run in enumerate(runs):
        seen: Counter[str] = Counter()
        for event, own in zip(run.workloads, run.self_times, strict=True):
            seen[event.name] += 1
            row = number, ns(event.duration), ns(own), ns(event.start)
            calls[event.name, event.backend, seen[event.name]].append(row)
    workloads = [
        Workload(describe(name, _backend(device)), *np.array(rows).T)
        for (name, device, _), rows in calls.items()
    ]
    duration, start = np.array([(ns(run.whole.duration), ns(run.whole.start)) for run in runs]).T
    return ParsedProfile(
        duration,
        start,
        workloads,
        load_ns=next((ns(each.duration) for each in report.events if each.name == LOADING), None),
        notes=("The file's headings say ms, but Arm NN wrote µs.",) * (per_ns > 1 and not report.ours),
        counted=runs[0].whole.name == INFERENCE,
        laid_out=any(device.endswith(_LAID_OUT) for _, device, _ in calls),
    )


def _backend(device: str) -> str | None:
    name = device.removesuffix(_LAID_OUT)
    return None if name in (NO_BACKEND, "Undefined") else name


def _runs(events: list[_Event]) -> list[_Run]:
    """Events come in start order, so one that lies inside another follows it."""
    runs: list[_Run] = []
    holders: list[tuple[int, int | None]] = []
    for event in events:
        inside = bool(runs) and runs[-1].whole.start <= event.start and event.stop <= runs[-1].whole.stop
        if event.name == INFERENCE or (event.name == EXECUTE and not inside):
            runs.append(_Run(event, [], []))
            holders.clear()
        elif inside and event.name != EXECUTE:
            while holders and not (event.start < holders[-1][0] and event.stop <= holders[-1][0]):
                holders.pop()
            _, workloads, self_times = runs[-1]
            holder = holders[-1][1] if holders else None
            if event.name in NOT_LAYERS or (holders and not event.name.endswith(WORKLOAD_ENDING)):
                holders.append((event.stop, holder))
                continue
            if holder is not None:
                self_times[holder] = max(self_times[holder] - event.duration, 0)
            holders.append((event.stop, len(workloads)))
            workloads.append(event)
            self_times.append(event.duration)
    return runs
