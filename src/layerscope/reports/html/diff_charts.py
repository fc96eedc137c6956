"""Plotly figures of a comparison."""

import html
from itertools import accumulate
from typing import NamedTuple

from layerscope.analysis.diff.accuracy import spell_error
from layerscope.analysis.diff.result import Comparison, LayerChange, LayerError
from layerscope.analysis.shortening import shortened_together
from layerscope.formats.wording import duration, plural, printable
from layerscope.reports.diff_outline import change_name, marked, match_mark, noise_mark, signed
from layerscope.reports.diff_outputs import spell_added
from layerscope.reports.html.charts import time_unit
from layerscope.reports.html.page import Json
from layerscope.reports.html.palette import OTHER, paint

_WATERFALL_LAYERS = 12
_WIDEST = 4
_LONGEST_LABEL, _LONGEST_NARROW_LABEL = 48, 24


class _Step(NamedTuple):
    name: str
    delta_us: float
    colour: str
    layers: list[int] | None = None
    noise: str = ""
    match: str = ""


def change_colour(layer: LayerChange) -> str:
    return OTHER if layer.significant is False else _direction(layer.delta_us)


def _direction(delta_us: float) -> str:
    return "--slower" if delta_us > 0 else "--faster" if delta_us < 0 else OTHER


def interval_chart(diff: Comparison) -> Json:
    """The change and its bounds, against no change and the gate."""
    change = diff.ratio - 1
    low, high = (bound - 1 for bound in diff.interval or (diff.ratio, diff.ratio))
    high = min(high, _WIDEST * diff.ratio - 1)  # A far bound would squeeze the rest of the axis into a point.
    colour = paint(f"--{diff.verdict}" if diff.verdict in ("slower", "faster") else "--muted")
    point = {
        "type": "scatter",
        "mode": "markers",
        "x": [change],
        "y": [0],
        "marker": {"size": 13, "color": colour},
    }
    point["error_x"] = {
        "visible": diff.interval is not None,
        "array": [high - change],
        "arrayminus": [change - low],
        "color": colour,
        "thickness": 2.5,
        "width": 7,
    }
    threshold = diff.gate.threshold if diff.gate else None
    marks = {0.0: "no change"} | ({} if threshold is None else {threshold: "gate"})
    start, end = min(low, -0.03), max(high, 0.03, *marks)
    margin = (end - start) * 0.12
    layout = {
        "xaxis": {
            "range": [max(start - margin, -1), end + margin],
            "tickformat": "+.0%",
            "labelalias": {"+0%": "0"},
            "nticks": 7,
            "showgrid": False,
        },
        "yaxis": {"visible": False, "range": [-1, 1]},
        "margin": {"t": 22, "r": 20, "b": 8, "l": 20},
    }
    return {"data": [point], "layout": layout | _uprights(marks)}


def waterfall(diff: Comparison) -> Json:
    """The bars are changes, so the axis need not start at 0: A and B are lines, not bars."""
    steps = _steps(diff)
    levels = list(accumulate((step.delta_us for step in steps), initial=diff.a.time_us))
    steps.append(_Step("Total change", diff.delta_us, "--ink"))
    unit, scale = time_unit(max(levels))
    bars = {
        "type": "bar",
        "orientation": "h",
        "y": list(range(len(steps))),
        "base": [level / scale for level in (*levels[:-1], diff.a.time_us)],
        "x": [step.delta_us / scale for step in steps],
        "text": [step.noise + signed(step.delta_us) for step in steps],
        "textposition": "outside",
        "textfont": {"color": paint("--ink"), "size": 11},
        "constraintext": "none",
        "cliponaxis": False,
        "marker": {"color": [paint(step.colour) for step in steps]},
        "layers": [step.layers for step in steps],
        "tips": [
            None if len(step.layers or ()) == 1 else [step.name, signed(step.delta_us)] for step in steps
        ],
    }
    ends = {diff.a.time_us / scale: f"A: {duration(diff.a.time_us)}"}
    ends[diff.b.time_us / scale] = "A and B" if not diff.delta_us else f"B: {duration(diff.b.time_us)}"
    layout = _uprights(ends)
    line = {"color": paint("--edge"), "width": 1}
    layout["shapes"] += [
        {
            "type": "line",
            "x0": level / scale,
            "x1": level / scale,
            "y0": row + 0.3,
            "y1": row + 0.7,
            "line": line,
        }
        for row, level in enumerate(levels[1:])
    ]
    layout |= {
        "xaxis": {"range": _padded(levels, scale, 0.16), "ticksuffix": f" {unit}"},
        "yaxis": {
            "range": [len(steps) - 0.5, -0.5],
            "tickvals": bars["y"],
            "ticktext": _labels(steps, _LONGEST_LABEL),
            "tickfont": {"color": paint("--ink"), "size": 12},
            "showgrid": False,
        },
        "bargap": 0.35,
        "margin": {"t": 24, "r": 12, "b": 8, "l": 8},
    }
    narrow = {
        "xaxis": {"range": _padded(levels, scale, 0.55), "nticks": 3, "tickangle": 0},
        "yaxis": {"ticktext": _labels(steps, _LONGEST_NARROW_LABEL)},
    }
    return {"data": [bars], "layout": layout, "narrow": narrow, "network": 0}


def error_chart(layers: list[LayerError]) -> Json:
    """Along the order of execution: what each layer adds, as bars, and the error so far, as dots."""
    order = list(range(1, len(layers) + 1))
    tips = [[each.name, f"adds {spell_added(each)}", f"{spell_error(each.error)} so far"] for each in layers]
    bars = {"type": "bar", "y": [each.added_error for each in layers], "marker": {"color": paint("--slower")}}
    dots = {
        "type": "scatter",
        "mode": "markers",
        "y": [each.error for each in layers],
        "marker": {"size": 4, "color": paint("--muted")},
    }
    layout = {
        "xaxis": {"title": {"text": "Layers, in order of execution"}, "showgrid": False},
        "yaxis": {"tickformat": "~%", "rangemode": "tozero"},
        "margin": {"t": 12, "r": 12, "b": 8, "l": 8},
    }
    return {"data": [each | {"x": order, "tips": tips} for each in (bars, dots)], "layout": layout}


def _padded(levels: list[float], scale: float, room: float) -> list[float]:
    """An axis's range, with room on each side for a bar's figure."""
    margin = (max(levels) - min(levels) or max(levels)) * room
    return [(min(levels) - margin) / scale, (max(levels) + margin) / scale]


def _steps(diff: Comparison) -> list[_Step]:
    shown = [layer for layer in diff.layers[:_WATERFALL_LAYERS] if layer.delta_us]
    steps = [
        _Step(change_name(each), each.delta_us, change_colour(each), [at], noise_mark(each), match_mark(each))
        for at, each in enumerate(shown)
    ]
    # Rises first and then falls make one arch, which is easier to follow than a zigzag.
    steps.sort(key=lambda step: step.delta_us < 0)
    if rest := diff.layers[len(shown) :]:
        delta_us = sum(layer.delta_us for layer in rest)
        others = list(range(len(shown), len(diff.layers)))
        steps.append(_Step(plural(len(rest), "other layer"), delta_us, OTHER, others))
    return [*steps, _Step("Unattributed", diff.unattributed_delta_us, OTHER)]


def _labels(steps: list[_Step], width: int) -> list[str]:
    """Plotly reads labels as markup."""
    names = shortened_together([printable(step.name) for step in steps], width)
    return [
        html.escape(marked(name, step.match), quote=False) for name, step in zip(names, steps, strict=True)
    ]


def _uprights(marks: dict[float, str]) -> Json:
    """Labelled vertical lines. With two, the labels face away from each other."""
    line = {"type": "line", "yref": "paper", "y0": 0, "y1": 1, "layer": "below"}
    style = {"color": paint("--faint"), "width": 1, "dash": "dot"}
    text = {"yref": "paper", "y": 1, "yanchor": "bottom", "showarrow": False, "font": {"size": 12}}
    anchors = ("right", "left") if len(marks) > 1 else ("center",)
    return {
        "shapes": [line | {"x0": x, "x1": x, "line": style} for x in marks],
        "annotations": [
            text | {"x": x, "text": marks[x], "xanchor": anchor}
            for x, anchor in zip(sorted(marks), anchors, strict=False)
        ],
    }
