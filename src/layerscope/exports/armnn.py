"""Arm NN's outgoing capture file."""

from pathlib import Path

from layerscope.armnn.stream.file_writer import write_stream
from layerscope.exports import Export, ExportFormat


def write(export: Export, path: Path) -> None:
    write_stream(export.capture, export.name, path)


FORMAT = ExportFormat(write=write, needs_timeline=True)
