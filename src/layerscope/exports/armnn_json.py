"""The JSON of Arm NN's in-process profiler."""

from pathlib import Path

from layerscope.exports import Export, ExportFormat
from layerscope.exports._events import layers_by_guid, network_events
from layerscope.formats.events import write_json


def write(export: Export, path: Path) -> None:
    layers = layers_by_guid(export.recording) if export.details else None
    with path.open("w", encoding="utf-8") as stream:
        write_json(network_events(export.recording), stream, layers)


FORMAT = ExportFormat(write=write, needs_timeline=True, needs_layers=True, has_details=True)
