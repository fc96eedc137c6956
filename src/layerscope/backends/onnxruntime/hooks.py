"""Hooks on InferenceSession's public methods, for `record` and `profile`."""

import os
import threading
from collections.abc import Callable
from contextlib import nullcontext
from pathlib import Path
from time import monotonic_ns
from typing import Any

from layerscope.backends.onnxruntime.recipe import Recipe
from layerscope.backends.onnxruntime.watched import WatchedSession
from layerscope.engine.patches import Patches
from layerscope.engine.watching import Watcher
from layerscope.runtime.unwatched import unwatched

Method = Callable[..., Any]

_RUN_METHODS = ("run", "run_with_iobinding", "run_with_ort_values", "run_with_ortvaluevector")


class Hooks:
    def __init__(self, module: Any, watcher: Watcher) -> None:
        self._module, self._watcher = module, watcher
        self._sessions: dict[int, WatchedSession] = {}
        self._loading = threading.RLock()
        self._patches = Patches()
        session_type = module.InferenceSession
        hooks = dict.fromkeys(_RUN_METHODS, self._run) | {
            "__init__": self._init,
            "run_async": self._run_async,
            "end_profiling": self._end_profiling,
            "set_providers": self._set_providers,
        }
        for name, hook in hooks.items():
            if hasattr(session_type, name):
                self._patches.wrap(session_type, name, hook)
        # The engine's events die with the session, and holding on to it would hold its memory.
        self._patches.set(session_type, "__del__", lambda session: self._forget(session))
        watcher.after_fork(self._after_fork)

    def undo(self) -> None:
        self._patches.undo()
        while self._sessions:
            self._watcher.attempt(self._sessions.popitem()[1].close)

    def _after_fork(self) -> None:
        self._loading = threading.RLock()

    def _forget(self, session: Any) -> None:
        if watched := self._sessions.pop(id(session), None):
            self._watcher.attempt(lambda: watched.close(session))

    def _find(self, session: Any) -> WatchedSession | None:
        """What records the session, unless it is our own or the profile has ended."""
        if unwatched.depth or not self._watcher.active:
            return None
        if id(session) not in self._sessions:
            with self._watcher.guard, self._loading:
                if id(session) not in self._sessions:
                    self._sessions[id(session)] = WatchedSession(session, self._watcher)
        return self._sessions.get(id(session))

    def _init(self, original: Callable[..., None]) -> Method:
        def hook(
            session: Any, path_or_bytes: Any, sess_options: Any = None, *more: Any, **named: Any
        ) -> None:
            # Anything else is for the engine to refuse, in its own words.
            is_file = isinstance(path_or_bytes, str | os.PathLike) and os.path.isfile(path_or_bytes)  # noqa: PTH113
            usable = is_file or isinstance(path_or_bytes, bytes)
            usable &= isinstance(sess_options, self._module.SessionOptions | None)
            if unwatched.depth or not self._watcher.active or not usable:
                original(session, path_or_bytes, sess_options, *more, **named)
                return
            model = path_or_bytes if isinstance(path_or_bytes, bytes) else Path(path_or_bytes)
            options = sess_options or self._module.SessionOptions()

            def load() -> Any:
                original(session, path_or_bytes, options, *more, **named)
                return session

            # The program's options are changed for a moment, and its threads may share them.
            with self._loading if sess_options else nullcontext(), unwatched:
                if watched := WatchedSession.load(load, Recipe(model, options, more, named), self._watcher):
                    self._sessions[id(session)] = watched

        return hook

    def _run(self, original: Method) -> Method:
        latest: WatchedSession | None = None

        # The engine has pushed this code out of the caches, so each step of a plain run costs about 0.3 µs.
        def hook(*arguments: Any, **named: Any) -> Any:
            nonlocal latest
            if not ((watched := latest) and watched.session() is arguments[0]):
                watched = latest = self._sessions.get(id(arguments[0]))
            if watched and not (watched.needs_care or watched.window.due):
                return watched.recorder.time_run(original, arguments, named, 0, 0)
            if watched := self._find(arguments[0]):
                return watched.run_with_care(original, arguments[0], arguments[1:], named)
            return original(*arguments, **named)

        return hook

    def _run_async(self, original: Method) -> Method:
        def hook(
            session: Any, output_names: Any, input_feed: Any, callback: Method, *more: Any, **named: Any
        ) -> Any:
            if (watched := self._find(session)) is None:
                return original(session, output_names, input_feed, callback, *more, **named)
            self._watcher.attempt(lambda: watched.give_up_layers("It runs asynchronously"))
            start = monotonic_ns()

            def done(outputs: Any, user_data: Any, error: str) -> Any:
                if not error:
                    watched.recorder.record_inference(start, monotonic_ns(), watched.profiled_by_program)
                return callback(outputs, user_data, error)

            return original(session, output_names, input_feed, done, *more, **named)

        return hook

    def _end_profiling(self, original: Method) -> Method:
        def hook(session: Any) -> Any:
            if (watched := self._find(session)) is None:
                return original(session)
            if not watched.profiled_by_program:
                return ""  # What the engine answers when the program has no profile running.
            path = original(session)
            self._watcher.attempt(lambda: watched.read_programs_profile(path))
            return path

        return hook

    def _set_providers(self, original: Method) -> Method:
        def hook(session: Any, *arguments: Any, **named: Any) -> Any:
            if watched := self._find(session):
                self._watcher.attempt(lambda: watched.give_up_layers("Its providers were changed"))
            return original(session, *arguments, **named)

        return hook
