"""One round of a comparison: load both sides afresh, and run them in turn in short bursts."""

import math
import statistics
from collections.abc import Callable, Iterator, Mapping
from typing import Any

from layerscope.analysis.diff.rounds import Round
from layerscope.analysis.runs import Warmup
from layerscope.analysis.statistics import FEWEST_ROUNDS
from layerscope.measure.run import ModelSetup, RunPlan
from layerscope.measure.warming import NEVER_COLD_SECONDS
from layerscope.measure.workers import Worker, call_worker
from layerscope.platforms.clock import monotonic
from layerscope.records.network import ProfilerCost

Workers = Mapping[int, Worker]
"""By side, 0 for A and 1 for B, in the order in which they take their turns."""

_DEFAULT_SECONDS = (20.0, 60.0)
_DEFAULT_RUNS = 10_000
"""The noise is mostly per run, so the default limit is the time of this many runs, within those bounds."""

_BURST_SECONDS = 0.01
_RUNS_AFTER_SETTLING = 3
_LONG_RUN_SECONDS = 0.02
_SIMILAR = 1.5

_SHORTEST_SECONDS = 0.3
_FEWEST_TURNS = 3
_SLOW_SECONDS = 0.25
_PLAIN_TO_STARTING = 3
"""On a noisy machine, plain runs may last this many times as long as it took to load and warm the models."""
_ROUNDS_WANTED = 10
_PRECISE_ERROR = 0.005
"""Loads of one model differ by about this much, so a fresh round is worth more than further runs."""
_CLEAR_ERRORS = 15


class RoundRunner:
    """Remembers what the first round finds out, so that later rounds start sooner."""

    def __init__(self, setups: tuple[ModelSetup, ModelSetup], plan: RunPlan) -> None:
        self._setups, self._plan = setups, plan
        self._shapes = range(len(setups[0].inputs))
        self._digests: dict[int, str | None] = {}
        self._warmups: dict[tuple[int, int], Warmup] = {}
        self._configurations: dict[int, str] = {}
        # Sides with the same configuration share one calibration, so that its error cancels.
        self._costs: dict[str, ProfilerCost | None] = {}
        self._limits: dict[int, float] = {}
        self.profiled_rounds = 0
        self.round_seconds = 0.0
        """How long the latest round took, without profiling."""
        self.profiling_seconds = 0.0
        """What profiling added to the latest round that had it."""

    @property
    def limit(self) -> float:
        """The seconds that all rounds may take. It is known once the first has run."""
        return sum(self._limits.values())

    def run(self, workers: Workers, *, profile: bool) -> list[Round]:
        """A result for each input shape."""
        began = monotonic()
        loaded = _all_at_once(workers, "load", lambda side: (self._setups[side], self._digests.get(side)))
        for side, (configuration, digest) in loaded.items():
            self._configurations[side], self._digests[side] = configuration, digest
        loading = (monotonic() - began) / len(self._shapes)
        results, profiling = [], 0.0
        for shape in self._shapes:
            warming = monotonic()
            latencies = {side: self._warm_up(worker, side, shape) for side, worker in workers.items()}
            limit = self._limits.setdefault(shape, self._limit_for(min(latencies.values())))
            self._time(workers, latencies, limit, starting=loading + monotonic() - warming)
            if profile:
                profiling += self._profile(workers, latencies, limit)
            turns = _all_at_once(workers, "finish", lambda side: ())
            results.append((turns[0], turns[1]))
        self.round_seconds = monotonic() - began - profiling
        if profile:
            self.profiled_rounds, self.profiling_seconds = self.profiled_rounds + 1, profiling
        return results

    def _limit_for(self, latency: float) -> float:
        shortest, longest = _DEFAULT_SECONDS
        given = self._plan.shared_by(len(self._shapes)).seconds
        return given or min(max(_DEFAULT_RUNS * latency, shortest), longest)

    def _warm_up(self, worker: Worker, side: int, shape: int) -> float:
        """Warm a side up.

        Detecting the warm-up is slow, so later rounds reuse the count that the first one found.
        """
        warmup = self._warmups.get((side, shape), self._plan.warmup)
        latency, enough = call_worker(worker, "warm_up", shape, warmup)
        if warmup == "auto":
            self._warmups[side, shape] = enough
        return float(latency)

    def _time(self, workers: Workers, latencies: Mapping[int, float], limit: float, starting: float) -> None:
        """Run without a profiler, until this round's ratio is precise or its part of the time is used."""
        fastest, slowest = sorted(latencies.values())
        # The first run after a switch is a millisecond or two slower. That hardly matters to a long run,
        # and cancels between similar sides, so there it is better to time that run than to discard it.
        are_alike = self._configurations[0] == self._configurations[1] and slowest < _SIMILAR * fastest
        settle = fastest < (_LONG_RUN_SECONDS if are_alike else NEVER_COLD_SECONDS)
        counts = _burst_lengths(latencies, _RUNS_AFTER_SETTLING if settle else 1)
        longest = max(min(_PLAIN_TO_STARTING * starting, limit / _ROUNDS_WANTED), starting / 2)
        ratios: list[float] = []
        began = monotonic()
        for is_enough in _turns(slowest, limit):
            if is_enough and (
                monotonic() - began > min(longest, limit / FEWEST_ROUNDS) or _is_precise(ratios)
            ):
                return
            times = {
                side: call_worker(each, "run_plain", counts[side], settle) for side, each in workers.items()
            }
            ratios.append(math.log(times[1] / times[0]))

    def _profile(self, workers: Workers, latencies: Mapping[int, float], limit: float) -> float:
        """Return the seconds taken. This comes last, as a profiler's threads would disturb plain runs."""
        for side, worker in workers.items():
            if self._configurations[side] not in self._costs:
                self._costs[self._configurations[side]] = call_worker(worker, "calibrate")
        began = monotonic()
        _all_at_once(workers, "start_profiler", lambda side: (self._costs[self._configurations[side]],))
        counts = _burst_lengths(latencies, 2 if max(latencies.values()) < NEVER_COLD_SECONDS else 1)
        for is_enough in _turns(max(latencies.values()), limit):
            if is_enough:
                break
            for side, worker in workers.items():
                call_worker(worker, "run_profiled", counts[side])
        return monotonic() - began


def _turns(latency: float, limit: float) -> Iterator[bool]:
    """Before each turn, whether there have been enough for a round."""
    fewest = 1 if latency > _SLOW_SECONDS else _FEWEST_TURNS
    until, turns = monotonic() + min(_SHORTEST_SECONDS, limit / FEWEST_ROUNDS), 0
    while True:
        yield turns >= fewest and monotonic() > until
        turns += 1


def _is_precise(log_ratios: list[float]) -> bool:
    if len(log_ratios) < _FEWEST_TURNS:
        return False
    error = statistics.stdev(log_ratios) / math.sqrt(len(log_ratios))
    return error < max(_PRECISE_ERROR, abs(statistics.median(log_ratios)) / _CLEAR_ERRORS)


def _burst_lengths(latencies: Mapping[int, float], fewest: int) -> dict[int, int]:
    """The number of runs in each side's burst. Bursts of similar duration are exposed to similar noise."""
    fastest, slowest = sorted(latencies.values())
    if slowest < _SIMILAR * fastest:  # Equal counts, so that noise in the warm-up cannot favour a side.
        latencies = dict.fromkeys(latencies, slowest)
    seconds = max(_BURST_SECONDS, min(slowest, 4 * fastest))
    return {
        side: max(round(seconds / latency), fewest if latency < NEVER_COLD_SECONDS else 1)
        for side, latency in latencies.items()
    }


def _all_at_once(
    workers: Workers, method: str, arguments: Callable[[int], tuple[Any, ...]]
) -> dict[int, Any]:
    """For steps that are not timed."""
    for side, worker in workers.items():
        worker.ask(method, *arguments(side))
    return {side: worker.answer() for side, worker in workers.items()}
