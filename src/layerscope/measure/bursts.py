"""Bursts of plain or profiled runs.

Each starts with untimed runs, so that the previous burst does not affect it.
"""

import math
from collections.abc import Callable
from functools import partial
from typing import Any

from layerscope.measure.pacing import added, run_paced
from layerscope.measure.warming import await_idle_threads, settle
from layerscope.platforms.clock import monotonic
from layerscope.runtime.loaded_network import LoadedNetwork

_BURST_SECONDS = 0.05
_SLOW_SECONDS = 0.5
_PACED_SECONDS = 0.5


class Bursts:
    def __init__(self, network: LoadedNetwork, bound: Any, latency: float, rate: float | None = None) -> None:
        self._network, self._bound, self._latency, self._rate = network, bound, latency, rate
        self._has_pool = network.log.network.threads != 1
        self._seconds = _PACED_SECONDS if rate else _BURST_SECONDS * (2 if self._has_pool else 1)
        self.plain_runs = self._profiled_runs = 0
        # The clock starts once the engine has loaded whatever its profiler needs.
        network.executable.rehearse_profiled(bound)
        self._began = monotonic()

    @property
    def elapsed(self) -> float:
        return monotonic() - self._began

    @property
    def executions(self) -> int:
        """About how many layer calls have been recorded."""
        return self._profiled_runs * len(self._network.log.network.layers)

    def run_profiled(self, most: float = math.inf) -> int:
        """Return how many runs were made."""
        executable = self._network.executable
        self._switch_copies()
        settle(partial(executable.rehearse_profiled, self._bound), self._latency)
        if self._rate:
            run = partial(self._network.run_profiled, self._bound)
            count = run_paced(run, self._rate, self._seconds, most).runs
        else:
            count = self._repeat(self._network.run_profiled, most, self._seconds)
        self._profiled_runs += count
        executable.pause_profiler()
        self._switch_copies()
        return count

    def run_plain(self, exactly: int | None = None) -> None:
        settle(partial(self._network.executable.run, self._bound), self._latency)
        most, seconds = (exactly, math.inf) if exactly else (math.inf, self._seconds)
        if not self._rate:
            self.plain_runs += self._repeat(self._network.run_plain, most, seconds)
            return
        pacing = run_paced(partial(self._network.run_plain, self._bound), self._rate, seconds, most)
        self.plain_runs += pacing.runs
        self._network.log.describe(pacing=added(self._network.log.network.pacing, pacing))

    def _switch_copies(self) -> None:
        if self._has_pool:
            await_idle_threads()

    def _repeat(self, run: Callable[[Any], object], most: float, seconds: float) -> int:
        """A slow model gets two runs, so that switching takes under half the time."""
        began, count = monotonic(), 0
        while count < most and monotonic() - began < (max(seconds, _SLOW_SECONDS) if count < 2 else seconds):
            run(self._bound)
            count += 1
        return count
