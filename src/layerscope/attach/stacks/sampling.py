"""One process's stack sampling, from the start of a profile to its end."""

import os
from collections.abc import Callable, Iterator
from contextlib import suppress
from time import process_time
from typing import TYPE_CHECKING, Protocol

from layerscope.attach.stacks.batch import Batch
from layerscope.errors import UsageError
from layerscope.platforms.clock import monotonic
from layerscope.platforms.processes import at_fork

if TYPE_CHECKING:
    from layerscope.records.capture_data import Item

DEFAULT_RATE = 100
_LOWEST_RATE, _HIGHEST_RATE = 1, 1000
"""Samples a second."""

_BATCH_SECONDS = 0.5
"""Each batch costs the program a wake-up of the drain thread, and adds a block header to the file."""
_CPU_SECONDS_WORTH_WRITING = 0.3
"""A process that has used less CPU time writes no samples, since importing NumPy to write them would take
longer.
"""


def checked_rate(rate: float) -> float:
    if not isinstance(rate, int | float) or not (rate == 0 or _LOWEST_RATE <= rate <= _HIGHEST_RATE):
        raise UsageError(
            f"Cannot sample stacks {rate!r} times a second. "
            f"Give a rate from {_LOWEST_RATE} to {_HIGHEST_RATE}, or 0 for no stack samples."
        )
    return rate


class Sampler(Protocol):
    def start(self) -> bool:
        """Whether it is sampling now. It may be started again after `stop`."""

    def stop(self) -> None: ...

    def take(self) -> Batch: ...


class StackSampling:
    """Samples wait in the sampler until the process has a writer, which it may never get."""

    def __init__(self, rate: float) -> None:
        """Start at once, unless `rate` is 0."""
        global _current
        self._sampler = _start_sampler(round(1e9 / rate)) if rate else None
        self._paused = self._stopped = False
        self._cpu_at_start = process_time()
        self._due = 0.0
        _current = self

    def set_paused(self, paused: bool) -> None:
        self._paused = paused
        self.hurry()
        self._follow_state()

    def stop(self) -> None:
        """What was sampled can still be polled."""
        self._stopped = True
        self.hurry()
        self._follow_state()

    def hurry(self) -> None:
        """Have the next poll take everything so far."""
        self._due = 0.0

    def source(self) -> Callable[[], Iterator["Item"]]:
        """A function for the writer to call often, which gives what is ready to be written."""
        from layerscope.attach.stacks.source import StackItems

        items = StackItems()

        def poll() -> Iterator["Item"]:
            if self._sampler and (self._stopped or monotonic() >= self._due):
                self._due = monotonic() + _BATCH_SECONDS
                yield from items.of(self._sampler.take())

        return poll

    def write_alone(self, path: str) -> None:
        """At the end of a process that used no model, scope or counter, and so has no writer."""
        if self._sampler and process_time() - self._cpu_at_start >= _CPU_SECONDS_WORTH_WRITING:
            from layerscope.attach.stacks.source import add_to_capture

            add_to_capture(path, list(self.source()()))

    def _follow_state(self) -> None:
        if self._sampler and (self._paused or self._stopped):
            self._sampler.stop()
        elif self._sampler:
            self._sampler.start()


_current: StackSampling | None = None


def _start_sampler(period_ns: int) -> Sampler | None:
    sampler: Sampler
    if not os.environ.get("LAYERSCOPE_PURE_PYTHON"):
        with suppress(ImportError, ValueError):
            from layerscope.attach.stacks.native import NativeSampler

            if (sampler := NativeSampler(period_ns)).start():
                return sampler
    from layerscope.attach.stacks.portable import PortableSampler

    return sampler if (sampler := PortableSampler(period_ns)).start() else None


def _before_fork() -> None:
    """Python warns of a fork in a process with threads, and the program may have none of its own."""
    if _current and _current._sampler:
        _current._sampler.stop()


def _after_fork_in_parent() -> None:
    if _current:
        _current._follow_state()


at_fork(before=_before_fork, after_in_parent=_after_fork_in_parent)
