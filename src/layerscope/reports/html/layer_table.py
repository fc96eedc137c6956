"""The layer table under each grouping: the terminal's cells, a few more, and keys to sort them by."""

from layerscope.analysis.grouping import GROUPINGS, By, Group, dividing_depth, group_layers
from layerscope.analysis.network_summary import NetworkSummary
from layerscope.formats.wording import duration, quantity
from layerscope.reports.document import Column
from layerscope.reports.html.layer_details import has_p95, timer_name
from layerscope.reports.html.page import Json, rounded
from layerscope.reports.html.palette import OTHER
from layerscope.reports.layer_grid import layer_cells, layer_columns, layer_legend

_DEEPEST = 6
_ESSENTIAL = ("name", "time", "share")
"""What a narrow window keeps."""


def layer_tables(
    network: NetworkSummary, colours: list[str], labels: list[str], depth: int | None
) -> dict[str, Json]:
    """By grouping. That of modules has a table for each depth, and says which to open with."""

    def table(by: By, groups: list[Group]) -> Json:
        return _table(network, by, groups, colours, labels)

    def modules() -> Json:
        whole_paths = group_layers(network, "module")
        depths = {}
        for level in sorted({*range(1, _DEEPEST + 1), depth or 1}):
            if (groups := group_layers(network, "module", level)) == whole_paths:
                break
            depths[str(level)] = table("module", groups)
        depths["all"] = table("module", whole_paths)
        opening = str(depth or dividing_depth(network))
        return {"depths": depths, "opening": opening if opening in depths else "all"}

    return {by: modules() if by == "module" else table(by, group_layers(network, by)) for by in GROUPINGS}


def table_columns(columns: dict[str, Column], essential: tuple[str, ...]) -> list[Json]:
    return [
        {"key": key, "title": column.title, "kind": column.kind, "optional": key not in essential}
        for key, column in columns.items()
    ]


def _table(
    network: NetworkSummary, by: By, groups: list[Group], colours: list[str], labels: list[str]
) -> Json:
    columns = _columns(network, by, groups)
    longest = max(group.share or 0.0 for group in groups) or 1.0
    rows = []
    for group in groups:
        cells = layer_cells(network, group, by, longest) | _more_cells(network, group)
        if by == "layer":
            cells["name"] = labels[group.layers[0]]
        keys = _sort_keys(network, group)
        slowest = max(group.layers, key=lambda index: network.layers[index].share or 0.0)
        rows.append(
            {
                "cells": [cells[key] for key in columns],
                "keys": [keys[key] if column.kind == "number" else None for key, column in columns.items()],
                "colour": colours[slowest] if by in ("layer", "op", "source", "role") else OTHER,
                "layers": group.layers,
            }
        )
    return {
        "columns": table_columns(columns, _ESSENTIAL),
        "rows": rows,
        "sorted": "time",
        "longest": longest,
        "legend": " ".join([*_balance(network), *layer_legend(network, groups, by)]),
    }


def _columns(network: NetworkSummary, by: By, groups: list[Group]) -> dict[str, Column]:
    columns = layer_columns(network, by, groups)
    rate = columns.pop("rate", None)
    if by == "layer":
        columns = {"order": Column("#")} | columns
        if has_p95(network):
            columns["p95"] = Column("p95" if network.basis == "measured" else f"{timer_name(network)} p95")
    if network.macs:
        columns["macs"] = Column("MACs")
    return columns | ({"rate": rate} if rate else {})


def _more_cells(network: NetworkSummary, group: Group) -> dict[str, str | float]:
    return {
        "order": str(group.layers[0] + 1),
        "p95": duration(network.layers[group.layers[0]].p95_us),
        "macs": "" if group.macs == 0 else quantity(group.macs),
    }


def _sort_keys(network: NetworkSummary, group: Group) -> dict[str, float | None]:
    keys = {
        "order": group.layers[0],
        "kind": len(group.layers),
        "blocks": group.blocks.count if group.blocks else None,
        "spread": group.blocks.max_us if group.blocks else None,
        "time": group.share if network.has_only_ticks else group.time_us,
        "measured": group.mean_us if network.per_inference else group.total_us,
        "share": group.share,
        "p95": network.layers[group.layers[0]].p95_us,
        "macs": group.macs,
        "rate": group.gmacs_per_s,
    }
    return {key: rounded(value) for key, value in keys.items()}


def _balance(network: NetworkSummary) -> list[str]:
    sentences = []
    if network.unattributed_us is not None:
        sentences.append(
            f"Unattributed: {duration(network.unattributed_us)} of a profiled run is in no layer."
        )
    if network.overlap_us:
        sentences.append(f"Overlap: {duration(network.overlap_us)} of layer time ran beside other layers.")
    return sentences
