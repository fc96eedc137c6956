"""Hooks on InferenceSession's public methods, for `record` and `profile`."""

import os
import threading
from functools import cache
from importlib.util import find_spec
from pathlib import Path
from typing import Any

from layerscope.backends.onnxruntime.chain import chain_model
from layerscope.backends.onnxruntime.describe import GraphKnowledge
from layerscope.backends.onnxruntime.executable import OnnxExecutable
from layerscope.backends.onnxruntime.feeds import Feeds
from layerscope.backends.onnxruntime.optimised import optimised_graph
from layerscope.backends.onnxruntime.options import OptionCopies
from layerscope.backends.onnxruntime.run_profiles import RunProfiles
from layerscope.backends.onnxruntime.sessions import CPU, FATAL_ONLY, SessionSetup
from layerscope.backends.onnxruntime.watched import RUN_OPTIONS_POSITION, WatchedSession
from layerscope.engine import Call, ObjectMap, ProfilerCost, Watcher, calibrate, monotonic_ns
from layerscope.formats.models.onnx import read_graph
from layerscope.graph import weight_bytes

_REMOTE = "AzureExecutionProvider"
"""A provider that is in the usual build, but runs no node of an ordinary model."""
MOST_WEIGHT_BYTES = 512 << 20
"""Loading a larger model twice, to learn how the engine optimises it, would delay the program too much."""


class Hooks:
    def __init__(self, module: Any, watcher: Watcher) -> None:
        self._module, self._watcher = module, watcher
        self._options, self._feeds = OptionCopies(module, watcher), Feeds(module, watcher)
        self._profiles = RunProfiles(watcher)
        self._sessions: ObjectMap[WatchedSession] = ObjectMap()
        self._meeting = threading.RLock()
        watcher.after_fork(lambda: setattr(self, "_meeting", threading.RLock()))
        owner = module.InferenceSession
        watcher.hook(owner, "__init__", before=self._read_graphs, after=self._loaded, uses_files=True)
        watcher.hook(owner, "end_profiling", after=self._profile_ended, uses_files=True)
        watcher.hook(owner, "run_async", before=self._time_callback)
        for name in RUN_OPTIONS_POSITION:
            if hasattr(owner, name):
                watcher.time_runs(owner, name, self._find)

    def _find(self, arguments: tuple[Any, ...], named: dict[str, Any]) -> WatchedSession | None:
        if watched := self._sessions.get(id(session := arguments[0])):
            return watched
        # It was loaded before the profile began.
        model = session._model_path or session._model_bytes
        load = Call(id, (session, model, session.get_session_options(), session.get_providers()), {})
        with self._meeting:
            if id(session) not in self._sessions:
                self._watcher.attempt(lambda: self._read_graphs(load))
                self._watcher.attempt(lambda: self._loaded(load))
        return self._sessions.get(id(session))

    def _read_graphs(self, load: Call) -> None:
        """Before the program's session is made, so that two copies of the weights are never in memory."""
        model, options = _model_of(load), load.argument(2, "sess_options")
        # The engine is about to refuse other arguments, in its own words.
        is_valid = model is not None and isinstance(options, self._module.SessionOptions | None)
        if not (model and is_valid and self._watcher.wants_layers and find_spec("onnx")):
            return
        source, optimised = read_graph(model), None
        # A second session on an accelerator could take minutes, or the last of its memory.
        if self._asks_only_for_cpu(load) and (not source or weight_bytes(source) <= MOST_WEIGHT_BYTES):
            copy = self._options.of_session(options)
            copy.log_severity_level, copy.intra_op_num_threads = FATAL_ONLY, 1
            # Falling back to another provider would print to the program's output.
            named = {"disabled_optimizers": load.named.get("disabled_optimizers"), "enable_fallback": False}
            optimised = optimised_graph(
                copy, lambda: self._module.InferenceSession(model, copy, [CPU], **named)
            )
        load.data = GraphKnowledge(source, optimised)

    def _asks_only_for_cpu(self, load: Call) -> bool:
        """The engine ignores a provider that its build lacks."""
        names = [each[0] if isinstance(each, tuple) else each for each in load.argument(3, "providers") or ()]
        others = [each for each in self._module.get_available_providers() if each not in (CPU, _REMOTE)]
        return not any(each in names or not names for each in others)

    def _loaded(self, load: Call) -> None:
        session = load.arguments[0]
        watched = WatchedSession(
            self._watcher, session, _model_of(load), load.data, self._options, self._feeds, self._profiles
        )
        self._sessions.put(session, watched)
        watched.describe(load_ns=load.end_ns - load.start_ns or None)
        if load.data and session.get_providers() == [CPU]:
            has_pool = session.get_session_options().intra_op_num_threads != 1
            watched.describe(profiler_cost=profiler_cost(has_pool))

    def _profile_ended(self, call: Call) -> None:
        if watched := self._sessions.get(id(session := call.arguments[0])):
            watched.read_programs_profile(call.result, session.get_profiling_start_time_ns())

    def _time_callback(self, call: Call) -> None:
        if not (watched := self._find(call.arguments, call.named)) or not (
            callback := call.argument(3, "callback")
        ):
            return
        run = Call(call.function, call.arguments, call.named, monotonic_ns())

        def done(outputs: Any, user_data: Any, error: str) -> Any:
            run.end_ns = monotonic_ns()
            if not error:
                with self._watcher.guard:
                    watched.record_asynchronous(run)
            return callback(outputs, user_data, error)

        call.set_argument(3, "callback", done)


def _model_of(load: Call) -> Path | bytes | None:
    model = load.argument(1, "path_or_bytes")
    if isinstance(model, str | os.PathLike):
        return Path(model).absolute() if Path(model).is_file() else None
    return model if isinstance(model, bytes) else None


@cache
def profiler_cost(has_pool: bool) -> ProfilerCost | None:
    """With a thread pool, each event also holds the pool's statistics, and costs more."""
    model = OnnxExecutable(chain_model(1), SessionSetup(threads=2 if has_pool else 1))
    try:
        return calibrate(model)
    finally:
        model.close()
