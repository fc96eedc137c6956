"""How long this process's threads were ready to run and had no core."""

from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from time import monotonic_ns


class CoreWaits:
    def __init__(self) -> None:
        self._waited_ns = self._watched_ns = 0

    @contextmanager
    def watching(self) -> Iterator[None]:
        waited, began = _waited_ns(), monotonic_ns()
        yield
        self._watched_ns += monotonic_ns() - began
        self._waited_ns += max(_waited_ns() - waited, 0)  # A thread that has ended takes its count along.

    @property
    def share(self) -> float:
        """Of the time watched, summed over threads. 0 where the system does not tell."""
        return self._waited_ns / max(self._watched_ns, 1)


def _waited_ns() -> int:
    total = 0
    for path in Path("/proc/self/task").glob("*/schedstat"):
        with suppress(OSError):
            total += int(path.read_bytes().split()[1])
    return total
