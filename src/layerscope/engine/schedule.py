"""Chooses which of a program's runs get layer times."""

import math
import random
import sys
from dataclasses import dataclass

from layerscope.errors import UsageError
from layerscope.platforms.clock import monotonic

_BUDGET_SHARE = 0.01
"""The fraction of the program's time that layer profiling may take.

With the samplers, `record` then costs under 2%.
"""
_FIRST_CREDIT_SECONDS, _MOST_CREDIT_SECONDS = 0.1, 0.25
_MOST_SHARE_ON_CREDIT = 0.05
"""Saved budget is spent no faster than this, or a tiny model's first runs would be much slower."""
_SHORTEST_GAP, _USUAL_GAP, _RUNS_PER_GAP = 2, 25, 10
"""The mean gap between profiled runs is a tenth of the runs so far, between those two limits."""
_ROWS_BEFORE_THINNING = 500_000
_FIXED_SAMPLES = 2
_SHARE_OF_DECODING = 0.005
_CONTEXT_GROWTH, _SHORT_CONTEXT = 4, 32
_NEVER = sys.maxsize


@dataclass(frozen=True, kw_only=True)
class LayerSchedule:
    """By default, profiled runs are chosen at random through the program's life.

    If any field is given, each model's first `runs` runs are profiled instead, for at most `seconds`, and
    again after each pause of `period` seconds.
    """

    runs: int | None = None
    """0 leaves the engine's profiler alone."""
    seconds: float | None = None
    period: float | None = None

    def __post_init__(self) -> None:
        if self.runs is not None and (not isinstance(self.runs, int) or self.runs < 0):
            raise UsageError(f"Cannot take layer detail from {self.runs!r} runs. Give 0 or more.")
        for seconds in (self.seconds, self.period):
            if seconds is not None and not (isinstance(seconds, int | float) and 0 < seconds < math.inf):
                raise UsageError(f"A time for layer detail cannot be {seconds!r}. Give seconds, above 0.")

    @property
    def is_random(self) -> bool:
        return self == LayerSchedule()

    @property
    def limits(self) -> tuple[int, float]:
        """`runs` and `seconds`, with their defaults."""
        return 100 if self.runs is None else self.runs, self.seconds or 10.0


class Budget:
    """The time that profiling may still take in this process. It is negative after a costly run."""

    def __init__(self) -> None:
        # A private generator, so that the program's own random sequence is not disturbed.
        self.random = random.Random()
        self.rows = 0
        """The layer calls that have been stored."""
        self._seconds, self._checked_at = _FIRST_CREDIT_SECONDS, monotonic()

    def balance(self) -> float:
        now = monotonic()
        earned, self._checked_at = (now - self._checked_at) * _BUDGET_SHARE, now
        self._seconds = min(self._seconds + earned, _MOST_CREDIT_SECONDS)
        return self._seconds

    def spend(self, seconds: float) -> None:
        self._seconds = self.balance() - seconds


class RandomRuns:
    """Chooses among the runs of one class of input shapes.

    The first run and the third, which is warm, are always chosen. After that the gaps are geometric, so that
    every run is as likely as the next and the choice cannot fall in step with the program's own period.
    """

    shortest_gap: float = _SHORTEST_GAP

    def __init__(self, budget: Budget) -> None:
        self.countdown = 0
        """The runs to pass over before `choose` is called. The caller counts it down."""
        self._budget, self._began = budget, monotonic()
        self._runs = self._samples = 0
        self._charges = 0
        self._last_cost_seconds = 0.0

    def charge(self, seconds: float) -> None:
        """Charge a profiled run to the budget.

        The fixed first runs are free: they include the profiler's set-up, which would use up a short
        program's whole budget.
        """
        self._charges += 1
        if self._charges > _FIXED_SAMPLES:
            self._budget.spend(seconds)
        if self._charges >= _FIXED_SAMPLES:
            self._last_cost_seconds = seconds

    def choose(self) -> bool:
        self._samples += 1
        self._runs += 1
        self.countdown = 1 if self._samples < _FIXED_SAMPLES else self._draw_gap()
        self._runs += self.countdown
        return True

    def _draw_gap(self) -> int:
        budget = self._budget
        mean = max(min(self._runs / _RUNS_PER_GAP, _USUAL_GAP), self.shortest_gap)
        # Memory then grows only with the square root of a long program's runs.
        mean *= max(budget.rows / _ROWS_BEFORE_THINNING, 1)
        runs_per_second = self._runs / max(monotonic() - self._began, 1e-6)
        pause_seconds = max(
            self._last_cost_seconds / _MOST_SHARE_ON_CREDIT, -budget.balance() / _BUDGET_SHARE
        )
        mean = max(mean, pause_seconds * runs_per_second)
        return int(budget.random.expovariate(-math.log1p(-1 / mean)))


class DecodeSteps(RandomRuns):
    """Chooses among a language model's steps, whose work grows with their context.

    The first step is cold, so the second is chosen. So is one whose context is four times the longest chosen.
    """

    shortest_gap: float = _USUAL_GAP

    def __init__(self, budget: Budget) -> None:
        super().__init__(budget)
        self.countdown = self._samples = self._charges = _FIXED_SAMPLES - 1
        self._context = self._longest_chosen = 0

    def see_cost(self, seconds: float, step_seconds: float) -> None:
        """Limit profiling to a share of the decode time.

        The process's budget is not enough, since it also grows while idle.
        """
        self.shortest_gap = max(seconds / max(step_seconds, 1e-6) / _SHARE_OF_DECODING, _USUAL_GAP)

    def see_context(self, context: int) -> None:
        self._context = context
        if self._longest_chosen and context >= _CONTEXT_GROWTH * self._longest_chosen:
            self._runs -= self.countdown
            self.countdown = 0

    def choose(self) -> bool:
        self._longest_chosen = max(self._longest_chosen, self._context, _SHORT_CONTEXT)
        return super().choose()


class FirstRuns:
    """Chooses a model's first runs, for a LayerSchedule that has any field set."""

    def __init__(self, schedule: LayerSchedule) -> None:
        (self._runs, self._seconds), self._period = schedule.limits, schedule.period
        self.countdown = 0 if self._runs else _NEVER
        self._left, self._ends, self._next_begins = 0, 0.0, 0.0

    def choose(self) -> bool:
        now = monotonic()
        if now >= self._next_begins:
            self._left, self._ends = self._runs, now + self._seconds
        if is_chosen := self._left > 0 and now < self._ends:
            self._left -= 1
            self._next_begins = (self._ends if self._left else now) + (self._period or math.inf)
        else:
            self.countdown = 0 if self._period else _NEVER
        return is_chosen

    def charge(self, seconds: float) -> None:
        """The user has asked for these runs, whatever they cost."""
