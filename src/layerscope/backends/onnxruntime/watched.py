"""Records one session that a program has made for itself.

The engine's profiler can only be on from a session's start until it is ended, once. So the first window of
layer detail uses the program's own session, and each later one a copy that takes the program's runs.
"""

import importlib.util
import weakref
from collections.abc import Callable
from dataclasses import replace
from pathlib import Path
from time import monotonic_ns
from typing import Any, Self

import numpy as np

from layerscope.backends.hashing import hash_later
from layerscope.backends.onnxruntime.describe import GraphKnowledge
from layerscope.backends.onnxruntime.graph import read_graph
from layerscope.backends.onnxruntime.layer_log import MOST_EVENTS, LayerLog
from layerscope.backends.onnxruntime.profiling import ProfileFile, open_profiling
from layerscope.backends.onnxruntime.recipe import Recipe
from layerscope.backends.onnxruntime.sessions import CPU, default_threads, engine, provider_notes
from layerscope.engine.schedule import LayerSchedule
from layerscope.engine.watching import Watcher
from layerscope.formats.profiles.onnxruntime.events import RESOLUTION_NS
from layerscope.records.network import Network, Tensor
from layerscope.runtime.model_files import named_after
from layerscope.runtime.unwatched import unwatched

_LARGEST_PROGRAMS_PROFILE = 200 << 20
_STATEFUL = ("Random", "Multinomial", "Bernoulli")


class WatchedSession:
    def __init__(
        self, session: Any, watcher: Watcher, recipe: Recipe | None = None, file: ProfileFile | None = None
    ) -> None:
        """There is no `recipe` for a session that was made before the profile began."""
        self._watcher, self._recipe = watcher, recipe
        self.session: Callable[[], Any] = weakref.ref(session)
        self._file = file
        """Set while a profiler of ours is on, in the program's session or in `_copy`."""
        self._copy: Any = None
        self._can_copy = False
        self._has_run = False
        self.profiled_by_program: bool = session.get_session_options().enable_profiling
        self.needs_care = True
        """Whether runs outside a window still go through `run_with_care`."""
        self.recorder = watcher.add_network(_describe(session, recipe))
        self._layers = LayerLog(self.recorder, watcher)
        hash_later(watcher, self.recorder)
        if recipe and watcher.window.runs:
            self._learn_graphs(session, recipe)
        self.window = watcher.add_window(
            start=self._start, stop=self._stop, forked=self._forked, limits=self._limits()
        )

    @classmethod
    def load(cls, load: Callable[[], Any], recipe: Recipe, watcher: Watcher) -> Self | None:
        """Make the program's session. Only the engine's own errors get out."""
        with watcher.guard:
            if watcher.window.runs and _can_read_graphs() and recipe.asks_only_for_cpu:
                _ = recipe.optimised_graph  # Now, so that two sessions' weights are never in memory at once.
        began, file, session = monotonic_ns(), None, None
        if watcher.window.runs and not recipe.options.enable_profiling:
            try:
                session, file = open_profiling(recipe.options, load)
            except OSError as error:
                watcher.note(f"There is no layer detail, for want of a temporary file: {error}")
        session = session or load()
        load_ns = monotonic_ns() - began
        with watcher.guard:
            if file:
                shown = session.get_session_options()
                shown.enable_profiling, shown.profile_file_prefix = False, recipe.options.profile_file_prefix
            watched = cls(session, watcher, recipe, file)
            watched.recorder.describe(load_ns=load_ns)
            return watched
        # The guard caught a fault of ours, so nobody would ever turn the profiler off.
        if file:
            session.end_profiling()
        return None

    def run_with_care(self, run: Callable[..., Any], session: Any, arguments: Any, named: Any) -> Any:
        """A run that is the first, or may be under a profiler."""
        if not self._has_run:
            self._has_run, self.needs_care = True, self.profiled_by_program
            self._watcher.attempt(lambda: self._note_inputs(*arguments, *named.values()))
        # An IO binding belongs to the program's own session, so a copy cannot take that run.
        needs_copy = self._copy or (self._can_copy and not self._file)
        if not (self.window.due and (run.__name__ == "run" or not needs_copy) and self.window.enter()):
            return self._timed(run, session, arguments, named, profiled=self.profiled_by_program)
        try:
            if not self._file:
                self.window.close()  # In a forked child, after the parent's window.
            elif self._copy and not self._layers.runs:
                run(self._copy, *arguments, **named)  # A new session's first run is cold.
            return self._timed(run, self._copy or session, arguments, named, profiled=bool(self._file))
        finally:
            self.window.leave()

    def read_programs_profile(self, path: str) -> None:
        """The program has ended a profile of its own. The file stays as it is."""
        self.profiled_by_program, self.needs_care = False, not self._has_run
        if path and self._watcher.window.runs and Path(path).stat().st_size <= _LARGEST_PROGRAMS_PROFILE:
            self._layers.read_later(ProfileFile(self.session(), Path(path)))

    def give_up_layers(self, reason: str) -> None:
        if self._file or self._can_copy:
            self._can_copy = False
            self._end_profiler()
            self._note(f"{reason}, so from then on only whole inferences are timed.")

    def close(self, dying_session: Any = None) -> None:
        """Weak references to a session may be dead by the time of its `__del__`, which passes it in."""
        session = dying_session or self.session()
        self.session = lambda: session
        self._end_profiler()
        self.session = lambda: None
        self._watcher.later(self.recorder.close)

    def _timed(
        self, run: Callable[..., Any], session: Any, arguments: Any, named: Any, *, profiled: bool
    ) -> Any:
        start = monotonic_ns()
        outputs = run(session, *arguments, **named)
        end = monotonic_ns()
        number = self.recorder.record_inference(start, end, profiled)
        if profiled:
            self._layers.add_run(start, end, number)
        return outputs

    def _learn_graphs(self, session: Any, recipe: Recipe) -> None:
        """Done at load, where a pause does least harm."""
        if not _can_read_graphs():
            self._note("Install the onnx package to see layers under the model's own names.")
            return
        source, optimised = read_graph(recipe.model), None
        # A second session on an accelerator could take minutes, or the last of its memory.
        if session.get_providers() == [CPU]:
            optimised = recipe.optimised_graph
            self.recorder.describe(profiler_cost=recipe.profiler_cost())
        self._layers.knowledge = GraphKnowledge(source, optimised)
        ops = [node.op for node in source.walk()] if source else []
        self._layers.nodes = len(ops)
        if self._file and self._watcher.window.period:
            self._can_copy = bool(ops) and not any(op.startswith(_STATEFUL) for op in ops)
            if not self._can_copy:
                self._note("A copy of this model might give other results, so its layers are sampled once.")

    def _limits(self) -> LayerSchedule:
        asked = self._watcher.window
        return replace(
            asked,
            runs=min(asked.runs, max(MOST_EVENTS // (self._layers.nodes or 1), 1)) if self._file else 0,
            period=asked.period if self._can_copy else None,
        )

    def _start(self) -> None:
        if not self._file and self._can_copy and self._recipe:
            self._copy, self._file = self._recipe.open_profiling_copy()

    def _stop(self) -> None:
        file, session = self._file, self._copy or self.session()
        self._file = self._copy = None
        if file and session:
            with unwatched, self._layers.slowing_runs(self._layers.runs):
                session.end_profiling()
            self._layers.read_later(file)

    def _end_profiler(self) -> None:
        self.window.finish()
        if not self.window.is_open:
            self._stop()  # A session that never ran has had its profiler on since it was made.

    def _forked(self) -> None:
        self._layers.runs = []
        if self._file:
            self._file.separate_from_parent()

    def _note_inputs(self, *arguments: Any) -> None:
        feed = next((each for each in arguments if isinstance(each, dict)), {})
        arrays = ((name, value) for name, value in feed.items() if isinstance(value, np.ndarray))
        self.recorder.describe(
            inputs=tuple(Tensor(name=n, dtype=str(a.dtype), shape=a.shape) for n, a in arrays)
        )

    def _note(self, text: str) -> None:
        self.recorder.describe(notes=(*self.recorder.network.notes, text))


def _can_read_graphs() -> bool:
    return importlib.util.find_spec("onnx") is not None


def _describe(session: Any, recipe: Recipe | None) -> Network:
    model = recipe.model if recipe else getattr(session, "_model_path", None)
    options, notes = session.get_session_options(), []
    if not recipe:
        notes.append("It was loaded before the profile began, so only whole inferences are timed.")
    elif options.enable_profiling:
        notes.append(
            "The program runs the engine's profiler itself: layers are read if it ends that profile."
        )
    network = Network(
        name=session.get_modelmeta().graph_name or "model",
        engine="onnxruntime",
        engine_version=engine().__version__,
        threads=options.intra_op_num_threads or default_threads(),
        resolution_ns=RESOLUTION_NS,
        notes=(*notes, *provider_notes(session.get_providers())),
    )
    return named_after(network, Path(model)) if isinstance(model, str | Path) else network
