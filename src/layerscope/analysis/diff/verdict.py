"""From a ratio and its interval to a verdict, and to passing or failing a gate."""

import math

from layerscope.analysis.checks import Outcome
from layerscope.analysis.diff.result import Interval, Verdict
from layerscope.analysis.statistics import MISS, Estimate
from layerscope.errors import UsageError
from layerscope.formats.wording import significant

SAME_WITHIN = 0.02

_LARGEST_LOG = 700
_LEAST_IN_PERCENT, _LARGEST_IN_PERCENT = 0.01, 3.0
_WIDEST_TO_SHOW = 4.0
"""The upper bound over the lower."""


def ratio_bounds(log_ratio: Estimate, miss: float = MISS) -> Interval | None:
    if (bounds := log_ratio.bounds(miss)) is None:
        return None
    return math.exp(max(bounds[0], -_LARGEST_LOG)), math.exp(min(bounds[1], _LARGEST_LOG))


def spell_ratio(ratio: float) -> str:
    """B's time against A's, such as `+4.2%` or `12×`."""
    return (
        f"{ratio - 1:+.1%}" if _LEAST_IN_PERCENT < ratio < _LARGEST_IN_PERCENT else f"{significant(ratio)}×"
    )


def spell_interval(bounds: Interval) -> str:
    """Format the interval. If it is very wide, show only the informative bound."""
    low, high = bounds
    if high <= _WIDEST_TO_SHOW * low:
        is_large = high >= _LARGEST_IN_PERCENT
        return " to ".join(f"{significant(each)}×" if is_large else spell_ratio(each) for each in bounds)
    if low > 1:
        return f"{spell_ratio(low)} or more"
    return f"{spell_ratio(high)} or less" if high < 1 else "too wide to be of use"


def verdict_of(ratio: float, bounds: Interval | None) -> Verdict:
    if bounds is None:
        return "inconclusive"
    low, high = bounds
    if low >= 1 - SAME_WITHIN and high <= 1 + SAME_WITHIN:
        return "same"
    if low > 1 and ratio > 1 + SAME_WITHIN:
        return "slower"
    if high < 1 and ratio < 1 - SAME_WITHIN:
        return "faster"
    return "inconclusive"


def gate_outcome(bounds: Interval, threshold: float) -> Outcome:
    if bounds[0] > 1 + threshold:
        return "failed"
    return "passed" if bounds[1] <= 1 + threshold else "inconclusive"


def parse_threshold(value: str | float) -> float:
    """'5%' or 0.05. A bare 5 could be either 5% or 500%, so it is refused."""
    text = str(value).strip()
    in_percent = text.endswith("%")
    try:
        number = float(text.removesuffix("%").replace(",", "."))
    except ValueError:
        number = math.nan
    if not 0 <= number < math.inf:
        raise UsageError(f"The gate's limit cannot be {value!r}. Give a percentage of 0 or more, such as 5%.")
    # Typed on a command line, 0.5 is as likely to be meant as 0.5%.
    if not in_percent and (number >= 1 or (number and isinstance(value, str))):
        raise UsageError(
            f"The gate's limit {value!r} has no unit. Write it as a percentage, such as {text}%."
        )
    return number / 100 if in_percent else number
