"""Forks the processes that models are measured in, and ends them when their parent goes.

Importing takes far longer than loading a small model, so it is done once, in a process that loads none.
That process is started as a module and not by multiprocessing, which would run the user's script again.

This is for Linux, and Spawner is for other systems. The rest of a comparison needs only fresh processes, and
does not depend on how they are started.
"""

import importlib
import multiprocessing
import os
import shutil
import signal
import subprocess
import sys
import tempfile
from collections.abc import Callable, Iterable
from contextlib import ExitStack, suppress
from multiprocessing.connection import Connection
from multiprocessing.reduction import recv_handle, send_handle
from typing import IO

from layerscope.formats.scratch import scratch_folder
from layerscope.runtime.helper_python import same_import_path

_LAST_WORDS = 1000

Job = Callable[[Connection], None]


class ForkServer:
    def __init__(self, modules: Iterable[str]) -> None:
        """`modules` are imported ahead, if they can be. They must be safe to fork."""
        self._connection, theirs = multiprocessing.Pipe()
        with ExitStack() as stack, theirs:
            stack.enter_context(self._connection)
            # Whatever an engine leaves in its temporary folder is removed, however the server ends.
            folder = str(stack.enter_context(scratch_folder()))
            self._output = stack.enter_context(tempfile.TemporaryFile("a+b"))
            self._process = subprocess.Popen(
                [sys.executable, "-P", "-m", __name__, str(theirs.fileno()), folder, *modules],
                env=worker_environment(folder),
                stdin=subprocess.DEVNULL,
                stdout=self._output,
                stderr=self._output,
                pass_fds=[theirs.fileno()],
                process_group=0,  # Ctrl-C is ours to handle.
            )
            self._resources = stack.pop_all()

    def fork(self, job: Job) -> tuple[int | None, Connection]:
        """Start `job` in a new process. Return its id, or None if the server has died, and a connection."""
        ours, theirs = multiprocessing.Pipe()
        with theirs, suppress(EOFError, ConnectionError):
            self._connection.send(job)
            send_handle(self._connection, theirs.fileno(), self._process.pid)
            return self._connection.recv(), ours
        return None, ours

    def end(self, pid: int | None) -> int | None:
        """Kill a process, unless it has ended already, and return its exit status if that is known."""
        with suppress(EOFError, ConnectionError):
            self._connection.send(pid)
            status: int = self._connection.recv()
            return status
        return None

    def last_words(self) -> str:
        return last_words(self._output)

    def close(self) -> None:
        with suppress(ProcessLookupError):
            os.killpg(self._process.pid, signal.SIGKILL)
        self._process.wait()
        self._resources.close()


def worker_environment(folder: str) -> dict[str, str]:
    return os.environ | same_import_path() | dict.fromkeys(("TMPDIR", "TEMP", "TMP"), folder)


def last_words(output: IO[bytes]) -> str:
    output.seek(0)
    return output.read().decode(errors="replace")[-_LAST_WORDS:].strip()


def _serve(parent: Connection) -> None:
    children = {}
    while True:
        request = parent.recv()
        if callable(request):
            with Connection(recv_handle(parent)) as line:
                child = multiprocessing.get_context("fork").Process(
                    target=_work, args=(request, line, parent)
                )
                child.start()
            children[child.pid] = child
            parent.send(child.pid)
        else:
            child = children[request]
            child.kill()
            child.join()
            parent.send(child.exitcode)


def _work(job: Job, line: Connection, parent: Connection) -> None:
    parent.close()
    job(line)


def _main(descriptor: str, folder: str, *modules: str) -> None:
    """This process is never paused, so it can notice that the parent was killed and end the others."""
    # Ignore the SIGHUP that the kernel sends to an orphaned group with a stopped member, so that we can clean
    # up.
    signal.signal(signal.SIGHUP, signal.SIG_IGN)
    try:
        for module in modules:
            with suppress(Exception):  # The child that needs it says what is wrong.
                importlib.import_module(module)
        _serve(Connection(int(descriptor)))
    finally:
        for child in multiprocessing.active_children():
            child.kill()
            child.join()
        shutil.rmtree(folder, ignore_errors=True)


if __name__ == "__main__":
    _main(*sys.argv[1:])
