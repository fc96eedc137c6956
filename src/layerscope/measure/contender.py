"""One side of a comparison for one round: a freshly loaded model that runs when it is told to."""

import math
from contextlib import ExitStack
from functools import partial
from time import monotonic

import numpy as np

from layerscope.analysis.diff.rounds import Turn
from layerscope.analysis.layer_times import Floats
from layerscope.analysis.networks import summarise_network
from layerscope.analysis.runs import Warmup, select_runs
from layerscope.engine.calibration import calibrate
from layerscope.formats.capture import FORMAT_NAME
from layerscope.measure.core_waits import CoreWaits
from layerscope.measure.run import ModelSetup
from layerscope.measure.warming import NEVER_COLD_SECONDS, settle, warm_up
from layerscope.records.capture_data import CaptureBuilder
from layerscope.records.network import ProfilerCost
from layerscope.records.steadiness import count_warmup
from layerscope.runtime.loaded_network import LoadedNetwork
from layerscope.runtime.loading import load_executable
from layerscope.runtime.machine import describe_machine
from layerscope.runtime.registry import BackendRegistry
from layerscope.service.network_log import NetworkLog

_SETTLE_SECONDS = 0.002
"""After the other side has had the caches. Any longer, and drift would get between the two."""
_MOST_PROFILED_RUNS = 20
_FEWEST_WARMUP_RUNS = 8


class Contender:
    def __init__(self) -> None:
        self._builder = CaptureBuilder()
        self._loaded = ExitStack()
        self._bursts: list[Floats] = []
        self._waits = CoreWaits()

    def load(self, setup: ModelSetup) -> str:
        """Return what the profiler's cost depends on."""
        executable = load_executable(BackendRegistry.installed(), **setup.load_arguments)
        self._network = LoadedNetwork(executable, NetworkLog(executable.network, self._builder.add))
        self._loaded.callback(self._network.unload)
        self._bound = self._network.run_first(setup.inputs[0])
        network = self._network.log.network
        return repr((network.engine, network.threads, network.settings))

    def calibrate(self) -> ProfilerCost | None:
        return calibrate(self._network.executable)

    def warm_up(self, warmup: Warmup, cost: ProfilerCost | None) -> float:
        """Return the latency in seconds."""
        network = self._network
        network.log.describe(profiler_cost=cost, interleaved=True)
        network.executable.rehearse_profiled(self._bound)
        network.executable.pause_profiler()
        self._latency = warm_up(network, self._bound, warmup)
        return self._latency

    def run_plain(self, seconds: float) -> None:
        count = math.ceil(seconds / self._latency)
        with self._waits.watching():
            settle(partial(self._network.executable.run, self._bound), self._latency, _SETTLE_SECONDS)
            times = [self._network.run_plain(self._bound)[1] for _ in range(count)]
        self._bursts.append(np.maximum(times, 1) / 1000)
        self._store_rows()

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
        self._store_rows()
        capture = self._builder.build(FORMAT_NAME)
        summary = summarise_network(capture, capture.networks[0], "auto")
        opening = select_runs(capture, capture.networks[0]).every["duration"][: summary.warmup]
        enough = min(2 * count_warmup(opening) + _FEWEST_WARMUP_RUNS, summary.warmup)
        return Turn(summary, describe_machine(), self._bursts, enough, self._waits.share)

    def close(self) -> None:
        self._loaded.close()

    def _store_rows(self) -> None:
        for item in self._network.log.poll():
            self._builder.add(item)
