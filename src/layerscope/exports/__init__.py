"""Files for other tools. Each module here defines one `FORMAT`: `armnn_json.py` is `armnn-json`."""

import importlib
import logging
import pkgutil
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path

from layerscope.analysis.inference_range import keep_inferences
from layerscope.errors import OutputError, UsageError
from layerscope.formats.output import cannot_write, replacing
from layerscope.formats.scratch import scratch_folder
from layerscope.formats.wording import plural, printable
from layerscope.records.capture_data import CaptureData

log = logging.getLogger(__name__)


@dataclass(frozen=True)
class Export:
    """What a format is given to write."""

    capture: CaptureData
    """Already cut down to the inferences that were asked for."""
    name: str
    """The capture's own: its file's name, or else its first network's."""
    details: bool = False


@dataclass(frozen=True, kw_only=True)
class ExportFormat:
    write: Callable[[Export, Path], None]
    """Raises a UsageError, with the reason, for a source that lacks what it needs."""
    needs_timeline: bool = False
    """Refuse a source that has no single spans or samples."""
    needs_layers: bool = False
    """Refuse a source that has no layer times."""
    has_details: bool = False
    folder: bool = False
    """The path is an empty folder to fill. Its files then move into the user's, beside what is there."""


def export_formats() -> list[str]:
    names = (module.name for module in pkgutil.iter_modules(__path__))
    return sorted(name.replace("_", "-") for name in names)


def export(
    capture: CaptureData,
    format: str,
    path: Path,
    *,
    name: str | None = None,
    inferences: range | None = None,
    details: bool = False,
) -> None:
    """What is at `path` is replaced only once the whole export has been written."""
    if format not in export_formats():
        raise UsageError(f"There is no '{format}' export. Choose from: {', '.join(export_formats())}.")
    chosen: ExportFormat = importlib.import_module(f"{__name__}.{format.replace('-', '_')}").FORMAT
    if details and not chosen.has_details:
        raise UsageError("Layer details are an option of the armnn-json export only. Leave it out.")
    _check_needs(capture, format, chosen)
    if inferences is not None:
        capture = keep_inferences(capture, inferences)
        _check_needs(capture, format, chosen)
    job = Export(capture, name or next((network.name for network in capture.networks), "capture"), details)
    if chosen.folder:
        _write_folder(chosen, job, path)
    else:
        with replacing(path) as draft:
            chosen.write(job, draft)
    _warn_of_gaps(job)


def _warn_of_gaps(job: Export) -> None:
    name, capture = printable(job.name), job.capture
    for note in capture.notes:
        if note.incomplete:
            log.warning("%s is incomplete. %s", name, printable(note.text))
    if capture.lost_events:
        log.warning("%s lost %s, so the export lacks them.", name, plural(capture.lost_events, "event"))


def _check_needs(capture: CaptureData, format: str, chosen: ExportFormat) -> None:
    layer_rows = len(capture.executions) or len(capture.kernels)
    other_rows = any(map(len, (capture.inferences, capture.scopes, capture.samples, capture.stack_samples)))
    only_averages = chosen.needs_layers and capture.averages and not layer_rows
    if chosen.needs_timeline and (only_averages or not (layer_rows or other_rows)):
        if capture.averages:
            raise UsageError(
                f"The {format} export is a timeline, and this source holds only averages: it does not say "
                "when any layer ran. Use 'report', or the parquet or model-explorer export."
            )
        raise UsageError(f"The {format} export is a timeline, and this source holds no span or sample.")
    if chosen.needs_layers and not (layer_rows or capture.averages):
        raise UsageError(
            f"The {format} export needs layer times, and there are none in what was to be exported."
        )


def _write_folder(chosen: ExportFormat, job: Export, path: Path) -> None:
    if path.exists() and not path.is_dir():
        raise OutputError(f"Cannot write {path}: it is a file, and this export is a folder. Name a folder.")
    try:
        with scratch_folder(path if path.is_dir() else path.parent) as draft:
            chosen.write(job, draft)
            for written in sorted(each for each in draft.rglob("*") if each.is_file()):
                target = path / written.relative_to(draft)
                target.parent.mkdir(parents=True, exist_ok=True)
                written.replace(target)
    except OSError as error:
        raise cannot_write(path, error) from error
