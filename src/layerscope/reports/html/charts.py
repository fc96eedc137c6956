"""Plotly figures of a network's runs, and the axes that other figures share.

A trace's `tips` and `notes` are plain text for our own tooltip, and its `layers` or `runs` say what choosing
each point selects.
"""

import math

import numpy as np

from layerscope.analysis.layer_times import Floats
from layerscope.analysis.runs import Runs
from layerscope.formats.wording import duration, plural
from layerscope.records.lookup import Column
from layerscope.reports.html.page import Json
from layerscope.reports.html.palette import paint
from layerscope.reports.html.thinning import extremes, histogram_edges

MOST_POINTS = 1500
_MOST_BINS = 40
_WIDEST_LINEAR_RANGE = 8
MARGIN = {"t": 36, "r": 16, "b": 52, "l": 64}
"""Enough for the usual labels: plotly draws a chart twice if it has to widen a margin."""
_RUN_STYLES = {
    "Warm-up, left out": ("--warm", "x-thin"),
    "Unprofiled": ("--plain", "circle"),
    "Profiled": ("--profiled", "diamond"),
    "Slowed by layerscope": ("--faint", "diamond"),
}


def time_unit(microseconds: float) -> tuple[str, float]:
    """The unit in which such a time is spelled, and its size in microseconds."""
    unit = duration(microseconds).split()[-1]
    return unit, {"s": 1e6, "ms": 1e3}.get(unit, 1.0)


def time_axis(times_us: Floats, typical_us: float) -> Json:
    """In the unit of the typical time, and logarithmic if a few times are far above that."""
    unit, scale = time_unit(typical_us)
    if times_us.max() > _WIDEST_LINEAR_RANGE * typical_us and times_us.min() > 0:
        return log_axis(times_us.min() / scale, times_us.max() / scale, f" {unit}")
    return {"ticksuffix": f" {unit}", "rangemode": "tozero"}


def run_kinds(runs: Runs) -> dict[str, Column]:
    """For each kind of run, whether each of `runs.every` is one."""
    tables = (runs.plain, runs.profiled, runs.disturbed)
    others = (np.isin(runs.every["number"], table["number"]) for table in tables)
    return dict(zip(_RUN_STYLES, (runs.is_warmup, *others), strict=True))


def run_by_run(runs: Runs) -> Json:
    times = runs.every["duration"] / 1000
    scale = time_unit(float(np.median(times)))[1]
    warm = runs.is_warmup
    traces, drawn = [], 0
    for name, chosen in run_kinds(runs).items():
        positions = np.flatnonzero(chosen)
        positions = positions[extremes(times[positions], MOST_POINTS // 2)]
        drawn += len(positions)
        if len(positions):
            traces.append(run_points(name, runs, positions.tolist(), scale, crowded=len(times) > 300))
    x_axis = {"title": {"text": "Run"}, "showgrid": False, "tickformat": ",d"}
    opening = int(np.argmin(np.append(warm, False)))
    shade = {"type": "rect", "x0": 0.5, "x1": opening + 0.5, "yref": "paper", "y0": 0, "y1": 1}
    shade |= {"fillcolor": paint("--wash"), "line": {"width": 0}, "layer": "below"}
    layout = {
        "xaxis": x_axis | ({"dtick": 1} if len(times) < 10 else {}),
        "yaxis": time_axis(times, float(np.median(times))),
        "shapes": [shade] if opening else [],
        "margin": MARGIN,
        "showlegend": True,
    }
    note = f"Of {len(times):,} runs, the fastest and slowest of each stretch are drawn. "
    return {"data": traces, "layout": layout, "note": note if drawn < len(times) else ""}


def run_points(name: str, runs: Runs, positions: list[int], scale: float, crowded: bool) -> Json:
    colour, symbol = _RUN_STYLES[name]
    rows = runs.every[positions]
    times = rows["duration"] / 1000
    outline = {"color": paint(colour), "width": 1.5 if symbol == "x-thin" else 0}
    marker = {"color": paint(colour), "symbol": symbol, "size": 4.5 if crowded else 6.5, "line": outline}
    return {
        "type": "scatter",
        "mode": "markers",
        "name": name,
        "x": [position + 1 for position in positions],
        "y": (times / scale).tolist(),
        "marker": marker | {"opacity": 0.85},
        "cliponaxis": False,
        "tips": [
            [f"Run {at + 1:,}", name, duration(time)] for at, time in zip(positions, times, strict=True)
        ],
        "runs": np.c_[rows["start"] / 1000, times, rows["track"]].tolist(),
    }


def latency_distribution(runs: Runs) -> Json:
    kinds = {"Unprofiled": runs.plain["duration"] / 1000, "Profiled": runs.profiled["duration"] / 1000}
    kinds = {name: times for name, times in kinds.items() if len(times)}
    # Choose the axis's end for each kind of run separately, since profiled runs can all be outliers among
    # plain ones.
    ends = np.concatenate([histogram_edges(times, 1) for times in kinds.values()])
    edges = np.linspace(
        ends.min(), ends.max(), min(6 + round(2 * math.sqrt(max(map(len, kinds.values())))), _MOST_BINS) + 1
    )
    unit, scale = time_unit(edges[-1])
    traces, beyond = [], 0
    for (name, times), axis in zip(reversed(kinds.items()), ("y", "y2"), strict=False):
        counts = np.histogram(times, edges)[0].tolist()
        beyond += len(times) - sum(counts)
        bins = zip(counts, edges, edges[1:], strict=False)
        traces.append(
            {
                "type": "bar",
                "name": name,
                "x": ((edges[:-1] + edges[1:]) / 2 / scale).tolist(),
                "y": counts,
                "yaxis": axis,
                "marker": {"color": paint(_RUN_STYLES[name][0]), "line": {"width": 0}},
                "tips": [[plural(n, "run"), name, f"{duration(a)} to {duration(b)}"] for n, a, b in bins],
            }
        )
    count_axis = {"tickformat": ",d", "nticks": 3, "rangemode": "tozero"}
    if min(max(trace["y"]) for trace in traces) < 3:
        count_axis["tickvals"] = sorted({0, *(max(trace["y"]) for trace in traces)})
    layout = {
        "xaxis": {"title": {"text": "Latency"}, "ticksuffix": f" {unit}", "showgrid": False, "nticks": 6},
        "yaxis": count_axis | {"domain": [0, 0.45 if len(traces) > 1 else 1]},
        "yaxis2": count_axis | {"domain": [0.55, 1]},
        "legend": {"traceorder": "reversed"},
        "bargap": 0.1,
        "margin": MARGIN,
        "showlegend": True,
    }
    slowest = duration(max(times.max() for times in kinds.values()))
    note = f"Off the scale: {plural(beyond, 'run')}, up to {slowest}." if beyond else ""
    return {"data": traces, "layout": layout, "note": note}


def log_axis(low: float, high: float, suffix: str = "") -> Json:
    """Ticks spelled in full: plotly's own label 20 and 200 alike as "2"."""
    start, end = math.log10(low) - 0.15, math.log10(high) + 0.15
    steps = (1,) if end - start > 4 else (1, 2, 5) if end - start > 1.2 else (1, 1.5, 2, 3, 5, 7)
    ticks = [step * 10.0**power for power in range(math.floor(start), math.ceil(end)) for step in steps]
    text = [f"{tick:,.10g}{suffix}" for tick in ticks]
    return {"type": "log", "range": [start, end], "tickvals": ticks, "ticktext": text}
