"""Node data for Model Explorer, which colours each of the model's own nodes by its time."""

import json
import logging
from collections import defaultdict
from pathlib import Path

from layerscope.analysis.network_summary import NetworkSummary
from layerscope.analysis.summarise import summarise
from layerscope.errors import UsageError
from layerscope.exports import Export, ExportFormat
from layerscope.formats.wording import printable

_GRADIENT = [
    {"stop": 0, "bgColor": "#fff7ec"},
    {"stop": 0.5, "bgColor": "#fc8d59"},
    {"stop": 1, "bgColor": "#7f0000"},
]

log = logging.getLogger(__name__)


def write(export: Export, path: Path) -> None:
    networks = [network for network in summarise(export.capture).networks if _times_by_source(network)]
    if not networks:
        raise UsageError(
            "The model-explorer export needs the names of the model's own nodes, and this source ties no "
            "layer time to one. Measure the model itself with: layerscope run"
        )
    network = max(networks, key=lambda each: sum(_times_by_source(each).values()) * (each.inferences or 1))
    if len(networks) > 1:
        log.warning("An overlay is for one model. This is for the busiest, %s.", printable(network.name))
    if not any(layer.sources for layer in network.layers):
        log.warning(
            "The overlay has ONNX Runtime's node names. Nodes that it fused or renamed will not match: "
            "give the model with --model."
        )
    unit = "µs per inference" if network.per_inference else "µs in all"
    overlay = {
        "name": f"{network.name}: {network.basis} {unit}",
        "results": {source: {"value": round(time, 3)} for source, time in _times_by_source(network).items()},
        "gradient": _GRADIENT,
    }
    path.write_text(json.dumps(overlay, indent=1) + "\n")


def _times_by_source(network: NetworkSummary) -> dict[str, float]:
    """A fused layer's time goes to its principal source alone, since Model Explorer adds nodes up."""
    # In a profile read without its model, the nodes that were left alone keep the model's names.
    is_bare = network.engine == "onnxruntime" and not any(
        each.sources or each.serves for each in network.layers
    )
    times: dict[str, float] = defaultdict(float)
    for layer in network.layers:
        node = layer.name if is_bare else next(iter(layer.sources or layer.serves), None)
        if node and (time := layer.time_us(network.basis)) is not None:
            times[node] += time
    return times


FORMAT = ExportFormat(write=write, needs_layers=True)
