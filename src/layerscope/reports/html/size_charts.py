"""Plotly figures of time against size: of a network's inputs, or of a prompt and its context."""

from collections.abc import Sequence

import numpy as np

from layerscope.analysis.generation.summary import Generation
from layerscope.analysis.network_summary import NetworkSummary
from layerscope.analysis.runs import Runs
from layerscope.formats.wording import duration, percent, plural
from layerscope.records.network import UNKNOWN_SHAPE
from layerscope.reports.html.charts import (
    MARGIN,
    MOST_POINTS,
    log_axis,
    run_kinds,
    run_points,
    time_axis,
    time_unit,
)
from layerscope.reports.html.page import Json
from layerscope.reports.html.palette import paint
from layerscope.reports.html.thinning import extremes

_WIDEST_LINEAR_SIZES = 16

_Point = tuple[float, float, list[str]]
"""A size, a time in microseconds, and the lines of its tooltip."""


def shape_charts(network: NetworkSummary, runs: Runs) -> dict[str, Json]:
    """Each run's latency against its input size, and a line through the medians of the shape groups."""
    sizes, times = runs.every["size"], runs.every["duration"] / 1000
    usable = ~runs.is_warmup & (runs.every["shape"] != UNKNOWN_SHAPE)
    if not network.shapes_vary or len(np.unique(sizes[usable])) < 2:
        return {}
    scale, traces = time_unit(float(np.median(times)))[1], []
    for name, chosen in run_kinds(runs).items():
        positions = np.flatnonzero(usable & chosen)
        positions = positions[np.argsort(sizes[positions], kind="stable")]
        positions = positions[extremes(times[positions], MOST_POINTS // 2)]
        if len(positions):
            points = run_points(name, runs, positions.tolist(), scale, crowded=len(times) > 100)
            traces.append(points | {"x": sizes[positions].tolist()})
    medians = [
        (
            group.median_size,
            group.latency.median_us,
            [group.label, f"median {duration(group.latency.median_us)}"],
        )
        for group in network.shape_groups
        if group.median_size and group.latency
    ]
    if medians:
        traces.append(_line("Median of unprofiled runs", medians, scale))
    layout = {
        "xaxis": _size_axis(sizes[usable].tolist(), "Elements in the inputs"),
        "yaxis": time_axis(times[usable], float(np.median(times))),
        "margin": MARGIN,
        "showlegend": True,
    }
    return {"sizes": {"data": traces, "layout": layout}}


def generation_charts(generation: Generation) -> dict[str, Json]:
    first_tokens = [
        (
            each.prompt_tokens,
            each.first_token_us,
            [
                f"Request {number:,}",
                plural(each.prompt_tokens, "prompt token"),
                duration(each.first_token_us),
            ],
        )
        for number, each in enumerate(generation.request_list, 1)
        if each.first_token_us is not None
    ]
    later_tokens = [
        (
            (each.min_context + each.max_context) / 2,
            each.per_token_us,
            [
                f"Context of {each.min_context:,} to {each.max_context:,} tokens",
                f"median {duration(each.per_token_us)} a token",
                f"attention {percent(each.attention_share)}" if each.attention_share else "",
            ],
        )
        for each in generation.by_context
        if each.per_token_us is not None
    ]
    charts = {}
    if first_tokens:
        charts["first-token"] = _against_tokens(first_tokens, "Tokens in the prompt", "markers")
    if later_tokens:
        charts["per-token"] = _against_tokens(later_tokens, "Tokens in the context", "lines+markers")
    return charts


def _against_tokens(points: Sequence[_Point], title: str, mode: str) -> Json:
    times = np.array([time for _, time, _ in points])
    typical = float(np.median(times))
    trace = _line("", points, time_unit(typical)[1], "--plain") | {"mode": mode}
    x_axis = _size_axis([size for size, _, _ in points], title)
    layout = {"xaxis": x_axis, "yaxis": time_axis(times, typical), "margin": MARGIN | {"t": 12}}
    return {"data": [trace], "layout": layout}


def _line(name: str, points: Sequence[_Point], scale: float, colour: str = "--ink") -> Json:
    points = sorted(points)
    return {
        "type": "scatter",
        "mode": "lines+markers",
        "name": name,
        "x": [size for size, _, _ in points],
        "y": [time / scale for _, time, _ in points],
        "line": {"color": paint(colour), "width": 1.5},
        "marker": {"color": paint(colour), "size": 7},
        "cliponaxis": False,
        "tips": [tip for _, _, tip in points],
    }


def _size_axis(sizes: list[float], title: str) -> Json:
    axis: Json = {"rangemode": "tozero", "tickformat": ",d"}
    if 0 < min(sizes) * _WIDEST_LINEAR_SIZES < max(sizes):
        axis = log_axis(min(sizes), max(sizes))
    return axis | {"title": {"text": title}, "showgrid": False}
