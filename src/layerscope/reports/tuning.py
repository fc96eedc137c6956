"""The views of a tuning."""

import math
import pkgutil
from collections import Counter
from collections.abc import Callable, Iterator

from layerscope.analysis.diff.accuracy import spell_cosine
from layerscope.analysis.tuning.result import Candidate, TuningResult
from layerscope.errors import UsageError
from layerscope.formats.wording import UNKNOWN, duration, percent, plural, quantity, significant
from layerscope.reports import markdown, table
from layerscope.reports.csv import as_csv
from layerscope.reports.document import Code, Column, Element, Facts, Grid, Heading, Remark, Row, Tone
from layerscope.reports.json import as_json
from layerscope.reports.view import ViewOptions

_FIGURES = (
    "ratio", "goal_ratio", "confirmed", "cosine", "top1_agreement", "cpu_us", "samples_per_s", "missed",
    "peak_resident_bytes", "file_bytes",
)  # fmt: skip
_MARKS = {"inaccurate": "!", "late": "!"}
_TONES: dict[str, Tone] = {"dropped": "quiet", "inaccurate": "warning", "late": "warning"}
_FASTEST_REJECTED = 3
_MOST_FAILURES = 5


def render(result: TuningResult, format: str, options: ViewOptions) -> str:
    if format not in _VIEWS:
        raise UsageError(f"A tuning result has no '{format}' format. Choose from: {', '.join(_VIEWS)}.")
    return _VIEWS[format](result, options)


def outline(result: TuningResult, options: ViewOptions, width: float = math.inf) -> Iterator[Element]:
    machine = result.machine
    yield Heading(
        result.model, ", ".join([machine.cpu or "", plural(machine.cores or 1, "core")]) if machine else ""
    )
    yield Remark(result.conclusion)
    yield from (Remark(each, "warning") for each in result.warnings)
    yield Facts(facts(result))
    yield from candidate_elements(result, options, width)
    yield Heading("To run the best" if result.improved else "To run the baseline")
    yield Code(result.code)


def candidate_elements(
    result: TuningResult, options: ViewOptions, width: float = math.inf
) -> Iterator[Element]:
    shown = _shown(result, options)
    yield from _grid(result, shown, width)
    if hidden := sum(each.status != "failed" for each in result.candidates) + 1 - len(shown):
        yield Remark(f"{hidden:,} more: show them with --top 0.", "quiet")
    failed = [each for each in result.candidates if each.status == "failed"]
    for each in failed if options.top == 0 else failed[:_MOST_FAILURES]:
        yield Remark(f"Skipped {each.label}: {each.reason}", "quiet")
    yield from (Remark(each, "quiet") for each in result.notes)


def facts(result: TuningResult) -> list[tuple[str, str]]:
    samples = "generated inputs" if result.made_up else plural(result.checked_samples, "sample")
    if result.calibration_samples and not result.made_up:
        others = f"{result.calibration_samples:,} others" if result.held_out else "the same"
        samples += f", with {others} for calibration"
    statuses = Counter(each.status for each in result.candidates if each.status != "measured")
    tried = f"{plural(len(result.candidates), 'candidate')} in {significant(result.seconds)} s"
    goal = {"cpu": "CPU time"}.get(result.goal, result.goal)
    return [
        ("Goal", goal + (f" at {result.rate_hz:g} Hz" if result.rate_hz else "")),
        ("Accuracy", f"a cosine of at least {result.min_cosine:g} on {samples}"),
        ("Inputs", ", ".join(map(str, result.inputs))),
        ("Tried", ", ".join([tried, *(f"{count} {status}" for status, count in statuses.items())])),
    ]


def _shown(result: TuningResult, options: ViewOptions) -> list[Candidate]:
    """The baseline, the best candidates, and the fastest of those that were rejected."""
    ran = [each for each in result.candidates if each.status != "failed"]
    best = options.to_read(ran)
    rejected = [each for each in ran if each.status in _MARKS][: _FASTEST_REJECTED * (options.top is None)]
    return [result.baseline, *best, *(each for each in rejected if each not in best)]


def _grid(result: TuningResult, candidates: list[Candidate], width: float) -> Iterator[Element]:
    columns: dict[str, Callable[[Candidate], str]] = {
        "Latency": lambda each: duration(each.latency.median_us if each.latency else None),
        "Gain": lambda each: f"{significant(1 / each.goal_ratio)}×" if each.goal_ratio else UNKNOWN,
        "CPU": lambda each: duration(each.cpu_us),
        "Memory": lambda each: quantity(each.peak_resident_bytes, "B"),
        "File": lambda each: quantity(each.file_bytes, "B"),
        "Cosine": lambda each: spell_cosine(each.cosine),
    }
    if result.goal == "throughput":
        columns = {"Samples/s": lambda each: significant(each.samples_per_s or 0)} | columns
    if result.rate_hz:
        columns["Missed"] = lambda each: percent(each.missed)
    figures = [[spell(each) for spell in columns.values()] for each in candidates]
    room = width - sum(2 + max(map(len, column)) for column in zip(columns, *figures, strict=True))
    rows = []
    for each, cells in zip(candidates, figures, strict=True):
        mark = (
            "*" if each is result.best else "=" if each is result.baseline else _MARKS.get(each.status, " ")
        )
        first, *others = _wrapped(each.label, room - 2)
        tone = _TONES.get(each.status, "plain")
        rows.append(Row([f"{mark} {first}", *cells], tone))
        rows += [Row([f"    {line}", *[""] * len(cells)], tone) for line in others]
    yield Grid([Column("  Settings", "name"), *map(Column, columns)], rows)
    legend = ["* best", *(["= baseline"] if result.improved else [])]
    if any(each.status in _MARKS for each in candidates):
        legend.append("! too inaccurate or late" if result.rate_hz else "! too inaccurate")
    rough = " Only the best was measured again; the other gains are rough." if result.best.confirmed else ""
    yield Remark(f"{', '.join(legend)}.{rough}", "quiet")


def _wrapped(label: str, room: float) -> list[str]:
    """Every part of a label matters, so one that is too long continues on the next line, indented."""
    first, *parts = label.split(", ")
    lines = [first]
    for part in parts:
        if len(f"{lines[-1]}, {part}") <= room - 2 * (len(lines) > 1):
            lines[-1] += f", {part}"
        else:
            lines.append(part)
    return lines


def _csv(result: TuningResult, options: ViewOptions) -> str:
    heading = ["label", "baseline", "best", "status", "engine", "threads", "batch", "streams"]
    rows: list[list[object]] = [
        [*heading, "median_us", "p95_us", *_FIGURES, "ratio_low", "ratio_high", "reason"]
    ]
    for each in (result.baseline, *options.as_data(result.candidates)):
        settings, latency = each.settings, each.latency
        rows.append(
            [
                *(each.label, each is result.baseline, each is result.best, each.status),
                *(settings.engine, settings.threads, settings.batch, settings.streams),
                *((latency.median_us, latency.p95_us) if latency else (None, None)),
                *(getattr(each, name) for name in _FIGURES),
                *(each.interval or (None, None)),
                each.reason,
            ]
        )
    return as_csv(rows)


_VIEWS: dict[str, Callable[[TuningResult, ViewOptions], str]] = {
    "table": lambda result, options: table.lay_out(outline(result, options, options.width), options),
    "json": lambda result, options: as_json(result),
    "csv": _csv,
    "markdown": lambda result, options: markdown.lay_out(outline(result, options)),
    # Found by name, since the page is built from this module's table.
    "html": lambda *given: pkgutil.resolve_name("layerscope.reports.html.tuning_page:render_tuning")(*given),
}
