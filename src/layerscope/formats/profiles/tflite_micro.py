"""What TFLite Micro's MicroProfiler prints: Log(), LogCsv() and LogTicksPerTagCsv(). All count ticks."""

import math
import re
from collections import defaultdict
from dataclasses import dataclass, field
from typing import Literal, NamedTuple

from layerscope.errors import FormatError
from layerscope.formats.averaged import averaged_network
from layerscope.formats.balance import against_total
from layerscope.formats.profiles import CUT_SHORT, FRAGMENT, ProfileFormat
from layerscope.formats.saved_text import ROW_NUMBER, Columns, prefix_remover, whole_number
from layerscope.formats.source import Source
from layerscope.formats.wording import percent, quantity
from layerscope.records.capture_data import CaptureData, Item, build_capture
from layerscope.records.definitions import Note
from layerscope.records.network import Layer, LayerAverage, Network

_HEADER = re.compile(r'(?i)"*\b(?:Event\W{1,20}Tag\W{1,20}Ticks|Unique\WTag\W{1,20}Total\Wticks)')
_LOGGED = re.compile(r"(?<!\S)(\S{1,200}) took (\d{1,18}) ticks \((-?\d{1,15}) ms\)")
_RATE = re.compile(r"(?i)ticks[ _]per[ _]second\W{1,9}([1-9]\d{0,12})\b")
_TOTAL = "total number of ticks"
_ROUGHEST_RATE = 0.025
_SHORTEST_MODEL = 3
"""A shorter sequence that repeats, such as a convolution and its activation, may well be one model."""
_REPEATS = Note(text="A printout repeats one sequence of operators. Each repeat is taken as an inference.")
_NO_RATE = (
    "The tick rate is unknown, so there are shares and no times. "
    "To get times, add a line such as 'ticks_per_second: 80000000' to the file."
)


class _Event(NamedTuple):
    tag: str
    ticks: int
    milliseconds: int | None = None


@dataclass
class _Printout:
    kind: Literal["log", "events", "tags"]
    events: list[_Event] = field(default_factory=list)
    total: int | None = None
    has_gaps: bool = False

    @property
    def tags(self) -> tuple[str, ...]:
        return tuple(event.tag for event in self.events)


def _recognises(source: Source) -> bool:
    return source.mentions("ticks") and bool(
        _HEADER.search(source.text_head) or _LOGGED.search(source.text_head)
    )


def _read(source: Source) -> CaptureData:
    text = source.text()
    printouts = [each for each in _printouts(text, source.name) if each.events]
    # TFLite Micro's own benchmark also times its set-up, under tags such as tflite::GetModel.
    printouts = [each for each in printouts if not all("::" in tag for tag in each.tags)] or printouts
    if not printouts:
        raise FormatError(
            f"{source.name} is a TFLite Micro profile with no events. "
            "Give the MicroProfiler to the interpreter, and print it after Invoke()."
        )
    rate, notes = _tick_rate(text, [event for each in printouts for event in each.events])
    # A program may print the same events in several forms.
    kind = next(kind for kind in ("events", "log", "tags") if any(each.kind == kind for each in printouts))
    groups, items = _by_network([each for each in printouts if each.kind == kind])
    notes += ["Each row is an operator type."] * (kind == "tags")
    for number, runs in enumerate(groups):
        rows = []
        for events in zip(*(run.events for run in runs), strict=True):
            ticks = sum(event.ticks for event in events) / (1 if kind == "tags" else len(runs))
            average = LayerAverage(
                mean_ns=ticks / rate * 1e9 if rate else None, ticks=ticks, calls=None if kind == "tags" else 1
            )
            rows.append((Layer(name=events[0].tag, op=events[0].tag), average))
        network = Network(id=number, name=source.stem, engine="tflite-micro", notes=tuple(notes))
        items += averaged_network(network, rows, None if kind == "tags" else len(runs), totals=kind == "tags")
    return build_capture("tflite-micro", items)


def _printouts(text: str, name: str) -> list[_Printout]:
    printouts: list[_Printout] = []
    columns, without_prefix, logging = None, prefix_remover(""), False
    for number, line in enumerate(text.split("\n"), 1):
        if logged := _LOGGED.search(line):
            printouts += [] if logging else [_Printout("log")]
            printouts[-1].events.append(_Event(logged[1].strip('"'), int(logged[2]), int(logged[3])))
            columns = None
        elif header := _HEADER.search(line):
            prefix = line[: header.start()]
            columns, without_prefix = Columns(line[header.start() :], "tag"), prefix_remover(prefix)
            printouts.append(_Printout("events" if "event" in columns.keys else "tags"))
        elif columns and printouts[-1].total is None:
            _add_row(printouts[-1], columns.cells(without_prefix(line)), f"{name}, line {number}")
        logging = bool(logged) or (logging and not line.strip())
    return printouts


def _add_row(printout: _Printout, cells: dict[str, str], where: str) -> None:
    """Lines that are no row, such as the program's other output, are skipped."""
    if printout.kind == "events":
        if ROW_NUMBER.fullmatch(cells.get("event", "")) and "ticks" in cells:
            printout.has_gaps |= whole_number(where, cells["event"]) != len(printout.events)
            milliseconds = whole_number(where, cells["ms"]) if "ms" in cells else None
            printout.events.append(_Event(cells["tag"], whole_number(where, cells["ticks"]), milliseconds))
    elif len(cells) == 2 and (values := list(cells.values()))[1].lstrip("-")[:1].isdecimal():
        if values[0].lower() == _TOTAL:
            printout.total = whole_number(where, values[1])
        else:
            printout.events.append(_Event(values[0], whole_number(where, values[1])))


def _by_network(printouts: list[_Printout]) -> tuple[list[list[_Printout]], list[Item]]:
    """Printouts with the same tags are runs of one network. Also returns notes on what is missing."""
    notes: list[Item] = []
    groups: dict[tuple[str, ...], list[_Printout]] = defaultdict(list)
    previous: list[_Event] = []
    for printout in printouts:
        notes += _missing(printout)
        events = printout.events
        # Without ClearEvents(), each printout repeats all earlier events.
        if len(events) > len(previous) and events[: len(previous)] == previous:
            printout.events = events[len(previous) :]
        previous = events
        for run in (runs := _runs(printout)):
            groups[run.tags].append(run)
        notes += [_REPEATS] * (len(runs) > 1)
    first, last = printouts[0].tags, printouts[-1].tags
    if any(len(last) < len(tags) and tags[: len(last)] == last for tags in groups) and len(groups[last]) == 1:
        del groups[last]
        notes.append(CUT_SHORT)
    if (
        any(len(first) < len(tags) and tags[-len(first) :] == first for tags in groups)
        and len(groups.get(first, ())) == 1
    ):
        del groups[first]
        notes.append(FRAGMENT)
    return list(groups.values()), notes


def _runs(printout: _Printout) -> list[_Printout]:
    """Split the events into inferences.

    Nothing marks the end of one, so this looks for a repeating sequence of tags.
    """
    tags = printout.tags
    for length in range(_SHORTEST_MODEL, len(tags) // 2 + 1):
        if len(tags) % length == 0 and tags[length:] == tags[:-length] and len(set(tags)) >= 2:
            starts = range(0, len(tags), length)
            return [_Printout(printout.kind, printout.events[at : at + length]) for at in starts]
    return [printout]


def _missing(printout: _Printout) -> list[Note]:
    if printout.kind != "tags":
        return [FRAGMENT] * printout.has_gaps
    if printout.total is None:
        return [CUT_SHORT]
    return against_total(sum(event.ticks for event in printout.events), printout.total, 0)


def _tick_rate(text: str, events: list[_Event]) -> tuple[float | None, list[str]]:
    """Ticks a second: as stated, or as closely as the whole milliseconds beside the ticks bound it."""
    if stated := _RATE.search(text):
        return float(stated[1]), []
    pairs = [(ticks * 1000, ms) for _, ticks, ms in events if ms is not None and ms >= 0]
    low = max((ticks / (ms + 1) for ticks, ms in pairs), default=0)
    high = min((ticks / ms for ticks, ms in pairs if ms), default=math.inf)
    # The profiler converts with 32-bit floats, so the bounds can cross slightly.
    error = abs(high - low) / (high + low) if 0 < high < math.inf else math.inf
    if error > _ROUGHEST_RATE:
        return None, [_NO_RATE] * any(event.ticks for event in events)
    middle = (low + high) / 2
    roundest = (float(f"{high:.{digits}g}") for digits in range(1, 6))
    rate = next((each for each in roundest if low * (1 - 1e-6) <= each <= high * (1 + 1e-6)), middle)
    within = percent(max(2 * error, 0.001))
    return rate, [f"The printed milliseconds give a tick rate of {quantity(rate, 'Hz')}, to within {within}."]


FORMAT = ProfileFormat(title="TFLite Micro's MicroProfiler (log, CSV)", recognises=_recognises, read=_read)
