"""Starts a new Python for each measuring process, where ForkServer cannot be used.

Windows has no fork. On macOS, a process that has loaded system frameworks, as engines do, may crash in one.
"""

import multiprocessing
import os
import subprocess
import sys
import tempfile
from contextlib import ExitStack, suppress
from multiprocessing.connection import Connection

from layerscope.formats.scratch import scratch_folder
from layerscope.measure.fork_server import Job, last_words, worker_environment
from layerscope.platforms import processes


class Spawner:
    """It has the methods of ForkServer."""

    def __init__(self) -> None:
        self._children: dict[int, subprocess.Popen[bytes]] = {}
        with ExitStack() as stack:
            self._folder = str(stack.enter_context(scratch_folder()))
            self._output = stack.enter_context(tempfile.TemporaryFile("a+b"))
            self._resources = stack.pop_all()

    def fork(self, job: Job) -> tuple[int | None, Connection]:
        ours, theirs = multiprocessing.Pipe()
        with theirs:
            child = processes.start_helper(
                [sys.executable, "-P", "-m", __name__, str(theirs.fileno())],
                theirs.fileno(),
                env=worker_environment(self._folder),
                stdin=subprocess.DEVNULL,
                stdout=self._output,
                stderr=self._output,
            )
        pid = child.pid
        self._resources.callback(_kill, child)
        with suppress(EOFError, ConnectionError):
            ours.send(job)
            # In a virtual environment on Windows, the child is a launcher that starts the real Python.
            pid = ours.recv()
        self._children[pid] = child
        return pid, ours

    def end(self, pid: int | None) -> int | None:
        return None if pid is None else _kill(self._children[pid])

    def last_words(self) -> str:
        return last_words(self._output)

    def close(self) -> None:
        self._resources.close()


def _kill(child: subprocess.Popen[bytes]) -> int:
    child.kill()
    return child.wait()


def _main(descriptor: str) -> None:
    line = processes.inherited_connection(int(descriptor))
    job: Job = line.recv()
    line.send(os.getpid())
    job(line)


if __name__ == "__main__":
    _main(*sys.argv[1:])
