"""Estimates and their uncertainty, from times that are noisy, correlated and drifting."""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from functools import lru_cache
from typing import Any, Literal

import numpy as np
from numpy.typing import ArrayLike

from layerscope.analysis.layer_times import Floats

FEWEST_RUNS = 5
"""A shorter series of runs has no interval."""
FEWEST_ROUNDS = 3

MISS = 0.05
"""How often an interval may miss the truth."""

_STRETCHES = 5
_PARTS = 20
_MOST_CORRELATION = 0.95
_TRIM_ONE_IN = 6
_HUBER_LIMIT = 1.5
"""In median absolute deviations."""
_TRIAL_CENTRES = np.linspace(-1, 1, 33)

Centre = Literal["median", "mean"]


@dataclass(frozen=True)
class Estimate:
    value: float
    error: float | None = None
    """The standard error. None where the data cannot give one."""
    freedom: float = 1.0

    def bounds(self, miss: float = MISS) -> tuple[float, float] | None:
        """The interval, by default that of 95%."""
        if self.error is None:
            return None
        reach = t_quantile(int(self.freedom), miss) * self.error
        return self.value - reach, self.value + reach

    def chance(self) -> float | None:
        """How likely noise alone is to give a value this far from 0."""
        if self.error is None:
            return None
        if not self.error:
            return float(not self.value)
        return t_tails(int(self.freedom), abs(self.value) / self.error)

    def log(self) -> "Estimate":
        error = None if self.error is None else self.error / self.value
        return Estimate(math.log(self.value), error, self.freedom)

    def __sub__(self, other: "Estimate") -> "Estimate":
        """The difference of two independent estimates, with Welch's degrees of freedom."""
        if self.error is None or other.error is None:
            return Estimate(self.value - other.value)
        variance = self.error**2 + other.error**2
        spread = self.error**4 / self.freedom + other.error**4 / other.freedom
        return Estimate(self.value - other.value, math.sqrt(variance), variance**2 / spread if spread else 1)


def of_rounds(values: ArrayLike) -> Estimate:
    """From independent rounds: a trimmed mean, so that one disturbed round in six does no harm.

    The error is Tukey and McLaughlin's, from the variance after winsorising.
    """
    ordered = np.sort(np.asarray(values, np.float64))
    count = len(ordered)
    cut = count // _TRIM_ONE_IN
    kept = ordered[cut : count - cut]
    if count < FEWEST_ROUNDS:
        return Estimate(float(kept.mean()))
    squares = np.clip(ordered, kept[0], kept[-1]).var() * count
    return Estimate(float(kept.mean()), math.sqrt(squares / (len(kept) * (len(kept) - 1))), len(kept) - 1)


def of_clusters(clusters: Sequence[Floats]) -> Estimate:
    """From values that come in independent clusters, such as the ratios of bursts in each round.

    The centre is Huber's, over all values at once: a value counts less the further it is from the rest, so a
    disturbed cluster counts less than a calm one. The error is the jackknife's, leaving out each cluster.
    """
    values, count = np.concatenate(clusters), len(clusters)
    limit = _HUBER_LIMIT * float(np.median(np.abs(values - np.median(values))))
    centre = _huber_centre(values, limit)
    if count < FEWEST_ROUNDS:
        return Estimate(centre)
    cluster = np.repeat(np.arange(count), [len(each) for each in clusters])
    without = [_huber_centre(values[cluster != each], limit) for each in range(count)]
    return Estimate(centre, math.sqrt((count - 1) * np.var(without)), count - 1)


def _huber_centre(values: Floats, limit: float) -> float:
    """The point at which the deviations, each cut to `limit`, cancel. It is within `limit` of the median."""
    centres = np.median(values) + limit * _TRIAL_CENTRES
    excess = np.clip(centres[:, None] - values, -limit, limit).sum(axis=1)
    return float(np.interp(0, excess, centres))


def weighted_sum(estimates: Sequence[Estimate], weights: Sequence[float]) -> Estimate:
    """The errors add up in full, since estimates from one measurement may all err in the same direction."""
    value = float(np.dot(weights, [each.value for each in estimates]))
    used = [(each, weight) for each, weight in zip(estimates, weights, strict=True) if weight]
    errors = [weight * each.error for each, weight in used if each.error is not None]
    if not errors or len(errors) < len(used):
        return Estimate(value)
    return Estimate(value, sum(errors), min(each.freedom for each, _ in used))


def of_series(times: ArrayLike, centre: Centre = "median") -> Estimate:
    """From runs in a row, which are not independent.

    The error comes from how far a few long stretches differ. Where neighbouring runs are so alike that
    even those stretches are correlated, it is widened as for a first-order autoregression.
    """
    series = np.asarray(times, np.float64)
    value = float(getattr(np, centre)(series))
    if len(series) < FEWEST_RUNS:
        return Estimate(value)
    deviations = stretches(series, centre) - value
    error = math.sqrt((deviations**2).sum() / (_STRETCHES * (_STRETCHES - 1)))
    return Estimate(value, error * _widening(stretches(series, centre, _PARTS)), _STRETCHES - 1)


def stretches(series: Floats, centre: Centre = "median", count: int = _STRETCHES) -> Floats:
    """The centres of equal stretches of the series, or of each of its columns."""
    middle: Any = getattr(np, centre)
    return np.array([middle(part, axis=0) for part in np.array_split(series, min(count, len(series)))])


def stand_out(estimates: Sequence[Estimate], weights: Sequence[float]) -> list[bool | None]:
    """Find the estimates that differ from 0, at a false discovery rate of 5% (weighted Benjamini-Hochberg).

    Hundreds of negligible layers would otherwise hide the few that matter, or raise false alarms.
    """
    chances, total = [each.chance() for each in estimates], sum(weights)
    scores = [
        chance * total / weight if chance is not None and weight > 0 else math.inf
        for chance, weight in zip(chances, weights, strict=True)
    ]
    limit = max((score for rank, score in enumerate(sorted(scores), 1) if score <= MISS * rank), default=-1)
    return [None if chance is None else score <= limit for chance, score in zip(chances, scores, strict=True)]


def _widening(parts: Floats) -> float:
    count = len(parts)
    centred = parts - parts.mean()
    if not centred.any():
        return 1.0
    seen = centred[1:] @ centred[:-1] / (centred @ centred)
    # A short series underestimates its autocorrelation, so add a margin that grows as the series gets
    # shorter.
    correlation = min(max(seen + (5 + 4 * max(seen, 0)) / count, 0.0), _MOST_CORRELATION)
    position = np.arange(count)
    covariance = correlation ** np.abs(position[:, None] - position)
    within = np.mean([covariance[np.ix_(part, part)].mean() for part in np.array_split(position, _STRETCHES)])
    overall = covariance.mean()
    # The true variance of the mean, divided by the variance that the stretches' scatter is expected to give.
    return math.sqrt(max(overall * (_STRETCHES - 1) / (within - overall), 1.0))


def t_tails(freedom: int, t: float) -> float:
    """The probability that Student's t is further than `t` from 0: a finite series, for whole `freedom`."""
    angle = math.atan(t / math.sqrt(freedom))
    odd = freedom % 2
    term, total = math.cos(angle) if odd else 1.0, 0.0
    for power in range(odd, freedom - 1, 2):
        total += term
        term *= math.cos(angle) ** 2 * (power + 1) / (power + 2)
    inside = math.sin(angle) * total
    return max(1 - (2 / math.pi * (angle + inside) if odd else inside), 0.0)


@lru_cache(maxsize=256)
def t_quantile(freedom: int, tails: float) -> float:
    low, high = 0.0, 1e6
    for _ in range(60):
        middle = (low + high) / 2
        low, high = (middle, high) if t_tails(freedom, middle) > tails else (low, middle)
    return high
