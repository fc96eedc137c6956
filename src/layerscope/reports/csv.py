"""The CSV view: a row for each layer or group, slowest first."""

import csv
import io
from collections.abc import Iterable, Iterator, Sequence

from msgspec.structs import asdict

from layerscope.analysis.grouping import group_layers
from layerscope.reports.escaping import spreadsheet_text
from layerscope.reports.view import Report

_FIGURES = (
    "share",
    "calls",
    "total_us",
    "mean_us",
    "corrected_us",
    "device_us",
    "macs",
    "bytes",
    "gmacs_per_s",
)
_MARKS = ("too_short", "inferred")
_OF_A_LAYER = ("name", "op", "backend", "sources", "serves", *_FIGURES, "median_us", "p95_us", *_MARKS)
_OF_FEW_SOURCES = ("cpu_us", "ticks")
_OF_A_SOURCE = ("name", "ops", "sources", *_FIGURES, *_MARKS)
# A list of all its sources could be longer than a spreadsheet's cell.
_OF_A_GROUP = ("name", "ops", "layers", *_FIGURES, *_MARKS)
_OF_BLOCKS = ("count", "min_us", "median_us", "max_us", "slowest")
_OF_A_ROLE = (*_OF_A_GROUP, *(f"block_{name}" for name in _OF_BLOCKS))


def render(report: Report) -> str:
    fields = {"layer": _OF_A_LAYER, "source": _OF_A_SOURCE, "role": _OF_A_ROLE}.get(
        report.options.by, _OF_A_GROUP
    )
    if report.options.by == "layer":
        layers = [layer for network in report.summary.networks for layer in network.layers]
        fields += tuple(name for name in _OF_FEW_SOURCES if any(getattr(each, name) for each in layers))
    heading = ("network", *fields)
    return as_csv([heading, *_rows(report, heading)])


def as_csv(rows: Iterable[Sequence[object]]) -> str:
    text = io.StringIO()
    csv.writer(text, lineterminator="\n").writerows([_cell(value) for value in row] for row in rows)
    return text.getvalue()


def _rows(report: Report, fields: Sequence[str]) -> Iterator[Sequence[object]]:
    options = report.options
    for network in (each.in_phase(options.phase) for each in report.summary.networks):
        for group in options.as_data(group_layers(network, options.by, options.depth)):
            row = network.layers[group.layers[0]] if options.by == "layer" else group
            cells = asdict(row) | {"network": network.label, "layers": len(group.layers)}
            cells |= {f"block_{name}": getattr(group.blocks, name, None) for name in _OF_BLOCKS}
            yield [cells[field] for field in fields]


def _cell(value: object) -> object:
    match value:
        case str():
            return spreadsheet_text(value)
        case list() | tuple():
            return spreadsheet_text(" + ".join(value))
        case float():
            return round(value, 6)
        case _:
            return value
