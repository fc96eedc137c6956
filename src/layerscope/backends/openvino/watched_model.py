"""One model that a program compiled itself."""

import threading
from collections.abc import Hashable
from contextlib import suppress
from functools import partial
from typing import Any

from msgspec.structs import replace

from layerscope.backends.openvino import counters
from layerscope.backends.openvino.engine import (
    ENGINE,
    PROFILING,
    describe_compiled,
    engine_version,
    options_like,
    shared_core,
)
from layerscope.backends.openvino.graph import input_name, tensors_of
from layerscope.backends.openvino.layers import CompiledLayers, read_compiled_graph
from layerscope.backends.openvino.origin import Origin, is_model
from layerscope.backends.openvino.source_graph import SourceGraph, order_made, read_user_graph
from layerscope.engine import Call, Network, WatchedModel, Watcher, named_after
from layerscope.errors import MissingExtraError
from layerscope.graph import Tensor, Work

_TOO_LATE = "No layer times: the model was compiled before the profile began, or imported as a compiled blob."
_NOT_SUITED = (
    "No layer times: they need the CPU, one stream, synchronous calls, and a model file or PERF_COUNT."
)
_ALWAYS_ON = (
    "OpenVINO cannot switch its profiler off, so every run is profiled. To get latency, leave PERF_COUNT "
    "off and either compile the model as it is in its file, or give: --layer-runs 0"
)
_ASYNCHRONOUS = "Asynchronous runs are timed, but give no layer times."
_TOO_FEW = f"No layer times: the first {counters.WARMUP_RUNS} runs are warm-up, and there were no more."


class WatchedCompiledModel(WatchedModel):
    """The first argument of each of its calls is the request that ran, which holds the inputs' shapes."""

    def __init__(
        self,
        openvino: Any,
        watcher: Watcher,
        compiled: Any,
        load: Call | None = None,
        origin: Origin = Origin(),  # noqa: B008 - immutable
    ) -> None:
        """`load` is the call that compiled it, unless that was before the profile began."""
        # The CPU plug-in returns this property as text.
        self._profiled = compiled.get_property(PROFILING) in (True, "YES")
        network, model = _describe(openvino, compiled), load.argument(1, "model") if load else None
        self._device, self._path = network.settings["device"], (path := origin.path)
        is_suited = watcher.wants_layers and counters.has_one_stream(compiled) and self._device == "CPU"
        self._counting = bool(load and is_suited and self._profiled)
        self._replaying = origin.can_replay and is_suited and not self._profiled
        self._options = options_like(compiled, network.settings) if self._replaying else {}
        # Copy the model, since the program may change its own. The copy shares the weights.
        self._source = model.clone() if model and self._counting and is_model(model) else None
        self._made = order_made(model) if self._source else {}
        self._dynamic = any(port.get_partial_shape().is_dynamic for port in compiled.inputs)
        self._lock = threading.Lock()
        self._runs = self._total_ns = 0
        self._warmup_totals: dict[str, float] = {}
        self._counted_shapes: set[Hashable] = set()
        self._known: CompiledLayers | None = None
        self._has_read_graph = False
        self._notes: tuple[str, ...] = (_ALWAYS_ON,) if self._profiled else ()
        why_none = _TOO_FEW if self._counting else _NOT_SUITED if load else _TOO_LATE
        network = replace(
            named_after(network, path) if path else network,
            load_ns=load.end_ns - load.start_ns if load else None,
            notes=self._notes + (why_none,) * (watcher.wants_layers and not self._replaying),
            warmup=counters.WARMUP_RUNS if self._counting else None,
        )
        super().__init__(watcher, network)

    def shape_key(self, arguments: tuple[Any, ...], named: dict[str, Any]) -> Hashable:
        return self._dynamic and tuple(tuple(tensor.shape) for tensor in arguments[0].input_tensors)

    def describe_inputs(self, arguments: tuple[Any, ...], named: dict[str, Any]) -> tuple[Tensor, ...]:
        ports, given = arguments[0].model_inputs, arguments[0].input_tensors
        return tuple(
            replace(declared, name=min(port.get_names(), default=""), shape=tuple(tensor.shape))
            for port, declared, tensor in zip(ports, tensors_of(ports), given, strict=True)
        )

    def run(self, function: Any, arguments: tuple[Any, ...], named: dict[str, Any]) -> Any:
        call = Call(function, arguments, named)
        call.make()
        with self.watcher.guard:
            self.record(call, profiled=self._profiled)
            if self._counting:
                with self._lock:
                    self._count(call)
            elif self._replaying and self._path and self.is_chosen(call):
                # Only now does the request hold the inputs, in the types and shapes that the model got.
                self.replay_later(call, self._path, partial(_copy_inputs, arguments[0]), self._options)
        return call.result

    def record_asynchronous(self, request: Any, start_ns: int, end_ns: int) -> None:
        self.record(Call(id, (request,), {}, start_ns, end_ns), profiled=self._profiled)

    def give_up_layers(self) -> None:
        """An asynchronous run may be changing the counters, and its inputs may be freed once it is done."""
        if self._replaying and _ASYNCHRONOUS not in self.network.notes:
            self.add_note(_ASYNCHRONOUS)
        if self._counting:
            self._counting, self._source = False, None
            if not self._has_read_graph:
                self.describe(notes=(*self._notes, _NOT_SUITED))

    def _count(self, call: Call) -> None:
        request = call.arguments[0]
        self._runs += 1
        if self._runs == counters.WARMUP_RUNS:
            self._warmup_totals = counters.read_totals(request, self._runs)
        if (runs := self._runs - counters.WARMUP_RUNS) <= 0:
            return
        self._total_ns += call.end_ns - call.start_ns
        if len(self._counted_shapes) < 2:
            self._counted_shapes.add(self.shape_key(call.arguments, call.named))
        if not self.is_chosen(call):
            return
        totals, total_ns = counters.read_totals(request, self._runs), self._total_ns
        inputs, shapes_vary = self.describe_inputs(call.arguments, call.named), len(self._counted_shapes) > 1
        if compiled := None if self._has_read_graph else read_compiled_graph(request):
            self._has_read_graph = True

        def store() -> None:
            if compiled:
                self._known = CompiledLayers(compiled, self._device, self._source_graph(inputs))
                self.describe(**self._known.fields(self._notes))
            if known := self._known:
                # The work was counted for one shape, so it does not match times that are averaged over all
                # shapes.
                if shapes_vary:
                    known.work = [Work(None, None)] * len(known.layers)
                averages = counters.averages_between(self._warmup_totals, totals, known, runs, total_ns)
                self.add_averages(averages, None if shapes_vary else inputs)

        self.watcher.later(store)

    def _source_graph(self, inputs: tuple[Tensor, ...]) -> SourceGraph:
        model, self._source, user = self._source, None, None
        path = self._path if self._path and self._path.is_file() else None
        with suppress(MissingExtraError):
            user = read_user_graph(path)
        model = model or (path and shared_core().read_model(path))
        return SourceGraph(model, self._made, user, [each.shape or () for each in inputs])


def _copy_inputs(request: Any) -> dict[str, Any]:
    ports = zip(request.model_inputs, request.input_tensors, strict=True)
    return {input_name(port): tensor.data.copy() for port, tensor in ports}


def _describe(openvino: Any, compiled: Any) -> Network:
    devices = compiled.get_property("EXECUTION_DEVICES")
    facts = describe_compiled(compiled, devices if isinstance(devices, str) else ",".join(devices), {})
    return Network(
        name=compiled.get_property("NETWORK_NAME"),
        engine=ENGINE,
        engine_version=engine_version(openvino),
        resolution_ns=counters.RESOLUTION_NS,
        settings=facts["settings"],
        threads=facts["threads"],
    )
