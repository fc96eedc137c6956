"""The state that all engines' hooks in one recorded process share."""

import queue
import threading
import weakref
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

from layerscope.engine.schedule import Budget, LayerSchedule
from layerscope.engine.watching import Action, Watcher
from layerscope.records.network import Network
from layerscope.service.network_log import NetworkLog
from layerscope.service.threads import start_thread

_LONGEST_WAIT_SECONDS = 30.0
_MOST_WAITING_JOBS = 32


class WatchedProcess:
    """Controlled by the code that starts and ends a profile. Backends reach it only through its `watcher`."""

    _thread_ended: threading.Event | None

    def __init__(
        self,
        *,
        add_network: Callable[[Network], NetworkLog],
        adopt: Callable[[NetworkLog], None],
        schedule: LayerSchedule,
        note: Callable[[str], None],
        replay_folder: Path | None = None,
    ) -> None:
        self.schedule, self.note, self.replay_folder = schedule, note, replay_folder
        self.active = True
        self.closing_actions: list[Action] = []
        self.forking_actions: list[Action] = []
        self.models: weakref.WeakSet[Any] = weakref.WeakSet()
        """Its WatchedModels."""
        self.watcher = Watcher(self)
        self._add_network, self._adopt = add_network, adopt
        self._paused = False
        self._logs: weakref.WeakSet[NetworkLog] = weakref.WeakSet()
        self._start_afresh()

    def add_network(self, network: Network) -> NetworkLog:
        added = self._add_network(network)
        with self._lock:
            added.paused = self._paused
            added.mark_own_work(self._own_work > 0)
            self._logs.add(added)
        return added

    def later(self, action: Action) -> None:
        with self._lock, self.watcher.guard:
            if self.active and not self._thread_ended:
                self._thread_ended = start_thread(self._work)
        if self.active and self._thread_ended and self._jobs.qsize() < _MOST_WAITING_JOBS:
            self._jobs.put(action)
        else:
            self.watcher.attempt(action)

    @contextmanager
    def own_work(self) -> Iterator[None]:
        """For work that holds the GIL. A run that it delays noticeably is left out of the latency."""
        try:
            self._count_own_work(1)
            yield
        finally:
            self._count_own_work(-1)

    def set_paused(self, paused: bool) -> None:
        with self._lock:
            self._paused = paused
            for each in self._logs:
                each.paused = paused

    def flush(self) -> None:
        """Wait for the layers of the runs so far."""
        if self.active and self._thread_ended:
            done = threading.Event()
            self._jobs.put(done.set)
            done.wait(_LONGEST_WAIT_SECONDS)

    def close(self) -> None:
        self.active = False
        if self._thread_ended:
            self._jobs.put(None)
            self._thread_ended.wait(_LONGEST_WAIT_SECONDS)
        while self.closing_actions:
            self.watcher.attempt(self.closing_actions.pop())
        self.set_paused(True)

    def restart_in_child(self) -> None:
        """After a fork, the parent's threads are gone and its locks may be held."""
        self._start_afresh()
        self.set_paused(False)  # The child reads the pause state itself when it starts to record.
        for each in list(self._logs):
            each.mark_own_work(False)
            each.move_on_next_use(self._adopt)
        for action in (*self.forking_actions, *(model._start_afresh for model in self.models)):
            self.watcher.attempt(action)

    def _count_own_work(self, change: int) -> None:
        with self._lock:
            self._own_work += change
            for each in self._logs:
                each.mark_own_work(self._own_work > 0)

    def _start_afresh(self) -> None:
        self.budget = Budget()
        self._lock = threading.RLock()
        self._own_work = 0
        self._jobs: queue.SimpleQueue[Action | None] = queue.SimpleQueue()
        self._thread_ended = None

    def _work(self) -> None:
        while action := self._jobs.get():
            self.watcher.attempt(action)
            del action  # It may hold a model that the program has finished with.
