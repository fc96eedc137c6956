"""`layerscope.profile`."""

import atexit
from pathlib import Path
from typing import Self

from layerscope.api.capture import Capture, load
from layerscope.armnn.client.connect import Connect, ConnectLike, as_connect
from layerscope.attach.in_process import NestedProfile, OwnProfile, begin_profile
from layerscope.attach.stacks.sampling import DEFAULT_RATE, checked_rate
from layerscope.engine.schedule import LayerSchedule
from layerscope.errors import UsageError
from layerscope.formats.output import PathLike
from layerscope.unmocked import unmocked


class Profile:
    """Get one from `profile`, and use it in a `with`."""

    def __init__(
        self, path: Path, schedule: LayerSchedule, connect: Connect | None, stack_rate: float = DEFAULT_RATE
    ) -> None:
        self.path = path.absolute()
        self._schedule, self._connect, self._stack_rate = schedule, connect, stack_rate
        self._active: OwnProfile | NestedProfile | None = None
        self._capture: Capture | None = None
        self._has_run = False

    @unmocked()
    def __enter__(self) -> Self:
        if self._active:
            raise UsageError("This profile is running already. Call layerscope.profile for another.")
        self._active = begin_profile(self.path, self._schedule, self._connect, self._stack_rate)
        self._capture, self._has_run = None, True
        atexit.register(self.__exit__)
        return self

    @unmocked()
    def __exit__(self, *exception: object) -> None:
        atexit.unregister(self.__exit__)
        active, self._active = self._active, None
        if active:
            active.end()

    @unmocked()
    def pause(self) -> None:
        """Record nothing new until `resume`. A scope that is open is still recorded whole."""
        self._running().set_paused(True)

    @unmocked()
    def resume(self) -> None:
        self._running().set_paused(False)

    @property
    def capture(self) -> Capture:
        """What was recorded, once the block has ended."""
        if self._active or not self._has_run:
            raise UsageError("The capture is ready only once the `with` block has ended. Ask for it then.")
        self._capture = self._capture or load(self.path)
        return self._capture

    def _running(self) -> OwnProfile | NestedProfile:
        if not self._active:
            raise UsageError("This profile is not running. Pause and resume it inside its `with` block.")
        return self._active


def profile(
    path: PathLike,
    *,
    layer_runs: int | None = None,
    layer_seconds: float | None = None,
    layer_period: float | None = None,
    connect: ConnectLike = None,
    stack_rate: float = DEFAULT_RATE,
) -> Profile:
    """Record scopes, counters, engines and child processes to `path`, for the length of a `with` block.

    Every inference is timed, and a random few also get layer times. If a `layer_` argument is given, each
    model instead gets layer times for its first `layer_runs` runs (100) or `layer_seconds` (10), whichever
    ends sooner, and again after each `layer_period` seconds.
    With `connect`, the profile also streams to gatord or `layerscope listen`.
    Python stacks are sampled `stack_rate` times a second; 0 turns that off.
    """
    schedule = LayerSchedule(runs=layer_runs, seconds=layer_seconds, period=layer_period)
    return Profile(Path(path), schedule, as_connect(connect), checked_rate(stack_rate))
