"""What is known of one candidate so far."""

import math
from dataclasses import dataclass, field
from typing import Any

import numpy as np

from layerscope.analysis.diff.result import Outputs
from layerscope.analysis.layer_times import Floats
from layerscope.analysis.statistics import Estimate, of_clusters
from layerscope.analysis.tuning.result import Goal, Settings
from layerscope.measure.run import ModelSetup
from layerscope.measure.tuning.timed_model import Burst, PlainScript
from layerscope.runtime.inputs import InputRequest

_MOST_MISSED = 0.1
"""Of the deadlines, for a candidate that keeps up. A short measurement may meet one stall."""


@dataclass(frozen=True)
class Accuracy:
    outputs: Outputs | None
    fault: str | None
    """Why the outputs are not good enough, if they are not."""

    @property
    def cosine(self) -> float | None:
        return self._least("cosine")

    @property
    def top1_agreement(self) -> float | None:
        return self._least("top1_agreement")

    def _least(self, figure: str) -> float | None:
        values = [getattr(each, figure) for each in self.outputs.outputs] if self.outputs else []
        return min((each for each in values if each is not None), default=None)


@dataclass(eq=False)
class Timing:
    """Bursts that alternated with the baseline's. Ratios are logarithms, in a list for each fresh load."""

    bursts: list[Burst] = field(default_factory=list)
    latency_ratios: list[list[float]] = field(default_factory=list)
    goal_ratios: list[list[float]] = field(default_factory=list)

    @property
    def latency_ratio(self) -> Estimate | None:
        return _estimate(self.latency_ratios)

    @property
    def goal_ratio(self) -> Estimate | None:
        return _estimate(self.goal_ratios)

    @property
    def missed(self) -> float | None:
        frames = sum(each.frames for each in self.bursts)
        return sum(each.missed for each in self.bursts) / frames if frames else None

    @property
    def is_late(self) -> bool:
        return sum(each.missed for each in self.bursts) > 1 and (self.missed or 0) > _MOST_MISSED


@dataclass(frozen=True, eq=False)
class Confirmation:
    """A measurement that was made after the winner was chosen."""

    latency_ratio: Estimate
    goal_ratio: Estimate
    times_ns: Floats


@dataclass(eq=False)
class Trial:
    settings: Settings
    label: str
    model: Any = None
    request: InputRequest = field(default_factory=InputRequest)
    """The timed inputs, as its engine takes them."""
    timing: Timing = field(default_factory=Timing)
    accuracy: Accuracy | None = None
    confirmation: Confirmation | None = None
    failure: str | None = None
    dropped: bool = False
    starting_seconds: float = 0.0
    """How long it takes to load and warm up."""
    plain_script: PlainScript | None = None
    peak_resident_bytes: int | None = None

    @property
    def setup(self) -> ModelSetup:
        engine, threads, options = self.settings.engine, self.settings.threads, self.settings.options
        return ModelSetup(
            model=self.model, engine=engine, threads=threads, options=options, inputs=[self.request]
        )

    @property
    def cost(self) -> float:
        """The figure that the goal minimises, as a ratio to the baseline's."""
        ratio = self.timing.goal_ratio
        return math.inf if self.failure or ratio is None else math.exp(ratio.value)

    @property
    def is_accurate(self) -> bool:
        return self.accuracy is not None and self.accuracy.fault is None and not self.failure


def goal_cost(burst: Burst, settings: Settings, goal: Goal) -> float:
    """In nanoseconds."""
    if goal == "latency":
        return float(np.median(burst.times_ns))
    spent = burst.cpu_ns if goal == "cpu" else (burst.ended_ns - burst.began_ns) / settings.batch
    return max(spent, 1) / len(burst.times_ns)


def _estimate(clusters: list[list[float]]) -> Estimate | None:
    filled = [np.array(each) for each in clusters if each]
    return of_clusters(filled) if filled else None
