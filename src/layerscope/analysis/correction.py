"""Takes the engine profiler's own cost out of layer times.

The profiler adds about the same time to every call, so tiny layers look several times their size. The
calibration on a chain of tiny operators says roughly how much. The model's plain runs say what the layers
must add up to.

`benchmarks/ablate_correction.py` shows what each step and constant is worth.
"""

from dataclasses import dataclass

import numpy as np

from layerscope.analysis.layer_times import Floats, LayerTimes, sum_by_run
from layerscope.analysis.runs import Runs
from layerscope.analysis.stalls import (
    FEWEST_FOR_STALLS,
    Steady,
    hide_in_long_calls,
    of_repeated_input,
    of_varying_inputs,
)
from layerscope.formats.wording import duration, percent
from layerscope.records.nesting import NO_PARENT, parents
from layerscope.records.network import Network, ProfilerCost
from layerscope.records.steadiness import usual
from layerscope.records.tables import Table

_LEAST_WORK = 0.3
"""The fit keeps at least this fraction of each layer's work, so that it cannot flatten the profile."""
_LONGEST_GAP = 3
"""As a multiple of the typical gap between calls."""

# These thresholds only decide whether the correction is trusted. They do not affect any figure.
_MUCH_STALLED = 0.15
_MOST_COST = 3
"""As a multiple of the shortest call. A machine's speed can halve between the calibration and the runs."""
_POOR_FIT = 2 / 3
_MUCH_UNSEEN = 0.25

_STALLS_KEPT = (
    "The machine was busy, and a long layer's stalls cannot be told from its work. "
    "Layer times include the stalls, and shares are rough."
)


@dataclass(frozen=True, eq=False)
class Correction:
    time: Floats
    event_ns: float
    notes: tuple[str, ...] = ()
    is_trusted: bool = True
    """If false, `time` is as measured, and `notes` says why."""


def correct(network: Network, runs: Runs, times: LayerTimes) -> Correction | None:
    cost, calls = network.profiler_cost, times.calls
    if cost is None or not times.per_inference or not np.nansum(calls):
        return None
    if reason := _why_implausible(cost, times):
        return _as_measured(times, reason)
    time, plain, stalls, surplus = _steady(network, runs, times)
    is_busy = usual(stalls) > _MUCH_STALLED * np.nansum(time)
    if is_busy and hide_in_long_calls(times):
        return Correction(
            _less_events(cost, times.time, calls, cost.event_ns), cost.event_ns, (_STALLS_KEPT,)
        )
    event_ns, corrected = cost.event_ns, _less_events(cost, time, calls, cost.event_ns)
    if min(len(plain), len(runs.profiled)) >= FEWEST_FOR_STALLS and not times.overlap_ns:
        latency = usual(plain)
        excess = float(np.nansum(corrected)) - (latency - cost.run_ns)
        # On a busy machine, or among a program's threads, plain runs wait too and are only an upper limit.
        misfit = abs(excess) if network.interleaved and not is_busy else excess
        if misfit > _POOR_FIT * max(latency, np.nansum(time), np.nansum(corrected)):
            return _as_measured(
                times,
                f"less the profiler's cost, they would add up to {duration(np.nansum(corrected) / 1000)}, "
                f"and a run without the profiler takes {duration(latency / 1000)}",
            )
        if misfit > 0:
            event_ns, corrected = _fit(cost, time, calls, latency - cost.run_ns)
    notes = _stall_notes(float(stalls.mean()), times) + (() if network.interleaved else _unseen_notes(runs))
    return Correction(corrected + surplus, event_ns, notes)


def usable(correction: Correction | None) -> tuple[Correction | None, tuple[str, ...]]:
    """The correction if a report may use it, and the notes to show in either case."""
    if correction is None:
        return None, ()
    return correction if correction.is_trusted else None, correction.notes


def _why_implausible(cost: ProfilerCost, times: LayerTimes) -> str | None:
    """Every measured call includes the profiler's cost, so the cost cannot be far above the shortest."""
    ran = (times.calls > 0) & np.isfinite(times.time)
    shortest = float(np.min(times.time[ran] / times.calls[ran], initial=np.inf))
    if cost.event_ns <= _MOST_COST * max(shortest, cost.dispatch_ns):
        return None
    return (
        f"the profiler's cost was calibrated at {duration(cost.event_ns / 1000)} a call, but a whole call "
        f"took as little as {duration(shortest / 1000)}. The machine was probably busy, so measure again"
    )


def _as_measured(times: LayerTimes, reason: str) -> Correction:
    note = f"Layer times are as measured, with the profiler's cost in them: {reason}."
    return Correction(times.time, 0.0, (note,), is_trusted=False)


def _stall_notes(stalled_ns: float, times: LayerTimes) -> tuple[str, ...]:
    """The note has no measured figure, so that shape groups with the same problem share one."""
    if stalled_ns <= _MUCH_STALLED * np.nansum(times.time):
        return ()
    return (
        f"Stalls, as on a busy machine, took over {_MUCH_STALLED:.0%} of the layer time. "
        "Corrected times leave them out, so they can add up to less than the latency, and shares are rough.",
    )


def _unseen_notes(runs: Runs) -> tuple[str, ...]:
    """A few profiled runs can miss a program's rare slow ones altogether."""
    plain = runs.plain["duration"]
    unseen = plain[plain > 2 * runs.profiled["duration"].max(initial=0)]
    if (
        len(unseen) < FEWEST_FOR_STALLS
        or unseen.sum() <= _MUCH_UNSEEN * plain.sum()
        or not len(runs.profiled)
    ):
        return ()
    return (
        f"{len(unseen):,} runs, with {percent(unseen.sum() / plain.sum())} of the time, took over twice as "
        "long as any profiled run. The shares do not say why. Record for longer, or raise --layer-runs.",
    )


def _steady(network: Network, runs: Runs, times: LayerTimes) -> Steady:
    if times.by_run is None or (executions := times.executions) is None:
        return Steady(times.time, runs.plain["duration"])
    between = _time_between_inner_calls(executions)
    by_run = times.by_run - sum_by_run(executions, between, len(times.time), runs.profiled)
    if len(by_run) < FEWEST_FOR_STALLS:
        return Steady(by_run.mean(axis=0), runs.plain["duration"])
    if network.interleaved:
        return of_repeated_input(by_run, runs)
    return of_varying_inputs(network, by_run, executions, runs)


def _less_events(cost: ProfilerCost, time: Floats, calls: Floats, event_ns: float) -> Floats:
    """Subtract the profiler's cost, but leave each call at least as long as a calibration call."""
    return np.maximum(time - calls * event_ns, calls * cost.dispatch_ns)


def _fit(cost: ProfilerCost, time: Floats, calls: Floats, whole_ns: float) -> tuple[float, Floats]:
    """The cost of an event, and layer times that add up to no more than `whole_ns`.

    A difference has two causes. The model's events cost more or less than the chain's, which affects every
    call alike. And the profiler leaves the caches cold, which affects each layer in proportion to its work.
    """
    floor, count = calls * cost.dispatch_ns, float(np.nansum(calls))
    work = float(np.nansum(_less_events(cost, time, calls, cost.event_ns) - floor))
    room = whole_ns - float(np.nansum(floor))
    by_events = _part_of_events(count * cost.event_ns, min(work, max(room, 0)))
    event_ns = cost.event_ns + (work - room) * by_events / count
    works = _less_events(cost, time, calls, event_ns) - floor
    return event_ns, floor + works * np.clip(room / max(np.nansum(works), 1), _LEAST_WORK, 1)


def _part_of_events(events_ns: float, work_ns: float) -> float:
    """The part of the difference to assign to event cost: least squares, with equal relative uncertainty in
    that cost and in the layers' work.
    """
    return events_ns**2 / max(events_ns**2 + work_ns**2, 1)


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
