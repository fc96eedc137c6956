"""Background threads that the profiled program does not see."""

import _thread
import logging
import threading
from collections.abc import Callable

from layerscope.unmocked import unmocked_threads

own_threads: set[int] = set()
"""The native ids of those that are running."""

log = logging.getLogger(__name__)


def start_thread(work: Callable[[], None]) -> threading.Event:
    """Run `work` on a daemon thread, and return an event that is set when it ends.

    It is no `threading.Thread`: a program that joins all of `threading.enumerate()` would wait for ever.
    """
    ended = threading.Event()

    def run() -> None:
        own_threads.add(thread := threading.get_native_id())
        unmocked_threads.add(threading.get_ident())
        try:
            work()
        except Exception:
            log.exception("A fault in layerscope stopped part of the profile. Please report it.")
        finally:
            own_threads.discard(thread)
            unmocked_threads.discard(threading.get_ident())
            ended.set()

    _thread.start_new_thread(run, ())
    return ended


def pause(seconds: float) -> None:
    """Like `time.sleep`, which a test suite may have mocked. Under gevent it lets other greenlets run."""
    threading.Event().wait(seconds)
