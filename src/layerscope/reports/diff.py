"""The views of a comparison."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

from msgspec.structs import replace

from layerscope.analysis.diff.compare import grouped_changes
from layerscope.analysis.diff.evidence import Evidence
from layerscope.analysis.diff.result import Comparison
from layerscope.errors import UsageError
from layerscope.reports import markdown, table
from layerscope.reports.csv import as_csv
from layerscope.reports.diff_outline import outline
from layerscope.reports.json import as_json, as_plain
from layerscope.reports.view import ViewOptions

_FIGURES = ("a_us", "b_us", "delta_us", "glue_delta_us", "significant")
_OF_A_LAYER = ("name", "b_name", "op", "status", "a", "b", *_FIGURES, "inferred")
_OF_A_GROUP = ("name", "status", *_FIGURES)
_OF_AN_ERROR = ("added_error", "error", "cosine")


@dataclass(frozen=True)
class DiffReport:
    comparison: Comparison
    evidence: Evidence
    options: ViewOptions

    def __post_init__(self) -> None:
        if (phase := self.options.phase) and all(
            each.phase != phase for each in self.comparison.shape_groups
        ):
            raise UsageError(f"This comparison has no {phase} phase. Leave --phase out.")

    def grouped(self) -> Comparison:
        """With the groups that were asked for in place of its layers."""
        by, depth = self.options.by, self.options.depth
        comparison, evidence = self.comparison, self.evidence
        groups = list(comparison.shape_groups)
        for at, (group, shape) in enumerate(zip(groups, evidence.shapes, strict=True)):
            if group.phase and by != "layer":
                layers = group.roles if by == "role" else grouped_changes(shape.evidence, by, depth)
                groups[at] = replace(group, layers=layers)
        if chosen := next((each for each in groups if each.phase and each.phase == self.options.phase), None):
            return replace(comparison, layers=chosen.layers, shape_groups=groups)
        layers = comparison.layers if by == "layer" else grouped_changes(evidence, by, depth)
        return replace(comparison, layers=layers, shape_groups=groups)


def render(report: DiffReport, format: str) -> str:
    if format not in _VIEWS:
        raise UsageError(f"A comparison has no '{format}' view. Choose from: {', '.join(_VIEWS)}.")
    return _VIEWS[format](report)


def as_dict(report: DiffReport) -> dict[str, Any]:
    options = report.options
    groups = (
        None
        if options.by == "layer" and not options.phase
        else as_plain(options.as_data(report.grouped().layers))
    )
    return {**as_plain(report.comparison), "grouped_by": options.by, "groups": groups}


def _csv(report: DiffReport) -> str:
    fields = _OF_A_LAYER if report.options.by == "layer" else _OF_A_GROUP
    layers = report.options.as_data(report.grouped().layers)
    heading = [*fields, "delta_low_us", "delta_high_us"]
    rows = [
        [*(getattr(each, field) for field in fields), *(each.interval_us or (None, None))] for each in layers
    ]
    if report.options.by != "layer":
        heading.append("inferred")
        for row, layer in zip(rows, layers, strict=True):
            row.append(layer.inferred)
    outputs = report.comparison.outputs
    if outputs and outputs.layers and report.options.by == "layer":
        errors = {name: each for each in outputs.layers for name in each.sources}
        heading += _OF_AN_ERROR
        for row, layer in zip(rows, layers, strict=True):
            row += [getattr(errors.get(layer.name), field, None) for field in _OF_AN_ERROR]
    return as_csv([heading, *rows])


def _html(report: DiffReport) -> str:
    from layerscope.reports.html import render_diff  # Slow to import, and seldom wanted.

    return render_diff(report.grouped(), report.options)


_VIEWS: dict[str, Callable[[DiffReport], str]] = {
    "table": lambda report: table.lay_out(outline(report.grouped(), report.options), report.options),
    "json": lambda report: as_json(as_dict(report)),
    "csv": _csv,
    "markdown": lambda report: markdown.lay_out(outline(report.grouped(), report.options)),
    "html": _html,
}
