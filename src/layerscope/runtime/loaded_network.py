"""A network that a Runtime has loaded."""

import threading
from collections.abc import Callable, Iterable
from contextlib import ExitStack
from functools import partial
from itertools import islice
from time import sleep
from typing import Any

from msgspec.structs import replace

from layerscope.errors import ModelError, UsageError
from layerscope.platforms.clock import monotonic_ns
from layerscope.profiler.events import Event
from layerscope.records.network import Averages, Tensor
from layerscope.runtime.decoder import phase_inputs
from layerscope.runtime.executable import Executable
from layerscope.runtime.inputs import InputRequest, Inputs, refused_inputs
from layerscope.runtime.network_profiler import NetworkProfiler
from layerscope.runtime.samples import samples_of
from layerscope.runtime.unwatched import unwatched
from layerscope.service.network_log import NO_SHAPE, NetworkLog, ShapeTag
from layerscope.service.threads import start_thread

_BATCH_SECONDS = 0.5
_BATCH_TO_RESTART = 20
"""A batch lasts this many times as long as the engine took to start its profiler again."""

_FIRST_SAMPLE = "The inputs hold several samples. Only the first was timed."
_KNOWN_AFTER_A_PROFILE = (
    "layers",
    "connections",
    "removed",
    "laid_out",
    "resolution_ns",
    "threads",
    "footprint",
)


class LoadedNetwork:
    def __init__(
        self, executable: Executable, log: NetworkLog, wants_timeline: Callable[[], bool] = lambda: False
    ) -> None:
        """While `wants_timeline` returns True, every call of `run` gives layer times."""
        self.executable = executable
        self.log = log
        self.loaded = True
        self.profiler = NetworkProfiler(partial(self.collect_layers, force=True))
        self._wants_timeline = wants_timeline
        # An engine's profiler cannot tell two threads' runs apart, so profiled runs take turns.
        self._profiling = threading.RLock()
        self._uncollected: list[tuple[int, Event | None]] = []
        self._batched = executable.one_shot_profiler
        self._collection_due = False
        self._inputs: tuple[Tensor, ...] = ()
        self._shape = NO_SHAPE
        self._repeats_inputs = False

    def run(self, inputs: Any) -> Any:
        if not self.loaded:
            raise UsageError(f"{self.log.network.name} was unloaded. Load it again to run it.")
        with unwatched:
            bound = self.executable.bind(inputs)
            if self.profiler.enabled or self._wants_timeline():
                return self._run_with_layers(bound)
            return self.run_plain(bound)[0]

    def unload(self) -> None:
        with self._profiling, ExitStack() as stack, unwatched:
            if self.loaded:
                self.loaded = False
                stack.callback(self.log.close)
                stack.callback(self.executable.close)
                self.collect_layers(force=True)

    def run_first(self, request: InputRequest) -> Any:
        """Run once, on the first generated inputs that the model accepts, and return them, bound.

        Later calls of `run_plain` and `run_profiled` must use the latest inputs that this has returned.
        """
        self.collect_layers(force=True)
        self.executable.restart_averages()
        first_refusal, self._repeats_inputs = None, True
        first, *others = islice(samples_of(self.executable, request), 2)
        executable = self.executable
        choices: Iterable[Inputs] = (
            [phase_inputs(executable.decoder(first), first, executable.run)]
            if first.phase
            else executable.input_choices(first)
        )
        for inputs in choices:
            try:
                bound = self.executable.bind(inputs.values)
                self.executable.prepare(bound)
                start = monotonic_ns()
                self.executable.run(bound)
                end = monotonic_ns()
            except ModelError as error:
                first_refusal = first_refusal or refused_inputs(self.executable.input_specs, inputs, error)
                continue
            self._inputs, self._shape = inputs.tensors, self.log.tag_shape(inputs.tensors)
            self.log.record_inference(start, end, False, self._shape)
            known = self.log.network
            notes = tuple(dict.fromkeys(known.notes + inputs.notes + (_FIRST_SAMPLE,) * len(others)))
            self.log.describe(inputs=known.inputs or inputs.tensors, notes=notes)
            return bound
        raise first_refusal or ModelError("No inputs could be made for this model. Give them with --inputs.")

    def set_warmup(self, runs: int) -> None:
        """Mark the first `runs` inferences on the current inputs as warm-up."""
        self.log.tag_shape(self._inputs, warmup=runs)
        if self.log.network.warmup is None:
            self.log.describe(warmup=runs)

    def run_plain(self, bound: Any) -> tuple[Any, int]:
        """The outputs, and the nanoseconds that they took."""
        run = self.executable.run
        if self._repeats_inputs:
            self.executable.prepare(bound)
        start = monotonic_ns()
        outputs = run(bound)
        end = monotonic_ns()
        self.log.record_inference(start, end, False, self._shape)
        return outputs, end - start

    def run_profiled(self, bound: Any) -> Any:
        return self.run_pass(bound, self._shape, profiled=True, slowed=True)[0]

    def run_pass(
        self, bound: Any, shape: ShapeTag, *, profiled: bool, slowed: bool
    ) -> tuple[Any, int, int, int]:
        """Run once on inputs of this shape. Returns the outputs, and the run's start, end and number."""
        if profiled:
            outputs, start, end = self.executable.run_profiled(bound)
        else:
            start = monotonic_ns()
            outputs = self.executable.run(bound)
            end = monotonic_ns()
        number = self.log.record_inference(start, end, profiled or slowed, shape)
        if profiled:
            self._uncollected.append((number, None))
            self.collect_layers(force=False)
        return outputs, start, end, number

    def collect_layers(self, *, force: bool) -> None:
        with self._profiling, unwatched:
            if not self._uncollected or (times := self.executable.collect(force=force)) is None:
                return
            (numbers, events), self._uncollected = zip(*self._uncollected, strict=True), []
            known, log = self.executable.network, self.log
            notes = tuple(dict.fromkeys(log.network.notes + known.notes))
            log.describe(notes=notes, **{name: getattr(known, name) for name in _KNOWN_AFTER_A_PROFILE})
            if any(events):
                self.profiler.add_layers(log.network, times, events)
            if isinstance(times, Averages):
                # Each Averages covers every run so far, so storing one for each run would waste space.
                self._batched, times = True, replace(times, shape=self._shape.id)
            log.record_layers(times, numbers)

    def _run_with_layers(self, bound: Any) -> Any:
        with self._profiling:
            began = monotonic_ns()
            (outputs, start, end), event = self.profiler.time_inference(
                partial(self.executable.run_profiled, bound)
            )
            self._uncollected.append((self.log.record_inference(start, end, True), event))
            self.collect_layers(force=not self._batched)
            if not self._batched:
                self.executable.pause_profiler()
            elif self._wants_timeline() and not self._collection_due:
                self._collection_due = True
                seconds = max(_BATCH_SECONDS, _BATCH_TO_RESTART * (start - began) / 1e9)
                start_thread(partial(self._collect_after, seconds))
        return outputs

    def _collect_after(self, seconds: float) -> None:
        """Collect after a delay, so that a listener gets the layers even if the network never runs again."""
        sleep(seconds)
        with self._profiling:
            self._collection_due = False
            self.collect_layers(force=True)
