"""Distinguishes a stalled layer from one that had more work to do.

When a thread is preempted, the wait is added to whichever layer was running. So stalls hit layers at random,
in proportion to their time. A demanding input, such as a frame with many objects, slows the same layer every
time.
"""

import re
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from layerscope.analysis.layer_times import Floats, LayerTimes, sum_by_run
from layerscope.analysis.runs import Runs
from layerscope.records.network import Network
from layerscope.records.tables import Table

FEWEST_FOR_STALLS = 3
"""With fewer runs, no typical time can be estimated."""
_SLOW = 0.25
"""A layer was slow if it added this fraction of a usual run to its own usual time."""
_FALSE_ALARMS = 0.05
"""The chance that stalls alone make some layer look as if its time depends on the data."""
_TIME_SLICE_NS = 1e6
_MUCH_LONG = 0.1
_VALUE_OPS = re.compile(r"suppression|nms|topk|sort|unique|nonzero|compress|search", re.IGNORECASE)


class Steady(NamedTuple):
    time: Floats
    """Each layer's time in an ordinary run with no stalls."""
    plain: NDArray[Any]
    """The durations of the ordinary plain runs."""
    stalls: Floats = np.zeros(1)
    """The time that was left out of each profiled run."""
    surplus: Floats | float = 0.0
    """What demanding data adds to each layer's time, as a mean over all of the program's runs."""


def of_repeated_input(by_run: Floats, runs: Runs) -> Steady:
    """Runs on the same input differ by noise alone, so each layer counts for its median."""
    time = np.median(by_run, axis=0)
    return Steady(time, runs.plain["duration"], np.maximum(by_run.sum(axis=1) - time.sum(), 0))


def of_varying_inputs(network: Network, by_run: Floats, executions: Table, runs: Runs) -> Steady:
    """`by_run` has a row for each of a program's profiled runs."""
    usual = np.median(by_run, axis=0)
    expected = np.maximum(usual, _time_for_the_work(by_run, executions, runs.profiled))
    is_late = by_run > expected + _SLOW * usual.sum()
    depends_on_values = np.array([bool(_VALUE_OPS.search(layer.op or "")) for layer in network.layers])
    depends_on_values |= _too_often_for_chance(is_late.sum(axis=0), usual)
    steady = np.where(is_late, expected, by_run)
    # A long call has stalls inside it, at the rate that the other layers usually show.
    others = ~depends_on_values
    stretch = np.median((by_run[:, others].sum(axis=1) + 1) / (steady[:, others].sum(axis=1) + 1))
    had_more_to_do = is_late & depends_on_values
    steady = np.where(had_more_to_do, np.maximum(by_run / stretch, expected), steady)
    surplus = np.where(had_more_to_do, steady, np.clip(steady, usual, expected)) - usual
    weights, plain = _real_mix(surplus.sum(axis=1) * stretch, _SLOW * usual.sum(), runs.plain["duration"])
    return Steady(
        time=(steady - surplus).mean(axis=0),
        plain=plain,
        stalls=(by_run - steady).sum(axis=1),
        surplus=np.average(surplus, axis=0, weights=weights),
    )


def hide_in_long_calls(times: LayerTimes) -> bool:
    """On a busy machine, a long call is stalled in nearly every run, so its usual time holds stalls too."""
    is_long = times.median > _TIME_SLICE_NS * times.calls
    return bool(times.median[is_long].sum() > _MUCH_LONG * np.nansum(times.median))


def _real_mix(surplus: Floats, slow_ns: float, plain: NDArray[Any]) -> tuple[Floats | None, NDArray[Any]]:
    """Weights for the profiled runs, and the ordinary ones among the plain runs.

    By chance, a dozen profiled runs hold too many or too few demanding ones. The plain runs show how many.
    """
    if not (surplus > slow_ns).any() or len(plain) < len(surplus):
        return None, plain
    boundary = surplus[surplus > slow_ns].mean() / 2
    is_demanding, is_long = surplus > boundary, plain > np.percentile(plain, 25) + boundary
    if is_demanding.all():
        return None, plain
    real = is_long.mean()
    weights = np.where(is_demanding, real / is_demanding.sum(), (1 - real) / (~is_demanding).sum())
    return weights, plain[~is_long]


def _time_for_the_work(by_run: Floats, executions: Table, profiled: Table) -> Floats:
    """Each layer's time in each run at its usual rate. A Loop's body or a larger tensor makes more work."""
    of_call = 1 + np.nan_to_num(executions["macs"]) + np.nan_to_num(executions["bytes"])
    work = sum_by_run(executions, of_call, by_run.shape[1], profiled)
    ever_ran = work.any(axis=0)
    rates = np.divide(by_run, work, out=np.where(ever_ran, np.nan, by_run), where=work > 0)
    return np.asarray(np.nanmedian(rates, axis=0) * work)


def _too_often_for_chance(slow_runs: NDArray[np.intp], usual: Floats) -> NDArray[np.bool_]:
    """Test each layer with a binomial test (Chernoff bound).

    The false alarm rate is divided among layers by time share.
    """
    share = (usual + 1) / (usual.sum() + len(usual) + 1)
    counts = np.array([slow_runs, slow_runs.sum() - slow_runs])
    expected = np.array([share, 1 - share]) * max(slow_runs.sum(), 1)
    surprise = (counts * np.log(np.maximum(counts, 1) / expected)).sum(axis=0)
    return np.asarray((slow_runs > expected[0]) & (surprise > -np.log(_FALSE_ALARMS * share)))
