"""When a comparison may stop early, and how much longer an unclear one would need."""

import math
from collections.abc import Sequence

from layerscope.analysis.diff.verdict import SAME_WITHIN, gate_outcome, ratio_bounds, verdict_of
from layerscope.analysis.statistics import MISS, Estimate

_EARLY_MISS = 0.01
"""Every look at the data is a chance to stop on a fluke, so stopping early takes a 99% interval."""
_TIGHT = 1 / 3
_OBVIOUS = 0.1
_ERRORS_TO_SETTLE = 4.0
"""At this many standard errors from a limit, a 95% interval usually clears it, with room for the
error itself having been underestimated."""
_LEAST_LONGER = 2


def is_settled(log_ratios: Sequence[Estimate], threshold: float | None) -> bool:
    """Whether more rounds would change no shape's verdict or gate, nor its ratio by much."""
    return all(_is_settled(each, threshold, _EARLY_MISS / len(log_ratios)) for each in log_ratios)


def _is_settled(log_ratio: Estimate, threshold: float | None, miss: float) -> bool:
    strict, usual = ratio_bounds(log_ratio, miss), log_ratio.bounds()
    if strict is None or usual is None or _is_gate_open(strict, threshold):
        return False
    verdict = verdict_of(math.exp(log_ratio.value), strict)
    is_tight = usual[1] - log_ratio.value <= _TIGHT * abs(log_ratio.value)
    return verdict == "same" or (verdict != "inconclusive" and is_tight)


def shows_a_change(log_ratios: Sequence[Estimate], threshold: float | None) -> bool:
    """Whether, on some shape, explaining a change is now more useful than measuring it more exactly."""

    def shows(log_ratio: Estimate) -> bool:
        if abs(log_ratio.value) > _OBVIOUS + (threshold or 0):
            return True
        bounds = ratio_bounds(log_ratio, MISS / len(log_ratios))
        is_change = verdict_of(math.exp(log_ratio.value), bounds) in ("slower", "faster")
        return is_change and bounds is not None and not _is_gate_open(bounds, threshold)

    return any(map(shows, log_ratios))


def _is_gate_open(bounds: tuple[float, float], threshold: float | None) -> bool:
    return threshold is not None and gate_outcome(bounds, threshold) == "inconclusive"


def times_longer(log_ratio: Estimate, threshold: float | None, miss: float = MISS) -> float | None:
    """About how many times longer to measure for the gate to be clear, or else the verdict.

    None if it is clear already or there is no interval. The error is taken to shrink with the square root
    of the time. Where the interval allows that nothing has changed, this plans for that.
    """
    bounds = ratio_bounds(log_ratio, miss)
    if bounds is None or log_ratio.error is None:
        return None
    truth = 0.0 if bounds[0] <= 1 <= bounds[1] else log_ratio.value
    if threshold is not None and _is_gate_open(bounds, threshold):
        margin = abs(math.log1p(threshold) - truth)
    elif verdict_of(math.exp(log_ratio.value), bounds) == "inconclusive":
        margin = SAME_WITHIN - abs(math.expm1(truth))
    else:
        return None
    if margin <= 0:
        return math.inf
    return max((_ERRORS_TO_SETTLE * log_ratio.error / margin) ** 2, _LEAST_LONGER)
