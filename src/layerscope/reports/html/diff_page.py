"""The page of a comparison."""

from layerscope.analysis.diff.accuracy import worst_layers
from layerscope.analysis.diff.result import Comparison, LayerChange, Part
from layerscope.analysis.grouping import By
from layerscope.formats.wording import duration, percent
from layerscope.reports.diff_outline import (
    advice,
    change_cells,
    change_columns,
    change_name,
    headline,
    legend,
    marked,
    match_mark,
    method,
    noise_mark,
    shape_grid,
    side_details,
    signed,
)
from layerscope.reports.diff_outputs import ERROR_LEGEND, agreement_grid, error_grid, spell_samples
from layerscope.reports.document import Column
from layerscope.reports.html.diff_charts import change_colour, error_chart, interval_chart, waterfall
from layerscope.reports.html.layer_table import table_columns
from layerscope.reports.html.page import Json, fill_page
from layerscope.reports.view import ViewOptions

_SIGNIFICANCE = {True: "stands out from noise", False: "cannot be told from noise", None: ""}
_BY_CHANCE = " Among this many layers, an interval that only just excludes 0 may do so by chance."


def render_diff(diff: Comparison, options: ViewOptions) -> str:
    charts = {"interval": interval_chart(diff)} | ({"waterfall": waterfall(diff)} if diff.layers else {})
    outputs = diff.outputs
    if outputs and worst_layers(outputs):
        charts["errors"] = error_chart(outputs.layers)
    network = {
        "layers": [_details(layer) for layer in diff.layers],
        "tables": {"layer": _table(diff, options.by)} if diff.layers else None,
    }
    verdict, evidence = headline(diff)
    return fill_page(
        "diff",
        ("inspector", "diff"),
        {"networks": {0: network}, "charts": charts, "top": options.top},
        diff=diff,
        verdict=verdict,
        evidence=evidence,
        sides=[("A", diff.a), ("B", diff.b)],
        describe=side_details,
        facts=list(method(diff)),
        shapes=shape_grid(diff) if diff.shape_groups else None,
        samples=spell_samples(outputs) if outputs else None,
        agreement=agreement_grid(outputs, options) if outputs else None,
        errors=error_grid(outputs, options) if outputs else None,
        error_legend=ERROR_LEGEND,
        remarks=[*advice(diff), *diff.notes],
        warnings=diff.warnings,
    )


def _table(diff: Comparison, by: By) -> Json:
    """The terminal's table, with each change's interval and a bar."""
    columns = change_columns(diff.layers, by) | {"bar": Column("", "bar")}
    if "match" in columns:
        columns["match"] = Column("Match", "text")  # So that it can be searched and sorted.
    if any(layer.interval_us for layer in diff.layers):
        columns["interval"] = Column("95% interval")
    if glue := columns.pop("glue", None):
        # The glue column is mostly empty, so keep it from looking like the heading of the bars.
        columns["glue"] = glue
    largest = max(abs(layer.delta_us) for layer in diff.layers) or 1.0
    rows = []
    for index, layer in enumerate(diff.layers):
        cells = change_cells(layer) | {"bar": layer.delta_us / largest, "interval": _interval(layer)}
        figures = {"a": layer.a_us, "b": layer.b_us, "change": layer.delta_us, "glue": layer.glue_delta_us}
        figures |= {"interval": layer.interval_us[0]} if layer.interval_us else {}
        rows.append(
            {
                "cells": [cells[key] for key in columns],
                "keys": [figures.get(key) for key in columns],
                "colour": change_colour(layer),
                "layers": [index],
            }
        )
    unattributed = f"Unattributed: {signed(diff.unattributed_delta_us)} of the change is in no layer."
    doubtful = any(each.significant is False and _excludes_zero(each) for each in diff.layers)
    return {
        "columns": table_columns(columns, ("name", "match", "change")),
        "rows": rows,
        "sorted": None,
        "legend": f"{unattributed} {legend(diff.layers)}" + (_BY_CHANCE if doubtful else ""),
    }


def _excludes_zero(layer: LayerChange) -> bool:
    low, high = layer.interval_us or (0, 0)
    return low > 0 or high < 0


def _interval(layer: LayerChange) -> str:
    return " to ".join(map(signed, layer.interval_us or ()))


def _details(layer: LayerChange) -> Json:
    figures = {
        "A": duration(layer.a_us) if layer.a else "",
        "B": duration(layer.b_us) if layer.b else "",
        "Change": noise_mark(layer) + signed(layer.delta_us),
        "In conversions": signed(layer.glue_delta_us) if layer.glue_delta_us else "",
        "95% interval": _interval(layer),
        "Noise": _SIGNIFICANCE[layer.significant],
        "Match": "inferred from structure" if layer.inferred else "",
    }
    relative = layer.delta_us / layer.a_us if layer.a_us and layer.b else None
    return {
        "label": marked(change_name(layer), match_mark(layer)),
        "op": layer.op or "",
        "names": [*layer.a, *layer.b],
        "colour": change_colour(layer),
        "time": noise_mark(layer) + signed(layer.delta_us),
        "share": layer.status if relative is None else f"{'+' if relative > 0 else ''}{percent(relative)}",
        "identity": {"In A": _parts(layer.a_parts), "In B": _parts(layer.b_parts)},
        "figures": {label: [text] for label, text in figures.items() if text},
    }


def _parts(parts: list[Part]) -> list[str]:
    def describe(part: Part) -> str:
        kind = ", ".join(filter(None, (part.op, "conversion" if part.glue else None)))
        return f"{duration(part.time_us)} · {part.name}" + (f" ({kind})" if kind else "")

    return [describe(part) for part in parts] or ["nothing"]
