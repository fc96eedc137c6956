"""A network that a Runtime has loaded."""

import threading
from contextlib import ExitStack
from functools import partial
from time import monotonic_ns, sleep
from typing import Any

from layerscope.errors import ModelError, UsageError
from layerscope.records.events import Event
from layerscope.records.network import Averages
from layerscope.runtime.engine.executable import Executable
from layerscope.runtime.engine.inputs import InputRequest, refused_inputs
from layerscope.runtime.engine.watching import unwatched
from layerscope.runtime.network_recorder import NetworkRecorder
from layerscope.runtime.profiler.network import NetworkProfiler
from layerscope.runtime.service.service import ProfilingService
from layerscope.runtime.threads import start_thread

_BATCH_SECONDS = 0.5
_BATCH_TO_RESTART = 20
"""A batch lasts this many times as long as the engine took to start its profiler again."""

_KNOWN_AFTER_A_PROFILE = ("layers", "connections", "removed", "laid_out", "resolution_ns")


class LoadedNetwork:
    def __init__(self, executable: Executable, recorder: NetworkRecorder, service: ProfilingService) -> None:
        self.executable = executable
        self.recorder = recorder
        self.loaded = True
        self.profiler = NetworkProfiler(partial(self.collect_layers, force=True))
        self._service = service
        # An engine's profiler cannot tell two threads' runs apart, so profiled runs take turns.
        self._profiling = threading.RLock()
        self._uncollected: list[tuple[int, Event | None]] = []
        self._batched = executable.one_shot_profiler
        self._collection_due = False

    def run(self, inputs: Any) -> Any:
        if not self.loaded:
            raise UsageError(f"{self.recorder.network.name} was unloaded. Load it again to run it.")
        with unwatched:
            bound = self.executable.bind(inputs)
            if self.profiler.enabled or self._service.timeline:
                return self._run_with_layers(bound)
            return self.run_plain(bound)[0]

    def unload(self) -> None:
        with self._profiling, ExitStack() as stack, unwatched:
            if self.loaded:
                self.loaded = False
                stack.callback(self.recorder.close)
                stack.callback(self.executable.close)
                self.collect_layers(force=True)

    def run_first(self, request: InputRequest) -> Any:
        """Run once, on the first generated inputs that the model accepts, and return them, bound."""
        first_refusal = None
        for inputs in self.executable.input_choices(request):
            try:
                bound = self.executable.bind(inputs.values)
                self.run_plain(bound)
            except ModelError as error:
                first_refusal = first_refusal or refused_inputs(self.executable.input_specs, inputs, error)
                continue
            self.recorder.describe(inputs=inputs.tensors, notes=self.recorder.network.notes + inputs.notes)
            return bound
        raise first_refusal or ModelError("No inputs could be made for this model. Give them with --inputs.")

    def run_plain(self, bound: Any) -> tuple[Any, int]:
        """The outputs, and the nanoseconds that they took."""
        run = self.executable.run
        start = monotonic_ns()
        outputs = run(bound)
        end = monotonic_ns()
        self.recorder.record_inference(start, end, False)
        return outputs, end - start

    def run_profiled(self, bound: Any) -> Any:
        outputs, start, end = self.executable.run_profiled(bound)
        self._uncollected.append((self.recorder.record_inference(start, end, True), None))
        self.collect_layers(force=False)
        return outputs

    def collect_layers(self, *, force: bool) -> None:
        with self._profiling, unwatched:
            if not self._uncollected or (times := self.executable.collect(force=force)) is None:
                return
            (numbers, events), self._uncollected = zip(*self._uncollected, strict=True), []
            known, recorder = self.executable.network, self.recorder
            notes = tuple(dict.fromkeys(recorder.network.notes + known.notes))
            recorder.describe(notes=notes, **{name: getattr(known, name) for name in _KNOWN_AFTER_A_PROFILE})
            if any(events):
                self.profiler.add_layers(recorder.network, times, events)
            # Each Averages covers every run so far, so one for each run would be waste.
            self._batched |= isinstance(times, Averages)
            recorder.record_layers(times, numbers)

    def _run_with_layers(self, bound: Any) -> Any:
        with self._profiling:
            began = monotonic_ns()
            (outputs, start, end), event = self.profiler.time_inference(
                partial(self.executable.run_profiled, bound)
            )
            self._uncollected.append((self.recorder.record_inference(start, end, True), event))
            self.collect_layers(force=not self._batched)
            if not self._batched:
                self.executable.pause_profiler()
            elif self._service.timeline and not self._collection_due:
                self._collection_due = True
                seconds = max(_BATCH_SECONDS, _BATCH_TO_RESTART * (start - began) / 1e9)
                start_thread(partial(self._collect_after, seconds))
        return outputs

    def _collect_after(self, seconds: float) -> None:
        """A listener gets its layers even if the program never runs the network again."""
        sleep(seconds)
        with self._profiling:
            self._collection_due = False
            self.collect_layers(force=True)
