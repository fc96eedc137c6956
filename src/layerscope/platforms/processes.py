"""Starting, pausing and ending processes."""

import os
import signal
import sys
from collections.abc import Callable, Sequence
from contextlib import suppress
from typing import TYPE_CHECKING, Any

# Every recorded process imports this module as it starts, so the larger libraries are imported on use.
if TYPE_CHECKING:
    from multiprocessing.connection import Connection
    from subprocess import Popen


def at_fork(**handlers: Callable[[], object]) -> None:
    """`os.register_at_fork`, where there is a fork."""
    if sys.platform != "win32":
        os.register_at_fork(**handlers)


def start_helper(command: list[str], connection: int, **options: Any) -> "Popen[bytes]":
    """Start a process that inherits a connection, gets no Ctrl-C, and does not stay paused if we die.

    On Unix, the kernel hangs up on a paused process whose group has lost its parent.
    """
    import subprocess

    if sys.platform == "win32":
        from layerscope.platforms import windows

        os.set_handle_inheritable(connection, True)
        inherited = subprocess.STARTUPINFO(lpAttributeList={"handle_list": [connection]})
        flags = subprocess.CREATE_NEW_PROCESS_GROUP
        helper = subprocess.Popen(command, startupinfo=inherited, creationflags=flags, **options)
        windows.end_with_us(helper.pid)
        return helper
    else:
        return subprocess.Popen(command, pass_fds=[connection], process_group=0, **options)


def inherited_connection(number: int) -> "Connection":
    from multiprocessing import connection

    if sys.platform == "win32":
        return connection.PipeConnection(number)  # type: ignore[return-value]
    else:
        return connection.Connection(number)


def set_paused(pid: int | None, paused: bool) -> None:
    """Calls must alternate, since Windows counts them. A process that has gone is no error."""
    if pid is None:
        return
    if sys.platform == "win32":
        import psutil

        with suppress(psutil.Error):
            psutil.Process(pid).suspend() if paused else psutil.Process(pid).resume()
    else:
        with suppress(ProcessLookupError):
            os.kill(pid, signal.SIGSTOP if paused else signal.SIGCONT)


def as_typed(command: Sequence[str]) -> Sequence[str]:
    """A command that starts the program that a shell would.

    Windows would look beside our own Python before it looked on PATH, and would find no batch file.
    """
    if sys.platform == "win32":
        import shutil

        return [shutil.which(command[0]) or command[0], *command[1:]]
    else:
        return command


def end_like(status: int) -> int:
    """Return the exit code that passes on a child's status. If a signal ended it, end by that instead."""
    if sys.platform == "win32":
        # A crash's status, such as 0xC0000005, does not fit the signed number that `sys.exit` takes.
        return status - (1 << 32) if status >= 1 << 31 else status
    else:
        if status < 0:
            import resource

            resource.setrlimit(resource.RLIMIT_CORE, (0, 0))  # A core dump of us would mislead.
            with suppress(OSError):  # SIGKILL has no handler to reset.
                signal.signal(-status, signal.SIG_DFL)
            os.kill(os.getpid(), -status)
        return status


def is_alive(pid: int) -> bool:
    import psutil

    try:
        return psutil.Process(pid).status() != psutil.STATUS_ZOMBIE
    except psutil.NoSuchProcess:
        return False
    except (psutil.Error, OverflowError):
        return True
