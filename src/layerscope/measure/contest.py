"""Measures two models against each other, in rounds, until the result is clear or the time is up."""

import logging
import os
import sys
from collections.abc import Callable, Iterator, Sequence
from contextlib import ExitStack, closing
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Literal

from layerscope.analysis.diff.evidence import Evidence
from layerscope.analysis.diff.result import Outputs
from layerscope.analysis.diff.rounds import Round, evidence_of_shapes, log_ratio
from layerscope.analysis.diff.stopping import is_settled, shows_a_change
from layerscope.analysis.statistics import FEWEST_ROUNDS
from layerscope.backends.executorch import ExecuTorchBackend
from layerscope.backends.torch import TorchBackend
from layerscope.backends.torch.pretrained import is_pretrained
from layerscope.errors import LayerscopeError, UsageError
from layerscope.measure.outputs import NotComparableError, compare_outputs
from layerscope.measure.round_runner import RoundRunner
from layerscope.measure.run import ModelSetup, Progress, RunPlan
from layerscope.measure.workers import (
    LocalWorker,
    NotPortableError,
    ProcessWorker,
    Worker,
    call_worker,
    start_server,
)
from layerscope.platforms.clock import monotonic
from layerscope.runtime.decoder import phase_weights

_PROFILED_ROUNDS = 4
"""Enough for a layer that explains a change to stand out among hundreds."""
_CHEAP_PROFILING = 0.025
"""Without a change to explain, a round is profiled only if that takes less than this fraction of the time
limit.
"""

log = logging.getLogger(__name__)


@dataclass(frozen=True, kw_only=True)
class Contest:
    setups: tuple[ModelSetup, ModelSetup]
    """Both have the same number of input shapes."""
    labels: tuple[str, str]
    plan: RunPlan
    threshold: float | None = None
    """A gate's limit: measuring goes on while it is inside the interval."""
    layers: bool = True
    """False compares latency alone, and never starts a profiler."""
    outputs: Literal["skipped", "wanted", "required"] = "wanted"
    """Whether to compare the outputs first. If they are required and cannot be compared, that is an error."""


def measure_in_turn(contest: Contest, progress: Progress) -> Evidence:
    warned: set[str] = set()
    try:
        with closing(start_server(slow_imports(contest.setups))) as fork_server:
            return _measure(contest, lambda label: ProcessWorker(fork_server, label, warned), progress)
    except NotPortableError as error:
        log.debug("A model cannot be passed on: %s", error)
        if contest.setups[0].cores != contest.setups[1].cores:
            raise UsageError(
                "Each side needs a process of its own to have its own cores, and a model cannot be passed "
                "to one. Define its class in a module that can be imported."
            ) from error
        evidence = _measure(contest, lambda label: LocalWorker(), progress)
        evidence.warnings.append(
            "A model cannot be passed to another process, so all rounds ran in this one and the "
            "interval may be too narrow. Define its class in a module that can be imported."
        )
        return evidence


def _measure(contest: Contest, start: Callable[[str], Worker], progress: Progress) -> Evidence:
    outputs, notes = _outputs(contest, start, progress)
    began = monotonic()
    rounds = run_rounds(contest, start, progress)
    evidence = evidence_of_shapes(
        list(zip(*rounds, strict=True)), monotonic() - began, phase_weights(contest.setups[0].inputs)
    )
    a, b = evidence.a.network.threads, evidence.b.network.threads
    if a and b and a != b and contest.setups[0].threads == contest.setups[1].threads:
        evidence.warnings.append(
            f"The engines chose different threads: {a} in A, {b} in B. Set --threads N for a fair comparison."
        )
    return replace(evidence, outputs=outputs, notes=[*evidence.notes, *notes])


def _outputs(
    contest: Contest, start: Callable[[str], Worker], progress: Progress
) -> tuple[Outputs | None, list[str]]:
    """The comparison of outputs, or a note that says why there is none."""
    if contest.outputs == "skipped":
        return None, []
    progress("Comparing outputs", None)
    try:
        with closing(start(" and ".join(dict.fromkeys(contest.labels)))) as worker:
            return call_worker(worker, compare_outputs, *contest.setups), []
    except LayerscopeError as error:
        if contest.outputs == "wanted":  # If a model cannot run at all, the first round will say so.
            return None, [f"The outputs were not compared. {str(error).splitlines()[0]}"]
        if isinstance(error, NotComparableError):
            raise UsageError(f"The outputs cannot be compared. {error} Leave out --min-cosine.") from error
        raise


def slow_imports(setups: Sequence[ModelSetup]) -> Iterator[str]:
    """Modules to import once, before forking. Other engines may start threads, which a fork would lose."""
    yield "layerscope.measure.outputs"
    for model in (setup.model for setup in setups):
        if not isinstance(model, str | os.PathLike):
            yield from {"torch"} & sys.modules.keys()
        elif is_pretrained(Path(model)):
            yield from ("torch", "transformers", "transformers.modeling_utils")
        elif ExecuTorchBackend().accepts(Path(model)):
            yield "executorch.exir"
        elif TorchBackend().accepts(Path(model)):
            yield "torch"
        elif os.fspath(model).lower().endswith(".onnx") or Path(model).is_dir():
            yield from ("onnx", "layerscope.backends.onnxruntime.executable")


def run_rounds(contest: Contest, start: Callable[[str], Worker], progress: Progress) -> list[list[Round]]:
    """For each round, its result on each shape. Ctrl-C after the first round keeps the finished ones."""
    runner = RoundRunner(contest.setups, contest.plan)
    rounds: list[list[Round]] = []
    began = monotonic()
    progress("Loading", None)
    try:
        while (profile := _next_round(contest, runner, rounds, monotonic() - began)) is not None:
            with ExitStack() as stack:
                # The sides take turns to start, load and run first, in case that is an advantage.
                order = (1, 0) if len(rounds) % 2 else (0, 1)
                workers = {side: stack.enter_context(closing(start(contest.labels[side]))) for side in order}
                rounds.append(runner.run(workers, profile=profile))
            done = min((monotonic() - began) / runner.limit, len(rounds) / FEWEST_ROUNDS, 1.0)
            progress("Measuring", done)
    except KeyboardInterrupt:
        if not rounds:
            raise
        log.warning("Interrupted: comparing the rounds that were measured until then.")
    return rounds


def _next_round(
    contest: Contest, runner: RoundRunner, rounds: list[list[Round]], spent: float
) -> bool | None:
    """Whether the next round also profiles the layers, or None if there is to be no next round.

    Starting a profiler can take longer than all the rest of a round, and adds nothing to the verdict. So
    after the first round it is done only if it is cheap, or if there is a change for the layers to explain.
    """
    if not rounds:
        return contest.layers
    estimates = [log_ratio(shape) for shape in zip(*rounds, strict=True)]
    changed = shows_a_change(estimates, contest.threshold)
    may_profile = contest.layers and runner.profiled_rounds < _PROFILED_ROUNDS
    if is_settled(estimates, contest.threshold) and not (changed and may_profile):
        return None
    profile = may_profile and (changed or runner.profiling_seconds < _CHEAP_PROFILING * runner.limit)
    spare = runner.limit - spent - runner.round_seconds
    if len(rounds) < FEWEST_ROUNDS:
        return profile
    return None if spare < 0 else profile and spare > runner.profiling_seconds
