"""Forking, and ending as another process did."""

import os
import signal
import sys
from collections.abc import Callable
from contextlib import suppress


def at_fork(**handlers: Callable[[], object]) -> None:
    """`os.register_at_fork`, where there is a fork."""
    if sys.platform != "win32":
        os.register_at_fork(**handlers)


def die_by(number: int) -> None:
    """End by a signal, which a shell tells from an exit status. A core dump of us would mislead."""
    if sys.platform != "win32":
        import resource

        resource.setrlimit(resource.RLIMIT_CORE, (0, 0))
        with suppress(OSError):  # SIGKILL has no handler to reset.
            signal.signal(number, signal.SIG_DFL)
        os.kill(os.getpid(), number)
