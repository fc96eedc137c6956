"""Hooks on OpenVINO's Python classes, through which a program's own inferences are recorded."""

import os
import weakref
from collections.abc import Callable
from contextlib import suppress
from pathlib import Path
from time import monotonic_ns
from typing import Any

from layerscope.backends.openvino.engine import PROFILING
from layerscope.backends.openvino.watched_model import Origin, WatchedModel
from layerscope.engine.patches import Patches
from layerscope.engine.watching import Watcher
from layerscope.runtime.unwatched import unwatched

Function = Callable[..., Any]


def watch_module(openvino: Any, watcher: Watcher) -> Callable[[], None]:
    hooks, patches = _Hooks(openvino, watcher), Patches()
    after = hooks.after
    patches.wrap(openvino.Core, "read_model", after(hooks.model_read))
    patches.wrap(openvino.Core, "compile_model", hooks.compiling)
    patches.wrap(openvino.CompiledModel, "create_infer_request", after(hooks.request_made))
    patches.wrap(openvino.InferRequest, "get_compiled_model", after(hooks.model_fetched))
    patches.wrap(openvino.InferRequest, "infer", hooks.inferring)
    patches.wrap(openvino.InferRequest, "start_async", hooks.starting)
    patches.wrap(openvino.InferRequest, "wait", after(hooks.waited))
    patches.wrap(openvino.InferRequest, "wait_for", after(hooks.waited))
    patches.wrap(openvino.AsyncInferQueue, "__init__", after(hooks.queue_made))
    patches.wrap(openvino.AsyncInferQueue, "__getitem__", after(hooks.model_fetched))
    patches.wrap(openvino.AsyncInferQueue, "start_async", hooks.starting)
    patches.wrap(openvino.AsyncInferQueue, "wait_all", after(hooks.waited))
    return patches.undo


class _Hooks:
    def __init__(self, openvino: Any, watcher: Watcher) -> None:
        self._openvino, self._watcher = openvino, watcher
        # By each model's unique name, since OpenVINO wraps and unwraps the objects.
        self._paths: dict[str, Path] = {}
        # By compiled model, request or queue.
        self._models: weakref.WeakKeyDictionary[Any, WatchedModel] = weakref.WeakKeyDictionary()
        # When each asynchronous run began, by request or queue and by the place in that queue.
        self._started: weakref.WeakKeyDictionary[Any, dict[int | None, int]] = weakref.WeakKeyDictionary()

    @property
    def _on(self) -> bool:
        return self._watcher.active and not unwatched.depth

    def after(self, tell: Function) -> Callable[[Function], Function]:
        """A hook that tells of a call's owner, result and first argument."""

        def wrap(original: Function) -> Function:
            def hook(owner: Any, /, *args: Any, **kwargs: Any) -> Any:
                result = original(owner, *args, **kwargs)
                if self._on:
                    with self._watcher.guard:
                        tell(owner, result, args[0] if args else kwargs.get("model"))
                return result

            return hook

        return wrap

    def model_read(self, core: Any, model: Any, source: Any) -> None:
        if isinstance(source, str | os.PathLike):
            self._paths[model.get_name()] = Path(source).absolute()

    def request_made(self, compiled: Any, request: Any, _: Any) -> None:
        self._models[request] = self._model_of(compiled)

    def queue_made(self, queue: Any, _: None, compiled: Any) -> None:
        self._models[queue] = self._model_of(compiled)

    def model_fetched(self, owner: Any, wrapper: Any, _: Any) -> None:
        """OpenVINO makes a new Python object each time that it hands the same thing out."""
        if model := self._models.get(owner):
            self._models[wrapper] = model

    def compiling(self, original: Function) -> Function:
        def compile_model(
            core: Any, model: Any, device_name: Any = None, config: Any = None, **more: Any
        ) -> Any:
            if not self._on:
                return original(core, model, device_name, config, **more)
            start, given = monotonic_ns(), model
            with self._watcher.guard:
                properties = {key() if callable(key) else key: value for key, value in (config or {}).items()}
                if self._watcher.window.runs and _suits_profiler(core, device_name, properties):
                    config = {**(config or {}), PROFILING: True}
                    model = _read_first(core, model, properties)
            compiled = original(core, model, device_name, config, **more)
            load_ns = monotonic_ns() - start
            with self._watcher.guard:
                origin = self._origin(given, model, load_ns)
                self._models[compiled] = WatchedModel(self._openvino, self._watcher, compiled, origin)
            return compiled

        return compile_model

    def inferring(self, original: Function) -> Function:
        def infer(request: Any, /, *args: Any, **kwargs: Any) -> Any:
            model = None
            if self._on:
                with self._watcher.guard:
                    model = self._model_of(request)
            if model is None:
                return original(request, *args, **kwargs)
            return model.run(request, lambda: original(request, *args, **kwargs))

        return infer

    def starting(self, original: Function) -> Function:
        def start_async(owner: Any, /, *args: Any, **kwargs: Any) -> Any:
            if not self._on:
                return original(owner, *args, **kwargs)
            # This waits for a free request, as the call itself is about to.
            place = owner.get_idle_request_id() if isinstance(owner, self._openvino.AsyncInferQueue) else None
            with self._watcher.guard:
                self._finished(owner, place)
            start = monotonic_ns()
            result = original(owner, *args, **kwargs)
            with self._watcher.guard:
                self._model_of(owner).give_up_layers()
                self._started.setdefault(owner, {})[place] = start
            return result

        return start_async

    def waited(self, owner: Any, done: bool | None, _: Any) -> None:
        if done is not False:
            for place in list(self._started.get(owner, ())):
                self._finished(owner, place)

    def _finished(self, owner: Any, place: int | None) -> None:
        if (start := self._started.get(owner, {}).pop(place, None)) is not None:
            # The request times itself, so it does not matter how late the program comes to wait.
            milliseconds = (owner if place is None else owner[place]).latency
            if milliseconds > 0:
                self._model_of(owner).record(start, start + round(milliseconds * 1e6))

    def _origin(self, given: Any, model: Any, load_ns: int) -> Origin:
        path = Path(given).absolute() if isinstance(given, str | os.PathLike) else None
        if not hasattr(model, "get_ordered_ops"):
            return Origin(path=path, load_ns=load_ns)
        return Origin(path=path or self._paths.get(model.get_name()), model=model, load_ns=load_ns)

    def _model_of(self, owner: Any) -> WatchedModel:
        if (model := self._models.get(owner)) is None:
            request = owner[0] if isinstance(owner, self._openvino.AsyncInferQueue) else owner
            compiled = request.get_compiled_model() if hasattr(request, "get_compiled_model") else owner
            model = self._models[owner] = WatchedModel(self._openvino, self._watcher, compiled, None)
        return model


def _suits_profiler(core: Any, device: str | None, config: dict[str, Any]) -> bool:
    """Its means can be read only on the CPU and with one stream. A program's own choice stands."""
    if PROFILING in config or (device != "CPU" and core.available_devices != ["CPU"]):
        return False
    hint = config.get("PERFORMANCE_HINT") or core.get_property("CPU", "PERFORMANCE_HINT")
    return "THROUGHPUT" not in str(hint) and str(config.get("NUM_STREAMS", 1)) == "1"


def _read_first(core: Any, model: Any, config: dict[str, Any]) -> Any:
    """Each reading of a .tflite file makes up new names, so we need the very one that is compiled."""
    is_litert = isinstance(model, str | os.PathLike) and Path(model).suffix.lower() == ".tflite"
    # With a cache, compiling a path does not read the model at all.
    if is_litert and not (config.get("CACHE_DIR") or core.get_property("CACHE_DIR")):
        with suppress(Exception):  # The program gets the error from its own call.
            return core.read_model(model)
    return model
