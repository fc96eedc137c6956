"""Records one session that a program has made for itself. Every run is made on that very session."""

import threading
from collections.abc import Mapping
from pathlib import Path
from typing import Any

import numpy as np

from layerscope.backends.onnxruntime import per_run
from layerscope.backends.onnxruntime.decoders import DecoderLayout, StepReader
from layerscope.backends.onnxruntime.describe import GraphKnowledge
from layerscope.backends.onnxruntime.feeds import Feeds, feed_of
from layerscope.backends.onnxruntime.options import OptionCopies
from layerscope.backends.onnxruntime.profiling import (
    LARGEST_PROFILE_BYTES,
    MOST_PROFILED_RUNS,
    ProfileReader,
    inference_numbers,
    update_network,
)
from layerscope.backends.onnxruntime.run_profiles import RunProfiles
from layerscope.backends.onnxruntime.sessions import CPU, LEVELS, describe_session
from layerscope.engine import (
    Call,
    Step,
    Table,
    WatchedModel,
    Watcher,
    from_high_resolution_clock,
    named_after,
)
from layerscope.formats.profiles.onnxruntime.events import ParsedProfile
from layerscope.graph import Tensor

RUN_OPTIONS_POSITION = {
    "run": 3,
    "run_with_ort_values": 3,
    "run_with_iobinding": 2,
    "run_with_ortvaluevector": 1,
}


class WatchedSession(WatchedModel):
    reads_in_background = True

    def __init__(
        self,
        watcher: Watcher,
        session: Any,
        model: Path | bytes | None,
        knowledge: GraphKnowledge | None,
        options: OptionCopies,
        feeds: Feeds,
        profiles: RunProfiles,
    ) -> None:
        network = describe_session(session)
        super().__init__(watcher, named_after(network, model) if isinstance(model, Path) else network)
        self._model, self._options, self._feeds, self._profiles = model, options, feeds, profiles
        self._reader = ProfileReader(knowledge or GraphKnowledge(None, None))
        self._programs_runs: list[tuple[int, int, int, int]] = []
        """Thread, start, end and number of each run under the program's own profiler."""
        self._no_per_run = per_run.why_unavailable() if watcher.wants_layers else None
        if watcher.wants_layers and not knowledge:
            self.add_note("Install the onnx package to see layers under the model's own names.")
        self._is_programs_profiler_on = session.get_session_options().enable_profiling
        if layout := DecoderLayout.of(session):
            self._steps = StepReader(layout)
            self.run = self._run_decoder  # type: ignore[method-assign]
        self._run_after_programs_profiler = self.run
        if self._is_programs_profiler_on:
            self.add_note(
                "The program runs the engine's profiler itself: layers are read if it ends that profile."
            )
            self.run = self._run_under_programs_profiler  # type: ignore[method-assign]
        self.shape_key = feeds.key  # type: ignore[method-assign]

    def describe_inputs(self, arguments: tuple[Any, ...], named: dict[str, Any]) -> tuple[Tensor, ...]:
        return self._feeds.describe(arguments, named)

    def start_profiler(self, call: Call) -> bool:
        if self._no_per_run:
            self._replay(call)
            return False
        position = RUN_OPTIONS_POSITION[call.function.__name__]
        if (options := self._options.of_run(call.argument(position, "run_options"))) is None:
            self.add_note("Runs with RunOptions that were made before the profile began have no layer times.")
            return False
        call.data = self._profiles.new_prefix()
        per_run.enable_profiling(options, call.data)
        call.set_argument(position, "run_options", options)
        return True

    def stop_profiler(self, call: Call) -> None:
        if not call.end_ns:
            self._profiles.discard(call.data)

    def read_layers(self, call: Call) -> Table | None:
        with self._profiles.take(call.data) as path:
            # A run's profile counts its time from the start of the call.
            if not path or not (profile := self._read(path, call.start_ns, call.step)):
                return None
        return profile.executions

    def record_asynchronous(self, call: Call) -> None:
        self.record(call, profiled=self._is_programs_profiler_on)
        if self.watcher.wants_layers:
            self.add_note("Asynchronous runs are timed, but give no layer times.")

    def read_programs_profile(self, path: str, origin_ns: int) -> None:
        """The program has ended a profile of its own. The file stays as it is."""
        if self._is_programs_profiler_on:
            self._is_programs_profiler_on = False
            self.run = self._run_after_programs_profiler  # type: ignore[method-assign]
        runs, self._programs_runs = self._programs_runs, []
        if not (path and runs and self.watcher.wants_layers):
            return
        # At once, since the program may be about to move or remove the file.
        if profile := self._read(Path(path), from_high_resolution_clock(origin_ns)):
            self.add_layers(
                profile.executions[profile.executions["inference"] >= 0], inference_numbers(profile, runs)
            )

    def _run_decoder(self, function: Any, arguments: tuple[Any, ...], named: dict[str, Any]) -> Any:
        step = None
        with self.watcher.guard:
            if isinstance(feed := feed_of(arguments, named), Mapping):
                step = self._steps.before(feed)
            elif feed is not None:
                step = self._steps.before(self._feeds.bound_values(feed), is_bound=True)
        if not step:
            return super().run(function, arguments, named)
        return self.run_step(Call(function, arguments, named), step, self._steps.after)

    def _run_under_programs_profiler(
        self, function: Any, arguments: tuple[Any, ...], named: dict[str, Any]
    ) -> Any:
        call = Call(function, arguments, named)
        call.make()
        with self.watcher.guard:
            number = self.record(call, profiled=True)
            if len(self._programs_runs) < MOST_PROFILED_RUNS:
                self._programs_runs.append((threading.get_native_id(), call.start_ns, call.end_ns, number))
        return call.result

    def _read(self, path: Path, origin_ns: int, step: Step | None = None) -> ParsedProfile | None:
        if path.stat().st_size > LARGEST_PROFILE_BYTES:
            self.add_note("A profile of over 200 MB was too large to read while the program ran.")
            return None
        profile, known = self._reader.read(path, origin_ns, self.network, step.context if step else None)
        update_network(self, known)
        return profile

    def _replay(self, call: Call) -> None:
        session, feed = call.arguments[0], feed_of(call.arguments, call.named)
        self.add_note(
            f"ONNX Runtime {self.network.engine_version} cannot profile single runs: {self._no_per_run}."
        )
        is_plain = isinstance(feed, Mapping) and all(isinstance(each, np.ndarray) for each in feed.values())
        if self._model and is_plain and session.get_providers() == [CPU]:
            level = session.get_session_options().graph_optimization_level.name
            options = {"optimization": next(ours for ours, theirs in LEVELS.items() if theirs == level)}
            self.replay_later(
                call, self._model, lambda: {name: each.copy() for name, each in feed.items()}, options
            )
