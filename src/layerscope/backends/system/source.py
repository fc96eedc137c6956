"""What each source of system counters implements."""

import math
import os
from abc import ABC, abstractmethod
from collections.abc import Callable, Iterable
from contextlib import ExitStack, closing
from pathlib import Path

from layerscope.errors import LayerscopeError
from layerscope.formats.descriptor import Descriptor

UNKNOWN = math.nan
"""A value that the service leaves out."""

Register = Callable[..., int]
"""`BackendProfiling.register_counter`, in the system's category."""


class UnavailableError(LayerscopeError):
    """A source's constructor raises this, with the cause and the fix."""


class Source(ABC):
    """It holds descriptors only while one of its counters is selected."""

    ids = range(0)
    active = False
    shortest_interval = 0.0
    """Seconds that must pass between readings."""
    due = 0.0

    @abstractmethod
    def declare(self, register: Register) -> None: ...

    @abstractmethod
    def start(self, held: ExitStack) -> None:
        """Open what `read` needs, and take the baseline of deltas."""

    @abstractmethod
    def read(self) -> Iterable[float]:
        """A value for each of `ids`."""

    def set_active(self, active: bool) -> None:
        if active and not self.active:
            self.active, self._held, self.due = True, ExitStack(), 0.0
            self.start(self._held)
        elif self.active and not active:
            self.active = False
            self._held.close()


def reader(held: ExitStack, path: Path, size: int = 128) -> Callable[[], bytes]:
    """Reading a kernel file again from its start costs a fraction of opening it again."""
    descriptor = held.enter_context(closing(Descriptor(os.open(path, os.O_RDONLY))))
    pread = os.pread  # Bound now, since a test suite may mock it.
    return lambda: pread(descriptor.fileno(), size, 0)
