"""Records the runs of one model that a program has loaded for itself."""

import threading
import weakref
from collections.abc import Callable, Hashable, Iterator, Mapping, Sequence
from contextlib import contextmanager, nullcontext
from dataclasses import dataclass
from pathlib import Path
from time import thread_time
from typing import Any

from msgspec.structs import replace
from numpy.typing import NDArray

from layerscope.engine.replay import ReplayRequests
from layerscope.engine.schedule import DecodeSteps, FirstRuns, RandomRuns
from layerscope.engine.watching import Arguments, Call, Function, Named, Watcher
from layerscope.platforms.clock import monotonic_ns
from layerscope.recorder.core import core
from layerscope.records.generation import Activity
from layerscope.records.network import Averages, Network, Tensor
from layerscope.records.tables import NO_INFERENCE, Table
from layerscope.runtime.generation import Step, record_step
from layerscope.runtime.inputs import MOST_SHAPES
from layerscope.runtime.model_files import file_sha256
from layerscope.runtime.unwatched import unwatched
from layerscope.service.network_log import NO_SHAPE, ShapeTag
from layerscope.unmocked import unmocked

_MOST_CACHED_SHAPES = 4096
_PREFILL_GAP = 10
"""Prefills are profiled rarely: they are few, and a profiled one gives no time to first token."""
_MOST_ROWS_READ_AT_ONCE = 100
"""This many rows take about a millisecond to read, which is less than handing the GIL to another thread would
cost.
"""
_SECONDS_PER_LAYER_CALL = 15e-6
"""An upper estimate of what an engine's profiler adds inside a run.

Measuring it would need an identical unprofiled run.
"""


@dataclass(slots=True)
class _Shape:
    tag: ShapeTag
    chooser: RandomRuns | FirstRuns


class WatchedModel:
    """Subclass it, and pass the program's calls to `run`.

    For each run that is chosen, the kit calls `start_profiler`, the program's function, `stop_profiler` and
    `read_layers`. An error in a method of yours is reported, and ends the model's layer profiling.
    """

    reads_in_background = False
    """Whether `read_layers` may be called later, on another thread, where it delays no request.

    Leave it off for an engine that holds the GIL while it runs.
    """
    scope_name: str | None = None
    """A scope to put around slow profiler work, which is then not the self time of the program's scopes."""
    _replays: ReplayRequests | None

    def __init__(self, watcher: Watcher, network: Network) -> None:
        self.watcher, self._process = watcher, watcher._process
        self._log = self._process.add_network(network)
        self._has_failed, self._last_rows = False, 0
        self._start_afresh()
        self._process.models.add(self)
        weakref.finalize(self, self._log.close).atexit = False
        if network.model_path and not network.model_sha256:
            watcher.later(self._add_hash)

    def describe_inputs(self, arguments: Arguments, named: Named) -> tuple[Tensor, ...]:
        """The inputs of a call. This is asked only when `shape_key` gives something new."""
        return ()

    def shape_key(self, arguments: Arguments, named: Named) -> Hashable:
        """Anything that differs when the inputs' shapes do. It is asked for every run, so keep it cheap."""
        return self.describe_inputs(arguments, named)

    def start_profiler(self, call: Call) -> bool:
        """Turn the engine's profiler on for this call, or return False to leave it a plain run."""
        return False

    def stop_profiler(self, call: Call) -> None:
        """Called even if the program's call has raised an error."""

    def read_layers(self, call: Call) -> Table | None:
        """The layer calls of a run that has succeeded. First `describe` any layers that are new."""
        return None

    @property
    def network(self) -> Network:
        return self._log.network

    def describe(self, **changes: Any) -> None:
        """Change fields of the network. Layers may only be appended."""
        self._log.describe(**changes)

    def add_note(self, text: str) -> None:
        self._log.add_note(text)

    def run(self, function: Function, arguments: Arguments, named: Named) -> Any:
        """Make one of the program's calls, and record it as an inference."""
        try:
            shape = self._shapes[self.shape_key(arguments, named)]
        except Exception:
            shape = self._find_shape(arguments, named)
        chooser = shape.chooser
        chooser.countdown -= 1
        if chooser.countdown >= 0 or not self._chooses(chooser):
            return self._log.time_run(function, arguments, named, shape.tag)
        call, began = Call(function, arguments, named), thread_time()
        if not self._step(self.start_profiler, call):
            return self._log.time_run(function, arguments, named, shape.tag)
        seconds = thread_time() - began
        try:
            return call.make()
        finally:
            with self.watcher.guard:
                self._finish(call, shape, seconds)

    def run_step(
        self,
        call: Call,
        step: Step,
        complete: Callable[[Call, Step], object],
        *,
        may_profile: bool = True,
        is_slowed: bool = False,
    ) -> Any:
        """Like `run`, for a forward pass of a language model. `complete` adds what its result shows.

        `is_slowed` marks a pass under a profiler of the program's own.
        """
        guard, generating, shape, is_profiled = self.watcher.guard, self.watcher.generating, None, False
        began_ns, began = monotonic_ns(), thread_time()
        with guard:
            generating._begin(step)
            call.step, shape = step, self._shape_of_step(call, step)
            shape.chooser.countdown -= may_profile
            if may_profile and shape.chooser.countdown < 0 and self._chooses(shape.chooser):
                is_profiled = self._step(self.start_profiler, call)
        seconds = thread_time() - began
        try:
            return call.make()
        finally:
            with guard:
                number = NO_INFERENCE
                if shape and is_profiled:
                    number = self._finish(call, shape, seconds)
                    generating.spend(Activity.LAYERSCOPE, began_ns, call.start_ns)
                elif shape and call.end_ns:
                    number = self._log.record_inference(call.start_ns, call.end_ns, is_slowed, shape.tag)
                if call.end_ns:
                    complete(call, step)
                    record_step(self._log, step, call.start_ns, call.end_ns, number)
                    generating._end(self._log)
                    if is_profiled:
                        generating.spend(Activity.LAYERSCOPE, call.end_ns, end_ns := monotonic_ns())
                        if step.request:
                            step.request.sampling_began_ns = end_ns

    def record(self, call: Call, *, profiled: bool = False) -> int:
        """Record a run that did not go through `run`, such as an asynchronous one, and return its number."""
        tag = self._find_shape(call.arguments, call.named).tag
        return self._log.record_inference(call.start_ns, call.end_ns, profiled, tag)

    def is_chosen(self, call: Call) -> bool:
        """Whether to take layer times from a run that does not go through `run`. Ask once for each."""
        chooser = self._find_shape(call.arguments, call.named).chooser
        chooser.countdown -= 1
        return chooser.countdown < 0 and self._chooses(chooser)

    def add_layers(self, executions: Table, numbers: Sequence[int]) -> None:
        """The `inference` column holds positions in `numbers`, which `record` gave, or -1 for none."""
        self._log.record_layers(executions, numbers)

    def add_averages(self, averages: Averages, inputs: tuple[Tensor, ...] | None) -> None:
        """Layer times over all runs so far. `inputs` is None if their shapes varied."""
        shape = self._log.tag_shape(inputs) if inputs else NO_SHAPE
        self._log.record_layers(replace(averages, shape=shape.id), ())

    def replay_later(
        self,
        call: Call,
        model: Path | bytes,
        copy_inputs: Callable[[], Mapping[str, NDArray[Any]]],
        options: Mapping[str, str] | None = None,
    ) -> None:
        """For an engine that cannot profile the program's own runs: call this from `start_profiler`.

        When the profile has ended, `layerscope run` measures the model on a copy of these inputs.
        """
        if (tag := self._find_shape(call.arguments, call.named).tag) == NO_SHAPE:
            return  # The inputs cannot be read, so the engine is about to refuse the call.
        if not self._replays:
            self._replays = ReplayRequests(self._process, self._log, model, options or {})
        self._replays.add(tag, copy_inputs)

    def _start_afresh(self) -> None:
        """Also called in a forked child, whose runs make a network of their own."""
        self._shapes: dict[Hashable, _Shape] = {}
        self._seen_once: set[Hashable] = set()
        self._choosers: dict[Hashable, tuple[int, RandomRuns | FirstRuns]] = {}
        self._step_tags: dict[tuple[int, int], ShapeTag] = {}
        self._step_choosers: dict[Hashable, DecodeSteps] = {}
        self._reading = threading.Lock()
        self._replays = None

    def _find_shape(self, arguments: Arguments, named: Named) -> _Shape:
        try:
            if shape := self._shapes.get(key := self.shape_key(arguments, named)):
                return shape
            inputs = self.describe_inputs(arguments, named)
        except Exception:  # The arguments are the program's, and the engine is about to refuse them.
            key, inputs = None, ()
        with self.watcher.guard:
            if inputs and not self.network.inputs:
                self.describe(inputs=inputs)
            tag = self._log.tag_shape(inputs) if inputs else NO_SHAPE
            shape = _Shape(tag, self._chooser(tag, repeats=key in self._seen_once))
            # A shape is cached when it comes again, since a language model has a new one at every step.
            if key in self._seen_once and len(self._shapes) < _MOST_CACHED_SHAPES:
                self._shapes[key] = shape
            if len(self._seen_once) >= _MOST_CACHED_SHAPES:
                self._seen_once.clear()
            self._seen_once.add(key)
            return shape
        return _Shape(NO_SHAPE, self._chooser(NO_SHAPE, repeats=False))

    def _shape_of_step(self, call: Call, step: Step) -> _Shape:
        """A pass with an empty cache may be a plain inference, so it keeps its real input shapes."""
        if not step.past and (shape := self._find_shape(call.arguments, call.named)).tag != NO_SHAPE:
            if self._step_choosers and isinstance(shape.chooser, RandomRuns):
                shape.chooser.shortest_gap = _PREFILL_GAP
            return shape
        if not (tag := self._step_tags.get((step.sequences, step.length))):
            tag = self._log.tag_shape(step.inputs)
            if len(self._step_tags) < _MOST_CACHED_SHAPES:
                self._step_tags[step.sequences, step.length] = tag
        if not step.past or not self._process.schedule.is_random:
            return _Shape(tag, self._chooser(tag, repeats=False))
        key = step.sequences.bit_length(), step.length.bit_length()
        chooser = self._step_choosers.get(key) or self._step_choosers.setdefault(
            key, DecodeSteps(self._process.budget)
        )
        chooser.see_context(step.context)
        return _Shape(tag, chooser)

    def _chooser(self, tag: ShapeTag, *, repeats: bool) -> RandomRuns | FirstRuns:
        """Return the run chooser for a shape.

        Shapes within a factor of two in size share one, unless a report shows them separately.
        """
        schedule, choosers = self._process.schedule, self._choosers
        key: Hashable = tag.size.bit_length() if schedule.is_random else None
        if schedule.is_random and repeats and tag.id <= MOST_SHAPES and choosers.get(key, (0,))[0] != tag.id:
            key = tag
        if key not in choosers:
            choosers[key] = (
                tag.id,
                RandomRuns(self._process.budget) if schedule.is_random else FirstRuns(schedule),
            )
        return choosers[key][1]

    def _chooses(self, chooser: RandomRuns | FirstRuns) -> bool:
        return not (self._has_failed or self._log.paused) and chooser.choose()

    def _step(self, method: Callable[[Call], Any], call: Call) -> Any:
        slow_work = self._slow_work() if self.scope_name else nullcontext()
        with self.watcher.guard, unwatched, unmocked(), slow_work:
            return method(call)
        self._has_failed = True
        return None

    @contextmanager
    def _slow_work(self) -> Iterator[None]:
        with core.scope(self.scope_name or ""), self._process.own_work():
            yield

    def _finish(self, call: Call, shape: _Shape, seconds: float) -> int:
        """Returns the run's number."""
        began = thread_time()
        self._step(self.stop_profiler, call)
        if not call.end_ns:
            shape.chooser.countdown = 0  # The run has failed, so the next one takes its place.
            return NO_INFERENCE
        number = self._log.record_inference(call.start_ns, call.end_ns, True, shape.tag)
        # Only the times and the backend's data are kept, so that the program's tensors can be freed.
        kept = Call(id, (), {}, call.start_ns, call.end_ns, data=call.data, step=call.step)
        seconds += thread_time() - began

        def read() -> None:
            began = thread_time()
            with self._reading, self._process.own_work():
                executions = self._step(self.read_layers, kept)
                rows = 0 if executions is None or number == NO_INFERENCE else len(executions)
                if rows:
                    executions["inference"] = 0
                    self.add_layers(executions, [number])
            self._last_rows = rows
            self._process.budget.rows += rows
            cost = seconds + thread_time() - began + rows * _SECONDS_PER_LAYER_CALL
            shape.chooser.charge(cost)
            if isinstance(shape.chooser, DecodeSteps):
                shape.chooser.see_cost(cost, (kept.end_ns - kept.start_ns) / 1e9)

        is_long = self._last_rows > _MOST_ROWS_READ_AT_ONCE
        self.watcher.later(read) if self.reads_in_background and is_long else read()
        return number

    def _add_hash(self) -> None:
        # The program may have removed the file once it was loaded.
        if (path := Path(self.network.model_path or "")).is_file():
            self.describe(model_sha256=file_sha256(path))
