"""The page of a report, and its compact form."""

from layerscope.analysis.network_summary import NetworkSummary
from layerscope.analysis.runs import select_runs
from layerscope.formats.wording import plural
from layerscope.reports.counter_grid import counter_elements
from layerscope.reports.html.network_view import MOST_LAYERS_IN_GROUPS, NetworkView, network_view
from layerscope.reports.html.overview import machine_facts
from layerscope.reports.html.page import Json, fill_fragment, fill_page
from layerscope.reports.html.program import program_view
from layerscope.reports.html.timeline import timeline, why_no_timeline
from layerscope.reports.outline import capture_warnings, outline, scope_grid
from layerscope.reports.view import Report, ViewOptions

_SCRIPTS = (
    "surface", "address", "inspector", "timeline_paint", "timeline", "graph", "module_map", "flame",
    "layer_table", "report",
)  # fmt: skip
_MOST_NETWORKS = 32


def render(report: Report) -> str:
    summary, capture = report.summary, report.capture
    runs = [select_runs(capture, network, report.warmup) for network in capture.networks]
    busiest = sorted(range(len(runs)), key=lambda index: -_time_spent(summary.networks[index]))
    views, room = [], MOST_LAYERS_IN_GROUPS
    for index in busiest[:_MOST_NETWORKS]:
        views.append(view := network_view(report, index, runs[index], max(room, 0)))
        room -= (len(view.groups) - 1) * len(view.network.layers)
    first = views[0] if views else None
    views.sort(key=lambda view: view.index)
    notes = list(summary.notes) if summary.complete else []
    if len(views) < len(runs):
        notes.append(
            f"Of {plural(len(runs), 'network')}, the {len(views)} busiest have views here. "
            "The other formats report them all."
        )
    no_timeline, charts = why_no_timeline(capture), _charts(views)
    data = {
        "first": first.index if first else None,
        "by": report.options.by,
        "top": report.options.top,
        "networks": {view.index: view.data for view in views},
        "charts": charts,
        "timeline": None if no_timeline else timeline(capture, summary, runs, views, _run_starts(charts)),
    }
    return fill_page(
        "report",
        _SCRIPTS,
        data,
        summary=summary,
        views=views,
        first=first,
        warnings=capture_warnings(summary),
        notes=notes,
        judged=summary.sound and not any(each.has_only_ticks for each in summary.networks),
        program=program_view(report, [view.index for view in views]),
        timeline=data["timeline"],
        no_timeline=no_timeline,
        scopes=scope_grid(summary.scopes, ViewOptions(top=0)) if summary.scopes else None,
        counters=list(counter_elements(summary)),
        machine=machine_facts(summary),
    )


def render_compact(report: Report) -> str:
    """What the terminal shows, as a fragment with no script that takes its colours from the notebook."""
    return fill_fragment(outline(report))


def _time_spent(network: NetworkSummary) -> float:
    typical = network.latency.mean_us if network.latency else network.profiled_us
    if typical is None:
        return sum(layer.total_us or 0.0 for layer in network.layers)
    return typical * (network.inferences or 1)


def _charts(views: list[NetworkView]) -> dict[str, Json]:
    owners = [(str(view.index), view.charts) for view in views]
    owners += [(group.key, group.charts) for view in views for group in view.groups]
    return {f"{name}-{key}": chart for key, charts in owners for name, chart in charts.items()}


def _run_starts(charts: dict[str, Json]) -> list[float]:
    """Of the runs whose points lead to the timeline."""
    return [run[0] for chart in charts.values() for trace in chart["data"] for run in trace.get("runs", ())]
