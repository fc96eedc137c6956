"""Hooks on OpenVINO's Python classes, through which a program's own inferences are recorded."""

import os
from contextlib import suppress
from pathlib import Path
from typing import Any

from layerscope.backends.openvino.engine import PROFILING
from layerscope.backends.openvino.origin import Origin, Origins
from layerscope.backends.openvino.watched_model import WatchedCompiledModel
from layerscope.engine import Call, ObjectMap, Watcher


class Hooks:
    def __init__(self, openvino: Any, watcher: Watcher) -> None:
        self._openvino, self._watcher = openvino, watcher
        self._origins = Origins()
        # By compiled model, request or queue.
        self._models = ObjectMap[WatchedCompiledModel]()
        # When each asynchronous run began, by request or queue and by the place in that queue.
        self._started = ObjectMap[dict[int | None, int]]()
        request, queue = openvino.InferRequest, openvino.AsyncInferQueue
        watcher.hook(openvino.Core, "read_model", after=self._origins.model_read, uses_files=True)
        watcher.hook(openvino.Core, "add_extension", after=self._origins.extension_added)
        watcher.hook(
            openvino.Core,
            "compile_model",
            before=self._choose_how_to_profile,
            after=self._compiled,
            uses_files=True,
        )
        watcher.hook(openvino.CompiledModel, "create_infer_request", after=self._handed_out)
        watcher.hook(request, "get_compiled_model", after=self._handed_out)
        watcher.hook(queue, "__getitem__", after=self._handed_out)
        watcher.hook(queue, "__init__", after=self._queue_made)
        watcher.time_runs(request, "infer", lambda arguments, named: self._model_of(arguments[0]))
        for owner in (request, queue):
            watcher.hook(owner, "start_async", before=self._starting, after=self._has_started)
        for owner, name in ((request, "wait"), (request, "wait_for"), (queue, "wait_all")):
            watcher.hook(owner, name, after=self._waited)

    def _choose_how_to_profile(self, call: Call) -> None:
        """The counters cannot be switched off again, which leaves no plain latency. So a replay is better."""
        core, model, config = call.arguments[0], call.argument(1, "model"), call.argument(3, "config") or {}
        call.data = self._origins.of(model)
        if call.data.can_replay or not self._watcher.wants_layers:
            return
        properties = {key() if callable(key) else key: value for key, value in config.items()}
        if _suits_profiler(core, call.argument(2, "device_name"), properties):
            call.set_argument(1, "model", _read_first(core, model, properties))
            call.set_argument(3, "config", {**config, PROFILING: True})

    def _compiled(self, call: Call) -> None:
        model = WatchedCompiledModel(self._openvino, self._watcher, call.result, call, call.data or Origin())
        self._models.put(call.result, model)

    def _handed_out(self, call: Call) -> None:
        """Track an object returned by OpenVINO, which wraps the same native object in a new Python one each
        time.
        """
        self._models.put(call.result, self._model_of(call.arguments[0]))

    def _queue_made(self, call: Call) -> None:
        self._models.put(call.arguments[0], self._model_of(call.argument(1, "model")))

    def _starting(self, call: Call) -> None:
        owner = call.arguments[0]
        # This waits for a free request, as the call itself is about to.
        call.data = owner.get_idle_request_id() if isinstance(owner, self._openvino.AsyncInferQueue) else None
        self._finished(owner, call.data)

    def _has_started(self, call: Call) -> None:
        self._model_of(owner := call.arguments[0]).give_up_layers()
        (self._started.get(id(owner)) or self._started.put(owner, {}))[call.data] = call.start_ns

    def _waited(self, call: Call) -> None:
        if call.result is not False:
            for place in list(self._started.get(id(owner := call.arguments[0]), ())):
                self._finished(owner, place)

    def _finished(self, owner: Any, place: int | None) -> None:
        if (start := self._started.get(id(owner), {}).pop(place, None)) is not None:
            # The request times itself, so it does not matter how late the program comes to wait.
            request = owner if place is None else owner[place]
            if (milliseconds := request.latency) > 0:
                self._model_of(owner).record_asynchronous(request, start, start + round(milliseconds * 1e6))

    def _model_of(self, owner: Any) -> WatchedCompiledModel:
        if id(owner) not in self._models:
            self._watcher.attempt(lambda: self._meet(owner))
        return self._models[id(owner)]

    def _meet(self, owner: Any) -> None:
        """Start to watch a model that was compiled before the profile began."""
        request = owner[0] if isinstance(owner, self._openvino.AsyncInferQueue) else owner
        compiled = request.get_compiled_model() if hasattr(request, "get_compiled_model") else owner
        self._models.put(owner, WatchedCompiledModel(self._openvino, self._watcher, compiled))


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
