"""Rules on how the time of a run changes from one to the next."""

from collections.abc import Iterator

import numpy as np

from layerscope.analysis.findings.case import Case, Lead, during, lead, listed, name_of, readings
from layerscope.analysis.layer_times import Floats
from layerscope.analysis.network_summary import LayerSummary
from layerscope.analysis.statistics import FEWEST_RUNS, stretches
from layerscope.formats.wording import duration, percent, plural, quantity
from layerscope.records.network import UNKNOWN_SHAPE
from layerscope.records.system_counters import CPU_FREQUENCY, TEMPERATURE
from layerscope.records.tables import Table

# Pairs of (ratio to the typical run, extra microseconds). A first run is slow if it exceeds both values of
# either pair.
_COLD = ((10, 25_000), (3, 250_000))
_SLOW_LOAD = (100, 3_000_000)

_STRETCHES = 12
_FEWEST_EITHER_SIDE = 3
_SHIFT = 1.3
_SHIFT_WITH_A_CAUSE = 1.1
_CLOCK_DROP = 0.95
_WARMER_CELSIUS = 5.0

_FEWEST_FOR_A_TAIL = 30
_SLOW_RUN = 2.0
_MUCH_IN_TAIL = 0.1


def cold_start(case: Case) -> Lead | None:
    if case.runs.group and case.runs.group.phase == "decode":
        return None  # A request starts with its prefill.
    if len(case.steady_runs) < 2 or not (usual := _like_the_first_us(case)):
        return None
    first = case.network.first_run_us or 0.0
    load = (case.network.load_us or 0.0) if case.runs.has_first_run else 0.0
    slow_first = any(first > times * usual and first - usual > more for times, more in _COLD)
    if not slow_first and load < max(_SLOW_LOAD[0] * usual, _SLOW_LOAD[1]):
        return None
    loading = f"Loading takes {duration(load)}, the" if load else "The"
    return lead(
        "cold-start",
        load + first - usual,
        f"A cold start takes {duration(load + first)}, as long as {(load + first) / usual:,.0f} later runs.",
        evidence=f"{loading} first run takes {duration(first)}, and a later one {duration(usual)}.",
        next_step="Run the model once at start-up, with real shapes, before the first request."
        if slow_first
        else "Load the model once and keep it. Save the optimised model, or turn on the engine's cache.",
    )


def _like_the_first_us(case: Case) -> float | None:
    """The usual time of the later runs that were like the first in their inputs and in being profiled."""
    runs, steady = case.runs, case.steady_runs
    for later in (runs.profiled, steady) if runs.every["profiled"][0] else (steady,):
        alike = later[
            (case.classes_of(later) == runs.classes[0]) & (later["number"] != runs.every["number"][0])
        ]
        if len(alike):
            return float(np.median(alike["duration"])) / 1000
    return None


def latency_shift(case: Case) -> Lead | None:
    """Detect a lasting change in latency.

    Temporary load on the machine is ignored, since it leaves some runs unaffected.
    """
    runs = case.at_one_size(case.steady_runs)
    if len(runs) < _STRETCHES * _FEWEST_EITHER_SIDE:
        return None
    parts = np.array_split(runs, _STRETCHES)
    floors = np.log([max(np.quantile(part["duration"], 0.1), 1) for part in parts])
    cut, is_step = _shape_of_shift(floors)
    ends = (cut, cut) if is_step else (_FEWEST_EITHER_SIDE, _STRETCHES - _FEWEST_EITHER_SIDE)
    early, late = np.concatenate(parts[: ends[0]]), np.concatenate(parts[ends[1] :])
    # The least that any late stretch differs from any early one.
    gap = max(
        floors[ends[1] :].min() - floors[: ends[0]].max(), floors[: ends[0]].min() - floors[ends[1] :].max()
    )
    before, after = (float(np.median(each["duration"])) / 1000 for each in (early, late))
    causes = list(_causes(case, early, late)) if after > before else []
    if gap < np.log(_SHIFT_WITH_A_CAUSE if causes else _SHIFT) or not min(before, after):
        return None
    when = duration((parts[cut]["start"][0] - case.runs.network_start) / 1000)
    way = "up" if after > before else "down"
    return lead(
        "latency-step" if is_step else "latency-drift",
        abs(after - before) * len(runs) * (1 - cut / _STRETCHES if after > before else cut / _STRETCHES),
        f"Latency steps {way} about {when} after the first run." if is_step else f"Latency drifts {way}.",
        evidence=" ".join(
            [f"The median goes from {duration(before)} to {duration(after)}{_scaled(case)}.", *causes]
        ),
        next_step="The processor is throttled: cool it or fix its clock, and plan for the slower figure."
        if causes
        else "Look for other load on the machine, or a change of inputs, and measure again for longer.",
    )


def _scaled(case: Case) -> str:
    return ", scaled to this range's usual size" if case.is_range else ""


def _shape_of_shift(floors: Floats) -> tuple[int, bool]:
    """Where a step would be, and whether it fits better than a slope."""
    cuts = range(_FEWEST_EITHER_SIDE, _STRETCHES - _FEWEST_EITHER_SIDE + 1)
    misfit, cut = min((floors[:at].var() * at + floors[at:].var() * (_STRETCHES - at), at) for at in cuts)
    position = np.arange(_STRETCHES)
    sloped = ((np.polyval(np.polyfit(position, floors, 1), position) - floors) ** 2).sum()
    return cut, bool(misfit < sloped)


def _causes(case: Case, early: Table, late: Table) -> Iterator[str]:
    def highest(name: str) -> tuple[float, float] | None:
        """The busy core has the highest clock, and the hottest zone is the one that throttles."""
        series = [each for each in case.capture.series if each.name.startswith(name)]
        pairs = [(during(each, early), during(each, late)) for each in readings(case.capture, series)]
        medians = [[np.median(each["value"]) for each in pair] for pair in pairs if all(map(len, pair))]
        return tuple(np.max(medians, axis=0).tolist()) if medians else None

    if (clock := highest(CPU_FREQUENCY)) and clock[1] < _CLOCK_DROP * clock[0]:
        yield f"The CPU frequency falls from {quantity(clock[0], 'Hz')} to {quantity(clock[1], 'Hz')}."
    if (heat := highest(TEMPERATURE)) and heat[1] > heat[0] + _WARMER_CELSIUS:
        yield f"The temperature rises from {heat[0]:.0f} °C to {heat[1]:.0f} °C."


def long_tail(case: Case) -> Lead | None:
    runs = case.steady_runs
    if len(runs) < _FEWEST_FOR_A_TAIL:
        return None
    times = case.at_one_size(runs)["duration"] / 1000
    slow, excess = _slow_runs(times)
    if slow.sum() < _FEWEST_EITHER_SIDE or excess < _MUCH_IN_TAIL * times.sum():
        return None
    culprits = _tail_layers(case)
    if not culprits and case.preemptions(runs) >= slow.sum() / 2:
        return None
    has_shapes = np.all(runs["shape"] != UNKNOWN_SHAPE)
    where = f" Most of the extra time is in {listed(map(name_of, culprits))}." if culprits else ""
    return lead(
        "long-tail",
        excess,
        f"{percent(slow.mean())} of runs take over twice the usual time.",
        evidence=f"The median is {duration(float(np.median(times)))}, and that of the "
        f"{plural(int(slow.sum()), 'slow run')} {duration(float(np.median(times[slow])))}{_scaled(case)}."
        f"{where}",
        next_step=f"See what differs in those runs: input {'values' if has_shapes else 'shapes'}, "
        "data-dependent branches or allocation. "
        "If nothing does, give the process cores of its own.",
        layers=culprits,
    )


def _slow_runs(times: Floats) -> tuple[np.typing.NDArray[np.bool_], float]:
    """Find runs that are slow relative to their neighbours, so that a lasting change is not mistaken for tail
    latency.
    """
    medians = stretches(times)
    nearby = np.maximum(medians, np.maximum(np.append(medians[1:], 0), np.append(0, medians[:-1])))
    usual = np.repeat(nearby, [len(part) for part in np.array_split(times, len(nearby))])
    slow = (times > _SLOW_RUN * usual) & (usual > 0)
    return slow, float((times - usual)[slow].sum())


def _tail_layers(case: Case) -> list[LayerSummary]:
    """The layers that are disproportionately slow in most slow runs.

    Preemption affects layers in proportion to their time.
    """
    if len(case.runs.profiled) < 2 * FEWEST_RUNS:
        return []
    durations = case.at_one_size(case.runs.profiled)["duration"].astype(np.float64)
    slow, _ = _slow_runs(durations)
    if slow.sum() < _FEWEST_EITHER_SIDE:
        return []
    if (by_run := case.by_run) is None:
        return []
    usual = np.median(by_run[~slow], axis=0)
    extra = np.quantile(by_run[slow], 0.25, axis=0) - usual
    whole = np.quantile(durations[slow], 0.25) - np.median(durations[~slow])
    worst = [index for index in np.argsort(-extra)[:5].tolist() if extra[index] >= 0.1 * whole > 0]
    if not worst or extra[worst].sum() / whole < max(0.5, usual[worst].sum() / max(usual.sum(), 1) + 0.25):
        return []
    return [case.network.layers[index] for index in worst]
