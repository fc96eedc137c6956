"""The table of where a network's time goes."""

from collections.abc import Iterator

from layerscope.analysis.grouping import BlockSpread, By, Group, dividing_depth, group_layers, merge_layers
from layerscope.analysis.network_summary import LayerSummary, NetworkSummary
from layerscope.formats.wording import duration, percent, plural, significant
from layerscope.reports.document import Column, Element, Grid, Remark, Row
from layerscope.reports.view import DEFAULT_TOP, ViewOptions

_BASIS_TITLES = {"measured": "Time", "corrected": "Corrected", "device": "Device"}
_LEGEND = {
    "fused": "+N: fused with N more of your nodes.",
    "inserted": "↳ added by the engine to serve that layer.",
    "inferred": "? the name is inferred.",
    "short": "~ too short to time accurately.",
}


def layer_elements(network: NetworkSummary, options: ViewOptions) -> Iterator[Element]:
    groups, remarks = _groups_to_read(network, options)
    if not any(group.time_us is not None or group.share for group in groups):
        if network.inferences:
            yield Remark("There are no layer times for this network.", "quiet")
        return
    shown = options.to_read(groups)
    longest = max(group.share or 0.0 for group in shown) or 1.0
    rows = [layer_cells(network, group, options.by, longest) for group in shown]
    columns = layer_columns(network, options.by, shown)
    footer = [cells for cells in _footer(network, groups[len(shown) :]) if len(cells.keys() & columns) > 1]
    grid = Grid(list(columns.values()))
    grid.rows.extend(Row([cells[key] for key in columns]) for cells in rows)
    grid.rows.extend(Row([cells.get(key, "") for key in columns], "quiet") for cells in footer)
    yield grid
    if legend := " ".join((*remarks, *layer_legend(network, shown, options.by))):
        yield Remark(legend, "quiet")


def _groups_to_read(network: NetworkSummary, options: ViewOptions) -> tuple[list[Group], list[str]]:
    """Modules that would not fit on the screen are rolled up into their parents, which is then said."""
    groups = group_layers(network, options.by, options.depth)
    if options.by != "module":
        return groups, []
    if not any(layer.module for layer in network.layers):
        return groups, ["These layers' names hold no module paths: try --by op."]
    if options.depth is None and len(groups) > DEFAULT_TOP and (depth := dividing_depth(network)):
        parents = group_layers(network, "module", depth)
        if len(parents) < len(groups):
            return parents, [f"Modules are shown to {plural(depth, 'level')}: --depth N shows more."]
    return groups, []


def _footer(network: NetworkSummary, hidden: list[Group]) -> Iterator[dict[str, str | float]]:
    """The rows that make the measured column add up to the profiled run."""
    if hidden:
        rest = merge_layers(
            network, f"{len(hidden):,} more", [index for each in hidden for index in each.layers]
        )
        yield layer_cells(network, rest, "op", 1.0) | {"kind": "", "bar": "", "rate": ""}
    measured = "time" if network.basis == "measured" else "measured"
    if network.overlap_us:
        yield {"name": "overlap", measured: duration(-network.overlap_us)}
    if network.unattributed_us is not None:
        yield {"name": "unattributed", measured: duration(network.unattributed_us)}


def layer_label(layer: LayerSummary) -> str:
    """A layer in the user's own words."""
    name = layer.own_names[0] or "(unnamed)"
    if layer.inserted:
        name = f"↳ {name}"
    elif len(layer.sources) > 1:
        name = f"{name} +{len(layer.sources) - 1}"
    return f"{name}?" if layer.inferred else name


def _label(network: NetworkSummary, group: Group, by: By) -> str:
    if by == "layer":
        return layer_label(network.layers[group.layers[0]])
    return (
        f"{group.name} +{len(group.sources) - 1}" if by == "source" and len(group.sources) > 1 else group.name
    )


def layer_columns(network: NetworkSummary, by: By, shown: list[Group]) -> dict[str, Column]:
    time_title = (
        _BASIS_TITLES[network.basis] if network.per_inference or network.basis != "measured" else "Total"
    )
    columns = {
        "name": Column(by.capitalize(), "name"),
        "kind": Column("Op", "text") if by in ("layer", "source") else Column("Layers"),
        "blocks": Column("Blocks"),
        "spread": Column("Each"),
        "backend": Column("Backend", "text"),
        "time": Column(str(network.tick_unit).title() if network.has_only_ticks else time_title),
        "measured": Column("Host" if network.basis == "device" else "Measured"),
        "share": Column("Share"),
        "bar": Column("", "bar"),
        "rate": Column("GMAC/s"),
    }
    unwanted = {
        "kind": by == "role"
        or (
            by in ("layer", "source")
            and all(group.ops in ([], [_label(network, group, by)]) for group in shown)
        ),
        "blocks": not any(group.blocks for group in shown),
        "spread": not any(group.blocks for group in shown),
        "backend": by != "layer" or len({layer.backend for layer in network.layers} - {None}) < 2,
        "measured": network.basis == "measured" or by == "role",
        "rate": not any(group.gmacs_per_s for group in shown),
    }
    return {key: column for key, column in columns.items() if not unwanted.get(key)}


def layer_cells(network: NetworkSummary, group: Group, by: By, longest: float) -> dict[str, str | float]:
    first = network.layers[group.layers[0]]
    return {
        "name": _label(network, group, by),
        "kind": "".join(group.ops[:1]).removeprefix("aten::")
        if by in ("layer", "source")
        else f"{len(group.layers):,}",
        "blocks": f"{group.blocks.count:,}" if group.blocks else "",
        "spread": _spread(group.blocks) if group.blocks else "",
        "backend": (first.backend or "").removesuffix("ExecutionProvider") if by == "layer" else "",
        "time": _time_cell(network, group),
        "measured": duration(group.mean_us if network.per_inference else group.total_us),
        "share": percent(group.share),
        "bar": (group.share or 0.0) / longest,
        "rate": significant(group.gmacs_per_s) if group.gmacs_per_s else "",
    }


def _time_cell(network: NetworkSummary, group: Group) -> str:
    if network.has_only_ticks:
        return f"{sum(network.layers[index].ticks or 0 for index in group.layers):,.0f}"
    return ("~" if group.too_short else "") + duration(group.time_us)


def _spread(blocks: BlockSpread) -> str:
    least, most = duration(blocks.min_us), duration(blocks.max_us)
    return f"{least.removesuffix(most[most.index(' ') :])}–{most}"


def layer_legend(network: NetworkSummary, shown: list[Group], by: By) -> Iterator[str]:
    if network.basis == "corrected":
        cost = network.event_cost_us or 0.0
        change = (
            " and profiler overhead (about {} per call)"
            if cost >= 0
            else ", plus {} per call that the profiler misses"
        )
        yield f"Corrected: measured time minus stalls{change.format(duration(abs(cost)))}."
    if network.basis == "device":
        on_cpu = any(layer.falls_back for layer in network.layers)
        yield f"Ranked by the device's kernel timers{', and CPU layers by their host time' * on_cpu}."
    if network.shapes_vary:
        yield "Times are means over all input shapes, weighted by each shape's share of the time."
    if not (network.per_inference or network.has_only_ticks):
        yield "The number of inferences is unknown, so times are totals."
    layers = [network.layers[group.layers[0]] for group in shown] if by == "layer" else []
    used = {
        "fused": by in ("layer", "source") and any(len(group.sources) > 1 for group in shown),
        "inserted": any(layer.inserted for layer in layers),
        "inferred": any(layer.inferred for layer in layers),
        "short": any(group.too_short for group in shown),
    }
    yield from (text for mark, text in _LEGEND.items() if used[mark])
