"""What is shown of a layer when it is pointed at or chosen."""

from collections import defaultdict

import numpy as np

from layerscope.analysis.grouping import counts_towards_rate
from layerscope.analysis.layer_times import Floats
from layerscope.analysis.network_summary import LayerSummary, NetworkSummary
from layerscope.formats.wording import duration, percent, plural, quantity, significant
from layerscope.reports.html.charts import time_unit
from layerscope.reports.html.page import Json, rounded
from layerscope.reports.html.thinning import histogram_edges
from layerscope.reports.layer_grid import layer_label
from layerscope.reports.shape_grid import FEWEST_FOR_P95

_BINS = 24

Facts = dict[str, list[str]]


def distinct_labels(network: NetworkSummary) -> list[str]:
    """Each layer's label, with its operator if the name is a module's or is shared with other operators."""
    labels = [layer_label(layer) for layer in network.layers]
    ops = defaultdict(set)
    for label, layer in zip(labels, network.layers, strict=True):
        ops[label].add(layer.op)
    return [
        f"{label} ({layer.op.removeprefix('aten::')})"
        if layer.op and (len(ops[label]) > 1 or label == layer.module)
        else label
        for label, layer in zip(labels, network.layers, strict=True)
    ]


def layer_identities(network: NetworkSummary, colours: list[str]) -> list[Json]:
    """What is true of each layer in every shape group."""
    return [
        {
            "label": label,
            "op": layer.op or "",
            "backend": layer.backend or "",
            "names": list(dict.fromkeys((layer.name, *layer.sources, *layer.serves))),
            "colour": colour,
            "identity": _known(_identity(layer)),
        }
        for layer, label, colour in zip(network.layers, distinct_labels(network), colours, strict=True)
    ]


def layer_figures(network: NetworkSummary, by_run: Floats | None) -> list[Json]:
    has_spread = by_run is not None and len(by_run) > 1
    return [
        {
            "time": _time(network, layer),
            "share": percent(layer.share),
            "figures": _known(_figures(network, layer)),
            "spread": _spread(by_run[:, index] / 1000, timer_name(network))
            if has_spread and by_run is not None and layer.calls
            else None,
            "addends": _addends(network, layer),
        }
        for index, layer in enumerate(network.layers)
    ]


def timer_name(network: NetworkSummary) -> str:
    """What means and percentiles are of, whatever the network's basis."""
    return "Host" if network.basis == "device" else "Measured"


def has_p95(network: NetworkSummary) -> bool:
    enough = (network.profiled_inferences or 0) >= FEWEST_FOR_P95
    return enough and any(layer.p95_us is not None for layer in network.layers)


def _time(network: NetworkSummary, layer: LayerSummary) -> str:
    if network.has_only_ticks:
        return f"{layer.ticks or 0:,.0f} {network.tick_unit}"
    return ("~" if layer.too_short else "") + duration(layer.time_us(network.basis))


def _addends(network: NetworkSummary, layer: LayerSummary) -> list[float | None]:
    """What the page adds up for a search or a selection, in the order that `sumsOf` in sums.js reads."""
    time = layer.ticks if network.has_only_ticks else layer.time_us(network.basis)
    measured = layer.mean_us if network.per_inference else layer.total_us
    rate = (layer.gmacs_per_s or 0.0) if counts_towards_rate(layer) else None
    figures = (time, measured, layer.share, layer.macs, rate)
    return [rounded(each) for each in figures]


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
    timer, runs = timer_name(network), network.profiled_inferences
    times = {
        "Corrected": layer.corrected_us,
        "On the device": layer.device_us,
        f"{timer} {'time' if runs == 1 else 'mean'}": layer.mean_us,
        f"{timer} median": None if runs == 1 else layer.median_us,
        f"{timer} p95": layer.p95_us if (runs or 0) >= FEWEST_FOR_P95 else None,
        f"{timer} total": None if network.per_inference else layer.total_us,
    }
    return {label: [duration(time)] for label, time in times.items() if time is not None} | {
        "Calls": ["" if layer.calls is None else f"{layer.calls:,}"],
        "MACs": [quantity(layer.macs) if layer.macs else ""],
        "Bytes": [quantity(layer.bytes, "B") if layer.bytes else ""],
        "Limit": [_limit(layer)],
        "GMAC/s": [significant(layer.gmacs_per_s) if layer.gmacs_per_s else ""],
    }


def _limit(layer: LayerSummary) -> str:
    if layer.limit_fraction is None:
        return ""
    return (
        f"{percent(layer.limit_fraction)} of the {layer.bound} limit; could save {duration(layer.savable_us)}"
    )


def _spread(times_us: Floats, timer: str) -> Json:
    """A histogram of every profiled run, in bins of equal width."""
    edges = histogram_edges(times_us, _BINS)
    counts = np.histogram(times_us, edges)[0]
    unit, scale = time_unit(edges[-1])
    caption = f"{timer} time in {plural(len(times_us), 'run')}"
    if beyond := len(times_us) - int(counts.sum()):
        caption += f"; {beyond:,} off the scale, up to {duration(times_us.max())}"
    return {
        "first": rounded((edges[0] + edges[1]) / 2 / scale),
        "step": rounded((edges[1] - edges[0]) / scale),
        "unit": unit,
        "counts": counts.tolist(),
        "caption": caption,
    }
