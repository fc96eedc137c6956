"""What a report says, in order, whichever text view lays it out."""

from collections.abc import Iterator

from layerscope.analysis.summary import Finding, ScopeSummary, Summary
from layerscope.formats.wording import duration, plural
from layerscope.reports.counter_grid import counter_elements
from layerscope.reports.document import Column, Element, Facts, Grid, Heading, Remark, Row
from layerscope.reports.network_outline import network_elements
from layerscope.reports.time_split import time_split_elements
from layerscope.reports.view import Report, ViewOptions

_SLOWEST_CALLS = 3


def outline(report: Report) -> Iterator[Element]:
    summary = report.summary
    yield from (Remark(text, "warning") for text in capture_warnings(summary))
    if summary.complete:
        yield from map(Remark, summary.notes)
    yield from (split := list(time_split_elements(summary, report.options)))
    for network in summary.networks:
        yield from network_elements(network, summary, report.options)
    if summary.scopes:
        yield scope_grid(summary.scopes, report.options)
        yield from _slowest_calls(summary.scopes)
    yield from counter_elements(summary)
    if not (summary.networks or summary.scopes or summary.counters or split):
        yield Remark("Nothing was recorded: no network, scope or counter.")
    if summary.findings:
        yield Heading("Findings")
        yield Facts([(f"{number}.", _finding(each)) for number, each in enumerate(summary.findings, 1)])


def capture_warnings(summary: Summary) -> list[str]:
    """What is missing from a capture. It heads every report."""
    warnings = []
    if summary.lost_events:
        lost = plural(summary.lost_events, "event")
        warnings.append(f"{lost} lost, so totals are too low: {summary.loss_reasons}.")
    if not summary.complete:
        verdict = "Incomplete." if summary.sound else "Do not rely on these figures: they do not add up."
        warnings.append(f"{verdict} {' '.join(summary.notes)}")
    return warnings


def scope_grid(scopes: list[ScopeSummary], options: ViewOptions) -> Grid:
    shown = options.to_read(scopes)
    titles = ("Calls", "Total", "Self", "Median", "p95", "Max")
    grid = Grid([Column("Scope", "name"), *map(Column, titles)])
    for scope in shown:
        times = map(duration, (scope.total_us, scope.self_us, scope.median_us, scope.p95_us, scope.max_us))
        grid.rows.append(Row([scope.name, f"{scope.calls:,}", *times]))
    if hidden := len(scopes) - len(shown):
        grid.rows.append(Row([f"{hidden:,} more", *[""] * len(titles)], "quiet"))
    return grid


def _slowest_calls(scopes: list[ScopeSummary]) -> Iterator[Element]:
    """Those that exceed their scope's median by the most, if they take over twice as long."""
    slow = [
        (scope, call) for scope in scopes for call in scope.slowest if call.duration_us > 2 * scope.median_us
    ]
    slow.sort(key=lambda pair: pair[0].median_us - pair[1].duration_us)
    if slow:
        grid = Grid(
            [Column("Slowest calls", "name"), Column("Thread", "text"), Column("Start"), Column("Time")]
        )
        for scope, call in slow[:_SLOWEST_CALLS]:
            start = f"{call.start_us / 1e6:,.3f} s"
            grid.rows.append(Row([scope.name, call.track, start, duration(call.duration_us)]))
        yield grid


def _finding(finding: Finding) -> str:
    return f"{finding.message} {finding.evidence} Next: {finding.next_step}"
