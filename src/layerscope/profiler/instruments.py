"""Instruments: what a Profiler measures about an event, besides its wall-clock time."""

import threading
import time
from abc import ABC, abstractmethod
from collections.abc import Callable, Iterable, Sequence
from typing import Any

from layerscope.errors import UsageError
from layerscope.platforms.usage import thread_page_faults
from layerscope.profiler.perf_events import HARDWARE_EVENTS, Count, PerfCounter, PerfEvent

Measurements = Iterable[tuple[str, float, str]]


class Instrument(ABC):
    """One instance serves many events, nested or on several threads, so `start` returns its state."""

    @abstractmethod
    def start(self) -> Any:
        """Called just before an event begins."""

    @abstractmethod
    def stop(self, started: Any) -> Measurements:
        """Called just after it ends, with what `start` returned. Gives a name, value and unit for each."""


class ThreadCpuTime(Instrument):
    def start(self) -> int:
        return time.thread_time_ns()

    def stop(self, started: int) -> Measurements:
        return [("Thread CPU time", (time.thread_time_ns() - started) / 1e3, "us")]


class PageFaults(Instrument):
    """Counts the page faults of the calling thread."""

    def __init__(self) -> None:
        self.start()  # Refuse now on a system that cannot count them.

    def start(self) -> tuple[int, int]:
        return thread_page_faults()

    def stop(self, started: tuple[int, int]) -> Measurements:
        minor, major = self.start()
        return [
            ("Minor page faults", minor - started[0], "faults"),
            ("Major page faults", major - started[1], "faults"),
        ]


class PerfCounters(Instrument):
    """Hardware counters of the calling thread.

    Raises PerfError, with the cause and the fix, where they cannot be counted.
    """

    def __init__(self, events: Sequence[PerfEvent] = HARDWARE_EVENTS) -> None:
        self._events = events
        self._threads = threading.local()
        self._counters()

    def start(self) -> list[Count]:
        return [counter.read() for counter in self._counters()]

    def stop(self, started: list[Count]) -> Measurements:
        increases = [now.since(then) for now, then in zip(self.start(), started, strict=True)]
        return [
            (event.name, increase, event.units)
            for event, increase in zip(self._events, increases, strict=True)
            if increase is not None
        ]

    def _counters(self) -> list[PerfCounter]:
        """Each thread's own, which close when it ends. A forked child has a new id, and opens new ones."""
        opened: dict[int, list[PerfCounter]] = vars(self._threads).setdefault("opened", {})
        if (thread := threading.get_native_id()) not in opened:
            opened[thread] = [PerfCounter(event) for event in self._events]
        return opened[thread]


_NAMED: dict[str, Callable[[], Instrument]] = {
    "cpu_time": ThreadCpuTime,
    "page_faults": PageFaults,
    "perf": PerfCounters,
}


def instrument_for(choice: Instrument | str) -> Instrument:
    if isinstance(choice, Instrument):
        return choice
    if not isinstance(choice, str) or choice not in _NAMED:
        raise UsageError(
            f"{choice!r} is not an instrument. Give an Instrument, or one of: {', '.join(_NAMED)}."
        )
    return _NAMED[choice]()
