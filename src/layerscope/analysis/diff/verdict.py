"""From a ratio and its interval to a verdict, and to passing or failing a gate."""

import math
from typing import Literal

from msgspec.structs import replace

from layerscope.analysis.diff.result import Comparison, Gate, Interval, LayerChange, Verdict
from layerscope.analysis.statistics import FEWEST_RUNS, Estimate
from layerscope.errors import UsageError
from layerscope.formats.wording import duration

SAME_WITHIN = 0.02

_MOST_BLAMED = 5
_ENOUGH_EXPLAINED = 0.8
_LEAST_BLAME = 0.05


def ratio_bounds(log_ratio: Estimate) -> Interval | None:
    bounds = log_ratio.bounds()
    return None if bounds is None else (math.exp(bounds[0]), math.exp(min(bounds[1], 700)))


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


def gate_outcome(bounds: Interval, threshold: float) -> Literal["passed", "failed", "inconclusive"]:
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


def with_gate(comparison: Comparison, threshold: float) -> Comparison:
    if comparison.interval is None:
        raise UsageError(
            "This gate could never fail: one side has too few single runs, or only averages, so a change "
            f"cannot be told from noise. Compare the models themselves, or record {FEWEST_RUNS} runs or more."
        )
    outcome = gate_outcome(comparison.interval, threshold)
    low, high = (bound - 1 for bound in comparison.interval)
    limit = f"{threshold * 100:g}%"
    blamed = _responsible(comparison) if outcome == "failed" else []
    more = "Give it more --seconds or a quieter machine." if comparison.rounds else "Record more runs."
    messages = {
        "passed": f"Gate passed: B is not more than {limit} slower.",
        "failed": f"Gate failed: B is at least {low:.1%} slower, and the limit is {limit}. "
        + _blame(blamed, comparison.delta_us),
        "inconclusive": f"The gate is inconclusive: B's change is between {low:+.1%} and {high:+.1%}, "
        f"and the limit is {limit}. {more}",
    }
    gate = Gate(
        threshold=threshold, outcome=outcome, message=messages[outcome], layers=[each.name for each in blamed]
    )
    return replace(comparison, gate=gate)


def _blame(layers: list[LayerChange], whole_us: float) -> str:
    if not layers:
        return "No layer stands out."
    names = ", ".join(f"{layer.name or '(unnamed)'} (+{duration(layer.delta_us)})" for layer in layers)
    share = sum(layer.delta_us for layer in layers) / whole_us
    rest = f" That is only {share:.0%} of the change." if share < _ENOUGH_EXPLAINED else ""
    return f"Responsible: {names}.{rest}"


def _responsible(comparison: Comparison) -> list[LayerChange]:
    """The fewest layers that explain most of the slowdown. Those that stand out from noise come first."""
    slower = [each for each in comparison.layers if each.delta_us >= _LEAST_BLAME * comparison.delta_us]
    blamed: list[LayerChange] = []
    for layer in ([each for each in slower if each.significant] or slower)[:_MOST_BLAMED]:
        if sum(each.delta_us for each in blamed) < _ENOUGH_EXPLAINED * comparison.delta_us:
            blamed.append(layer)
    return blamed
