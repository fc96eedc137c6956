"""Takes the engine profiler's own cost out of layer times.

The profiler adds about the same time to every call, so tiny layers look several times their size. A costly
one also leaves the large layers to run on cold caches. The calibration on a chain of tiny operators says
roughly how much a call gains, and the model's own plain runs say what its layers must add up to. The
correction is the least-squares compromise between the two.

Stalls are taken out too: a thread that loses its core charges the wait to whichever layer it was in.
"""

import math
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from layerscope.analysis.layer_times import Floats, LayerTimes, sum_by_run
from layerscope.analysis.runs import Runs
from layerscope.formats.wording import duration
from layerscope.records.nesting import NO_PARENT, parents
from layerscope.records.network import Network, ProfilerCost
from layerscope.records.steadiness import middle_half, usual
from layerscope.records.tables import Table

_CALIBRATION_ERROR = 0.5
"""A real model's events cost more or less than the chain's, by about this fraction."""
_LATENCY_ERROR = 0.02
"""Two loaded copies of one model differ in speed by about this fraction."""
_COLD_ERROR = 0.2
"""About the fraction of a layer's work that is lost to cold caches, when a run is nearly all profiler."""
_MOST_COLD = 0.7
_CHEAPEST_CALL = 0.9
"""Of the chain's cost for a call."""
_CHEAPEST_UNPACED_CALL = 0.25
"""The same, where the chain may have been timed while the machine was slower than in the model's runs."""
_FURTHEST_COST = 12
"""Times the calibration's error."""
_GRIDS, _GRID_POINTS = 3, 49
_FEWEST_RUNS = 3
_MUCH_STALLED = 0.15
_STALL = 2
"""Times a layer's usual time."""
_LONGEST_GAP = 3
"""Times the usual gap."""


@dataclass(frozen=True, eq=False)
class Correction:
    time: Floats
    event_ns: float
    notes: tuple[str, ...] = ()
    is_trusted: bool = True
    """If false, `time` is as measured, and `notes` says why."""


class _Range(NamedTuple):
    least_ns: float
    most_ns: float
    error_ns: float


class _Fit(NamedTuple):
    misfit: float
    event_ns: float
    time: Floats


class _Steady(NamedTuple):
    """Layer times with no stalls in them."""

    time: Floats
    stalled_ns: float = 0.0
    stalled_when_calm: float = 0.0
    """The fraction that stalls took of the middle half of the runs."""


def correct(network: Network, runs: Runs, times: LayerTimes) -> Correction | None:
    cost, calls = network.profiler_cost, times.calls
    if cost is None or not times.per_inference or not np.nansum(calls):
        return None
    is_anchored = network.interleaved and min(len(runs.plain), len(runs.profiled)) >= _FEWEST_RUNS
    steady = _steady(network, runs.profiled, times, is_anchored)
    if is_anchored and not times.overlap_ns:
        plain, profiled = runs.plain["duration"], runs.profiled["duration"]
        whole = _plain_layer_time(cost, plain, steady.stalled_when_calm)
        profilers_part = max(1 - usual(plain) / max(usual(profiled), 1), 0)
        event_ns, corrected = _fit(cost, steady.time, calls, whole, _COLD_ERROR * profilers_part)
    else:
        event_ns, floor = cost.event_ns, _floor(cost, steady.time, calls, _CHEAPEST_UNPACED_CALL)
        corrected = np.maximum(steady.time - calls * event_ns, floor)
    return Correction(corrected, event_ns, _stall_notes(steady.stalled_ns, times))


def usable(correction: Correction | None) -> tuple[Correction | None, tuple[str, ...]]:
    """The correction if a report may use it, and the notes to show in either case."""
    if correction is None:
        return None, ()
    return correction if correction.is_trusted else None, correction.notes


def _stall_notes(stalled_ns: float, times: LayerTimes) -> tuple[str, ...]:
    if stalled_ns <= _MUCH_STALLED * np.nansum(times.time):
        return ()
    return (
        f"Stalls, as on a busy machine, took {duration(stalled_ns / 1000)} of a profiled run. "
        "Corrected times leave them out, so they can add up to less than the latency.",
    )


def _steady(network: Network, profiled: Table, times: LayerTimes, is_anchored: bool) -> _Steady:
    if times.by_run is None or (executions := times.executions) is None:
        return _Steady(times.time)
    between = _time_between_inner_calls(executions)
    by_run = times.by_run - sum_by_run(executions, between, len(times.time), profiled)
    kinds = np.zeros(len(by_run)) if network.interleaved else _kinds_of_run(executions, profiled)
    steady = _without_stalls(by_run, kinds, network.resolution_ns or 0)
    stalls = (by_run - steady).sum(axis=1)
    if not is_anchored:
        return _Steady(steady.mean(axis=0), float(stalls.mean()))
    calm = middle_half(profiled["duration"])
    # With the same inputs every time, runs differ by noise alone. So a layer is judged as the latency is.
    middle = np.sort(steady, axis=0)[middle_half(np.arange(len(steady)))]
    time = np.minimum(middle.mean(axis=0), times.time)
    return _Steady(time, float(stalls.mean()), float(stalls[calm].sum() / max(by_run[calm].sum(), 1)))


def _kinds_of_run(executions: Table, profiled: Table) -> NDArray[Any]:
    """Equal for runs that did the same work. One whose work is unknown is of a kind of its own."""
    work = np.nan_to_num(executions["macs"]) + np.nan_to_num(executions["bytes"])
    totals = sum_by_run(executions, work, int(executions["layer"].max()) + 1, profiled).sum(axis=1)
    return np.where(totals > 0, totals, -1 - np.arange(len(totals)))


def _without_stalls(by_run: Floats, kinds: NDArray[Any], resolution_ns: int) -> Floats:
    """Caps each layer's time by what it usually takes in runs of the same kind."""
    steady = by_run.copy()
    distinct, counts = np.unique(kinds, return_counts=True)
    for kind in distinct[counts >= _FEWEST_RUNS]:
        alike = by_run[kinds == kind]
        steady[kinds == kind] = np.minimum(alike, _STALL * (np.median(alike, axis=0) + resolution_ns))
    return steady


def _time_between_inner_calls(executions: Table) -> Floats:
    """The profiler also works between calls. Inside an If or a Loop, that lands in its self time.

    A gap far longer than the usual one is the outer layer's own work.
    """
    between: Floats = np.zeros(len(executions))
    if np.array_equal(executions["self_time"], executions["duration"]):
        return between
    start, length = executions["start"], executions["duration"]
    parent = parents(start, length, executions["track"])
    inner = np.flatnonzero(parent != NO_PARENT)
    inner = inner[np.lexsort((start[inner], parent[inner]))]
    follows = parent[inner[1:]] == parent[inner[:-1]]
    gaps = np.maximum(start[inner[1:]] - (start + length)[inner[:-1]], 0)[follows]
    if len(gaps):
        gap = float(np.median(gaps))
        np.add.at(between, parent[inner[1:]][follows], np.minimum(gaps, _LONGEST_GAP * gap))
        # One more gap is split around the first and last calls.
        between[np.unique(parent[inner])] += gap
    np.minimum(between, executions["self_time"], out=between)
    return between


def _floor(cost: ProfilerCost, time: Floats, calls: Floats, cheapest: float) -> Floats:
    """No call is free, however much is taken off. One that was seen to be cheap is not made dearer."""
    with_what_is_missed = time + calls * max(-cost.event_ns, 0)
    return np.minimum(calls * cost.dispatch_ns * cheapest, with_what_is_missed)


def _plain_layer_time(cost: ProfilerCost, plain: NDArray[Any], stalled: float) -> _Range:
    """Where even calm profiled runs were `stalled` for a part of their time, plain ones may have been."""
    latency = usual(plain)
    # Stalls make runs differ, so plain runs that agree with the quickest have had none.
    in_doubt = min(stalled * latency, latency - float(plain.min()))
    spread = float(np.subtract(*np.percentile(plain, [75, 25])))
    error = math.hypot(_LATENCY_ERROR * latency, spread / math.sqrt(len(plain)), 1)
    return _Range(latency - cost.run_ns - in_doubt, latency - cost.run_ns, error)


def _fit(
    cost: ProfilerCost, time: Floats, calls: Floats, whole: _Range, cold_error: float
) -> tuple[float, Floats]:
    """The cost of an event, and the corrected times, that best agree with the chain and the plain runs.

    A layer is its floor, and its work above that. An excess over the plain runs comes off every call alike
    or off the work in proportion, as far as each is in doubt.
    """
    floor = _floor(cost, time, calls, _CHEAPEST_CALL)
    cost_error = _CALIBRATION_ERROR * max(abs(cost.event_ns), cost.dispatch_ns, 1.0)

    def best_given(event_ns: float) -> _Fit:
        work = np.maximum(time - calls * event_ns - floor, 0)
        total = float(np.nansum(floor + work))
        excess = (total - min(max(total, whole.least_ns), whole.most_ns)) / whole.error_ns
        leverage = float(np.nansum(work)) / whole.error_ns
        cold = min(max(excess, 0) * leverage * cold_error**2 / (1 + (leverage * cold_error) ** 2), _MOST_COLD)
        misfit = math.hypot(
            (event_ns - cost.event_ns) / cost_error, cold and cold / cold_error, excess - cold * leverage
        )
        return _Fit(misfit, event_ns, floor + work * (1 - cold))

    # On ever finer grids, since the floors put kinks in the sum.
    best, reach = best_given(cost.event_ns), _FURTHEST_COST * cost_error
    for _ in range(_GRIDS):
        costs, reach = np.linspace(best.event_ns - reach, best.event_ns + reach, _GRID_POINTS, retstep=True)
        best = min(map(best_given, costs.tolist()), key=lambda fit: fit.misfit)
    return best.event_ns, best.time
