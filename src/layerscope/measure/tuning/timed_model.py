"""A candidate inside a worker process: it is loaded once, and then checked and timed on request."""

from dataclasses import dataclass
from pathlib import Path
from time import process_time_ns
from typing import Any

import numpy as np

from layerscope.analysis.diff.result import Outputs
from layerscope.analysis.layer_times import Floats
from layerscope.errors import LayerscopeError, ModelError
from layerscope.measure.outputs import LoadedModel, Sample, outputs_against
from layerscope.measure.pacing import run_paced
from layerscope.measure.run import ModelSetup
from layerscope.measure.warming import settle
from layerscope.platforms.clock import monotonic, monotonic_ns
from layerscope.runtime.inputs import InputRequest
from layerscope.runtime.loaded_network import LoadedNetwork
from layerscope.runtime.model_files import KNOWN_SHA256
from layerscope.service.network_log import NetworkLog

_WARMUP_SECONDS, _SETTLE_SECONDS = 0.1, 0.005
_FEW_SAMPLES, _MOST_SAMPLES = 16, 256
_TIME_FOR_FEW = 5
"""How many times the usual time may be spent on reaching `_FEW_SAMPLES`."""
_MOST_SAMPLE_BYTES = 256 << 20

PlainScript = tuple[str, list[Any]]
"""The arguments of `measure_script`."""


@dataclass(frozen=True, kw_only=True, eq=False)
class Burst:
    """Runs that were made one after another."""

    times_ns: Floats
    began_ns: int
    ended_ns: int
    cpu_ns: int
    frames: int = 0
    missed: int = 0


class TimedModel:
    def __init__(self) -> None:
        self._model: LoadedModel | None = None

    def load(self, setup: ModelSetup) -> None:
        if isinstance(setup.model, Path):  # Hashing can take as long as loading, and nothing here reads it.
            KNOWN_SHA256[setup.model] = ""
        try:
            self._model = LoadedModel(setup)
        finally:
            KNOWN_SHA256.clear()

    def samples(self, seconds: float) -> tuple[list[Sample], bool]:
        """Runs on as many samples as fit in about this time, and whether some samples are left."""
        samples: list[Sample] = []
        began, size = monotonic(), 0
        for sample in self._loaded.samples():
            allowed = seconds * (_TIME_FOR_FEW if len(samples) < _FEW_SAMPLES else 1)
            is_full = len(samples) == _MOST_SAMPLES or size > _MOST_SAMPLE_BYTES
            if samples and (is_full or monotonic() - began > allowed):
                return samples, True
            samples.append(sample)
            size += sum(each.nbytes for each in (*sample.inputs.values(), *sample.outputs.values()))
        return samples, False

    def takes_batches(self, sample: Sample) -> bool:
        try:
            self._batched(self._loaded.run_like(sample), 2)
        except LayerscopeError:
            return False
        return True

    def check(self, samples: list[Sample]) -> Outputs:
        return outputs_against(samples, self._loaded)

    def warm_up(self, sample: Sample, batch: int) -> tuple[InputRequest, float]:
        """Return the sample's inputs as this engine takes them, and the latency in seconds."""
        own = self._loaded.run_like(sample)
        request = own.request if batch == 1 else self._batched(own, batch)
        executable = self._loaded.executable
        network = LoadedNetwork(executable, NetworkLog(executable.network, lambda item: None))
        self._bound = network.run_first(request)
        # Shorter than `run` warms up for, since a search has many candidates and compares only medians.
        times: list[int] = []
        until = monotonic() + _WARMUP_SECONDS
        while not times or monotonic() < until:
            times.append(network.run_plain(self._bound)[1])
        self._latency = max(float(np.median(times[len(times) // 2 :])), 1) / 1e9
        return request, self._latency

    def plain_script(self) -> PlainScript | None:
        script = self._loaded.executable.plain_script()
        return (script, [self._bound]) if script else None

    def burst(self, count: int, rate: float | None) -> Burst:
        run, bound, times = self._loaded.executable.run, self._bound, []

        def timed_run() -> None:
            start = monotonic_ns()
            run(bound)
            times.append(max(monotonic_ns() - start, 1))

        settle(lambda: run(bound), self._latency, _SETTLE_SECONDS)
        began, cpu = monotonic_ns(), process_time_ns()
        if rate:
            pacing = run_paced(timed_run, rate, seconds=count / rate)
            counts = {"cpu_ns": pacing.cpu_ns, "frames": pacing.frames, "missed": pacing.missed}
        else:
            for _ in range(count):
                timed_run()
            counts = {"cpu_ns": process_time_ns() - cpu}
        return Burst(began_ns=began, ended_ns=monotonic_ns(), times_ns=np.array(times, float), **counts)

    def close(self) -> None:
        if self._model:
            self._model.close()

    @property
    def _loaded(self) -> LoadedModel:
        assert self._model
        return self._model

    def _batched(self, sample: Sample, batch: int) -> InputRequest:
        """Copies of the sample, joined along the first axis of each input that allows it."""
        fixed = {
            spec.name
            for spec in self._loaded.executable.input_specs
            if spec.shape
            and isinstance(spec.shape[0], int)
            and self._loaded.executable.network.engine != "torch"
        }
        given = {
            name: np.concatenate([array] * batch) if array.ndim and name not in fixed else array
            for name, array in sample.inputs.items()
        }
        outputs = self._loaded.run(request := InputRequest(given=given)).outputs
        sizes = [(each.size, outputs[name].size) for name, each in sample.outputs.items() if name in outputs]
        if not any(one and many == batch * one for one, many in sizes):
            raise ModelError(f"Its outputs do not grow with a batch of {batch}.")
        return request
