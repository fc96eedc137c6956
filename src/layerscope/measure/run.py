"""Measures a model: plain and profiled runs in alternating bursts, so that drift hits both alike."""

import math
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from contextlib import closing, nullcontext
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any

from layerscope.analysis.runs import Warmup, check_warmup
from layerscope.armnn.client.connect import Connect, connector_for
from layerscope.engine.calibration import Calibration
from layerscope.errors import UsageError
from layerscope.formats.capture import FORMAT_NAME
from layerscope.formats.output import replacing
from layerscope.measure.bursts import Bursts
from layerscope.measure.generating import Generator
from layerscope.measure.pacing import check_rate
from layerscope.measure.warming import warm_up
from layerscope.platforms.clock import monotonic
from layerscope.platforms.cores import Cores, keeping_to
from layerscope.records.capture_data import CaptureBuilder, CaptureData, Item
from layerscope.records.definitions import Note
from layerscope.runtime.executable import Executable
from layerscope.runtime.inputs import InputRequest
from layerscope.runtime.loaded_network import LoadedNetwork
from layerscope.runtime.loading import load_executable
from layerscope.runtime.registry import BackendRegistry
from layerscope.runtime.runtime import Runtime
from layerscope.runtime.unwatched import unwatched

DEFAULT_SECONDS = 3.0
SAVING = "Saving"
"""The last stage that `Progress` is told of."""

_FEWEST_BURSTS = 4
_FEWEST_RUNS = 5
_FEWEST_REQUESTS = 3
_MOST_EXECUTIONS = 2_000_000
_INTERRUPTED = "Interrupted: these are the runs that were measured until then."

Progress = Callable[[str, float | None], None]
"""Told the current stage, and the fraction of it that is done if that is known."""


def no_progress(stage: str, done: float | None) -> None:
    pass


@dataclass(frozen=True, kw_only=True)
class ModelSetup:
    """A model, and how to load and feed it."""

    model: Any
    engine: str | None = None
    threads: int | None = None
    options: Mapping[str, str] = field(default_factory=dict)
    inputs: Sequence[InputRequest] = (InputRequest(),)
    """One for each input shape to measure."""
    cores: Cores | None = None
    """The only ones to run on."""

    @property
    def load_arguments(self) -> dict[str, Any]:
        # Left to itself, ONNX Runtime starts a thread for each core of the machine, and moves it there.
        threads = len(self.cores) if self.cores and self.threads is None else self.threads
        return {"model": self.model, "engine": self.engine, "threads": threads, "options": self.options}

    def load(self) -> Executable:
        """Load the model without a Runtime, so that no profiling service is started."""
        return load_executable(BackendRegistry.installed(), **self.load_arguments)


@dataclass(frozen=True, kw_only=True)
class RunPlan:
    """With both `runs` and `seconds`, whichever is reached first ends the measurement."""

    runs: int | None = None
    seconds: float | None = None
    warmup: Warmup = "auto"
    rate: float | None = None
    """Inferences a second. None runs them in a tight loop."""

    def __post_init__(self) -> None:
        check_warmup(self.warmup)
        if self.rate is not None:
            check_rate(self.rate)
        if self.runs is not None and self.runs < 1:
            raise UsageError(f"Cannot measure {self.runs} runs. Give 1 or more.")
        if self.seconds is not None and not 0 < self.seconds < math.inf:
            raise UsageError(f"Cannot measure for {self.seconds} seconds. Give a time above 0.")

    def shared_by(self, shapes: int) -> "RunPlan":
        """The plan for each of several input shapes. A time limit covers them all."""
        return replace(self, seconds=self.seconds / shapes) if self.seconds else self


class MemorySink:
    def __init__(self) -> None:
        self.builder = CaptureBuilder()

    def write(self, items: Iterable[Item]) -> None:
        for item in items:
            self.builder.add(item)

    def close(self) -> None:
        pass


def measure_model(
    setup: ModelSetup,
    plan: RunPlan,
    output: Path | None = None,
    progress: Progress = no_progress,
    connect: Connect | None = None,
    afterwards: Callable[[LoadedNetwork, list[Any]], None] | None = None,
) -> CaptureData:
    """Ctrl-C after the first run ends the measurement early, and keeps it.

    `afterwards` is given the unloaded network and the inputs that it was timed on. The counters have stopped.
    """
    memory = MemorySink()
    with keeping_to(setup.cores), replacing(output, capture=True) if output else nullcontext() as draft:
        with unwatched, Runtime(draft, sinks=[memory], connector=connector_for(connect)) as runtime:
            progress("Loading", None)
            network = runtime.load(**setup.load_arguments)
            generator = Generator(network, setup.inputs[0]) if setup.inputs[0].generates else None
            bound = None if generator else network.run_first(setup.inputs[0])
            try:
                plan = plan.shared_by(len(setup.inputs))
                if generator:
                    measure_generation(network, generator, plan, progress)
                else:
                    measure_network(network, bound, plan, progress)
                every_input = [] if generator else [bound]
                for request in setup.inputs[1:]:
                    every_input.append(network.run_first(request))
                    measure_network(network, every_input[-1], plan, progress)
                if afterwards:
                    network.unload()  # To make room, and in time for the last sample to count it.
                    runtime.configure(counters=False)
                    afterwards(network, every_input)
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
    with closing(Calibration(network.executable.calibration_chain)) as calibration:
        network.log.describe(profiler_cost=calibration.cost(), interleaved=True)
        progress("Warming up", None)
        bursts = Bursts(network, bound, warm_up(network, bound, plan.warmup), plan.rate)
        rounds = _counted(bursts, plan.runs, plan.seconds) if plan.runs else _timed(bursts, plan.seconds)
        try:
            for done in rounds:
                calibration.keep_pace()
                progress("Measuring", min(done, 1.0))
                if done >= 1:
                    break
        finally:
            network.log.describe(profiler_cost=calibration.cost())


def measure_generation(
    network: LoadedNetwork, generator: Generator, plan: RunPlan, progress: Progress
) -> None:
    """For a language model, a run is a whole request."""
    progress("Warming up", None)
    generator.warm_up(plan.warmup)
    seconds = plan.seconds or (math.inf if plan.runs else DEFAULT_SECONDS)
    fewest = 1 if plan.seconds or plan.runs else _FEWEST_REQUESTS
    with closing(Calibration(network.executable.calibration_chain)) as calibration:
        began, requests, done = monotonic(), 0, 0.0
        while done < 1:
            progress("Measuring", done)
            generator.run_plain()
            generator.run_profiled()
            calibration.keep_pace()
            network.log.describe(profiler_cost=calibration.cost(), interleaved=True)
            requests += 1
            done = max(
                min((monotonic() - began) / seconds, requests / fewest), requests / (plan.runs or math.inf)
            )


def _counted(bursts: Bursts, runs: int, seconds: float | None) -> Iterator[float]:
    """As many plain runs as profiled ones. Yields the fraction done after each round."""
    while True:
        count = bursts.run_profiled(most=min(runs - bursts.plain_runs, math.ceil(runs / _FEWEST_BURSTS)))
        bursts.run_plain(exactly=count)
        yield max(bursts.plain_runs / runs, bursts.elapsed / (seconds or math.inf))


def _timed(bursts: Bursts, seconds: float | None) -> Iterator[float]:
    """As much time for plain runs as for profiled ones. Yields the fraction done after each round."""
    seconds, fewest_runs = (seconds, 1) if seconds else (DEFAULT_SECONDS, _FEWEST_RUNS)
    while True:
        # Layer detail is rationed over a long measurement, to bound its memory.
        ration = _MOST_EXECUTIONS * (bursts.elapsed + DEFAULT_SECONDS) / (seconds + DEFAULT_SECONDS)
        if bursts.executions <= ration:
            bursts.run_profiled()
        bursts.run_plain()
        yield min(bursts.elapsed / seconds, bursts.plain_runs / fewest_runs)
