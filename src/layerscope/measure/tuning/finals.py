"""Picks the winner among close candidates, and then measures its gain afresh."""

from contextlib import ExitStack
from itertools import islice

import numpy as np

from layerscope.analysis.diff.rounds import crowding, log_ratio
from layerscope.analysis.diff.stopping import is_settled
from layerscope.analysis.statistics import FEWEST_ROUNDS
from layerscope.measure.contest import Contest, run_rounds
from layerscope.measure.run import RunPlan
from layerscope.measure.tuning.racing import loaded, take_turns
from layerscope.measure.tuning.trial import Confirmation, Timing, Trial
from layerscope.measure.tuning.trials import Trials

_CLOSE, _CLOSE_TO_THE_BASELINE = 1.25, 1.03
_MOST_FINALISTS = 4
_FINAL_ROUNDS = 4
_TURNS = 6


def choose_winner(trials: Trials, until: float) -> Trial:
    """Each candidate has been loaded once, at a moment of its own, so the leader may only have been lucky."""
    leader = trials.leader
    limit = (_CLOSE_TO_THE_BASELINE if leader is trials.baseline else _CLOSE) * leader.cost
    close = [each for each in trials.all if each.is_accurate and each.cost < limit and not each.dropped]
    finalists = [each for each in trials.ranked(close)[:_MOST_FINALISTS] if each is not trials.baseline]
    if len(finalists) < 2:
        return finalists[0] if finalists else leader
    timings = [Timing() for _ in finalists]
    took = sum(each.starting_seconds for each in (trials.baseline, *finalists))
    for _ in range(_FINAL_ROUNDS):
        if (began := trials.workshop.elapsed) + took > until:
            break
        trials.workshop.announce("Comparing the best candidates")
        _round(trials, finalists, [trials.baseline.timing, *timings])
        for trial, timing in zip(finalists, timings, strict=True):
            trial.timing = timing
        took = trials.workshop.elapsed - began
    return trials.ranked([*finalists, trials.baseline])[0]


def confirm(trials: Trials, winner: Trial, seconds: float) -> list[str]:
    """Measure it against the baseline in fresh processes, as `diff` does. Return any warnings."""
    stage = f"Confirming {winner.label}"
    trials.workshop.announce(stage)
    if trials.job.goal != "latency" or trials.job.rate:
        _confirm_goal(trials, winner, seconds, stage)
        return []
    sides = trials.baseline, winner
    contest = Contest(
        setups=(sides[0].setup, sides[1].setup),
        labels=(sides[0].label, sides[1].label),
        plan=RunPlan(seconds=seconds),
        layers=False,
    )
    with trials.workshop.watching_deadline():
        by_shape = run_rounds(contest, trials.workshop.start, lambda *_: trials.workshop.announce(stage))
    rounds = [each[0] for each in by_shape]
    for side, trial in enumerate(sides):
        times_us = np.concatenate([burst for each in rounds for burst in each[side].bursts])
        trial.confirmation = Confirmation(log_ratio(rounds), log_ratio(rounds), 1000 * times_us)
    return [f"With the baseline as A and {winner.label} as B: {each}" for each in crowding(rounds)]


def _confirm_goal(trials: Trials, winner: Trial, seconds: float, stage: str) -> None:
    """`diff` times only one tight loop. These rounds are judged, and ended, by the same rules as its own."""
    workshop, timings = trials.workshop, [Timing(), Timing()]
    until, rounds = workshop.elapsed + seconds, 0
    while True:
        began = workshop.elapsed
        _round(trials, [winner], timings)
        rounds += 1
        latency, goal = timings[1].latency_ratio, timings[1].goal_ratio
        assert latency
        assert goal
        for trial, timing in zip((trials.baseline, winner), timings, strict=True):
            times = np.concatenate([each.times_ns for each in timing.bursts])
            trial.timing, trial.confirmation = timing, Confirmation(latency, goal, times)
        if rounds >= FEWEST_ROUNDS and (is_settled([goal], None) or 2 * workshop.elapsed - began > until):
            return
        workshop.announce(stage)


def _round(trials: Trials, candidates: list[Trial], timings: list[Timing]) -> None:
    with ExitStack() as stack:
        baseline, *racers = (
            stack.enter_context(loaded(each, trials.workshop, trials.job, trials.timed))
            for each in (trials.baseline, *candidates)
        )
        for _ in islice(
            take_turns(baseline, racers, timings, trials.job), _TURNS // (2 if trials.job.rate else 1)
        ):
            pass
