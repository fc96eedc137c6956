"""`layerscope.diff`."""

import os
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

from layerscope.analysis.checks import parse_budget
from layerscope.analysis.diff.accuracy import check_min_cosine
from layerscope.analysis.diff.compare import compare
from layerscope.analysis.diff.evidence import Evidence
from layerscope.analysis.diff.gate import Limits
from layerscope.analysis.diff.result import Comparison
from layerscope.analysis.diff.verdict import parse_threshold
from layerscope.analysis.grouping import By
from layerscope.analysis.runs import Warmup
from layerscope.analysis.shape_groups import Phase
from layerscope.api.capture import Capture
from layerscope.api.readers import is_profile, read_profile
from layerscope.errors import UsageError
from layerscope.formats.wording import plural
from layerscope.measure.compare import Subject, gather_evidence, with_resident_memory
from layerscope.measure.resources import parse_skip
from layerscope.measure.run import ModelSetup, Progress, RunPlan, no_progress
from layerscope.platforms.cores import choose_cores, spell_cores
from layerscope.records.capture_data import CaptureData
from layerscope.reports.diff import DiffReport, as_dict, render
from layerscope.reports.view import ViewOptions, default_grouping
from layerscope.runtime.decoder import by_phase
from layerscope.runtime.inputs import requests_for
from layerscope.runtime.loading import with_generation

Options = Mapping[str, str]

_NEVER_MODELS = (".lsc", ".json", ".csv", ".txt", ".log", ".gz")


class Diff:
    """How B differs from A. Print it, or read the fields of its JSON as attributes."""

    def __init__(self, comparison: Comparison, evidence: Evidence) -> None:
        self._comparison, self._evidence = comparison, evidence
        self.schema = comparison.schema
        self.verdict = comparison.verdict
        self.ratio = comparison.ratio
        self.interval = comparison.interval
        self.basis = comparison.basis
        self.rounds = comparison.rounds
        self.seconds_to_settle = comparison.seconds_to_settle
        self.delta_us = comparison.delta_us
        self.unattributed_delta_us = comparison.unattributed_delta_us
        self.inferred_share = comparison.inferred_share
        self.a = comparison.a
        self.b = comparison.b
        self.gate = comparison.gate
        self.outputs = comparison.outputs
        self.memory = comparison.memory
        self.warnings = comparison.warnings
        self.notes = comparison.notes
        self.layers = comparison.layers
        self.shape_groups = comparison.shape_groups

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
            DiffReport(
                self._comparison, self._evidence, ViewOptions(by=by, top=top, depth=depth, phase=phase)
            )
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
        """The comparison as a table, json, csv, markdown or html."""
        by = by or default_grouping(any(each.phase for each in self.shape_groups), format)
        options = ViewOptions(by=by, top=top, depth=depth, phase=phase, width=width, color=color)
        return render(DiffReport(self._comparison, self._evidence, options), format)

    def __str__(self) -> str:
        return self.render().rstrip("\n")

    __repr__ = __str__


def diff(
    a: Any,
    b: Any = None,
    *,
    engine: str | Sequence[str | None] | None = None,
    threads: int | Sequence[int | None] | None = None,
    cpus: str | Sequence[str | None] | None = None,
    options: Options | Sequence[Options | None] | None = None,
    dims: Mapping[str, int | Sequence[int]] | None = None,
    shapes: Mapping[str, Sequence[int]] | None = None,
    inputs: Any = None,
    prompt_tokens: int | None = None,
    new_tokens: int | None = None,
    seconds: float | None = None,
    warmup: Warmup = "auto",
    network: str | None = None,
    fail_above: str | float | None = None,
    budget: str | None = None,
    min_cosine: float | None = None,
    progress: Progress = no_progress,
    skip: str | Sequence[str] | None = None,
) -> Diff:
    """Compare B with A. Each is a model, a Capture, or the path of a capture or another tool's profile.

    `engine`, `threads`, `cpus` and `options` take one value for both sides, or a pair. Then B may be left
    out. The result has a `gate` if any limit is given: `fail_above` ("5%") on the slowdown, `budget` ("33ms")
    on B's p95 latency, or `min_cosine` (0.99) on the outputs. The rest are as in `run`.
    """
    if min_cosine is not None:
        check_min_cosine(min_cosine)
    limits = Limits(
        slowdown=None if fail_above is None else parse_threshold(fail_above),
        budget_us=None if budget is None else parse_budget(budget),
        min_cosine=min_cosine,
    )
    skipped = parse_skip(skip)
    plan = RunPlan(seconds=seconds, warmup=warmup)
    settings = {
        "engine": _pair("engine", engine),
        "threads": _pair("threads", threads),
        "cores": tuple(map(choose_cores, _pair("cpus", cpus))),
        "options": _pair("options", options),
    }
    varied = [name for name, (first, second) in settings.items() if first != second]
    given = (a, a if b is None else b)
    saved = [_data(each) for each in given]
    if b is None and (
        saved[0] or not any(isinstance(each, tuple | list) for each in (engine, threads, cpus, options))
    ):
        raise UsageError(
            "There is nothing to compare with. Give a second model or profile, or one model and a pair of "
            "settings: --engine onnxruntime,openvino or --threads 1,2."
        )
    has_lengths = prompt_tokens is not None or new_tokens is not None
    if all(saved) and (
        has_lengths or engine or threads or cpus or options or dims or shapes or inputs is not None or seconds
    ):
        raise UsageError(
            "Both sides are saved, so nothing is run. Leave out the engine, thread, input and time options."
        )
    models = [(given[side], settings["engine"][side]) for side in (0, 1) if not saved[side]]
    requests = with_generation(requests_for(dims, shapes, inputs), models, prompt_tokens, new_tokens)
    if requests[0].generates and not any(saved):
        requests = by_phase(requests[0])
    subjects = []
    for side, (name, data) in enumerate(zip(_names(*given), saved, strict=True)):
        own = {key: pair[side] for key, pair in settings.items()}
        setup = ModelSetup(
            model=given[side], inputs=requests, **{key: own[key] for key in own if own[key] is not None}
        )
        label = name if data else ", ".join([name, *(_spell(key, own[key]) for key in varied)])
        subjects.append(Subject(label, data or setup))
    evidence = gather_evidence(*subjects, plan=plan, network=network, limits=limits, progress=progress)
    if "memory" not in skipped:
        evidence = with_resident_memory(evidence, subjects, progress)
    return Diff(compare(evidence, (subjects[0].label, subjects[1].label), limits), evidence)


def _pair(name: str, value: Any) -> tuple[Any, Any]:
    if not isinstance(value, tuple | list):
        return value, value
    if len(value) != 2:
        raise UsageError(
            f"{len(value)} values were given for {name}. Give one for both sides, or two: A's and B's."
        )
    return value[0], value[1]


def _data(side: Any) -> CaptureData | None:
    """None for a model."""
    if isinstance(side, Capture):
        return side._data
    if isinstance(side, str | os.PathLike):
        path = Path(side)
        # Send such a file to the reader, which gives a better error message than an engine would.
        if path.suffix.lower() in _NEVER_MODELS or is_profile(path):
            return read_profile(path)
    return None


def _names(*sides: Any) -> list[str]:
    """Files go by their own names, unless only their folders differ."""
    paths = [Path(side) for side in sides if isinstance(side, str | os.PathLike)]
    in_full = len({path.name for path in paths}) < len(set(paths))

    def name(side: Any) -> str:
        if isinstance(side, str | os.PathLike):
            return os.fspath(side) if in_full else Path(side).name
        if isinstance(side, Capture):
            return " ".join(["capture", *(f"of {each.name}" for each in side._data.networks[:1])])
        return type(side).__name__

    return [name(side) for side in sides]


def _spell(setting: str, value: Any) -> str:
    if not value:
        return f"default {setting}"
    if setting == "cores":
        return f"cores {spell_cores(value)}"
    if setting == "options":
        return " ".join(f"{key}={each}" for key, each in value.items())
    return plural(value, "thread") if setting == "threads" else str(value)
