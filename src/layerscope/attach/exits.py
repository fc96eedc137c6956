"""Lets child processes finish their part of the capture, though they do not run `atexit`."""

import functools
import os
import time
from collections.abc import Callable
from contextlib import suppress
from types import ModuleType
from typing import Any

_POOL_GRACE_SECONDS = 5.0


def call_before_os_exit(finish: Callable[[], None]) -> None:
    """For a forked child, whose usual way out is `os._exit`."""
    leave = os._exit

    @functools.wraps(leave)
    def finish_and_leave(status: int) -> None:
        try:
            finish()
        finally:
            leave(status)

    os._exit = finish_and_leave  # type: ignore[assignment]


def end_idle_pools_gently(module: ModuleType) -> Callable[[], None]:
    """`with Pool():` ends its workers with SIGTERM, straight after their last task. Idle ones can just leave.

    Returns the function that undoes this.
    """
    terminate = module.Pool.terminate

    @functools.wraps(terminate)
    def let_leave_then_terminate(pool: Any) -> None:
        with suppress(Exception):
            if not pool._cache and not isinstance(pool, module.ThreadPool):
                workers, deadline = list(pool._pool), time.monotonic() + _POOL_GRACE_SECONDS
                pool.close()
                for worker in workers:
                    module.wait([worker.sentinel], max(deadline - time.monotonic(), 0))
        terminate(pool)

    def undo() -> None:
        if module.Pool.terminate is let_leave_then_terminate:
            module.Pool.terminate = terminate

    module.Pool.terminate = let_leave_then_terminate
    return undo
