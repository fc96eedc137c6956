"""What the kernel always counts: the process's use of resources, and the load of its cores."""

import re
from collections.abc import Iterable, Iterator
from contextlib import ExitStack
from mmap import PAGESIZE
from operator import sub
from pathlib import Path

from layerscope.backends.system.source import (
    UNKNOWN,
    Register,
    Source,
    UnavailableError,
    reader,
)
from layerscope.platforms import WINDOWS
from layerscope.platforms.clock import monotonic
from layerscope.platforms.cores import allowed_cores
from layerscope.platforms.usage import process_usage
from layerscope.records import system_counters as names

# user, nice, system, idle, iowait, irq, softirq and steal. The guest times that follow are part of user.
_CORE_LINE = re.compile(rb"^cpu(\d+)" + rb" +(\d+)" * 8, re.MULTILINE)
_LONGEST_CORE_LINE = 256

# The kernel counts in ticks of 10 ms, so over one or two of them a load is nothing but rounding.
SHORTEST_LOAD_SECONDS = 0.045


class Usage(Source):
    def declare(self, register: Register) -> None:
        register(names.CPU_TIME, "User and system time of all the process's threads", units="microseconds")
        if WINDOWS:
            return
        register(names.MINOR_FAULTS, "Page faults that needed no disk", units="faults")
        register(names.MAJOR_FAULTS, "Page faults that waited for a disk", units="faults")
        register(names.VOLUNTARY_SWITCHES, "Times that a thread waited", units="switches")
        register(names.INVOLUNTARY_SWITCHES, "Times that a thread was preempted", units="switches")

    def start(self, held: ExitStack) -> None:
        self._used = process_usage()

    def read(self) -> Iterable[float]:
        before, self._used = self._used, process_usage()
        return map(sub, self._used, before)


class ResidentMemory(Source):
    def __init__(self, root: Path) -> None:
        self._path = root / "proc/self/statm"
        _read_proc(self._path)

    def declare(self, register: Register) -> None:
        # In pages, so that the wire's 32 bits hold more than 4 GB.
        register(
            names.RESIDENT_MEMORY,
            "The process's memory that is in RAM, including the profiler's",
            kind="absolute",
            units="bytes",
            multiplier=PAGESIZE,
        )

    def start(self, held: ExitStack) -> None:
        self._read = reader(held, self._path)

    def read(self) -> Iterable[float]:
        return (int(self._read().split()[1]),)


class CoreLoad(Source):
    shortest_interval = SHORTEST_LOAD_SECONDS

    def __init__(self, root: Path) -> None:
        self._path = root / "proc/stat"
        lines, self._allowed = _CORE_LINE.findall(_read_proc(self._path)), allowed_cores()
        if not lines:
            raise UnavailableError(f"{self._path} lists no core. Run outside this sandbox.")
        self._cores = max(int(line[0]) for line in lines) + 1

    def declare(self, register: Register) -> None:
        description = "How busy each core that the process may use is, with any program"
        register(names.CORE_LOAD, description, kind="absolute", units="percent", cores=self._cores)

    def start(self, held: ExitStack) -> None:
        self._open(held)
        self._ticks: dict[int, tuple[float, float]] = {}
        self.read()
        self.due = monotonic() + self.shortest_interval

    def read(self) -> Iterable[float]:
        loads = [UNKNOWN] * self._cores
        for core, total, idle in self._core_times():
            if core in self._allowed and core < self._cores:
                total_before, idle_before = self._ticks.setdefault(core, (total, idle))
                if total > total_before:
                    self._ticks[core] = total, idle
                    loads[core] = min(100 - 100 * (idle - idle_before) / (total - total_before), 100)
        return loads

    def _open(self, held: ExitStack) -> None:
        self._read = reader(held, self._path, _LONGEST_CORE_LINE * (self._cores + 1))

    def _core_times(self) -> Iterator[tuple[int, float, float]]:
        """Each core's number, its time so far, and the idle part of that."""
        for line in _CORE_LINE.findall(self._read()):
            yield int(line[0]), sum(map(int, line[1:])), int(line[4]) + int(line[5])


def _read_proc(path: Path) -> bytes:
    try:
        return path.read_bytes()
    except OSError as error:
        raise UnavailableError(
            f"Cannot read {path}: {error.strerror}. It needs Linux, with /proc."
        ) from error
