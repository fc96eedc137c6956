"""Brings a model to its steady speed: once it is loaded, and again after something else has run."""

import statistics
from collections.abc import Callable
from time import process_time, sleep
from typing import Any

from layerscope.analysis.runs import Warmup
from layerscope.platforms.clock import CPU_TICK_SECONDS, monotonic
from layerscope.records.steadiness import count_warmup
from layerscope.runtime.loaded_network import LoadedNetwork

_WARMUP_SECONDS = (0.15, 2.0)
_SETTLE_RUNS = 6
"""A shared CPU cache takes several runs to refill with a model's data."""
_SETTLE_SECONDS, _LONGEST_SETTLE_SECONDS = 0.01, 0.03
NEVER_COLD_SECONDS = 0.1
_IDLE_STEP_SECONDS = 1.2 * CPU_TICK_SECONDS
_MOST_IDLE_STEPS = 20


def warm_up(network: LoadedNetwork, bound: Any, warmup: Warmup) -> float:
    """Run until the times settle, or `warmup` runs with the first. Return the latency in seconds."""
    times: list[int] = []
    began = monotonic()
    try:
        while not _is_warm(times, monotonic() - began, warmup):
            times.append(network.run_plain(bound)[1])
    finally:
        # The first run is reported apart, so it is always left out.
        network.set_warmup(1 + len(times))
    if times:
        return max(statistics.median(times[len(times) // 2 :]), 1) / 1e9
    began = monotonic()
    network.executable.run(bound)
    return monotonic() - began


def _is_warm(times: list[int], elapsed: float, warmup: Warmup) -> bool:
    if warmup != "auto":
        return 1 + len(times) >= warmup
    shortest, longest = _WARMUP_SECONDS
    if elapsed < shortest or len(times) < 4:
        return elapsed > longest
    # Times are still falling if the latest half starts with runs that are slower than its end.
    return elapsed > longest or count_warmup(times[len(times) // 2 :]) <= len(times) // 16


def settle(run: Callable[[], object], latency: float, longest: float = _LONGEST_SETTLE_SECONDS) -> None:
    """Make unrecorded runs to refill the caches.

    This is skipped for long runs, which cold caches hardly affect.
    """
    if latency >= NEVER_COLD_SECONDS:
        return
    began, count = monotonic(), 0
    while monotonic() - began < (longest if count < _SETTLE_RUNS else min(longest, _SETTLE_SECONDS)):
        run()
        count += 1


def await_idle_threads() -> None:
    """An engine's workers spin for tens of milliseconds after a run, on cores that the other copy needs."""
    for _ in range(_MOST_IDLE_STEPS):
        used = process_time()
        sleep(_IDLE_STEP_SECONDS)
        if process_time() - used < _IDLE_STEP_SECONDS / 4:
            return
