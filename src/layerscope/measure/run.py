"""Measures a model: plain and profiled runs in alternating blocks, so that drift hits both alike."""

import math
import statistics
from collections.abc import Callable, Iterable, Mapping
from contextlib import nullcontext
from dataclasses import dataclass, field
from pathlib import Path
from time import monotonic, process_time, sleep
from typing import Any

from layerscope.analysis.runs import Warmup, check_warmup
from layerscope.errors import UsageError
from layerscope.formats.capture import FORMAT_NAME
from layerscope.formats.output import replacing
from layerscope.records.definitions import Note
from layerscope.records.recording import Item, Recording, RecordingBuilder
from layerscope.records.steadiness import count_warmup
from layerscope.runtime.engine.calibration import calibrate
from layerscope.runtime.engine.inputs import InputRequest
from layerscope.runtime.engine.watching import unwatched
from layerscope.runtime.loaded_network import LoadedNetwork
from layerscope.runtime.runtime import Runtime

DEFAULT_SECONDS = 3.0
SAVING = "Saving"
"""The last stage that `Progress` is told of."""

_BLOCK_SECONDS = 0.05
_FEWEST_BLOCKS = 4
_FEWEST_RUNS = 5
_SETTLE_SECONDS = 0.01
_IDLE_STEP_SECONDS = 0.012  # Other threads' CPU time moves in kernel ticks of up to 10 ms.
_MOST_IDLE_STEPS = 20
_SLOW_SECONDS = 0.5
_WARMUP_SECONDS = (0.15, 2.0)
_MOST_EXECUTIONS = 2_000_000
_INTERRUPTED = "Interrupted: these are the runs that were measured until then."

Progress = Callable[[str, float | None], None]
"""Told the current stage, and the fraction of it that is done if that is known."""


@dataclass(frozen=True, kw_only=True)
class ModelSetup:
    """A model, and how to load and feed it."""

    model: Any
    engine: str | None = None
    threads: int | None = None
    options: Mapping[str, str] = field(default_factory=dict)
    inputs: InputRequest = field(default_factory=InputRequest)

    def load(self, runtime: Runtime) -> LoadedNetwork:
        return runtime.load(self.model, engine=self.engine, threads=self.threads, options=self.options)


@dataclass(frozen=True, kw_only=True)
class RunPlan:
    """With both `runs` and `seconds`, whichever is reached first ends the measurement."""

    runs: int | None = None
    seconds: float | None = None
    warmup: Warmup = "auto"

    def __post_init__(self) -> None:
        check_warmup(self.warmup)
        if self.runs is not None and self.runs < 1:
            raise UsageError(f"Cannot measure {self.runs} runs. Give 1 or more.")
        if self.seconds is not None and not 0 < self.seconds < math.inf:
            raise UsageError(f"Cannot measure for {self.seconds} seconds. Give a time above 0.")


class MemorySink:
    def __init__(self) -> None:
        self.builder = RecordingBuilder()

    def write(self, items: Iterable[Item]) -> None:
        for item in items:
            self.builder.add(item)

    def close(self) -> None:
        pass


def measure_model(
    setup: ModelSetup,
    plan: RunPlan,
    output: Path | None = None,
    progress: Progress = lambda stage, done: None,
    **runtime_options: Any,
) -> Recording:
    """Ctrl-C after the first run ends the measurement early, and keeps it."""
    memory = MemorySink()
    with replacing(output) if output else nullcontext() as draft:
        with unwatched, Runtime(draft, sinks=[memory], **runtime_options) as runtime:
            progress("Loading", None)
            network = setup.load(runtime)
            bound = network.run_first(setup.inputs)
            try:
                measure_network(network, bound, plan, progress)
                progress(SAVING, None)
            except KeyboardInterrupt:
                progress(SAVING, None)
                runtime.service.emit(Note(text=_INTERRUPTED))
        if runtime.write_error:
            raise runtime.write_error
    return memory.builder.build(FORMAT_NAME)


def measure_network(network: LoadedNetwork, bound: Any, plan: RunPlan, progress: Progress) -> None:
    """Measure a network that has had its first run."""
    progress("Calibrating", None)
    network.recorder.describe(profiler_cost=calibrate(network.executable), interleaved=True)
    progress("Warming up", None)
    latency = warm_up(network, bound, plan.warmup)
    executable = network.executable
    seconds, runs = plan.seconds or (math.inf if plan.runs else DEFAULT_SECONDS), plan.runs or math.inf
    has_pool = network.recorder.network.threads != 1
    block = _BLOCK_SECONDS * (2 if has_pool else 1)
    # The clock starts once the engine has loaded whatever its profiler needs.
    executable.rehearse_profiled(bound)
    began, plain, profiled = monotonic(), 0, 0
    while True:
        most = min(runs - plain, math.ceil(runs / _FEWEST_BLOCKS)) if plan.runs else math.inf
        # Layer detail is rationed over a long measurement, to bound its memory.
        ration = _MOST_EXECUTIONS * (monotonic() - began + DEFAULT_SECONDS) / (seconds + DEFAULT_SECONDS)
        if plan.runs or profiled * len(network.recorder.network.layers) <= ration:
            _settle(executable.rehearse_profiled, bound, latency, has_pool)
            count = _run_block(network.run_profiled, bound, most, block)
            profiled += count
            executable.pause_profiler()
            _settle(executable.run, bound, latency, has_pool)
        if plan.runs:
            plain += _run_block(network.run_plain, bound, count, math.inf)
        else:
            plain += _run_block(network.run_plain, bound, most, block)
        done = max(plain / runs, (monotonic() - began) / seconds)
        progress("Measuring", min(done, 1.0))
        if done >= 1 and (plan.runs or plan.seconds or plain >= _FEWEST_RUNS):
            return


def _run_block(run: Callable[[Any], object], bound: Any, most: float, seconds: float) -> int:
    """Return how many runs were made. A slow model gets two, so that settling takes under half the time."""
    began, count = monotonic(), 0
    while count < most and (monotonic() - began < (max(seconds, _SLOW_SECONDS) if count < 2 else seconds)):
        run(bound)
        count += 1
    return count


def warm_up(network: LoadedNetwork, bound: Any, warmup: Warmup) -> float:
    """Run until the times settle, or `warmup` runs with the first. Return the latency in seconds."""
    times: list[int] = []
    began = monotonic()
    try:
        while not _is_warm(times, monotonic() - began, warmup):
            times.append(network.run_plain(bound)[1])
    finally:
        # The first run is reported apart, so it is always left out.
        network.recorder.describe(warmup=1 + len(times))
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
    # Still falling, if the latest half starts with runs slower than its end.
    return elapsed > longest or count_warmup(times[len(times) // 2 :]) <= len(times) // 16


def _await_idle_threads() -> None:
    """An engine's workers spin for tens of milliseconds after a run, on cores that the other copy needs."""
    for _ in range(_MOST_IDLE_STEPS):
        used = process_time()
        sleep(_IDLE_STEP_SECONDS)
        if process_time() - used < _IDLE_STEP_SECONDS / 4:
            return


def _settle(run: Callable[[Any], object], bound: Any, latency: float, has_pool: bool) -> None:
    """Unrecorded runs after a switch, while caches refill."""
    if has_pool:
        _await_idle_threads()
    until = monotonic() + _SETTLE_SECONDS
    while latency < _SLOW_SECONDS and monotonic() < until:
        run(bound)
