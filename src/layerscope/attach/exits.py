"""Lets a process finish its part of the capture when it leaves without running `atexit`."""

import functools
import os
import signal
from collections.abc import Callable
from contextlib import suppress
from types import ModuleType
from typing import Any

from layerscope.attach.wrapping import Undo, call_before
from layerscope.platforms.clock import monotonic
from layerscope.platforms.signals import signals_named

_POOL_GRACE_SECONDS = 5.0
_STOP_SIGNALS = signals_named("SIGHUP SIGINT SIGQUIT SIGTERM")


def call_before_os_exit(finish: Callable[[], None]) -> None:
    """For a forked child, whose usual way out is `os._exit`."""
    call_before(os, "_exit", lambda *_: finish())


def call_before_signalling_self(finish: Callable[[], None]) -> list[Undo]:
    """A server such as uvicorn handles SIGTERM, shuts down, and then ends itself with the same signal."""

    def before_raise(number: Any = None, *_: object) -> None:
        # The kernel does not let a signal's default action end process 1, as in a container.
        if number in _STOP_SIGNALS and signal.getsignal(number) is signal.SIG_DFL and os.getpid() != 1:
            blocked = signal.pthread_sigmask(signal.SIG_BLOCK, []) if os.name == "posix" else ()
            if number not in blocked:
                finish()

    def before_kill(pid: object = None, number: object = None, *_: object) -> None:
        if number in _STOP_SIGNALS and pid == os.getpid():
            before_raise(number)

    return [call_before(signal, "raise_signal", before_raise), call_before(os, "kill", before_kill)]


def end_idle_pools_gently(module: ModuleType) -> Undo:
    """`with Pool():` kills its workers straight after their last task, so let idle ones exit first."""
    terminate = module.Pool.terminate

    @functools.wraps(terminate)
    def let_leave_then_terminate(pool: Any) -> None:
        with suppress(Exception):
            if not pool._cache and not isinstance(pool, module.ThreadPool):
                workers, deadline = list(pool._pool), monotonic() + _POOL_GRACE_SECONDS
                pool.close()
                for worker in workers:
                    module.wait([worker.sentinel], max(deadline - monotonic(), 0))
        terminate(pool)

    def undo() -> None:
        if module.Pool.terminate is let_leave_then_terminate:
            module.Pool.terminate = terminate

    module.Pool.terminate = let_leave_then_terminate
    return undo
