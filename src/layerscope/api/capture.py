"""Captures, and their summaries."""

from collections.abc import Mapping
from pathlib import Path
from typing import Any

from layerscope.analysis.checks import Check, check_networks, parse_budget
from layerscope.analysis.grouping import By
from layerscope.analysis.runs import Warmup
from layerscope.analysis.shape_groups import Phase
from layerscope.analysis.summarise import summarise
from layerscope.api.readers import read_profile, reader_with
from layerscope.exports import export
from layerscope.formats.capture import write_capture
from layerscope.formats.output import PathLike, replacing
from layerscope.records.capture_data import CaptureData
from layerscope.reports.json import as_dict
from layerscope.reports.view import Report, ViewOptions, default_grouping, render


class Summary:
    """Where the time went. Print it, or read the fields of its JSON as attributes."""

    def __init__(self, data: CaptureData, warmup: Warmup) -> None:
        self._data, self._warmup = data, warmup
        self._figures = figures = summarise(data, warmup)
        self.schema = figures.schema
        self.format = figures.format
        self.complete = figures.complete
        self.sound = figures.sound
        self.lost_events = figures.lost_events
        self.losses = figures.losses
        self.notes = figures.notes
        self.machine = figures.machine
        self.networks = figures.networks
        self.generation = figures.generation
        self.scopes = figures.scopes
        self.counters = figures.counters
        self.findings = figures.findings
        self.functions = figures.functions
        self.time_split = figures.time_split
        self.call_tree = figures.call_tree

    def to_dict(
        self,
        *,
        by: By = "layer",
        top: int | None = None,
        depth: int | None = None,
        phase: Phase | None = None,
    ) -> dict[str, Any]:
        """What `--format json` prints."""
        return as_dict(
            Report(self._figures, self._data, ViewOptions(by=by, top=top, depth=depth, phase=phase))
        )

    def render(
        self,
        format: str = "table",
        *,
        by: By | None = None,
        top: int | None = None,
        depth: int | None = None,
        phase: Phase | None = None,
        width: int = 80,
        color: bool = False,
    ) -> str:
        """The report as a table, json, csv, markdown or html."""
        by = by or default_grouping(bool(self.generation), format)
        options = ViewOptions(by=by, top=top, depth=depth, phase=phase, width=width, color=color)
        return render(Report(self._figures, self._data, options, self._warmup), format)

    def check_budget(self, budget: str) -> Check:
        """Whether every network's p95 latency is within a time such as "33ms". See the result's `outcome`."""
        return check_networks(self.networks, parse_budget(budget))

    def __str__(self) -> str:
        return self.render().rstrip("\n")

    __repr__ = __str__

    def _repr_html_(self) -> str:
        from layerscope.reports.html import render_compact

        return render_compact(
            Report(
                self._figures, self._data, ViewOptions(by=default_grouping(bool(self.generation), "table"))
            )
        )


class Capture:
    """Everything that was recorded, from any source. Get one from `run` or `load`."""

    def __init__(self, data: CaptureData, name: str | None = None) -> None:
        self._data = data
        self._name = name

    def summary(self, *, warmup: Warmup = "auto") -> Summary:
        """`warmup` is how many of each network's first runs to leave out."""
        return Summary(self._data, warmup)

    def save(self, path: PathLike) -> None:
        with replacing(Path(path), capture=True) as draft:
            write_capture(self._data, draft)

    def export(
        self, path: PathLike, format: str, *, inferences: range | None = None, details: bool = False
    ) -> None:
        """Write a file for another tool. `inferences` picks runs of each network, counted from 0."""
        export(self._data, format, Path(path), name=self._name, inferences=inferences, details=details)

    def __repr__(self) -> str:
        names = [network.name for network in self._data.networks]
        return f"<Capture of {names}, {len(self._data.inferences)} inferences>"


def load(
    path: PathLike, *, model: PathLike | None = None, options: Mapping[str, str] | None = None
) -> Capture:
    """Open a capture, or another tool's profile.

    `model` adds its names to an ONNX Runtime profile or an ETDump. An ETDump also takes the `options`
    `etrecord` and `time_unit`.
    """
    path, read = Path(path), reader_with(None if model is None else Path(model), options or {})
    return Capture(read_profile(path, read), path.name)
