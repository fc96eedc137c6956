"""Measures what an engine's profiler adds to its own figures, on this machine."""

from contextlib import closing
from time import monotonic_ns
from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from layerscope.records.network import Averages, ProfilerCost
from layerscope.runtime.engine.executable import Executable
from layerscope.runtime.engine.inputs import InputRequest

_SHORT, _LONG = 2, 130
_ROUNDS, _RUNS = 6, 8


def calibrate(model: Executable) -> ProfilerCost | None:
    """Time chains of two lengths with no profiler, which gives the true cost of a tiny layer.

    What the profiler reports for such a layer, beyond that, is its own cost.
    """
    if (short := model.calibration_chain(_SHORT)) is None:
        return None
    with closing(short):
        if (long := model.calibration_chain(_LONG)) is None:
            return None
        with closing(long):
            return _compare(short, long)


def _compare(short: Executable, long: Executable) -> ProfilerCost | None:
    short_inputs, long_inputs = _inputs_for(short), _inputs_for(long)
    short_times, long_times = [], []
    for _ in range(_ROUNDS):
        short_times += _plain_times(short, short_inputs)
        long_times += _plain_times(long, long_inputs)
        long.rehearse_profiled(long_inputs)
        for _ in range(_RUNS):
            long.run_profiled(long_inputs)
        long.pause_profiler()
    times = long.collect(force=True)
    if isinstance(times, Averages):
        reported = sum(layer.mean_ns or 0.0 for layer in times.layers)
        calls = sum(layer.calls or 0.0 for layer in times.layers)
    elif times is not None and len(times):
        reported = _calm(np.bincount(times["inference"], times["self_time"]))
        calls = len(times) / (_ROUNDS * _RUNS)
    else:
        return None
    if not calls:
        return None
    layer_ns = max(_calm(long_times) - _calm(short_times), 0.0) / (_LONG - _SHORT)
    return ProfilerCost(
        event_ns=(reported - layer_ns * _LONG) / calls,
        dispatch_ns=layer_ns * _LONG / calls,
        run_ns=max(_calm(short_times) - layer_ns * _SHORT, 0.0),
    )


def _calm(times: ArrayLike) -> float:
    """Disturbance only ever adds time."""
    return float(np.percentile(np.asarray(times), 25))


def _inputs_for(chain: Executable) -> Any:
    return chain.bind(next(chain.input_choices(InputRequest())).values)


def _plain_times(chain: Executable, bound: Any) -> list[int]:
    chain.run(bound)
    times = []
    for _ in range(_RUNS):
        start = monotonic_ns()
        chain.run(bound)
        times.append(monotonic_ns() - start)
    return times
