"""What every view is given, and the table of views."""

import pkgutil
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path
from typing import TypeVar

from layerscope.analysis.grouping import GROUPINGS, By
from layerscope.analysis.runs import Warmup
from layerscope.analysis.shape_groups import PHASES, Phase
from layerscope.analysis.summary import Summary
from layerscope.errors import UsageError
from layerscope.records.capture_data import CaptureData

VIEWS = {
    "table": "layerscope.reports.table:render",
    "json": "layerscope.reports.json:render",
    "csv": "layerscope.reports.csv:render",
    "markdown": "layerscope.reports.markdown:render",
    "html": "layerscope.reports.html:render",
}
DEFAULT_TOP = 15
ROWS_OF_A_PHASE = 8
"""Where both phases of a language model are shown."""

_Row = TypeVar("_Row")
_SUFFIXES = {".json": "json", ".csv": "csv", ".md": "markdown", ".html": "html", ".htm": "html"}
_TEXT_SUFFIXES = ("", ".txt", ".log")


@dataclass(frozen=True, kw_only=True)
class ViewOptions:
    by: By = "layer"
    top: int | None = None
    """None is each view's own default: a screenful for reading, everything for data. 0 is everything."""
    depth: int | None = None
    phase: Phase | None = None
    """Which of a language model's phases to show the layers of."""
    width: int = 80
    color: bool = False

    def __post_init__(self) -> None:
        if self.by not in GROUPINGS:
            raise UsageError(f"Cannot group by '{self.by}'. Choose from: {', '.join(GROUPINGS)}.")
        if self.phase not in (None, *PHASES):
            raise UsageError(f"There is no phase '{self.phase}'. Choose from: {', '.join(PHASES)}.")
        if (self.top or 0) < 0 or (self.depth is not None and self.depth < 1):
            raise UsageError("'top' cannot be negative, and 'depth' is at least 1.")

    def row_limit(self, default: int) -> int | None:
        """How many rows to show of a table that has `default` rows unless `top` is given. None is all."""
        return default if self.top is None else self.top or None

    def to_read(self, rows: list[_Row], default: int = DEFAULT_TOP) -> list[_Row]:
        return rows[: self.row_limit(default)]

    def as_data(self, rows: list[_Row]) -> list[_Row]:
        return rows[: self.top or None]


@dataclass(frozen=True)
class Report:
    summary: Summary
    capture: CaptureData
    options: ViewOptions = ViewOptions()
    warmup: Warmup = "auto"
    """What the summary was made with."""

    def __post_init__(self) -> None:
        phases = {group.phase for network in self.summary.networks for group in network.shape_groups}
        if self.options.phase and self.options.phase not in phases:
            raise UsageError(
                f"No network here has a {self.options.phase} phase: only a model that generates text does. "
                "Leave --phase out."
            )


def default_grouping(generates: bool, format: str) -> By:
    """Group a language model's hundreds of layers by role, except in JSON and CSV, which keep one row per
    layer.
    """
    return "role" if generates and format not in ("json", "csv") else "layer"


def format_for(output: Path | None) -> str:
    """The format that an output file's name asks for."""
    if not output or output.suffix.lower() in _TEXT_SUFFIXES:
        return "table"
    if not names_a_view(output):
        endings = ", ".join([*_SUFFIXES, ".txt"])
        raise UsageError(f"The ending of {output} names no format. Use one of {endings}, or give --format.")
    return _SUFFIXES[output.suffix.lower()]


def names_a_view(path: Path) -> bool:
    return path.suffix.lower() in _SUFFIXES


def render(report: Report, format: str) -> str:
    if format not in VIEWS:
        raise UsageError(f"There is no '{format}' view. Choose from: {', '.join(VIEWS)}.")
    view: Callable[[Report], str] = pkgutil.resolve_name(VIEWS[format])
    return view(report)
