"""One side of a comparison for one round: a freshly loaded model that runs when it is told to."""

from contextlib import ExitStack
from functools import partial
from pathlib import Path

import numpy as np

from layerscope.analysis.diff.rounds import Turn
from layerscope.analysis.layer_times import Floats
from layerscope.analysis.networks import summarise_network
from layerscope.analysis.runs import Warmup
from layerscope.engine.calibration import calibrate
from layerscope.formats.capture import FORMAT_NAME
from layerscope.measure.core_waits import CoreWaits
from layerscope.measure.run import ModelSetup
from layerscope.measure.warming import NEVER_COLD_SECONDS, settle, warm_up
from layerscope.platforms.clock import monotonic
from layerscope.platforms.cores import keeping_to
from layerscope.records.capture_data import CaptureBuilder
from layerscope.records.network import ProfilerCost
from layerscope.records.steadiness import count_warmup
from layerscope.records.tables import Table
from layerscope.runtime.loaded_network import LoadedNetwork
from layerscope.runtime.machine import describe_machine
from layerscope.runtime.model_files import KNOWN_SHA256
from layerscope.service.network_log import NetworkLog

_SETTLE_SECONDS = 0.002
"""Untimed runs at the start of a burst refill the caches. Longer would let the machine's speed drift."""
_POOL_SETTLE_SECONDS = 0.005
"""A resumed process's threads often share one core until the scheduler's next tick."""
_MOST_PROFILED_RUNS = 20
_SPARE_WARMUP_RUNS, _SPARE_WARMUP_SECONDS = (3, 8), 0.03


class Contender:
    """After `load`, each input shape takes `warm_up`, bursts of runs, and `finish`."""

    def __init__(self) -> None:
        self._loaded = ExitStack()

    def load(self, setup: ModelSetup, sha256: str | None = None) -> tuple[str, str | None]:
        """Load the model.

        Returns the settings that the profiler's cost depends on, and the file's hash for reuse.
        """
        self._loaded.enter_context(keeping_to(setup.cores))
        with ExitStack() as stack:
            if sha256 and isinstance(setup.model, str | Path):
                KNOWN_SHA256[Path(setup.model)] = sha256
                stack.callback(KNOWN_SHA256.clear)
            self._executable = setup.load()
        self._loaded.callback(self._executable.close)
        self._requests = setup.inputs
        network = self._executable.network
        self._settle_seconds = _SETTLE_SECONDS if network.threads == 1 else _POOL_SETTLE_SECONDS
        return repr((network.engine, network.threads, network.settings)), network.model_sha256

    def warm_up(self, shape: int, warmup: Warmup) -> tuple[float, int]:
        """Start on an input shape. Return the latency in seconds, and how many runs would have warmed it."""
        self._builder, self._waits = CaptureBuilder(), CoreWaits()
        self._bursts: list[Floats] = []
        self._burst_starts: list[float] = []
        log = NetworkLog(self._executable.network, self._builder.add)
        self._network = LoadedNetwork(self._executable, log)
        self._bound = self._network.run_first(self._requests[shape])
        self._latency = warm_up(self._network, self._bound, warmup)
        times = self._store_rows()[0]["duration"]
        spare = int(np.clip(_SPARE_WARMUP_SECONDS / self._latency, *_SPARE_WARMUP_RUNS))
        return self._latency, min(2 * count_warmup(times) + spare, len(times))

    def run_plain(self, count: int, settle_first: bool) -> float:
        """Time a burst of runs, and return their median in microseconds."""
        self._burst_starts.append(monotonic())
        with self._waits.watching():
            if settle_first:
                settle(partial(self._executable.run, self._bound), self._latency, self._settle_seconds)
            times = [self._network.run_plain(self._bound)[1] for _ in range(count)]
        self._bursts.append(np.maximum(times, 1) / 1000)
        self._store_rows()
        return float(np.median(self._bursts[-1]))

    def calibrate(self) -> ProfilerCost | None:
        return calibrate(self._executable)

    def start_profiler(self, cost: ProfilerCost | None) -> None:
        self._network.log.describe(profiler_cost=cost, interleaved=True)
        self._executable.rehearse_profiled(self._bound)
        self._executable.pause_profiler()

    def run_profiled(self, count: int) -> None:
        if self._latency < NEVER_COLD_SECONDS:
            self._executable.rehearse_profiled(self._bound)
        for _ in range(min(count, _MOST_PROFILED_RUNS)):
            self._network.run_profiled(self._bound)
        self._executable.pause_profiler()

    def finish(self) -> Turn:
        self._network.collect_layers(force=True)
        self._store_rows()
        capture = self._builder.build(FORMAT_NAME)
        summary = summarise_network(capture, capture.networks[0], "auto")
        return Turn(summary, describe_machine(), self._bursts, self._burst_starts[0], self._waits.share)

    def close(self) -> None:
        self._loaded.close()

    def _store_rows(self) -> list[Table]:
        """Return the tables among what was stored. That of the runs comes first."""
        items = self._network.log.poll()
        for item in items:
            self._builder.add(item)
        return [item for item in items if isinstance(item, np.ndarray)]
