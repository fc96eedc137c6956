"""A file descriptor held inside someone else's program."""

import errno
import weakref
from os import close, fstat

from layerscope.platforms.files import has_mark, move_high, set_mark


class Descriptor:
    """Owns a descriptor, and never uses or closes its number once the program has closed it.

    A daemon closes every descriptor, and its next file takes the lowest free number. So ours is moved to a
    high number, and each use first checks that the number still refers to our file.
    """

    def __init__(self, number: int, *, unnamed: bool = False) -> None:
        """An `unnamed` file must not be modified: inodes are reused, so its modification time is used to
        identify it.
        """
        # A check alone is not enough, since another thread can close and reuse a low number just after it.
        self._number = number = move_high(number)
        set_mark(number)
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


def _identity(number: int, unnamed: bool) -> tuple[int, ...] | None:
    try:
        status = fstat(number)
    except OSError:
        return None
    identity = [status.st_dev, status.st_ino, *((status.st_ctime_ns, status.st_size) if unnamed else ())]
    # Perf events share one inode with every eventfd and epoll, and the program may open a file that we have.
    return (*identity, has_mark(number))


def _close_if_same(number: int, unnamed: bool, identity: tuple[int, ...] | None) -> None:
    if identity is not None and _identity(number, unnamed) == identity:
        close(number)
