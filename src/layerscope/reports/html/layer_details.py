"""What is shown of a layer when it is pointed at or chosen."""

import numpy as np

from layerscope.analysis.layer_times import Floats
from layerscope.analysis.network_summary import LayerSummary, NetworkSummary
from layerscope.formats.wording import duration, percent, plural, quantity, significant
from layerscope.reports.html.charts import time_unit
from layerscope.reports.html.page import Json
from layerscope.reports.html.thinning import histogram_edges
from layerscope.reports.layer_grid import layer_label

_BINS = 24

Facts = dict[str, list[str]]


def layer_details(network: NetworkSummary, colours: list[str], by_run: Floats | None) -> list[Json]:
    return [
        {
            "label": layer_label(layer),
            "op": layer.op or "",
            "names": list(dict.fromkeys((layer.name, *layer.sources, *layer.serves))),
            "colour": colours[index],
            "time": ("~" if layer.too_short else "") + duration(layer.time_us(network.basis)),
            "share": percent(layer.share),
            "identity": _known(_identity(layer)),
            "figures": _known(_figures(network, layer)),
            "spread": _spread(by_run[:, index] / 1000) if by_run is not None and layer.calls else None,
        }
        for index, layer in enumerate(network.layers)
    ]


def _known(facts: Facts) -> Facts:
    return {label: lines for label, lines in facts.items() if any(lines)}


def _identity(layer: LayerSummary) -> Facts:
    guess = ", inferred" if layer.inferred else ""
    return {
        f"Sources{guess}": list(layer.sources),
        f"Serves{guess}": list(layer.serves),
        "Engine's name": [] if layer.sources == (layer.name,) else [layer.name],
        "Module": [layer.module or ""],
        "Backend": [layer.backend or ""],
        "Inputs": [str(tensor) for tensor in layer.inputs],
        "Outputs": [str(tensor) for tensor in layer.outputs],
        "Parameters": [", ".join(f"{key}={value}" for key, value in layer.parameters.items())],
    }


def _figures(network: NetworkSummary, layer: LayerSummary) -> Facts:
    times = {
        "Corrected": layer.corrected_us,
        "On the device": layer.device_us,
        "Measured mean": layer.mean_us,
        "Median": layer.median_us,
        "p95": layer.p95_us,
        "Measured total": None if network.per_inference else layer.total_us,
    }
    return {label: [duration(time)] for label, time in times.items() if time is not None} | {
        "Calls": ["" if layer.calls is None else f"{layer.calls:,}"],
        "MACs": [quantity(layer.macs) if layer.macs else ""],
        "Bytes": [quantity(layer.bytes, "B") if layer.bytes else ""],
        "GMAC/s": [significant(layer.gmacs_per_s) if layer.gmacs_per_s else ""],
    }


def _spread(times_us: Floats) -> Json:
    """A histogram of every profiled run, in bins of equal width."""
    edges = histogram_edges(times_us, _BINS)
    counts = np.histogram(times_us, edges)[0]
    unit, scale = time_unit(edges[-1])
    caption = f"Measured time in {plural(len(times_us), 'run')}"
    if beyond := len(times_us) - int(counts.sum()):
        caption += f"; {beyond:,} off the scale, up to {duration(times_us.max())}"
    return {
        "first": float(f"{(edges[0] + edges[1]) / 2 / scale:.7g}"),
        "step": float(f"{(edges[1] - edges[0]) / scale:.7g}"),
        "unit": unit,
        "counts": counts.tolist(),
        "caption": caption,
    }
