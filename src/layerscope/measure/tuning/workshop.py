"""Starts the processes of a tuning, so that a candidate that crashes or hangs takes nothing else with it."""

import math
from collections.abc import Callable, Iterator
from contextlib import closing, contextmanager
from typing import Any

from layerscope.measure.contender import Contender
from layerscope.measure.fork_server import ForkServer
from layerscope.measure.run import Progress
from layerscope.measure.spawner import Spawner
from layerscope.measure.workers import LocalWorker, NoAnswerError, ProcessWorker, Task, Worker
from layerscope.platforms.clock import monotonic


class OutOfTimeError(Exception):
    """The time for this stage of the tuning is up."""


class Workshop:
    def __init__(self, fork_server: ForkServer | Spawner | None, seconds: float, progress: Progress) -> None:
        """With no `fork_server`, everything runs in this process."""
        self._server, self._seconds, self._progress = fork_server, seconds, progress
        self._warned: set[str] = set()
        self._began = monotonic()
        self.deadline = math.inf
        """When to give up on the current stage, in seconds from the start."""
        self.patience = math.inf
        """A process that gives no answer for this many seconds has hung."""

    @property
    def has_processes(self) -> bool:
        return self._server is not None

    @property
    def elapsed(self) -> float:
        return monotonic() - self._began

    def announce(self, stage: str) -> None:
        """Begin a step, if there is time left."""
        if self.elapsed >= self.deadline:
            raise OutOfTimeError
        self._progress(stage, min(self.elapsed / self._seconds, 0.99))

    def start(self, label: str, holder: Callable[[], Any] = Contender, slowness: float = 1) -> Worker:
        """`slowness` multiplies the patience, for work that takes longer than running the model."""
        if self._server is None:
            return LocalWorker(holder)

        def patience() -> float:
            return max(min(slowness * self.patience, self.deadline - self.elapsed), 0)

        return ProcessWorker(self._server, label, self._warned, holder=holder, patience=patience)

    def do(self, label: str, task: Task, *arguments: Any) -> Any:
        """Run a slow task in a process of its own."""
        with closing(self.start(label, slowness=4)) as worker:
            return self.call([worker], task, *arguments)[0]

    def call(self, workers: list[Worker], task: Task, *arguments: Any) -> list[Any]:
        """The workers do the task at the same time."""
        with self.watching_deadline():
            for worker in workers:
                worker.ask(task, *arguments)
            return [worker.answer() for worker in workers]

    @contextmanager
    def watching_deadline(self) -> Iterator[None]:
        try:
            yield
        except NoAnswerError:
            if self.elapsed >= self.deadline:
                raise OutOfTimeError from None
            raise
