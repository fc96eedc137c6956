"""A file descriptor held inside someone else's program."""

import errno
import os
import weakref


class Descriptor:
    """A daemon closes every descriptor, and its next file takes the number. That file is never touched."""

    def __init__(self, number: int, *, unnamed: bool = False) -> None:
        """An `unnamed` file must not change: once closed its inode is free, so only its time marks it."""
        self._number, self._unnamed, self._identity = number, unnamed, _identity(number, unnamed)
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
        status = os.fstat(number)
    except OSError:
        return None
    return status.st_dev, status.st_ino, *((status.st_ctime_ns, status.st_size) if unnamed else ())


def _close_if_same(number: int, unnamed: bool, identity: tuple[int, ...] | None) -> None:
    if _identity(number, unnamed) == identity:
        os.close(number)
