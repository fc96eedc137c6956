"""What the page shows of one network and of each of its shape groups, and why any part is left out."""

from dataclasses import dataclass

from msgspec.structs import replace

from layerscope.analysis.grouping import group_layers
from layerscope.analysis.layer_times import Floats, layer_times_of_each
from layerscope.analysis.network_summary import LayerSummary, NetworkSummary, ShapeGroupSummary
from layerscope.analysis.runs import Runs
from layerscope.analysis.summary import Finding
from layerscope.reports.document import Element
from layerscope.reports.generation_outline import context_elements, generation_facts
from layerscope.reports.html import charts, overview, resource_charts, size_charts
from layerscope.reports.html.block_map import BlockMap, block_map
from layerscope.reports.html.graph import MOST_NODES, graph, heat_of
from layerscope.reports.html.layer_details import layer_figures, layer_identities
from layerscope.reports.html.layer_table import layer_tables
from layerscope.reports.html.module_map import Box, module_map
from layerscope.reports.html.page import Json
from layerscope.reports.html.palette import layer_colours
from layerscope.reports.network_outline import describe_engine, network_facts
from layerscope.reports.resource_outline import resource_facts, savings_elements
from layerscope.reports.shape_grid import shape_elements
from layerscope.reports.view import Report, ViewOptions

MOST_LAYERS_IN_GROUPS = 8000
"""Each shape group that can be chosen repeats the figures of all the network's layers."""


@dataclass(frozen=True, kw_only=True)
class GroupView:
    """A network over all its runs, or over those of one shape group."""

    key: str
    """The network's position, followed by the group's if there is one: `0` or `0-2`."""
    label: str
    """Empty for all the runs."""
    network: NetworkSummary
    runs: Runs
    tiles: list[overview.Tile]
    facts: list[tuple[str, str]]
    operators: list[overview.OperatorShare]
    modules: list[Box]
    blocks: BlockMap | None
    savings: list[Element]
    findings: list[Finding]
    missing: dict[str, str]
    """For each part that is left out, the reason."""
    charts: dict[str, Json]
    data: Json


@dataclass(frozen=True, kw_only=True)
class NetworkView:
    index: int
    network: NetworkSummary
    engine: str
    groups: list[GroupView]
    """The first is over all the runs."""
    opening: GroupView
    generation: list[tuple[str, str]]
    generation_notes: tuple[str, ...]
    memory: list[tuple[str, str]]
    by_size: list[Element]
    """The table of input shapes or, for a network that generates, of context lengths."""
    charts: dict[str, Json]
    data: Json


def network_view(report: Report, index: int, runs: Runs, most_in_groups: int) -> NetworkView:
    capture, network = report.capture, report.summary.networks[index]
    generation, colours = report.summary.generation_of(network), layer_colours(network)
    identities = layer_identities(network, colours)
    labels = [each["label"] for each in identities]
    chosen = _groups_to_offer(network, most_in_groups)
    sets = [runs.groups[at] for at in chosen]
    # The whole network shares its runs with its groups, so its layer times need a separate pass.
    passes = (layer_times_of_each(capture, capture.networks[index], each) for each in ([runs], sets) if each)
    whole_times, *group_times = (times.by_run for each in passes for times in each)
    shared = _Shared(report, index, colours, labels)
    groups = [_group_view(shared, str(index), None, runs, whole_times)]
    for at, own, by_run in zip(chosen, sets, group_times, strict=True):
        groups.append(_group_view(shared, f"{index}-{at}", network.shape_groups[at], own, by_run))
    # A table over both phases would describe neither.
    phase = report.options.phase or (generation and "decode")
    opening = next((each for each in groups if phase and each.label == phase), groups[0])
    if generation:
        drawn = size_charts.generation_charts(generation)
    else:
        drawn = size_charts.shape_charts(network, runs)
    drawn |= resource_charts.memory_charts(network, colours)
    return NetworkView(
        index=index,
        network=network,
        engine=describe_engine(network, report.summary.machine),
        groups=groups,
        opening=opening,
        generation=generation_facts(generation) if generation else [],
        generation_notes=generation.notes if generation else (),
        by_size=list(context_elements(generation) if generation else shape_elements(network)),
        memory=[
            (label, text) for label, text in resource_facts(network).items() if text and label != "Limits"
        ],
        charts={name: chart | {"network": index} for name, chart in drawn.items()},
        data={
            "layers": identities,
            "removed": network.removed,
            "graph": None if "graph" in groups[0].missing else graph(network, labels),
            "groups": [each.data for each in groups],
            "opening": opening.label,
        },
    )


@dataclass(frozen=True)
class _Shared:
    """What is the same in all of a network's shape groups."""

    report: Report
    index: int
    colours: list[str]
    labels: list[str]


def _groups_to_offer(network: NetworkSummary, most_layers: int) -> list[int]:
    """Positions in `shape_groups`: every phase, and as many of the costliest others as there is room for."""
    groups = network.shape_groups
    if len(groups) < 2 and not any(group.phase for group in groups):
        return []
    costliest = sorted(range(len(groups)), key=lambda at: -(groups[at].share or 0.0))
    room = costliest[: most_layers // max(len(network.layers), 1)]
    return [at for at, group in enumerate(groups) if group.phase or at in room]


def _group_view(
    shared: _Shared, key: str, group: ShapeGroupSummary | None, runs: Runs, by_run: Floats | None
) -> GroupView:
    summary, colours = shared.report.summary, shared.colours
    network = whole = summary.networks[shared.index]
    if group:
        network = whole.in_group(group)
        network.layers = network.layers or [_untimed(layer) for layer in whole.layers]
    label = group.label if group else ""
    missing = _missing_parts(network, runs, summary.format)
    drawn: dict[str, Json] = {}
    if "latency" not in missing:
        drawn["runs"] = charts.run_by_run(runs)
        if len(runs.plain) or len(runs.profiled):
            drawn["spread"] = charts.latency_distribution(runs)
    if "efficiency" not in missing:
        drawn["efficiency"] = resource_charts.efficiency(network, colours)
    tables = None
    if "layers" not in missing:
        tables = layer_tables(network, colours, shared.labels, shared.report.options.depth)
    return GroupView(
        key=key,
        label=label,
        network=network,
        runs=runs,
        tiles=overview.tiles(network, summary.generation_of(whole), group.phase if group else None),
        facts=network_facts(network),
        operators=overview.operator_shares(group_layers(network, "op"), colours),
        modules=module_map(network, colours, shared.labels),
        blocks=block_map(network),
        savings=list(savings_elements(network, ViewOptions())),
        findings=[
            finding
            for finding in summary.findings
            if finding.network in (None, whole.label) and (not label or finding.shape_group in (None, label))
        ],
        missing=missing,
        charts={name: chart | {"network": shared.index} for name, chart in drawn.items()},
        data={
            "key": key,
            "label": label,
            "figures": layer_figures(network, by_run),
            "ticks": network.tick_unit if network.has_only_ticks else None,
            "tables": tables,
            "heat": None if "graph" in missing else heat_of(network),
        },
    )


def _untimed(layer: LayerSummary) -> LayerSummary:
    """For a shape group that was never profiled. The network's own figures are from other shapes."""
    times = ("total_us", "mean_us", "median_us", "p95_us", "corrected_us", "device_us", "cpu_us", "ticks")
    unknown: Json = dict.fromkeys((*times, "share", "calls", "macs", "bytes", "gmacs_per_s"))
    return replace(layer, too_short=False, **unknown)


def _missing_parts(network: NetworkSummary, runs: Runs, source_format: str) -> dict[str, str]:
    missing = {}
    never_ran = network.inferences == 0 and "The network never ran."
    if not network.has_only_ticks and all(layer.time_us(network.basis) is None for layer in network.layers):
        which = "these runs" if runs.group else "this network"
        missing["layers"] = never_ran or f"The source has no layer times for {which}."
    if not len(runs.every):
        missing["latency"] = never_ran or "The source does not give the time of each run."
    if not network.connections:
        missing["graph"] = "The source does not say how the layers connect."
    elif len(network.layers) > MOST_NODES:
        missing["graph"] = f"The network has more than the {MOST_NODES:,} layers that can be drawn."
    if not resource_charts.rated_layers(network):
        missing["efficiency"] = never_ran or missing.get("layers") or _why_no_rates(network, source_format)
    return missing


def _why_no_rates(network: NetworkSummary, source_format: str) -> str:
    if network.has_only_ticks:
        return f"The layers were timed in {network.tick_unit} of unknown length, which give no rate."
    if any(layer.macs and layer.bytes for layer in network.layers):
        return "No layer with MACs ran for long enough to give a rate."
    if source_format == "onnxruntime" and not network.connections:
        return "An ONNX Runtime profile does not give MACs. Name its model with --model FILE to count them."
    if any(layer.macs for layer in network.layers):
        return "The source does not say how many bytes the layers touch."
    if any(layer.macs is None for layer in network.layers):
        return "The source does not say enough about the layers to count their MACs."
    return "No layer does a convolution or a matrix product."
