"""A perf event, summed over every thread of the process."""

import os
from collections.abc import Iterable
from contextlib import ExitStack, closing, suppress
from pathlib import Path

from layerscope.backends.system.source import UNKNOWN, Register, Source, UnavailableError
from layerscope.platforms.cores import allowed_kinds
from layerscope.platforms.files import open_file_limit
from layerscope.profiler.perf_events import PERF_TYPE_HARDWARE, Count, PerfCounter, PerfEvent
from layerscope.service.threads import own_threads

# Each event takes a descriptor for each thread, and the program must not run short of them.
_MOST_OF_THE_FILE_LIMIT = 1 / 8


class ThreadEvents(Source):
    """Each thread that exists gets a counter, which the threads that it starts later inherit."""

    def __init__(self, event: PerfEvent, root: Path) -> None:
        self._event = event
        if event.type == PERF_TYPE_HARDWARE and len(allowed_kinds(root)) > 1:
            # The kernel ties the event to one kind, and the rest would be scaled up from that kind's rate.
            raise UnavailableError(
                "Big and little cores have separate counters. Choose one kind with --cpus or taskset."
            )
        PerfCounter(event).close()
        _threads()

    def declare(self, register: Register) -> None:
        event = self._event
        register(event.name, f"{event.description} of all threads, in user space", units=event.units)

    def start(self, held: ExitStack) -> None:
        self._counts: dict[PerfCounter, Count] = {}
        for thread in _threads() - own_threads:
            with suppress(ProcessLookupError):
                counter = held.enter_context(closing(PerfCounter(self._event, thread, inherit=True)))
                self._counts[counter] = counter.read()

    def read(self) -> Iterable[float]:
        total, waiting = 0.0, False
        for counter, before in self._counts.items():
            count = counter.read()
            if (increase := count.since(before)) is None:
                waiting = True  # Keep its baseline, so that its next reading also covers this interval.
            else:
                total += increase
                self._counts[counter] = count
        return (UNKNOWN if waiting and not total else total,)


def _threads() -> set[int]:
    try:
        threads = set(map(int, os.listdir("/proc/self/task")))  # noqa: PTH208
    except OSError as error:
        raise UnavailableError(f"Cannot list the threads: {error.strerror}. Mount /proc.") from error
    limit = open_file_limit()
    if limit and limit * _MOST_OF_THE_FILE_LIMIT < len(threads):
        needed = round(len(threads) / _MOST_OF_THE_FILE_LIMIT)
        raise UnavailableError(
            f"Counting on {len(threads)} threads takes too many of the {limit} files that may be open. "
            f"Run: ulimit -n {needed}"
        )
    return threads
