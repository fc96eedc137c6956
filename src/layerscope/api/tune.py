"""`layerscope.tune`."""

import math
import os
from collections.abc import Mapping, Sequence
from contextlib import nullcontext
from pathlib import Path
from typing import Any

from layerscope.analysis.diff.accuracy import check_min_cosine
from layerscope.analysis.tuning.result import GOALS, Goal, TuningResult
from layerscope.errors import UsageError
from layerscope.formats.output import PathLike, refuse_to_overwrite, replacing
from layerscope.measure.pacing import check_rate
from layerscope.measure.run import Progress, RunPlan, no_progress
from layerscope.measure.tuning.choices import engines_for, thread_counts
from layerscope.measure.tuning.job import Job
from layerscope.measure.tuning.tune import tune_model
from layerscope.platforms.cores import choose_cores, keeping_to
from layerscope.reports.json import as_plain
from layerscope.reports.tuning import render
from layerscope.reports.view import ViewOptions
from layerscope.runtime.inputs import requests_for
from layerscope.runtime.loading import choose_backend
from layerscope.runtime.machine import describe_machine
from layerscope.runtime.registry import BackendRegistry

DEFAULT_SECONDS = 120.0
DEFAULT_MIN_COSINE = 0.99


class Tuning:
    """The ways to run a model that were tried. Print it, or read the fields of its JSON as attributes."""

    def __init__(self, result: TuningResult) -> None:
        self._result = result
        self.schema = result.schema
        self.model = result.model
        self.goal = result.goal
        self.rate_hz = result.rate_hz
        self.min_cosine = result.min_cosine
        self.conclusion = result.conclusion
        self.improved = result.improved
        self.baseline = result.baseline
        self.best = result.best
        self.candidates = result.candidates
        self.code = result.code
        self.saved_model = result.saved_model
        self.inputs = result.inputs
        self.made_up = result.made_up
        self.checked_samples = result.checked_samples
        self.calibration_samples = result.calibration_samples
        self.held_out = result.held_out
        self.seconds = result.seconds
        self.complete = result.complete
        self.machine = result.machine
        self.warnings = result.warnings
        self.notes = result.notes

    def to_dict(self) -> dict[str, Any]:
        """What `--format json` prints."""
        return dict(as_plain(self._result))

    def render(
        self, format: str = "table", *, top: int | None = None, width: int = 80, color: bool = False
    ) -> str:
        """The result as a table, json, csv, markdown or html."""
        return render(self._result, format, ViewOptions(top=top, width=width, color=color))

    def __str__(self) -> str:
        return self.render().rstrip("\n")

    __repr__ = __str__


def tune(
    model: Any,
    *,
    engine: str | Sequence[str] | None = None,
    threads: int | Sequence[int] | None = None,
    cpus: str | None = None,
    options: Mapping[str, str] | None = None,
    dims: Mapping[str, int | Sequence[int]] | None = None,
    shapes: Mapping[str, Sequence[int]] | None = None,
    inputs: Any = None,
    quantize: bool = False,
    min_cosine: float = DEFAULT_MIN_COSINE,
    goal: Goal | None = None,
    rate: float | None = None,
    seconds: float | None = None,
    save_model: PathLike | None = None,
    progress: Progress = no_progress,
) -> Tuning:
    """Find the best way to run a model on this machine that keeps its outputs.

    `engine` and `threads` list the choices, and the baseline has the first of each. `options` are fixed for
    the first engine. `goal` is "latency", "throughput" or "cpu", and is "cpu" by default if a `rate` is
    given. Ctrl-C ends the search and returns what it has found. The rest are as in `run`.
    """
    check_min_cosine(min_cosine)
    model = Path(model) if isinstance(model, str | os.PathLike) else model
    saved_as = None if save_model is None else Path(save_model)
    if (quantize or saved_as) and not (isinstance(model, Path) and model.suffix.lower() == ".onnx"):
        raise UsageError(
            "Only an .onnx file can be quantised or saved. Export the model to ONNX, or leave out "
            "--quantize and --save-model."
        )
    refuse_to_overwrite(saved_as, *(Path(each) for each in (model, inputs) if isinstance(each, str | Path)))
    if saved_as and saved_as.suffix.lower() != ".onnx":
        raise UsageError(f"Engines would not recognise {saved_as} as an ONNX model. End its name with .onnx.")
    request, *others = requests_for(dims, shapes, inputs)
    if others:
        raise UsageError("The best settings depend on the input shape. Give each dimension one size.")
    machine = describe_machine()
    chosen = choose_cores(cpus)
    usable = len(chosen) if chosen else machine.cores or 1
    cores = min(usable, math.ceil(machine.cpu_quota or usable))
    counts = thread_counts(cores)
    if chosen:  # An engine's default counts all the machine's cores, and ONNX Runtime's would use them.
        counts = list(dict.fromkeys([cores, *counts[1:]]))
    job = Job(
        model=model,
        engines=_engines(model, engine),
        threads=counts if threads is None else _threads(threads),
        options={key: str(value) for key, value in (options or {}).items()},
        request=request,
        goal=_goal(goal, rate),
        rate=rate,
        quantize=quantize,
        min_cosine=min_cosine,
        seconds=RunPlan(seconds=seconds).seconds or DEFAULT_SECONDS,
        cores=cores,
    )
    with keeping_to(chosen), replacing(saved_as) if saved_as else nullcontext() as draft:
        return Tuning(tune_model(job, progress, draft=draft, saved_as=saved_as))


def _engines(model: Any, given: str | Sequence[str] | None) -> list[str]:
    registry = BackendRegistry.installed()
    if not given:
        return list(dict.fromkeys(engines_for(model, choose_backend(registry, model, None).id)))
    names = [given] if isinstance(given, str) else given
    return list(dict.fromkeys(choose_backend(registry, model, name).id for name in names))


def _threads(given: int | Sequence[int]) -> list[int]:
    counts = list(given) if isinstance(given, Sequence) else [given]
    if not counts or not all(isinstance(each, int) and each > 0 for each in counts):
        raise UsageError(f"Cannot run on {given!r} threads. Give counts of 1 or more, such as [1, 2, 4].")
    return list(dict.fromkeys(counts))


def _goal(goal: Goal | None, rate: float | None) -> Goal:
    if goal not in (None, *GOALS):
        raise UsageError(f"There is no goal '{goal}'. Choose from: {', '.join(GOALS)}.")
    if rate is not None:
        check_rate(rate)
    if goal == "cpu" and rate is None:
        raise UsageError("CPU time depends on how often the model runs. Give that too, as in --rate 30.")
    if goal == "throughput" and rate is not None:
        raise UsageError("Throughput is measured at full speed. Leave out --rate, or choose another goal.")
    return goal or ("latency" if rate is None else "cpu")
