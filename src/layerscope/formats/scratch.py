"""Temporary files and folders that do not pile up, even when the process that made them is killed.

Each one has its owner's process id in its name, and a later layerscope process removes those whose owner
has gone. No descriptor or lock is held, so a program that closes its descriptors changes nothing.
"""

import os
import platform
import re
import shutil
import tempfile
import zlib
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

from layerscope.errors import OutputError
from layerscope.platforms.processes import is_alive

_OWNED_NAME = re.compile(r"(?:.*\.)?layerscope-([0-9a-f]{8})-(\d{1,10})-[0-9a-f]{8}(?:\.part)?", re.DOTALL)
_USER_PREFIX = "used-by-"
_NEARLY_FULL_BYTES = 1 << 20

_swept: set[Path] = set()
_filled: set[Path] = set()


@contextmanager
def scratch_folder(parent: Path | None = None) -> Iterator[Path]:
    """Yield a new private folder, in TMPDIR unless `parent` is given, and remove it afterwards.

    A forked child that leaves the block does not remove its parent's folder. Raises OutputError if the
    folder cannot be made in TMPDIR, and OSError if it cannot be made in `parent`.
    """
    owner = os.getpid()
    try:
        root = parent or temporary_root()
        if parent or root not in _swept:
            _swept.add(root)
            remove_leftovers(root)
        folder = root.absolute() / owned_name()
        folder.mkdir(mode=0o700)
    except OSError as error:
        if parent:
            raise
        raise OutputError(
            f"Cannot make a temporary folder: {error}. Set TMPDIR to a folder with room."
        ) from error
    try:
        yield folder
    finally:
        if os.getpid() == owner:
            if _is_full(root):  # Once the folder is gone, there may be room again.
                _filled.add(root)
            shutil.rmtree(folder, ignore_errors=True)


def temporary_root() -> Path:
    # `gettempdir` caches its answer, which would override a TMPDIR that the profiled program sets later.
    cached = tempfile.tempdir
    try:
        return Path(tempfile.gettempdir())
    finally:
        tempfile.tempdir = cached


def full_temporary_folder() -> str | None:
    """A sentence to add to an error if TMPDIR is full. Engines report that as some other failure."""
    with suppress(OSError):
        root = temporary_root()
        if root in _filled or _is_full(root):
            return f"The temporary folder {root} is full. Make room, or set TMPDIR to another folder."
    return None


def owned_name() -> str:
    """A new name that marks a file as owned by this process.

    It may have the prefix `NAME.` and the suffix `.part`.
    """
    return f"layerscope-{_pid_namespace()}-{os.getpid()}-{os.urandom(4).hex()}"


def set_in_use(folder: Path, in_use: bool) -> None:
    """Keep another process's scratch folder from being taken for a leftover while this process lives."""
    mark = folder / f"{_USER_PREFIX}{os.getpid()}"
    with suppress(OSError):
        mark.touch() if in_use else mark.unlink()


def remove_leftovers(folder: Path | None = None) -> None:
    """Remove what dead layerscope processes have left in `folder`, which by default is TMPDIR."""
    with suppress(OSError):
        folder = folder or temporary_root()
        for name in os.listdir(folder):  # noqa: PTH208 - the folder may hold a million files
            if "layerscope-" in name and (found := _OWNED_NAME.fullmatch(name)):
                with suppress(OSError, ValueError):
                    _remove_if_deserted(folder / name, found[1], int(found[2]))


def _is_full(folder: Path) -> bool:
    try:
        return shutil.disk_usage(folder).free < _NEARLY_FULL_BYTES
    except OSError:
        return False


def _remove_if_deserted(path: Path, namespace: str, owner: int) -> None:
    if namespace != _pid_namespace() or is_alive(owner):
        return
    if path.is_symlink() or not path.is_dir():
        path.unlink()
    elif not any(is_alive(int(mark.name[len(_USER_PREFIX) :])) for mark in path.glob(f"{_USER_PREFIX}*")):
        shutil.rmtree(path)


def _pid_namespace() -> str:
    """Where this process's id is valid. A shared folder can hold files of other machines and containers."""
    place = platform.node()
    with suppress(OSError):
        place += str(Path("/proc/self/ns/pid").readlink())
    return f"{zlib.crc32(os.fsencode(place)):08x}"
