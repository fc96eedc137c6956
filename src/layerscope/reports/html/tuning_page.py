"""The page of a tuning: each candidate's cost against its accuracy, with the best marked."""

import math

from layerscope.analysis.diff.accuracy import spell_cosine
from layerscope.analysis.tuning.result import Candidate, TuningResult
from layerscope.formats.wording import duration
from layerscope.reports.html.charts import MARGIN, log_axis, time_unit
from layerscope.reports.html.page import Json, fill_page
from layerscope.reports.html.palette import paint
from layerscope.reports.tuning import candidate_elements, facts
from layerscope.reports.view import ViewOptions

_COSTS = {"latency": "Latency", "throughput": "Time for each sample", "cpu": "CPU time for each inference"}
_STYLES = {
    "Measured": ("--plain", "circle", 9),
    "Dropped early": ("--faint", "circle-open", 8),
    "Too inaccurate or late": ("--slower", "x", 9),
    "Baseline": ("--ink", "square", 11),
    "Best": ("--profiled", "star", 19),
    "Baseline, still the best": ("--profiled", "star", 19),
}
_LEAST_ERROR = 1e-6
"""Outputs that agree better than this are drawn together at the top."""


def render_tuning(result: TuningResult, options: ViewOptions) -> str:
    chart = _chart(result)
    whole = ViewOptions(top=options.top or 0)
    return fill_page(
        "tuning",
        ("tuning",),
        {"networks": {}, "charts": {"candidates": chart} if chart else {}},
        result=result,
        facts=facts(result),
        cost=_COSTS[result.goal],
        chart=chart,
        candidates=list(candidate_elements(result, whole)),
        warnings=result.warnings,
    )


def _cost_us(result: TuningResult, candidate: Candidate) -> float | None:
    """The baseline's cost times the candidate's ratio, since the machine's speed drifts during a search."""
    baseline = result.baseline
    costs = {
        "latency": baseline.latency.median_us if baseline.latency else None,
        "throughput": 1e6 / baseline.samples_per_s if baseline.samples_per_s else None,
        "cpu": baseline.cpu_us,
    }
    cost, ratio = costs[result.goal], 1.0 if candidate is baseline else candidate.goal_ratio
    return cost * ratio if cost and ratio else None


def _kind(result: TuningResult, candidate: Candidate) -> str:
    if candidate.label == result.best.label:
        return "Best" if result.improved else "Baseline, still the best"
    if candidate is result.baseline:
        return "Baseline"
    return {"measured": "Measured", "dropped": "Dropped early"}.get(
        candidate.status, "Too inaccurate or late"
    )


def _height(cosine: float) -> float:
    """The number of nines, so that 0.99 and 0.9999 lie apart."""
    return -math.log10(max(1 - cosine, _LEAST_ERROR))


def _chart(result: TuningResult) -> Json | None:
    points = [
        (each, cost, cosine)
        for each in (result.baseline, *result.candidates)
        if (cost := _cost_us(result, each))
        and (cosine := 1.0 if each is result.baseline else each.cosine) is not None
    ]
    if len(points) < 2:
        return None
    costs = [cost for _, cost, _ in points]
    unit, scale = time_unit(min(costs))
    traces = []
    for kind, (colour, symbol, size) in _STYLES.items():
        if own := [point for point in points if _kind(result, point[0]) == kind]:
            traces.append(
                {
                    "type": "scatter",
                    "mode": "markers",
                    "name": kind,
                    "x": [cost / scale for _, cost, _ in own],
                    "y": [_height(cosine) for _, _, cosine in own],
                    "marker": {"color": paint(colour), "symbol": symbol, "size": size},
                    "tips": [
                        [each.label, f"{duration(cost)}, cosine {spell_cosine(cosine)}", each.reason]
                        for each, cost, cosine in own
                    ],
                }
            )
    floor, top = _height(result.min_cosine), round(_height(1.0))
    lowest = min(floor, *(_height(cosine) for _, _, cosine in points))
    needed = {"type": "line", "xref": "paper", "x0": 0, "x1": 1, "y0": floor, "y1": floor}
    caption = {"xref": "paper", "x": 1, "y": floor, "yanchor": "bottom", "showarrow": False}
    layout = {
        "xaxis": log_axis(min(costs) / scale, max(costs) / scale, f" {unit}")
        | {"title": {"text": _COSTS[result.goal]}},
        "yaxis": {
            "title": {"text": "Cosine to the baseline's outputs"},
            "range": [lowest - 0.5, top + 0.5],
            "tickvals": list(range(top + 1)),
            "ticktext": ["0", *(f"0.{'9' * nines}" for nines in range(1, top)), "1"],
        },
        "shapes": [needed | {"line": {"color": paint("--slower"), "width": 1, "dash": "dash"}}],
        "annotations": [caption | {"text": f"At least {result.min_cosine:g}"}],
        "margin": MARGIN,
        "showlegend": True,
    }
    return {"data": traces, "layout": layout}
