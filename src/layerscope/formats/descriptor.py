"""A file descriptor held inside someone else's program."""

import errno
import sys
import weakref
from contextlib import suppress
from os import close, fstat

if sys.platform != "win32":
    import fcntl
    import resource

_USUAL_LIMIT = 1024
_MARK = 63
"""A signal number that Linux stores with an open file. Without O_ASYNC, the signal is never sent."""


class Descriptor:
    """Owns a descriptor, and never uses or closes its number once the program has closed it.

    A daemon closes every descriptor, and its next file takes the lowest free number. So ours is moved to a
    high number, and each use first checks that the number still refers to our file.
    """

    def __init__(self, number: int, *, unnamed: bool = False) -> None:
        """An `unnamed` file must not change. Its inode is reused once closed, so its time identifies it."""
        self._number = number = _move_high(number)
        if sys.platform == "linux":
            with suppress(OSError):
                fcntl.fcntl(number, fcntl.F_SETSIG, _MARK)
        self._unnamed, self._identity = unnamed, _identity(number, unnamed)
        self._close = weakref.finalize(self, _close_if_same, number, unnamed, self._identity)
        self._close.atexit = False  # A profile that ends at exit still needs it.

    def fileno(self) -> int:
        if self._identity is None or _identity(self._number, self._unnamed) != self._identity:
            raise OSError(errno.EBADF, "The program closed its descriptor")
        return self._number

    def close(self) -> None:
        self._identity = None
        self._close()


def _move_high(number: int) -> int:
    """A check alone is not enough, since another thread can close and reuse a low number just after it."""
    if sys.platform != "win32":
        limit = resource.getrlimit(resource.RLIMIT_NOFILE)[0]
        lowest = (limit if 0 < limit < _USUAL_LIMIT else _USUAL_LIMIT) * 3 // 4
        with suppress(OSError):
            number, low = fcntl.fcntl(number, fcntl.F_DUPFD_CLOEXEC, lowest), number
            close(low)
    return number


def _identity(number: int, unnamed: bool) -> tuple[int, ...] | None:
    try:
        status = fstat(number)
    except OSError:
        return None
    identity = [status.st_dev, status.st_ino, *((status.st_ctime_ns, status.st_size) if unnamed else ())]
    # Perf events share one inode with every eventfd and epoll, and the program may open a file that we have.
    if sys.platform == "linux":
        with suppress(OSError):
            identity.append(fcntl.fcntl(number, fcntl.F_GETSIG))
    return tuple(identity)


def _close_if_same(number: int, unnamed: bool, identity: tuple[int, ...] | None) -> None:
    if identity is not None and _identity(number, unnamed) == identity:
        close(number)
