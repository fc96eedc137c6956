"""What a host asks of the programs that it records."""

from collections.abc import Iterator
from dataclasses import dataclass
from fnmatch import fnmatchcase

from layerscope.armnn.sockets import GATORD_SOCKET
from layerscope.errors import UsageError
from layerscope.protocol.packets import CounterRecord, Directory
from layerscope.service.attachment import SHORTEST_PERIOD_US

_LONGEST_PERIOD_MS = 3_600_000


@dataclass(frozen=True, kw_only=True)
class ListenOptions:
    socket: str = GATORD_SOCKET
    any_user: bool = False
    counters: tuple[str, ...] = ()
    """Patterns. With none, every counter is chosen."""
    period_ms: float | None = None
    timeline: bool = True

    def __post_init__(self) -> None:
        if (
            self.period_ms is not None
            and not SHORTEST_PERIOD_US / 1000 <= self.period_ms <= _LONGEST_PERIOD_MS
        ):
            raise UsageError(
                f"Cannot sample every {self.period_ms:g} ms. Give from {SHORTEST_PERIOD_US // 1000} "
                "ms, which is Arm NN's shortest, to an hour."
            )

    def matches(self, directory: Directory) -> Iterator[tuple[str, CounterRecord]]:
        """Each pattern with each counter whose name, category, or category/name it fits, in any case."""
        for category in directory.categories:
            for counter in category.counters:
                names = [
                    _plain(name) for name in (counter.name, category.name, f"{category.name}/{counter.name}")
                ]
                for pattern in self.counters or ("*",):
                    if _plain(pattern) in names or any(fnmatchcase(name, _plain(pattern)) for name in names):
                        yield pattern, counter


def _plain(name: str) -> str:
    """Normalise a name for matching. gatord writes spaces as underscores, and users type either."""
    return name.strip().casefold().replace(" ", "_")
