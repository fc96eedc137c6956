"""One side of a comparison for one round: a freshly loaded model that runs when it is told to."""

import math
from functools import partial
from time import monotonic

import numpy as np

from layerscope.analysis.diff.rounds import Turn
from layerscope.analysis.layer_times import Floats
from layerscope.analysis.networks import summarise_network
from layerscope.analysis.runs import Warmup, select_runs
from layerscope.formats.capture import FORMAT_NAME
from layerscope.measure.core_waits import CoreWaits
from layerscope.measure.run import MemorySink, ModelSetup
from layerscope.measure.warming import NEVER_COLD_SECONDS, settle, warm_up
from layerscope.records.network import ProfilerCost
from layerscope.records.steadiness import count_warmup
from layerscope.runtime.engine.calibration import calibrate
from layerscope.runtime.runtime import Runtime

_SETTLE_SECONDS = 0.002
"""After the other side has had the caches. Any longer, and drift would get between the two."""
_MOST_PROFILED_RUNS = 20
_FEWEST_WARMUP_RUNS = 8


class Contender:
    def __init__(self) -> None:
        self._memory = MemorySink()
        self._runtime = Runtime(sinks=[self._memory], counters=False)
        self._blocks: list[Floats] = []
        self._waits = CoreWaits()

    def load(self, setup: ModelSetup) -> str:
        """Return what the profiler's cost depends on."""
        self._network = setup.load(self._runtime)
        self._bound = self._network.run_first(setup.inputs)
        network = self._network.recorder.network
        return repr((network.engine, network.threads, network.settings))

    def calibrate(self) -> ProfilerCost | None:
        return calibrate(self._network.executable)

    def warm_up(self, warmup: Warmup, cost: ProfilerCost | None) -> float:
        """Return the latency in seconds."""
        network = self._network
        network.recorder.describe(profiler_cost=cost, interleaved=True)
        network.executable.rehearse_profiled(self._bound)
        network.executable.pause_profiler()
        self._latency = warm_up(network, self._bound, warmup)
        return self._latency

    def run_plain(self, seconds: float) -> None:
        count = math.ceil(seconds / self._latency)
        with self._waits.watching():
            settle(partial(self._network.executable.run, self._bound), self._latency, _SETTLE_SECONDS)
            times = [self._network.run_plain(self._bound)[1] for _ in range(count)]
        self._blocks.append(np.maximum(times, 1) / 1000)

    def run_profiled(self, seconds: float) -> None:
        if self._latency < NEVER_COLD_SECONDS:
            self._network.executable.rehearse_profiled(self._bound)
        until = monotonic() + seconds
        for _ in range(_MOST_PROFILED_RUNS):
            self._network.run_profiled(self._bound)
            if monotonic() > until:
                break
        self._network.executable.pause_profiler()

    def finish(self) -> Turn:
        self.close()
        recording = self._memory.builder.build(FORMAT_NAME)
        summary = summarise_network(recording, recording.networks[0], "auto")
        opening = select_runs(recording, recording.networks[0]).every["duration"][: summary.warmup]
        enough = min(2 * count_warmup(opening) + _FEWEST_WARMUP_RUNS, summary.warmup)
        return Turn(summary, recording.machine, self._blocks, enough, self._waits.share)

    def close(self) -> None:
        self._runtime.close()
