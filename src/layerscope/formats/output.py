"""Writing results without losing what was there."""

import itertools
import os
import secrets
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from layerscope.errors import OutputError

PathLike = str | os.PathLike[str]

MODEL_SUFFIXES = {".onnx", ".ort", ".tflite", ".pt", ".pt2", ".pth"}


def unused_path(stem: str, suffix: str) -> Path:
    """`stem.suffix` in the working directory, numbered if that exists."""
    names = itertools.chain([stem], (f"{stem}-{number}" for number in itertools.count(2)))
    return next(path for name in names if not os.path.lexists(path := Path(name + suffix)))


def refuse_to_overwrite(output: Path | None, *inputs: Path | None) -> None:
    if (
        output
        and output.exists()
        and any(each and each.exists() and output.samefile(each) for each in inputs)
    ):
        raise OutputError(f"{output} is an input of this command. Choose another name for the output.")
    if output == Path("-"):
        raise OutputError("This output cannot go to standard output, which '-' usually means. Name a file.")
    if output and output.suffix.lower() in MODEL_SUFFIXES and output.exists():
        raise OutputError(f"{output} is a model, and would be lost. Choose another name for the output.")


def cannot_write(path: Path, error: OSError) -> OutputError:
    reason = "its folder does not exist" if isinstance(error, FileNotFoundError) else error.strerror
    return OutputError(f"Cannot write {path}: {reason}. Choose another path for the output.")


@contextmanager
def replacing(path: Path) -> Iterator[Path]:
    """Yield a path to write to, which takes `path`'s place only if the block succeeds.

    An unwritable path is refused on entry, before any work is done.
    """
    try:
        if path.is_dir():
            raise OutputError(f"Cannot write {path}: it is a folder. Name a file for the output.")
        if path.exists() and not path.is_file():
            yield path  # A device or a pipe must not be replaced.
            return
        target = path.resolve()
        if target.exists():
            target.open("ab").close()
        draft = target.with_name(f"{target.name[:200]}.{secrets.token_hex(3)}.part")
        draft.touch(exist_ok=False)
        try:
            yield draft
            draft.replace(target)
        finally:
            draft.unlink(missing_ok=True)
    except OSError as error:
        raise cannot_write(path, error) from error
