"""Layer windows: the stretches in which an engine's profiler is on for one of a program's models."""

import math
import threading
from collections.abc import Callable
from dataclasses import dataclass
from time import monotonic

from layerscope.errors import UsageError

Action = Callable[[], object]

_LONGEST_WAIT_SECONDS = 2.0


@dataclass(frozen=True, kw_only=True)
class LayerSchedule:
    """For how long each model gets layer detail. After that only whole inferences are timed."""

    runs: int = 100
    """0 means no layer detail: leave the engine's profiler alone."""
    seconds: float = 10.0
    period: float | None = None
    """Take layer detail again this often, through a long run."""

    def __post_init__(self) -> None:
        if not isinstance(self.runs, int) or self.runs < 0:
            raise UsageError(f"Cannot take layer detail from {self.runs!r} runs. Give 0 or more.")
        for seconds in (self.seconds, 1 if self.period is None else self.period):
            if not isinstance(seconds, int | float) or not 0 < seconds < math.inf:
                raise UsageError(f"A time for layer detail cannot be {seconds!r}. Give seconds, above 0.")


class Window:
    """One model's windows. Get it from `Watcher.add_window`, and put each run through it:

    if window.due and window.enter():
        try: ...run with the profiler on...
        finally: window.leave()
    else: ...run plainly...

    `start` and `stop` are called in turn, never during a run that has entered.
    """

    def __init__(
        self,
        limits: LayerSchedule,
        attempt: Callable[[Action], bool],
        held: "set[Window]",
        start: Action | None,
        stop: Action,
        forked: Action | None,
        any_thread: bool,
        restartable: bool,
    ) -> None:
        self._limits, self._attempt, self._held = limits, attempt, held
        self._start, self._stop, self._forked, self._any_thread = start, stop, forked, any_thread
        self._restartable = restartable
        self._finished = not limits.runs
        self.paused = False
        self.count = 0
        """How many windows have opened. It is 1 when `start` is first called."""
        self._reset()

    def _reset(self) -> None:
        self.due = not self._finished
        """Whether the next run may be profiled. This is all that a plain run pays for."""
        self.is_open = False
        self._changed = threading.Condition()
        self._inside: list[int] = []
        self._runs_left = self._paused_runs_left = 0
        self._deadline = self._next_due = math.inf

    def enter(self) -> bool:
        """Whether this run is profiled. It opens the window if need be. After True, call `leave`."""
        with self._changed:
            if self._is_spent() and threading.get_ident() not in self._inside:
                # Without this wait, threads that always overlap would keep the profiler on for ever.
                self._changed.wait_for(lambda: not (self._inside and self._is_spent()), _LONGEST_WAIT_SECONDS)
                self._close_if_spent()
            if not self.is_open and not (
                self.due and not (self.paused and self._restartable) and self._open()
            ):
                return False
            self._count_run()
            self._inside.append(threading.get_ident())
            return True

    def leave(self) -> None:
        """The run has ended, and has been recorded. The window closes here if it is spent."""
        with self._changed:
            if (thread := threading.get_ident()) in self._inside:
                self._inside.remove(thread)
            self._close_if_spent()
            self._changed.notify_all()

    def close(self) -> None:
        """Close the window now or, if runs are under way, when they end. It may be due again."""
        with self._changed:
            self._runs_left = 0
            self._close_if_spent()

    def finish(self) -> None:
        """Close it for good, waiting a little for runs on other threads."""
        with self._changed:
            self._finished, self._runs_left = True, 0
            if threading.get_ident() not in self._inside:
                self._changed.wait_for(lambda: not self._inside, _LONGEST_WAIT_SECONDS)
            self._close_if_spent()
            self.due = self.is_open

    def tick(self) -> None:
        """Called from the background, so that time counts while the program is idle."""
        if monotonic() >= self._next_due and not self._finished:
            self._next_due, self.due = math.inf, True
        elif self._any_thread and self._is_spent():
            with self._changed:
                self._close_if_spent()

    def after_fork(self) -> None:
        """What the engine's profiler holds is the parent's to report."""
        self._held.discard(self)
        if self._forked is None or not self._attempt(self._forked):
            self._finished = True
        self._reset()

    def _is_spent(self) -> bool:
        return self.is_open and (self._runs_left <= 0 or monotonic() >= self._deadline)

    def _open(self) -> bool:
        self.count += 1
        if self._start and not self._attempt(self._start):
            self._finished, self.due = True, False
            return False
        self.is_open = True
        self._runs_left = self._paused_runs_left = self._limits.runs
        self._deadline = math.inf
        self._held.add(self)
        return True

    def _count_run(self) -> None:
        """Programs warm up in a pause. That must not use the window up, nor fill the profiler without end."""
        if self.paused and self._paused_runs_left:
            self._paused_runs_left -= 1
        else:
            self._runs_left -= 1
            self._deadline = min(self._deadline, monotonic() + self._limits.seconds)

    def _close_if_spent(self) -> None:
        if self._inside or not self._is_spent():
            return
        self.is_open = False
        try:
            self._finished |= not self._attempt(self._stop)
        finally:
            # Only now, so that no run is timed as plain while the profiler is being stopped.
            self.due = False
            self._held.discard(self)
        if self._limits.period:
            self._next_due = monotonic() + self._limits.period
