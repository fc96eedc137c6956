"""Passes or fails a comparison against its limits, as a whole and on each shape group."""

from dataclasses import dataclass

from msgspec.structs import replace

from layerscope.analysis.checks import Check, Outcome, budget_check
from layerscope.analysis.diff.accuracy import cosine_check
from layerscope.analysis.diff.result import Comparison, Gate, Interval, LayerChange, ShapeChange
from layerscope.analysis.diff.verdict import gate_outcome, spell_interval, spell_ratio
from layerscope.analysis.statistics import FEWEST_RUNS
from layerscope.errors import UsageError
from layerscope.formats.wording import duration

_MOST_BLAMED = 5
_ENOUGH_EXPLAINED = 0.8
_LEAST_BLAME = 0.05
_BEST_TO_WORST: tuple[Outcome, ...] = ("passed", "inconclusive", "failed")


@dataclass(frozen=True, kw_only=True)
class Limits:
    slowdown: float | None = None
    """0.05 for 5%."""
    budget_us: float | None = None
    min_cosine: float | None = None


def with_gate(comparison: Comparison, limits: Limits) -> Comparison:
    """One gate for all the limits. Its message is that of the checks with the worst outcome."""
    if limits.slowdown is not None:
        comparison = _with_slowdown_gate(comparison, limits.slowdown)
    checks = list(comparison.gate.checks) if comparison.gate else []
    if limits.budget_us is not None:
        checks.append(budget_check(comparison.b.p95_us, "B", limits.budget_us))
    if limits.min_cosine is not None and comparison.outputs:
        checks.append(cosine_check(comparison.outputs, limits.min_cosine))
    if not checks:
        return comparison
    outcome = max((each.outcome for each in checks), key=_BEST_TO_WORST.index)
    first, *others = (each.message for each in checks if each.outcome == outcome)
    gate = Gate(
        threshold=limits.slowdown,
        outcome=outcome,
        message=" ".join([first, *(each.replace(f"Gate {outcome}:", "Also,", 1) for each in others)]),
        layers=comparison.gate.layers if comparison.gate else [],
        checks=checks,
    )
    return replace(comparison, gate=gate)


def _with_slowdown_gate(comparison: Comparison, threshold: float) -> Comparison:
    """The comparison's own gate is the worst of all, so that a gain on one shape hides no loss on another."""
    if comparison.interval is None:
        raise UsageError(
            "This gate could never fail: one side has too few single runs, or only averages, so a change "
            f"cannot be told from noise. Compare the models themselves, or record {FEWEST_RUNS} runs or more."
        )
    advice = how_to_settle(comparison)
    groups = [
        replace(each, gate=_gate(each, each.interval, threshold, advice)) if each.interval else each
        for each in comparison.shape_groups
    ]
    gates = [_gate(comparison, comparison.interval, threshold, advice)]
    gates += [each.gate for each in sorted(groups, key=lambda each: -each.ratio) if each.gate]
    if any(each.phase for each in groups):
        # Prefer a phase's message to the overall one, since it names the roles that got slower.
        gates.append(gates.pop(0))
    worst = max(gates, key=lambda gate: _BEST_TO_WORST.index(gate.outcome))
    warnings = list(comparison.warnings)
    if untested := [each.name for each in groups if not each.gate]:
        warnings.append(
            f"The gate does not cover {'; '.join(untested)}: that needs {FEWEST_RUNS} runs a side."
        )
    return replace(comparison, gate=worst, shape_groups=groups, warnings=warnings)


def how_to_settle(comparison: Comparison) -> str:
    seconds = comparison.seconds_to_settle
    if not comparison.rounds:
        longer = f", or record about {seconds:.0f} s of runs on each side" if seconds else ""
        return f"Compare the models themselves{longer}."
    if seconds:
        return f"About {seconds:.0f} s should settle it: use --seconds {seconds:.0f}."
    return "Even an hour would probably not settle it on this machine."


def _gate(change: Comparison | ShapeChange, interval: Interval, threshold: float, advice: str) -> Gate:
    outcome, limit = gate_outcome(interval, threshold), f"{threshold * 100:g}%"
    where = f" on {change.name}" if isinstance(change, ShapeChange) else ""
    blamed = _responsible(change) if outcome == "failed" else []
    least = spell_ratio(interval[0]).removeprefix("+")
    messages = {
        "passed": f"Gate passed{where}: B is not more than {limit} slower.",
        "failed": f"Gate failed{where}: B is at least {least} slower, and the limit is {limit}. "
        + _blame(blamed, change),
        "inconclusive": f"The gate is inconclusive{where}: the interval of B's change is "
        f"{spell_interval(interval)}, and the limit is {limit}. {advice}",
    }
    return Gate(
        threshold=threshold,
        outcome=outcome,
        message=messages[outcome],
        layers=[each.name for each in blamed],
        checks=[Check(kind="slowdown", limit=threshold, outcome=outcome, message=messages[outcome])],
    )


def _blame(layers: list[LayerChange], change: Comparison | ShapeChange) -> str:
    if not layers:
        is_known = any(each.significant is not None for each in change.layers)
        return "No layer stands out from noise." if is_known else "There is too little data to name a layer."
    names = ", ".join(f"{layer.name or '(unnamed)'} (+{duration(layer.delta_us)})" for layer in layers)
    share = sum(layer.delta_us for layer in layers) / change.delta_us
    rest = f" That is only {share:.0%} of the change." if share < _ENOUGH_EXPLAINED else ""
    return f"Responsible: {names}.{rest}"


def _responsible(change: Comparison | ShapeChange) -> list[LayerChange]:
    """The fewest layers that stand out from noise and explain most of the slowdown."""
    least = _LEAST_BLAME * change.delta_us
    layers = (isinstance(change, ShapeChange) and change.roles) or change.layers
    slower = [each for each in layers if each.significant and each.delta_us >= least]
    blamed: list[LayerChange] = []
    for layer in slower[:_MOST_BLAMED]:
        if sum(each.delta_us for each in blamed) < _ENOUGH_EXPLAINED * change.delta_us:
            blamed.append(layer)
    return blamed
