"""Holds a Contender, or another loaded model, in a fresh process, or in this one."""

import logging
import pickle
import signal
import traceback
from collections.abc import Callable, Iterable
from contextlib import suppress
from functools import partial
from multiprocessing.connection import Connection
from typing import Any, Protocol

from layerscope.errors import LayerscopeError, ModelError
from layerscope.measure.contender import Contender
from layerscope.measure.fork_server import ForkServer
from layerscope.measure.spawner import Spawner
from layerscope.platforms import LINUX
from layerscope.platforms.processes import set_paused

log = logging.getLogger(__name__)

Task = str | Callable[..., Any]
"""The name of a method of what the worker holds, or a function that can be imported."""


def start_server(modules: Iterable[str]) -> ForkServer | Spawner:
    """The source of fresh processes that suits this system. They will need `modules`."""
    return ForkServer(modules) if LINUX else Spawner()


class NotPortableError(Exception):
    """A model or its inputs cannot be rebuilt in another process, as when a script defines its class."""


class NoAnswerError(ModelError):
    """A process gave no answer in the time allowed."""


class Worker(Protocol):
    def ask(self, method: Task, *arguments: Any) -> None:
        """Start a task."""

    def answer(self) -> Any:
        """Wait for its result."""

    def close(self) -> None: ...


def call_worker(worker: Worker, task: Task, *arguments: Any) -> Any:
    """Run a task, and wait for its result."""
    worker.ask(task, *arguments)
    return worker.answer()


class LocalWorker:
    def __init__(self, holder: Callable[[], Any] = Contender) -> None:
        self._held = holder()

    def ask(self, method: Task, *arguments: Any) -> None:
        self._result = (getattr(self._held, method) if isinstance(method, str) else method)(*arguments)

    def answer(self) -> Any:
        return self._result

    def close(self) -> None:
        self._held.close()


class ProcessWorker:
    """Paused between requests, since engines' idle threads spin and would slow the other side."""

    def __init__(
        self,
        fork_server: ForkServer | Spawner,
        label: str,
        warned: set[str],
        *,
        holder: Callable[[], Any] = Contender,
        patience: Callable[[], float | None] = lambda: None,
    ) -> None:
        """The process holds what `holder` makes. `patience` gives the seconds to wait for each answer."""
        self._server, self._label, self._warned, self._patience = fork_server, label, warned, patience
        self._pid, self._connection = fork_server.fork(partial(serve, holder))

    def ask(self, method: Task, *arguments: Any) -> None:
        try:
            request = pickle.dumps((method, arguments))
        except Exception as error:
            raise NotPortableError(error) from error
        set_paused(self._pid, False)
        with suppress(ConnectionError):  # `answer` says why.
            self._connection.send_bytes(request)

    def answer(self) -> Any:
        try:
            if not self._connection.poll(seconds := self._patience()):
                raise NoAnswerError(f"The process that ran {self._label} hung for {seconds:.0f} s.")
            result, warnings = self._connection.recv()
        except (EOFError, ConnectionError):
            raise self._crash() from None
        set_paused(self._pid, True)
        for warning in warnings:
            if warning not in self._warned:
                self._warned.add(warning)
                log.warning("%s", warning)
        if isinstance(result, Exception):
            raise result
        return result

    def close(self) -> None:
        self._connection.close()
        self._server.end(self._pid)

    def _crash(self) -> ModelError:
        match self._server.end(self._pid):
            case None:
                how = "was lost"
            case status if status < 0:
                how = f"was ended by a signal ({signal.strsignal(-status)})"
            case status:
                how = f"exited with {status}"
        return ModelError(
            f"The process that ran {self._label} {how}. Check that there is memory for both models at once, "
            f"and that `layerscope run` works on it.\n{self._server.last_words()}".rstrip()
        )


class _Warnings(logging.Handler):
    def __init__(self) -> None:
        super().__init__(logging.WARNING)
        self.messages: list[str] = []

    def emit(self, record: logging.LogRecord) -> None:
        self.messages.append(record.getMessage())


def serve(holder: Callable[[], Any], connection: Connection) -> None:
    warnings = _Warnings()
    logging.getLogger("layerscope").addHandler(warnings)
    worker = LocalWorker(holder)
    with suppress(EOFError, ConnectionError):
        while True:
            connection.send((_obey(worker, connection.recv_bytes()), warnings.messages))
            warnings.messages.clear()


def _obey(worker: LocalWorker, request: bytes) -> Any:
    try:
        method, arguments = pickle.loads(request)
    except Exception as error:
        return NotPortableError(str(error))
    try:
        worker.ask(method, *arguments)
    except LayerscopeError as error:
        return error
    except Exception:
        return RuntimeError(f"In a measuring process:\n{traceback.format_exc()}")
    return worker.answer()
