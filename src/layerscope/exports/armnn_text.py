"""The text analysis of Arm NN's in-process profiler."""

import heapq
from pathlib import Path

from layerscope.armnn.profiler_events import network_events
from layerscope.exports import Export, ExportFormat
from layerscope.profiler.text_output import write_text


def write(export: Export, path: Path) -> None:
    events = heapq.merge(*network_events(export.capture), key=lambda event: event.start_ns)
    with path.open("w", encoding="utf-8", newline="\n") as stream:
        write_text(events, stream)


FORMAT = ExportFormat(write=write, needs_timeline=True, needs_layers=True)
