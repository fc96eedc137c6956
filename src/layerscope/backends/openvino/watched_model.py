"""One model that a program compiled itself."""

import threading
import weakref
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path
from time import monotonic_ns
from typing import Any

from msgspec.structs import replace

from layerscope.backends.hashing import hash_later
from layerscope.backends.openvino import counters
from layerscope.backends.openvino.engine import (
    ENGINE,
    PROFILING,
    describe_compiled,
    engine_version,
    shared_core,
    tensors_of,
)
from layerscope.backends.openvino.layers import CompiledLayers, describe_layers, read_nodes
from layerscope.backends.openvino.source_graph import SourceGraph, order_made, read_source_graph
from layerscope.backends.openvino.user_model import read_user_model
from layerscope.engine.watching import Watcher
from layerscope.errors import MissingExtraError
from layerscope.records.network import Network, Tensor
from layerscope.runtime.model_files import named_after

_TOO_LATE = "No layer times: the model was compiled before the profile began, or imported as a compiled blob."
_NOT_SUITED = "No layer times: they need the CPU, one stream, synchronous calls and PERF_COUNT left alone."
_ALWAYS_ON = (
    "OpenVINO cannot switch its profiler off, so every run is profiled. For plain latency: --layer-runs 0"
)
_TOO_FEW = f"No layer times: the first {counters.WARMUP_RUNS} runs are warm-up, and there were no more."


@dataclass(frozen=True, kw_only=True)
class Origin:
    path: Path | None = None
    model: Any = None
    load_ns: int


class WatchedModel:
    def __init__(self, openvino: Any, watcher: Watcher, compiled: Any, origin: Origin | None) -> None:
        self._watcher = watcher
        self._profiled = compiled.get_property(PROFILING) in (True, "YES")  # The CPU answers in words.
        network = _describe(openvino, compiled, origin)
        self._device, self._path = network.settings["device"], origin.path if origin else None
        one_stream = counters.has_one_stream(compiled)
        self._counting = bool(origin and self._profiled and one_stream and self._device == "CPU")
        self._counting &= watcher.window.runs > 0
        # The program may go on to change its own. A copy shares the weights.
        self._source = origin.model.clone() if self._counting and origin and origin.model else None
        self._made = order_made(origin.model) if self._source and origin else {}
        self._dynamic = any(port.get_partial_shape().is_dynamic for port in compiled.inputs)
        self._lock = threading.Lock()
        self._runs = self._total_ns = 0
        self._warmup_totals: dict[str, float] = {}
        self._request: Any = None
        self._inputs: tuple[Tensor, ...] = ()
        self._shapes_vary = False
        self._known: CompiledLayers | None = None
        self._notes: tuple[str, ...] = (_ALWAYS_ON,) if self._profiled else ()
        why_not = () if self._counting or not watcher.window.runs else (_NOT_SUITED if origin else _TOO_LATE,)
        self._recorder = watcher.add_network(
            replace(
                network, notes=self._notes + why_not, warmup=counters.WARMUP_RUNS if self._counting else None
            )
        )
        self._window = watcher.add_window(stop=self._read_counters) if self._counting else None
        weakref.finalize(self, self._recorder.close).atexit = False
        hash_later(watcher, self._recorder)

    def run(self, request: Any, infer: Callable[[], Any]) -> Any:
        window = self._window
        # Warm-up comes first, so that it does not use the window up.
        entered = window and self._runs >= counters.WARMUP_RUNS and window.due and window.enter()
        try:
            start = monotonic_ns()
            outputs = infer()
            end = monotonic_ns()
            self.record(start, end)
            if self._counting:
                with self._watcher.guard, self._lock:
                    self._count(request, end - start, bool(entered))
            return outputs
        finally:
            if window and entered:
                window.leave()

    def record(self, start_ns: int, end_ns: int) -> None:
        with self._watcher.guard:
            self._recorder.record_inference(start_ns, end_ns, self._profiled)

    def give_up_layers(self) -> None:
        """The counters cannot be read while an asynchronous run may be changing them."""
        if self._counting:
            self._counting, self._source = False, None
            if self._known is None:
                self._recorder.describe(notes=(*self._notes, _NOT_SUITED))

    def _count(self, request: Any, duration_ns: int, entered: bool) -> None:
        self._runs += 1
        if self._runs == 1 or self._dynamic:
            inputs = _inputs_of(request)
            self._shapes_vary |= self._runs > counters.WARMUP_RUNS + 1 and inputs != self._inputs
            self._inputs = inputs
        if self._runs == 1:
            self._recorder.describe(inputs=self._inputs, notes=(*self._notes, _TOO_FEW))
        if self._runs == counters.WARMUP_RUNS:
            self._warmup_totals = counters.read_totals(request, self._runs)
        elif self._runs > counters.WARMUP_RUNS:
            self._total_ns += duration_ns
        if entered:
            self._request = request

    def _read_counters(self) -> None:
        with self._lock:
            request, self._request = self._request, None
            if request is None or not self._counting:
                return
            totals = counters.read_totals(request, self._runs)
            runs, total_ns = self._runs - counters.WARMUP_RUNS, self._total_ns
            nodes = None if self._known else read_nodes(request)
            inputs, shapes_vary = self._inputs, self._shapes_vary
            # Only a later reading needs the runs from here on counted, and their shapes looked at.
            self._counting = self._watcher.window.period is not None

        def report() -> None:
            if self._known is None:
                self._known = describe_layers(nodes or [], self._device, self._source_graph(inputs))
                self._recorder.describe(**self._known.fields(self._notes))
            # Work is counted from one run's shapes, so it would not go with the mean time of others.
            known = self._known.without_work() if shapes_vary else self._known
            averages = counters.averages_between(self._warmup_totals, totals, known, runs, total_ns)
            self._recorder.record_layers(averages, ())

        self._watcher.later(report)

    def _source_graph(self, inputs: tuple[Tensor, ...]) -> SourceGraph:
        model, self._source = self._source, None
        path = self._path if self._path and self._path.is_file() else None
        if model is None and path is None:
            return SourceGraph([], [])
        try:
            user = read_user_model(path)
        except MissingExtraError:
            user = None
        shapes = [each.shape or () for each in inputs]
        return read_source_graph(model or shared_core().read_model(path), self._made, user, shapes)


def _describe(openvino: Any, compiled: Any, origin: Origin | None) -> Network:
    path = origin.path if origin else None
    devices = compiled.get_property("EXECUTION_DEVICES")
    device = devices if isinstance(devices, str) else ",".join(devices)
    facts = describe_compiled(compiled, device, {})
    network = Network(
        name=compiled.get_property("NETWORK_NAME"),
        engine=ENGINE,
        engine_version=engine_version(openvino),
        load_ns=origin.load_ns if origin else None,
        resolution_ns=counters.RESOLUTION_NS,
        settings=facts["settings"],
        threads=facts["threads"],
    )
    return named_after(network, path) if path else network


def _inputs_of(request: Any) -> tuple[Tensor, ...]:
    ports = request.model_inputs
    return tuple(
        replace(declared, name=min(port.get_names(), default=""), shape=tuple(tensor.shape))
        for port, declared, tensor in zip(ports, tensors_of(ports), request.input_tensors, strict=True)
    )
