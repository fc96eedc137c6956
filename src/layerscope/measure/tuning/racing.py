"""Times candidates in turn with the baseline, so that a change in the machine's speed affects both alike."""

import math
from collections.abc import Iterator, Sequence
from contextlib import ExitStack, closing, contextmanager
from typing import Any

import numpy as np

from layerscope.measure.outputs import Sample
from layerscope.measure.tuning.job import Job
from layerscope.measure.tuning.timed_model import Burst, TimedModel
from layerscope.measure.tuning.trial import Timing, Trial, goal_cost
from layerscope.measure.tuning.workshop import Workshop

_BURST_SECONDS = {"latency": 0.04, "throughput": 0.1, "cpu": 0.2}
"""Bursts are longer for the goals that use a mean, which stalls affect.

CPU time also moves in steps of up to 10 ms.
"""
_FEWEST_PACED_RUNS = 2


class Racer:
    """A trial that is loaded, in a process for each of its streams."""

    def __init__(self, trial: Trial, workshop: Workshop, job: Job, stack: ExitStack) -> None:
        self.trial, self._workshop, self._job = trial, workshop, job
        self._workers = [
            stack.enter_context(closing(workshop.start(trial.label, TimedModel)))
            for _ in range(trial.settings.streams)
        ]
        began = workshop.elapsed
        workshop.call(self._workers, "load", trial.setup)
        self._loading_seconds = workshop.elapsed - began

    def call(self, method: str, *arguments: Any) -> Any:
        return self._workshop.call(self._workers[:1], method, *arguments)[0]

    def warm_up(self, sample: Sample) -> None:
        began = self._workshop.elapsed
        answers = self._workshop.call(self._workers, "warm_up", sample, self.trial.settings.batch)
        self.trial.request, self.latency = answers[0]
        self.trial.starting_seconds = self._loading_seconds + self._workshop.elapsed - began

    def burst(self) -> Burst:
        seconds, rate = _BURST_SECONDS["cpu" if self._job.rate else self._job.goal], self._job.rate
        count = max(seconds * rate, _FEWEST_PACED_RUNS) if rate else seconds / self.latency
        bursts: list[Burst] = self._workshop.call(self._workers, "burst", math.ceil(count), rate)
        if len(bursts) == 1:
            return bursts[0]
        return Burst(
            times_ns=np.concatenate([each.times_ns for each in bursts]),
            began_ns=min(each.began_ns for each in bursts),
            ended_ns=max(each.ended_ns for each in bursts),
            cpu_ns=sum(each.cpu_ns for each in bursts),
        )


@contextmanager
def loaded(trial: Trial, workshop: Workshop, job: Job, sample: Sample) -> Iterator[Racer]:
    with ExitStack() as stack:
        racer = Racer(trial, workshop, job, stack)
        racer.warm_up(sample)
        yield racer


def take_turns(
    baseline: Racer, racers: Sequence[Racer], timings: Sequence[Timing], job: Job
) -> Iterator[int]:
    """Add to each racer's timing, the baseline's being first. Yields the number of turns after each."""
    for timing in timings:
        timing.latency_ratios.append([])
        timing.goal_ratios.append([])
    everyone, turns = [baseline, *racers], 0
    while True:
        bursts = [racer.burst() for racer in everyone]
        pairs = list(zip(bursts, (racer.trial.settings for racer in everyone), strict=True))
        latencies = [goal_cost(*pair, "latency") for pair in pairs]
        costs = [goal_cost(*pair, job.goal) for pair in pairs]
        for timing, burst, latency, cost in zip(timings, bursts, latencies, costs, strict=True):
            timing.bursts.append(burst)
            timing.latency_ratios[-1].append(math.log(latency / latencies[0]))
            timing.goal_ratios[-1].append(math.log(cost / costs[0]))
        turns += 1
        yield turns
