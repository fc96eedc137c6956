"""Measures two models against each other: in rounds of fresh processes, in short blocks that take turns."""

import logging
import os
import sys
from collections.abc import Callable, Iterator, Sequence
from contextlib import ExitStack, closing
from dataclasses import dataclass, field
from time import monotonic
from typing import Any

from layerscope.analysis.diff.evidence import Evidence
from layerscope.analysis.diff.rounds import Round, evidence_of_rounds, is_settled
from layerscope.analysis.runs import Warmup
from layerscope.analysis.statistics import FEWEST_ROUNDS
from layerscope.measure.fork_server import ForkServer
from layerscope.measure.run import ModelSetup, Progress, RunPlan
from layerscope.measure.workers import LocalWorker, NotPortableError, ProcessWorker, Worker
from layerscope.records.network import ProfilerCost

DEFAULT_SECONDS = 20.0

_BURST_SECONDS = 0.01
_ROUND_SECONDS = 0.3
_ROUNDS_IN_A_LONG_LIMIT = 60
_FEWEST_CYCLES = 3
_SLOW_SECONDS = 0.25

log = logging.getLogger(__name__)


@dataclass(frozen=True, kw_only=True)
class Contest:
    setups: tuple[ModelSetup, ModelSetup]
    labels: tuple[str, str]
    plan: RunPlan
    threshold: float | None = None
    """A gate's limit: measuring goes on while it is inside the interval."""
    warned: set[str] = field(default_factory=set)
    costs: dict[str, ProfilerCost | None] = field(default_factory=dict)
    """Calibrated once, and once for both sides where they are alike, so that its error cancels."""

    @property
    def seconds(self) -> float:
        return self.plan.seconds or DEFAULT_SECONDS


def measure_in_turn(contest: Contest, progress: Progress) -> Evidence:
    try:
        with closing(ForkServer(_slow_imports(contest.setups))) as fork_server:
            rounds = _rounds(
                contest, lambda label: ProcessWorker(fork_server, label, contest.warned), progress
            )
        return _evidence(rounds, contest)
    except NotPortableError as error:
        log.debug("A model cannot be passed on: %s", error)
        evidence = _evidence(_rounds(contest, lambda label: LocalWorker(), progress), contest)
        evidence.warnings.append(
            "A model cannot be passed to another process, so all rounds ran in this one and the "
            "interval may be too narrow. Define its class in a module that can be imported."
        )
        return evidence


def _evidence(rounds: list[Round], contest: Contest) -> Evidence:
    evidence = evidence_of_rounds(rounds)
    a, b = evidence.a.network.threads, evidence.b.network.threads
    if a and b and a != b and contest.setups[0].threads == contest.setups[1].threads:
        evidence.warnings.append(
            f"The engines chose different threads: {a} in A, {b} in B. Give --threads N for like with like."
        )
    return evidence


def _slow_imports(setups: Sequence[ModelSetup]) -> Iterator[str]:
    """What every round would otherwise import again. Other engines may start threads, which no fork has."""
    for model in (setup.model for setup in setups):
        if not isinstance(model, str | os.PathLike):
            yield from {"torch"} & sys.modules.keys()
        elif os.fspath(model).lower().endswith(".onnx"):
            yield "onnx"


def _rounds(contest: Contest, start: Callable[[str], Worker], progress: Progress) -> list[Round]:
    """Ctrl-C after the first round ends the measurement early, and keeps it."""
    rounds: list[Round] = []
    began = monotonic()
    progress("Loading", None)
    try:
        while not is_settled(rounds, contest.threshold):
            spent = monotonic() - began
            if len(rounds) >= FEWEST_ROUNDS and spent + spent / len(rounds) > contest.seconds:
                break
            with ExitStack() as stack:
                # Whatever is gained by going first or second goes to each side in turn.
                step = -1 if len(rounds) % 2 else 1
                workers = [stack.enter_context(closing(start(label))) for label in contest.labels[::step]]
                turns = _round(workers, contest.setups[::step], _warmups(contest, rounds)[::step], contest)
                a, b = turns[::step]
                rounds.append((a, b))
            done = min((monotonic() - began) / contest.seconds, len(rounds) / FEWEST_ROUNDS, 1.0)
            progress("Measuring", done)
    except KeyboardInterrupt:
        if not rounds:
            raise
        log.warning("Interrupted: comparing the rounds that were measured until then.")
    return rounds


def _warmups(contest: Contest, rounds: list[Round]) -> list[Warmup]:
    """It takes longer to see that a model is warm than to warm it, so only the first round looks."""
    if rounds and contest.plan.warmup == "auto":
        return [turn.warmup for turn in rounds[0]]
    return [contest.plan.warmup] * 2


def _round(
    workers: list[Worker], setups: Sequence[ModelSetup], warmups: Sequence[Warmup], contest: Contest
) -> list[Any]:
    began = monotonic()
    for worker, setup in zip(workers, setups, strict=True):
        worker.ask("load", setup)
    configurations = [worker.answer() for worker in workers]
    loading = monotonic() - began
    latencies = []
    for worker, configuration, warmup in zip(workers, configurations, warmups, strict=True):
        if configuration not in contest.costs:
            contest.costs[configuration] = _call(worker, "calibrate")
        latencies.append(_call(worker, "warm_up", warmup, contest.costs[configuration]))
    # Blocks of equal length meet equal disturbance, and a round that was dear to start is worth more runs.
    burst = max(_BURST_SECONDS, min(max(latencies), 4 * min(latencies)) * 0.9)
    wanted = max(_ROUND_SECONDS, contest.seconds / _ROUNDS_IN_A_LONG_LIMIT, loading / 2)
    until, cycles = monotonic() + min(wanted, contest.seconds / FEWEST_ROUNDS), 0
    while cycles < (1 if max(latencies) > _SLOW_SECONDS else _FEWEST_CYCLES) or monotonic() < until:
        first, second = workers[:: -1 if cycles % 2 else 1]
        for worker in (first, second, second, first):
            _call(worker, "run_plain", burst)
        for worker in (second, first):
            _call(worker, "run_profiled", burst)
        cycles += 1
    for worker in workers:
        worker.ask("finish")
    return [worker.answer() for worker in workers]


def _call(worker: Worker, method: str, *arguments: Any) -> Any:
    worker.ask(method, *arguments)
    return worker.answer()
