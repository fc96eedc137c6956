"""System counters of native processes and their children, read from outside through /proc."""

import os
from collections.abc import Callable, Iterable, Iterator
from contextlib import suppress
from functools import partial
from itertools import count
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from layerscope.attach.control_folder import OwnPart
from layerscope.backends.system import boards, sensors
from layerscope.backends.system.process import CoreLoad, ResidentMemory, Usage
from layerscope.backends.system.source import UNKNOWN, Source
from layerscope.errors import LayerscopeError
from layerscope.platforms import procfs
from layerscope.platforms.clock import cpu_time_of, monotonic, monotonic_ns
from layerscope.records.capture_data import Item
from layerscope.records.definitions import CounterKind, Series
from layerscope.records.system_counters import CATEGORY
from layerscope.records.tables import SAMPLES

_FIRST_SERIES = 1 << 20
"""Above every id that the service gives to a counter of its own."""
_MOST_PROCESSES = 256
_ROOT = Path("/")

Row = tuple[int, int, float]


class ProcessUsage(Source):
    """The counters of `Usage` and `ResidentMemory`, for another process."""

    def __init__(self, pid: int) -> None:
        """Its first reading covers the process's whole life."""
        self._pid = pid
        self.children: list[int] = []
        self.own_part: OwnPart = "none"
        self._switches: dict[str, tuple[int, int]] = {}
        self._totals = np.zeros(5)

    def declare(self, register: Callable[..., int]) -> None:
        Usage().declare(register)
        ResidentMemory(_ROOT).declare(register)

    def start(self, held: object) -> None:
        """It holds no descriptor between readings, since there may be many processes."""

    def read(self) -> Iterable[float]:
        status = procfs.stat_fields(f"/proc/{self._pid}")
        used_us = cpu_time_of(self._pid) // 1000
        faults = int(status[procfs.MINOR_FAULTS]), int(status[procfs.MAJOR_FAULTS])
        new = self.advance_to([used_us, *faults, *(self._totals[3:] + self._read_threads())])
        # A process that has ended and has not been waited for holds no memory.
        return [*new, int(status[procfs.RESIDENT_PAGES]) or UNKNOWN]

    def advance_to(self, totals: ArrayLike) -> list[float]:
        """Store new totals of the delta counters, and return the increases."""
        before, self._totals = self._totals, np.maximum(self._totals, totals)
        return list(self._totals - before)

    def _read_threads(self) -> tuple[int, int]:
        """The new context switches. The kernel lists them, and children, for each thread apart."""
        before, self._switches, self.children = self._switches, {}, []
        voluntary = involuntary = 0
        for thread in os.listdir(folder := f"/proc/{self._pid}/task"):  # noqa: PTH208
            with suppress(OSError):
                status = procfs.read_file(f"{folder}/{thread}/status")
                words = status.partition(b"\nvoluntary_ctxt_switches:")[2].split()
                now = self._switches[thread] = int(words[0]), int(words[2])
                earlier = before.get(thread, (0, 0))
                voluntary, involuntary = voluntary + now[0] - earlier[0], involuntary + now[1] - earlier[1]
                self.children += map(int, procfs.read_file(f"{folder}/{thread}/children").split())
        return voluntary, involuntary


class NativeCounters:
    def __init__(self, own_part: Callable[[int], OwnPart]) -> None:
        """A Python process is left out while it writes its own part, since it then counts for itself."""
        self._own_part = own_part
        self._last_rows: list[Row] = []
        self._ended: list[int] = []
        self._processes: dict[int, ProcessUsage] = {}
        self._machine: list[Source] = []
        self._series: dict[int, Series] = {}
        """Those that have had no sample yet."""
        self._ids = count(_FIRST_SERIES)
        self._followed = 0

    def follow(self, pid: int) -> None:
        if pid in self._processes or self._followed >= _MOST_PROCESSES:
            return
        self._processes[pid] = self._declared(ProcessUsage(pid), pid)
        self._followed += 1
        if self._followed == 1 and self._own_part(pid) == "none":
            self._machine = list(self._machine_sources(pid))

    def add_last_usage(self, pid: int, last: np.void) -> None:
        """Add the final counters, which the process reported as it exited."""
        if (usage := self._processes.get(pid)) and self._is_ours_to_count(pid, usage):
            values = zip(usage.ids, usage.advance_to(last["totals"]), strict=False)
            self._last_rows += [(last["time"], id, value) for id, value in values]

    def sample(self) -> Iterator[Item]:
        rows, self._last_rows = self._last_rows, []
        # Only now, since a process's last usage may be read after it has ended.
        while self._ended:
            del self._processes[self._ended.pop()]
        for pid, usage in list(self._processes.items()):
            try:
                values = _sample(usage)
            except (OSError, LookupError):
                self._ended.append(pid)
                continue
            rows += values if self._is_ours_to_count(pid, usage) else []
            for child in usage.children:
                self.follow(child)
        for source in self._machine if self._processes else ():
            if monotonic() >= source.due:
                source.due = monotonic() + source.shortest_interval
                with suppress(OSError, ValueError, LookupError, LayerscopeError):
                    rows += _sample(source)
        yield from (self._series.pop(id) for _, id, _ in rows if id in self._series)
        yield np.array(rows, SAMPLES)

    def close(self) -> None:
        for source in self._machine:
            source.set_active(False)

    def _is_ours_to_count(self, pid: int, usage: ProcessUsage) -> bool:
        """Whether the process has counted none of the time since its last reading."""
        before, usage.own_part = usage.own_part, self._own_part(pid)
        return before == usage.own_part != "open"

    def _machine_sources(self, pid: int) -> Iterator[Source]:
        kinds: list[Callable[[Path], Source]] = [
            CoreLoad,
            sensors.Frequency,
            sensors.Temperature,
            sensors.Energy,
            boards.PiFirmware,
        ]
        for kind in kinds:
            with suppress(OSError, LayerscopeError):
                source = self._declared(kind(_ROOT), pid)
                source.set_active(True)
                yield source

    def _declared(self, source: Any, pid: int) -> Any:
        first = next(self._ids) + 1
        source.declare(partial(self._register, pid))
        source.ids = range(first, next(self._ids))
        return source

    def _register(
        self, pid: int, name: str, description: str, *, kind: str = "delta", cores: int = 0, **details: Any
    ) -> int:
        details = {key: details[key] for key in ("units", "multiplier") if key in details}
        for core in range(cores) if cores else [None]:
            id = next(self._ids)
            self._series[id] = Series(
                id=id,
                category=CATEGORY,
                name=name,
                description=description,
                kind=CounterKind(kind),
                core=core,
                pid=pid,
                **details,
            )
        return id


def _sample(source: Source) -> list[Row]:
    now = monotonic_ns()
    return [(now, id, value) for id, value in zip(source.ids, source.read(), strict=True) if value == value]
