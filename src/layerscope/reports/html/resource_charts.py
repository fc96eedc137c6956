"""Plotly figures of what a network asks of the machine: arithmetic against bandwidth, and live memory."""

import html
import math

import numpy as np

from layerscope.analysis.network_summary import NetworkSummary
from layerscope.analysis.rates import is_on_the_cpu
from layerscope.formats.wording import quantity, significant
from layerscope.reports.html.charts import MARGIN, MOST_POINTS, log_axis
from layerscope.reports.html.page import Json
from layerscope.reports.html.palette import paint
from layerscope.reports.html.thinning import extremes

_BYTE_UNITS = (("GB", 1e9), ("MB", 1e6), ("kB", 1e3), ("B", 1.0))


def rated_layers(network: NetworkSummary) -> list[tuple[int, float, float]]:
    """Position, MACs per byte and GMAC/s."""
    return [
        (index, layer.macs / layer.bytes, layer.gmacs_per_s)
        for index, layer in enumerate(network.layers)
        if layer.macs and layer.bytes and layer.gmacs_per_s
    ]


def efficiency(network: NetworkSummary, colours: list[str]) -> Json:
    """A roofline if the machine's limits were measured. Otherwise the best rate seen stands in for them."""
    rated = sorted(rated_layers(network), key=lambda each: -(network.layers[each[0]].share or 0.0))
    drawn = rated[:MOST_POINTS]
    indices, intensity, rate = map(list, zip(*drawn, strict=True))
    shares = [network.layers[index].share or 0.0 for index in indices]
    trace = {
        "type": "scatter",
        "mode": "markers",
        "x": intensity,
        "y": rate,
        "marker": {
            "color": [paint(colours[index]) for index in indices],
            "size": [round(7 + 19 * math.sqrt(share / (shares[0] or 1)), 1) for share in shares],
            "opacity": 0.85,
            "line": {"color": paint("--card"), "width": 1},
        },
        "layers": [[index] for index in indices],
        "notes": [f"{significant(y)} GMAC/s at {significant(x)} MACs per byte" for _, x, y in drawn],
    }
    limits = network.limits
    in_use = {layer.compute_type for layer in network.layers if layer.gmacs_per_s and is_on_the_cpu(layer)}
    roofs = {name: top for name, top in limits.gmacs_per_s.items() if name in in_use} if limits else {}
    bandwidth = limits.gbytes_per_s if limits and roofs else None
    ridges = [top / bandwidth for top in roofs.values()] if bandwidth else []
    xs = [*intensity, *ridges, *(ridge / 2 for ridge in ridges)]
    ys = [*rate, *(each for top in roofs.values() for each in (top / 2, top * 1.1))]
    levels = {f"{name}: {significant(top)} GMAC/s": top for name, top in roofs.items()}
    levels = levels or {f"Best here: {significant(max(rate))} GMAC/s": max(rate)}
    layout = {
        "xaxis": log_axis(min(xs), max(xs)) | {"title": {"text": "MACs per byte"}},
        "yaxis": log_axis(min(ys), max(ys)) | {"title": {"text": "GMAC/s"}},
        "annotations": [_caption(text, top) for text, top in levels.items()],
        "margin": MARGIN | {"t": 8},
    }
    lines = [_roof(top, bandwidth, min(xs) / 2, max(xs) * 2, bool(roofs)) for top in levels.values()]
    note = f"The {MOST_POINTS:,} slowest of {len(rated):,} layers. " if len(rated) > MOST_POINTS else ""
    if bandwidth:
        note += (
            f"The line is the most that the recording machine can do. Its slope is "
            f"{quantity(bandwidth * 1e9, 'B/s')} from main memory, which cached data can outrun. "
        )
    if limits and roofs and limits.busy:
        note += "The machine was busy, so its limits may be higher. "
    return {
        "data": [*lines, trace],
        "layout": layout,
        "note": note,
        "hasRoof": bool(roofs),
        "colours": sorted({colours[index] for index in indices}),
    }


def _roof(top: float, bandwidth: float | None, left: float, right: float, is_limit: bool) -> Json:
    xs = [left, top / bandwidth, right] if bandwidth else [left, right]
    style = (
        {"color": paint("--muted"), "width": 2}
        if is_limit
        else {"color": paint("--faint"), "width": 1, "dash": "dot"}
    )
    ys = [min(top, x * bandwidth) if bandwidth else top for x in xs]
    return {"type": "scatter", "mode": "lines", "x": xs, "y": ys, "line": style}


def _caption(text: str, level: float) -> Json:
    place = {"xref": "paper", "x": 0.995, "y": math.log10(level), "yanchor": "bottom", "yshift": 1}
    # A data type's name comes from the capture, and plotly reads text as markup.
    return place | {"text": html.escape(text, quote=False), "showarrow": False}


def memory_charts(network: NetworkSummary, colours: list[str]) -> dict[str, Json]:
    """The activations that are alive as each layer runs, with the peak marked."""
    memory = network.memory
    if not memory or memory.peak_layer is None or not memory.peak_tensor_bytes:
        return {}
    peak = memory.peak_tensor_bytes
    unit, scale = next(each for each in _BYTE_UNITS if peak >= each[1])
    known = [(index, size) for index, size in enumerate(memory.live_bytes) if size is not None]
    kept = extremes(np.array([size for _, size in known]), MOST_POINTS).tolist()
    points = sorted({*(known[at] for at in kept), (memory.peak_layer, peak)})
    trace = {
        "type": "scatter",
        "mode": "lines+markers",
        "x": [index + 1 for index, _ in points],
        "y": [size / scale for _, size in points],
        "line": {"color": paint("--counter"), "width": 1, "shape": "hvh"},
        "fill": "tozeroy",
        "fillcolor": paint("--counter-area"),
        "marker": {
            "color": [paint(colours[index]) for index, _ in points],
            "size": 6 if len(points) < 300 else 4,
        },
        "cliponaxis": False,
        "layers": [[index] for index, _ in points],
        "notes": [f"{quantity(size, 'B')} alive" for _, size in points],
    }
    mark = {"x": memory.peak_layer + 1, "y": peak / scale, "text": f"Peak: {quantity(peak, 'B')}"}
    mark |= {
        "ax": 0,
        "ay": -24,
        "standoff": 4,
        "arrowcolor": paint("--ink"),
        "font": {"color": paint("--ink")},
    }
    layout = {
        "xaxis": {"title": {"text": "Layers, in order of execution"}, "showgrid": False, "tickformat": ",d"},
        "yaxis": {"ticksuffix": f" {unit}", "rangemode": "tozero"},
        "annotations": [mark],
        "margin": MARGIN,
    }
    return {"memory": {"data": [trace], "layout": layout}}
