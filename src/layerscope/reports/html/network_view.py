"""Everything that the page shows of one network, and why any view is left out."""

from dataclasses import dataclass

from layerscope.analysis.grouping import group_layers
from layerscope.analysis.layer_times import layer_times
from layerscope.analysis.network_summary import NetworkSummary
from layerscope.analysis.runs import Runs
from layerscope.analysis.summary import Finding
from layerscope.reports.html import charts, overview
from layerscope.reports.html.graph import MOST_NODES, graph
from layerscope.reports.html.layer_details import layer_details
from layerscope.reports.html.layer_table import layer_tables
from layerscope.reports.html.module_map import Box, module_map
from layerscope.reports.html.page import Json
from layerscope.reports.html.palette import layer_colours
from layerscope.reports.network_outline import describe_engine, network_facts
from layerscope.reports.view import Report


@dataclass(frozen=True, kw_only=True)
class NetworkView:
    index: int
    network: NetworkSummary
    engine: str
    tiles: list[overview.Tile]
    facts: list[tuple[str, str]]
    operators: list[overview.OperatorShare]
    modules: list[Box]
    findings: list[tuple[Finding, list[int]]]
    missing: dict[str, str]
    """For each view that is left out, the reason."""
    charts: dict[str, Json]
    data: Json


def network_view(report: Report, index: int, runs: Runs) -> NetworkView:
    network, definition = report.summary.networks[index], report.capture.networks[index]
    if phase := report.options.phase:
        network = network.in_phase(phase)
        runs = next((each for each in runs.groups if each.group and each.group.phase == phase), runs)
    missing = _missing_views(network, runs)
    colours = layer_colours(network)
    by_run = layer_times(report.capture, definition, runs).by_run
    drawn: dict[str, Json] = {}
    if "latency" not in missing:
        drawn["runs"] = charts.run_by_run(runs)
        if len(runs.plain) or len(runs.profiled):
            drawn["spread"] = charts.latency_distribution(runs)
    if "efficiency" not in missing:
        drawn["efficiency"] = charts.efficiency(network, colours)
    return NetworkView(
        index=index,
        network=network,
        engine=describe_engine(network, report.summary.machine),
        tiles=overview.tiles(network),
        facts=network_facts(network),
        operators=overview.operator_shares(group_layers(network, "op")),
        modules=module_map(network, colours),
        findings=overview.findings_of(network, report.summary.findings),
        missing=missing,
        charts={name: chart | {"network": index} for name, chart in drawn.items()},
        data={
            "layers": layer_details(network, colours, by_run),
            "tables": None if "layers" in missing else layer_tables(network, colours, report.options.depth),
            "graph": None if "graph" in missing else graph(network),
        },
    )


def _missing_views(network: NetworkSummary, runs: Runs) -> dict[str, str]:
    missing = {}
    never_ran = network.inferences == 0 and "The network never ran."
    if not any(layer.time_us(network.basis) is not None for layer in network.layers):
        missing["layers"] = never_ran or "The source has no layer times for this network."
    if not len(runs.every):
        missing["latency"] = never_ran or "The source does not give the time of each run."
    if not network.connections:
        missing["graph"] = "The source does not say how the layers connect."
    elif len(network.layers) > MOST_NODES:
        missing["graph"] = f"The network has more than the {MOST_NODES:,} layers that can be drawn."
    if not any(layer.macs and layer.bytes for layer in network.layers):
        missing["efficiency"] = "No layer has both MACs and bytes, which need shapes and a matrix product."
    elif not charts.rated_layers(network):
        missing["efficiency"] = never_ran or "No layer with MACs ran for long enough to give a rate."
    return missing
