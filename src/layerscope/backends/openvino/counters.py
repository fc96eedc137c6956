"""Layer means over chosen runs, from counters that are means over a compiled model's whole life."""

from datetime import timedelta
from typing import Any

from layerscope.backends.openvino.layers import CompiledLayers
from layerscope.engine import Averages, LayerAverage

RESOLUTION_NS = 1000
WARMUP_RUNS = 2
"""Means are cut to whole microseconds, so each run that is taken out of them adds to their error."""

_MICROSECOND = timedelta(microseconds=1)


def has_one_stream(compiled: Any) -> bool:
    """Each stream keeps means of its own, and does not say how many runs are behind them."""
    return bool(compiled.get_property("OPTIMAL_NUMBER_OF_INFER_REQUESTS") == 1)


def read_totals(request: Any, runs: int) -> dict[str, float]:
    """Each node's nanoseconds over all the `runs` so far."""
    return {entry.node_name: entry.real_time / _MICROSECOND * 1000 * runs for entry in request.profiling_info}


def averages_between(
    before: dict[str, float], after: dict[str, float], known: CompiledLayers, runs: int, total_ns: int
) -> Averages:
    layers = (
        LayerAverage(
            mean_ns=max(after.get(layer.name, 0.0) - before.get(layer.name, 0.0), 0.0) / runs,
            macs=macs,
            bytes=size,
        )
        for layer, (macs, size) in zip(known.layers, known.work, strict=True)
    )
    return Averages(layers=tuple(layers), inferences=runs, inference_ns=total_ns / runs)
