"""The page of a report, and its compact form."""

from msgspec.structs import replace

from layerscope.analysis.network_summary import NetworkSummary
from layerscope.analysis.runs import select_runs
from layerscope.formats.wording import plural
from layerscope.reports.counter_grid import counter_elements
from layerscope.reports.document import Grid
from layerscope.reports.html.network_view import network_view
from layerscope.reports.html.overview import machine_facts
from layerscope.reports.html.page import fill_fragment, fill_page
from layerscope.reports.html.timeline import timeline, why_no_timeline
from layerscope.reports.outline import capture_warnings, outline
from layerscope.reports.view import Report, ViewOptions

_SCRIPTS = ("surface", "inspector", "timeline_paint", "timeline", "graph", "module_map", "report")
_MOST_NETWORKS = 32


def render(report: Report) -> str:
    summary, capture = report.summary, report.capture
    runs = [select_runs(capture, network, report.warmup) for network in capture.networks]
    busiest = sorted(range(len(runs)), key=lambda index: -_time_spent(summary.networks[index]))
    views = [network_view(report, index, runs[index]) for index in sorted(busiest[:_MOST_NETWORKS])]
    notes = list(summary.notes) if summary.complete else []
    if len(views) < len(runs):
        notes.append(
            f"Of {plural(len(runs), 'network')}, the {len(views)} busiest have views here. "
            "The other formats report them all."
        )
    no_timeline = why_no_timeline(capture)
    data = {
        "first": busiest[0] if busiest else None,
        "by": report.options.by,
        "top": report.options.top,
        "networks": {view.index: view.data for view in views},
        "charts": {f"{name}-{view.index}": chart for view in views for name, chart in view.charts.items()},
        "timeline": None if no_timeline else timeline(capture, summary, runs),
    }
    return fill_page(
        "report",
        _SCRIPTS,
        data,
        summary=summary,
        views=views,
        first=data["first"],
        warnings=capture_warnings(summary),
        notes=notes,
        loose_findings=[(finding, []) for finding in summary.findings],
        timeline=data["timeline"],
        no_timeline=no_timeline,
        tables={"Scopes": _scope_grids(report), "Counters": list(counter_elements(summary.counters))},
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


def _scope_grids(report: Report) -> list[Grid]:
    """The text views' own table, whole."""
    only_scopes = replace(report.summary, networks=[], counters=[], time_split=None)
    elements = outline(Report(only_scopes, report.capture, ViewOptions(top=0)))
    return [element for element in elements if isinstance(element, Grid)]
