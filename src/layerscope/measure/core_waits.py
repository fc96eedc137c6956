"""How long this process's threads were ready to run and had no core."""

from collections import Counter
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

from layerscope.platforms.clock import monotonic_ns
from layerscope.platforms.procfs import scheduler_times


class CoreWaits:
    def __init__(self) -> None:
        self._waited_ns: Counter[str] = Counter()
        self._watched_ns = 0

    @contextmanager
    def watching(self) -> Iterator[None]:
        waited, began = _waited_ns(), monotonic_ns()
        yield
        self._watched_ns += monotonic_ns() - began
        self._waited_ns += _waited_ns() - waited

    @property
    def share(self) -> float:
        """Of the time watched, for the thread that waited most. 0 where the system does not tell."""
        return max(self._waited_ns.values(), default=0) / max(self._watched_ns, 1)


def _waited_ns() -> Counter[str]:
    by_thread: Counter[str] = Counter()
    for folder in Path("/proc/self/task").glob("*"):
        with suppress(OSError):
            by_thread[folder.name] = scheduler_times(folder.name)[1]
    return by_thread
