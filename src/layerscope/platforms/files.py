"""Opening files for raw writes, and keeping a descriptor apart from those of the program."""

import os
import sys
from contextlib import suppress
from os import close
from os import open as open_descriptor
from pathlib import Path

from layerscope.platforms import LINUX

if sys.platform == "win32":
    from layerscope.platforms import windows
else:
    import fcntl
    import resource

_USUAL_LIMIT = 1024
_MARK = 63
"""A signal number that Linux stores with an open file. Without O_ASYNC, the signal is never sent."""


def open_to_append(path: Path, *, afresh: bool = False) -> int:
    """Each write adds its bytes whole and unchanged, even while other processes write too."""
    flags = os.O_WRONLY | os.O_APPEND | (os.O_CREAT | os.O_TRUNC if afresh else 0)
    number = open_descriptor(path, flags, 0o666)
    if sys.platform == "win32":
        close(number)
        number = windows.open_to_append(str(path))
    return number


def replace_open_file(source: Path, target: Path) -> None:
    """Windows cannot replace a file that `open_to_append` holds, but it can move and remove it."""
    if sys.platform == "win32" and target.exists():
        target.rename(source.with_name(f"old.{source.name}")).unlink()
    source.replace(target)


def open_file_limit() -> int | None:
    if sys.platform == "win32":
        return None
    else:
        limit = resource.getrlimit(resource.RLIMIT_NOFILE)[0]
        return limit if limit > 0 else None


def move_high(number: int) -> int:
    """Give a descriptor a number that the program's next files will not take, where the system can."""
    if sys.platform != "win32":
        lowest = min(open_file_limit() or _USUAL_LIMIT, _USUAL_LIMIT) * 3 // 4
        with suppress(OSError):
            number, low = fcntl.fcntl(number, fcntl.F_DUPFD_CLOEXEC, lowest), number
            close(low)
    return number


def set_mark(number: int) -> None:
    """Mark an open file as ours, which only Linux can."""
    if sys.platform == "linux" and LINUX:
        with suppress(OSError):
            fcntl.fcntl(number, fcntl.F_SETSIG, _MARK)


def has_mark(number: int) -> bool:
    if sys.platform == "linux" and LINUX:
        with suppress(OSError):
            return fcntl.fcntl(number, fcntl.F_GETSIG) == _MARK
    return False
