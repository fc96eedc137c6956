"""What a backend is given when it records a program's own use of an engine."""

import logging
import math
import queue
import threading
import weakref
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from time import monotonic_ns
from types import TracebackType

from layerscope.engine.schedule import Action, LayerSchedule, Window
from layerscope.records.network import Network
from layerscope.runtime.unwatched import unwatched
from layerscope.service.network_log import NetworkLog
from layerscope.service.threads import start_thread

_TICK_SECONDS = 0.1
_LONGEST_SHUTDOWN_SECONDS = 30.0
_MOST_WARNINGS = 20

log = logging.getLogger(__name__)


class Guard:
    """A `with` block whose faults never reach the program. Each is told once."""

    def __init__(self, note: Callable[[str], None]) -> None:
        self._note = note
        self._told: set[str] = set()

    def __enter__(self) -> None:
        pass

    def __exit__(self, kind: object, error: BaseException | None, trace: TracebackType | None) -> bool:
        if not isinstance(error, Exception):
            return False
        text = f"Part of the profile is missing, because recording failed: {error!r}"
        if text not in self._told and len(self._told) < _MOST_WARNINGS:
            self._told.add(text)
            log.warning("%s", text)
            log.debug("The failure:", exc_info=error)
            with suppress(Exception):
                self._note(text)
        return True


class Watcher:
    def __init__(
        self,
        *,
        add_network: Callable[[Network], NetworkLog],
        adopt: Callable[[NetworkLog], None],
        window: LayerSchedule,
        note: Callable[[str], None],
    ) -> None:
        self.window = window
        self.note = note
        """Puts a sentence at the head of the report."""
        self.guard = Guard(note)
        self.active = True
        """False once the profile has ended, for hooks that could not be taken away."""
        self._add_network, self._adopt = add_network, adopt
        self._paused = self._closed = False
        self._recorders: weakref.WeakSet[NetworkLog] = weakref.WeakSet()
        self._windows: weakref.WeakSet[Window] = weakref.WeakSet()
        # An open window outlives the program's last use of its model, or its layers would be lost.
        self._open_windows: set[Window] = set()
        self._at_close: list[Action] = []
        self._after_fork: list[Action] = []
        self._reset_background()

    def add_network(self, network: Network) -> NetworkLog:
        recorder = self._add_network(network)
        with self._lock:
            recorder.paused = self._paused
            recorder.slow_until(math.inf if self._slowing else 0)
            self._recorders.add(recorder)
        return recorder

    def add_window(
        self,
        *,
        stop: Action,
        start: Action | None = None,
        forked: Action | None = None,
        any_thread: bool = True,
        restartable: bool = False,
        limits: LayerSchedule | None = None,
    ) -> Window:
        """The windows of one model. `start` turns its profiler on; `stop` turns it off and records.

        Without `any_thread`, an idle window is not closed from the background. In a forked child,
        `forked` must discard what the profiler holds, and a window is then due; with no `forked`, the
        child takes no layer detail from this model. If any of the three fails, no window opens again.
        A `restartable` profiler is off outside its windows, so none opens while the profile is paused.
        """
        window = Window(
            limits or self.window,
            self.attempt,
            self._open_windows,
            start,
            stop,
            forked,
            any_thread,
            restartable,
        )
        with self._lock:
            window.paused = self._paused
            self._windows.add(window)
        self._start_background()
        return window

    def attempt(self, action: Action) -> bool:
        """Do some work of ours, guarded and unwatched. Return whether it succeeded."""
        with self.guard, unwatched:
            action()
            return True
        return False

    def later(self, action: Action) -> None:
        """Do slow work, such as parsing a profile, off the program's threads and before the capture ends."""
        if self._closed:
            self.attempt(action)
            return
        self._jobs.put(action)
        self._start_background()

    @contextmanager
    def slowing_runs(self) -> Iterator[None]:
        """For work that holds the GIL for long. No run that overlaps it counts towards a latency."""
        try:
            self._count_slowing(1)
            yield
        finally:
            self._count_slowing(-1)

    def at_close(self, action: Action) -> None:
        """Call `action` when the profile ends, after the windows have closed. The last given goes first."""
        self._at_close.append(action)

    def after_fork(self, action: Action) -> None:
        """Call `action` in each forked child, before the windows' own `forked`."""
        self._after_fork.append(action)

    def set_paused(self, paused: bool) -> None:
        with self._lock:
            self._paused = paused
            for recorder in self._recorders:
                recorder.paused = paused
            for window in self._windows:
                window.paused = paused

    def close_windows(self) -> None:
        """Record the layers that the engines' profilers hold now."""
        for window in self._open_windows.copy():
            window.close()
        if self._thread_ended:
            done = threading.Event()
            self.later(done.set)
            done.wait(_LONGEST_SHUTDOWN_SECONDS)

    def close(self) -> None:
        self.active = False
        for window in self._every_window():
            window.finish()
        if self._thread_ended:
            self._jobs.put(None)
            self._thread_ended.wait(_LONGEST_SHUTDOWN_SECONDS)
        while self._at_close or not self._jobs.empty():
            if action := self._at_close.pop() if self._jobs.empty() else self._jobs.get():
                self.attempt(action)
        self._closed = True
        self.set_paused(True)

    def restart_in_child(self) -> None:
        """The parent's threads are gone, and its locks may be held."""
        self._reset_background()
        self.set_paused(False)  # The child finds out for itself, as it starts to record.
        for recorder in list(self._recorders):
            recorder.slow_until(0)
            recorder.move_on_next_use(self._adopt_in_child)
        for action in self._after_fork:
            self.attempt(action)
        for window in self._every_window():
            window.after_fork()

    def _count_slowing(self, change: int) -> None:
        with self._lock:
            self._slowing += change
            for recorder in self._recorders:
                recorder.slow_until(math.inf if self._slowing else monotonic_ns())

    def _adopt_in_child(self, recorder: NetworkLog) -> None:
        self._start_background()
        self._adopt(recorder)

    def _every_window(self) -> list[Window]:
        with self._lock:
            return list(self._windows)

    def _reset_background(self) -> None:
        self._lock = threading.RLock()
        self._slowing = 0
        self._jobs: queue.SimpleQueue[Action | None] = queue.SimpleQueue()
        self._thread_ended: threading.Event | None = None

    def _start_background(self) -> None:
        with self._lock, self.guard:
            if self.active and not self._thread_ended:
                self._thread_ended = start_thread(self._work)

    def _work(self) -> None:
        while self._work_once():
            pass

    def _work_once(self) -> bool:
        """A function of its own, so that no model is kept alive between turns."""
        with suppress(queue.Empty):
            if (action := self._jobs.get(timeout=_TICK_SECONDS)) is None:
                return False
            self.attempt(action)
        for window in self._every_window():
            window.tick()
        return True
