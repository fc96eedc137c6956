"""Writing results without losing what was there."""

import glob
import itertools
import os
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

from layerscope.errors import OutputError
from layerscope.formats.replaceable import check_replaceable
from layerscope.formats.scratch import owned_name, remove_leftovers
from layerscope.platforms.files import replace_open_file

PathLike = str | os.PathLike[str]

_LONGEST_DRAFT_STEM_BYTES = 200


@contextmanager
def unused_path(stem: str, suffix: str, *, create: bool = False) -> Iterator[Path]:
    """Yield `stem.suffix` in the working directory, numbered if it exists or another command has chosen it.

    The name is reserved until the block ends. With `create`, the file itself reserves it, and is removed
    afterwards if it is still empty.
    """
    remove_leftovers(Path())
    for number in itertools.count(1):
        path = Path(f"{stem}-{number}{suffix}" if number > 1 else stem + suffix)
        if os.path.lexists(path):
            continue
        claim = _draft_path(path)
        try:
            _create(claim, path)
            # Each command makes its claim before it looks for others, so two cannot miss each other.
            claims = Path().glob(f"{glob.escape(_draft_stem(path))}.layerscope-*.part")
            if any(each != claim for each in claims) or os.path.lexists(path):
                continue
            if create:
                _create(path, path)
                claim.unlink()
                claim = path
            yield path
            return
        finally:
            with suppress(OSError):
                if not claim.stat().st_size:
                    claim.unlink()


def refuse_to_overwrite(output: Path | None, *inputs: Path | None, capture: bool = False) -> None:
    """Check an output's path before any work is done. `capture` says that a capture will be written."""
    if output is None:
        return
    # Path.exists raises for a name that is too long, as an argument of a program can be.
    exists = os.path.exists
    if exists(output) and any(each and exists(each) and output.samefile(each) for each in inputs):
        raise OutputError(f"{output} is an input of this command. Choose another name for the output.")
    if output == Path("-"):
        raise OutputError("This output cannot go to standard output, which '-' usually means. Name a file.")
    check_replaceable(output, capture=capture)


def cannot_write(path: Path, error: OSError) -> OutputError:
    reason = "its folder does not exist" if isinstance(error, FileNotFoundError) else error.strerror
    return OutputError(f"Cannot write {path}: {reason}. Choose another path for the output.")


@contextmanager
def replacing(path: Path, *, capture: bool = False) -> Iterator[Path]:
    """Yield a path to write to, which takes `path`'s place only if the block succeeds.

    A path that cannot be written or must not be replaced is refused on entry, before any work is done.
    """
    try:
        if path.is_dir():
            raise OutputError(f"Cannot write {path}: it is a folder. Name a file for the output.")
        if path.exists() and not path.is_file():
            yield path  # A device or a pipe must not be replaced.
            return
        check_replaceable(path, capture=capture)
        target = path.resolve()
        if target.exists():
            target.open("ab").close()
        remove_leftovers(target.parent)
        draft = _draft_path(target)
        try:
            draft.touch(exist_ok=False)
            yield draft
            draft.replace(target)
        finally:
            draft.unlink(missing_ok=True)
    except OSError as error:
        raise cannot_write(path, error) from error


@contextmanager
def setting_aside(path: Path) -> Iterator[Callable[[], object] | None]:
    """For an output that is written in place: keep the earlier file until the block ends.

    Yields a function that puts it back, or None if there is nothing to put back. After an
    exception, the path is as it was.
    """
    target = Path(os.path.realpath(path))
    remove_leftovers(target.parent)
    earlier = _draft_path(target)
    existed, kept = os.path.lexists(target), False
    try:
        if kept := target.is_file() and target.stat().st_size > 0:
            target.open("ab").close()
            target.rename(earlier)
            target.touch(earlier.stat().st_mode)
    except OSError:  # The writer reports a read-only file. One that cannot be moved is written in place.
        if not os.path.lexists(earlier):
            yield None
            return
    try:
        yield (lambda: replace_open_file(earlier, target)) if kept else None
    except BaseException:
        with suppress(OSError):
            if kept:
                replace_open_file(earlier, target)
            elif existed:
                os.truncate(target, 0)
            else:
                target.unlink()
        raise
    finally:
        with suppress(OSError):
            earlier.unlink()


def _create(file: Path, output: Path) -> None:
    try:
        file.touch()
    except OSError as error:
        raise cannot_write(output, error) from error


def _draft_path(path: Path) -> Path:
    return path.with_name(f"{_draft_stem(path)}.{owned_name()}.part")


def _draft_stem(path: Path) -> str:
    """Use the end of the name, so that numbered names stay distinct."""
    return os.fsencode(path.name)[-_LONGEST_DRAFT_STEM_BYTES:].decode(errors="ignore")
