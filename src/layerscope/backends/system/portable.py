"""Memory and the load of cores on systems that have no /proc."""

from collections.abc import Iterable, Iterator
from contextlib import ExitStack
from mmap import PAGESIZE

import psutil

from layerscope.backends.system.process import CoreLoad, ResidentMemory
from layerscope.platforms.cores import allowed_cores


class PortableMemory(ResidentMemory):
    def __init__(self) -> None:
        self._process = psutil.Process()

    def start(self, held: ExitStack) -> None:
        """It needs no descriptor."""

    def read(self) -> Iterable[float]:
        return (self._process.memory_info().rss // PAGESIZE,)


class PortableLoad(CoreLoad):
    def __init__(self) -> None:
        self._allowed, self._cores = allowed_cores(), len(psutil.cpu_times(percpu=True))

    def _open(self, held: ExitStack) -> None:
        """It needs no descriptor."""

    def _core_times(self) -> Iterator[tuple[int, float, float]]:
        for core, times in enumerate(psutil.cpu_times(percpu=True)):
            # Windows's interrupt times are part of its system time.
            yield core, times.user + getattr(times, "nice", 0) + times.system + times.idle, times.idle
