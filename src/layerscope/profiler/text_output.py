"""Arm NN's text analysis: the event sequence, statistics by name, and the same for each inference."""

import shutil
import tempfile
from collections.abc import Iterable
from dataclasses import dataclass
from typing import IO

from layerscope.formats.wording import printable
from layerscope.profiler.events import INFERENCE, Event

STILL_OPEN = "Cannot write profiling stats. An event is still open: write them after it has ended.\n"

_SEQUENCE_HEADING = "Event Sequence - Name | Duration (us) | Start (us) | Stop (us) | Device\n"
_STATISTICS_HEADING = "Event Stats - Name | Avg (us) | Min (us) | Max (us) | Total (us) | Count\n"
_MOST_IN_MEMORY = 16 << 20


@dataclass(slots=True)
class _Statistics:
    least: float
    most: float
    total: float = 0.0
    count: int = 0


class _Tables:
    def __init__(self, stream: IO[str]) -> None:
        self._stream = stream
        self._by_name: dict[str, _Statistics] = {}
        stream.write(_SEQUENCE_HEADING)

    def add(self, event: Event) -> None:
        name, (duration, start, stop) = printable(event.label), event.wall_clock
        # Each field starts with a space, so that a long one cannot run into its neighbour.
        times = f" {duration:19.6f} {start:19.6f} {stop:19.6f}"
        # Scripts take the last four words of a row, so the backend must be one.
        backend = printable(event.backend).replace(" ", "_")
        self._stream.write(f"{name:>50} {times} {backend:>19}\n")
        each = self._by_name.get(name) or self._by_name.setdefault(name, _Statistics(duration, duration))
        each.least, each.most = min(each.least, duration), max(each.most, duration)
        each.total += duration
        each.count += 1

    def finish(self) -> None:
        self._stream.write("\n" + _STATISTICS_HEADING)
        for name, each in sorted(self._by_name.items()):
            times = "".join(f" {t:9g}" for t in (each.total / each.count, each.least, each.most, each.total))
            self._stream.write(f"\t{name:>50}{times} {each.count:9}\n")
        self._stream.write("\n")


def write_text(events: Iterable[Event], stream: IO[str]) -> None:
    """`events` are the outermost ones, all ended. They are read once, so they need not all be in memory."""
    with tempfile.SpooledTemporaryFile(_MOST_IN_MEMORY, "w+", encoding="utf-8") as later:
        whole, inferences = _Tables(stream), 0
        for event in (each for outermost in events for each in outermost.walk()):
            whole.add(event)
            if event.label == INFERENCE:
                _write_inference(event, inferences, later)
                inferences += 1
        whole.finish()
        stream.write("\n***\n*** Per Inference Stats\n***\n\n")
        later.seek(0)
        shutil.copyfileobj(later, stream)


def _write_inference(inference: Event, number: int, stream: IO[str]) -> None:
    stream.write(f"> Begin Inference: {number}\n\n")
    tables = _Tables(stream)
    for event in inference.walk():
        tables.add(event)
    tables.finish()
    stream.write(f"\n> End Inference: {number}\n")
