"""The JSON of Arm NN's in-process profiler."""

from pathlib import Path

from layerscope.armnn.profiler_events import layers_by_guid, network_events
from layerscope.exports import Export, ExportFormat
from layerscope.profiler.json_output import write_json


def write(export: Export, path: Path) -> None:
    layers = layers_by_guid(export.capture) if export.details else None
    with path.open("w", encoding="utf-8", newline="\n") as stream:
        write_json(network_events(export.capture), stream, layers)


FORMAT = ExportFormat(write=write, needs_timeline=True, needs_layers=True, has_details=True)
