"""The views of a comparison."""

import pkgutil
from collections.abc import Callable

from layerscope.analysis.diff.result import Comparison
from layerscope.errors import UsageError
from layerscope.reports import markdown, table
from layerscope.reports.csv import as_csv
from layerscope.reports.diff_outline import outline
from layerscope.reports.json import as_json
from layerscope.reports.view import ViewOptions

_FIELDS = (
    "name", "b_name", "op", "status", "a", "b", "a_us", "b_us", "delta_us",
    "glue_delta_us", "significant", "inferred",
)  # fmt: skip


def render(diff: Comparison, format: str, options: ViewOptions) -> str:
    if format not in _VIEWS:
        raise UsageError(f"A comparison has no '{format}' view. Choose from: {', '.join(_VIEWS)}.")
    return _VIEWS[format](diff, options)


def _csv(diff: Comparison, options: ViewOptions) -> str:
    rows = [
        (*(getattr(layer, field) for field in _FIELDS), *(layer.interval_us or (None, None)))
        for layer in options.as_data(diff.layers)
    ]
    return as_csv([(*_FIELDS, "delta_low_us", "delta_high_us"), *rows])


_VIEWS: dict[str, Callable[[Comparison, ViewOptions], str]] = {
    "table": lambda diff, options: table.lay_out(outline(diff, options), options),
    "json": lambda diff, options: as_json(diff),
    "csv": _csv,
    "markdown": lambda diff, options: markdown.lay_out(outline(diff, options)),
    "html": lambda diff, options: pkgutil.resolve_name("layerscope.reports.html:render_diff")(diff),
}
