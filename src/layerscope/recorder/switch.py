"""Turns the process's one recorder on and off. Only the profile that is running uses this."""

from collections.abc import Callable

from layerscope.recorder import _twin, scopes
from layerscope.recorder.core import core

CAPACITY = 1 << 22
"""How many scopes may wait to be written: at most 96 MB, or nearly a second of empty scopes."""

_on_wake: Callable[[], object] | None = None


def begin(capacity: int = CAPACITY) -> None:
    """Start afresh, paused. Scopes that are open already are never recorded."""
    core.set_mode(_twin.OFF)
    scopes.forget_tracks()
    core.reset(capacity)


def set_recording(on: bool) -> None:
    """A scope that began while recording is recorded, even if it ends in a pause."""
    core.set_mode(_twin.ON if on else _twin.OFF)


def sleep(on_wake: Callable[[], object]) -> None:
    """Call `on_wake` at the next use of a scope or a counter, which waits for it."""
    global _on_wake
    _on_wake = on_wake
    core.set_mode(_twin.ASLEEP)


def wake() -> None:
    if _on_wake:
        _on_wake()


def end() -> None:
    begin(0)
