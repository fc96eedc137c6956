"""Opens a capture or another tool's profile, whose format is recognised by its content."""

import shutil
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager
from dataclasses import replace
from pathlib import Path

from layerscope.armnn import profiler_output
from layerscope.armnn.stream import file_reader
from layerscope.backends.onnxruntime.annotate import describe_with_model
from layerscope.errors import FormatError, UsageError
from layerscope.formats.balance import imbalances
from layerscope.formats.profiles import ProfileFormat, engine_formats, etdump, onnxruntime
from layerscope.formats.profiles import capture as own_capture
from layerscope.formats.scratch import scratch_folder
from layerscope.formats.source import Source
from layerscope.formats.unknown import explain_unknown
from layerscope.records.capture_data import CaptureData
from layerscope.records.definitions import Note

_BROKEN_GZIP = Note(text="The gzip stream is cut short or damaged. What it holds was read.", incomplete=True)


def profile_formats() -> list[ProfileFormat]:
    return [profiler_output.FORMAT, file_reader.FORMAT, *engine_formats()]


def is_profile(path: Path) -> bool:
    """Whether `read_profile` knows the file's format. A pipe is taken for one, and left unread."""
    try:
        return path.is_fifo() or _recognise(Source(path)) is not None
    except OSError:
        return False


def read_profile(
    path: Path, read: Callable[[ProfileFormat, Source], CaptureData] | None = None
) -> CaptureData:
    """Read a capture or another tool's profile, known by its content. `read` replaces the format's own."""
    try:
        with _rereadable(path) as source:
            if not (found := _recognise(source)):
                raise explain_unknown(source, [each.title for each in profile_formats()])
            capture = read(found, source) if read else found.read(source)
    except IsADirectoryError:
        raise FormatError(f"{path} is a folder. Name the profile inside it.") from None
    except OSError as error:
        raise FormatError(f"Cannot read {path}: {error.strerror}. Check the path.") from error
    notes = [_BROKEN_GZIP] if source.damaged and capture.complete else []
    # Our own captures were checked when they were imported, or count their losses as they are recorded.
    notes += [] if found is own_capture.FORMAT else imbalances(capture)
    return replace(capture, notes=[*capture.notes, *notes])


def reader_with(
    model: Path | None, options: Mapping[str, str]
) -> Callable[[ProfileFormat, Source], CaptureData]:
    """A reader that adds what the user has said about the profile."""

    def read(format: ProfileFormat, file: Source) -> CaptureData:
        if format is etdump.FORMAT:
            return etdump.read_etdump(file, model, options)
        if options:
            raise UsageError(
                f"--option is for ExecuTorch's ETDumps, and {file.name} is not one. Leave it out."
            )
        if model and format is not onnxruntime.FORMAT:
            raise UsageError(
                f"--model is for ONNX Runtime's JSON profiles and for ETDumps, and {file.name} is neither. "
                "Leave it out."
            )
        return (
            onnxruntime.read_events(file, describe_with_model(file.path, model))
            if model
            else format.read(file)
        )

    return read


def _recognise(source: Source) -> ProfileFormat | None:
    formats = profile_formats()

    def match() -> ProfileFormat | None:
        return next((each for each in formats if each.recognises(source)), None)

    if (found := match()) or "\0" in source.text_head:
        return found
    return next(filter(None, (match() for _ in source.look_further())), None)


@contextmanager
def _rereadable(path: Path) -> Iterator[Source]:
    """A pipe, as in `report <(adb shell cat …)`, can be read only once, so it is copied."""
    if not path.is_fifo():
        yield Source(path)
        return
    with scratch_folder() as folder:
        with path.open("rb") as pipe, (folder / "copy").open("wb") as copy:
            shutil.copyfileobj(pipe, copy)
        yield Source(folder / "copy", str(path))
