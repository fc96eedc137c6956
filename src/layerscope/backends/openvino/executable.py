"""A model compiled twice, since OpenVINO's profiler cannot be switched once a model is compiled."""

from pathlib import Path
from typing import Any

import numpy as np
from msgspec.structs import replace

from layerscope.backends.openvino import counters
from layerscope.backends.openvino.engine import (
    ENGINE,
    Target,
    choose_target,
    describe_compiled,
    engine_version,
    reason,
    shared_core,
)
from layerscope.backends.openvino.graph import input_name, translate_model
from layerscope.backends.openvino.layers import CompiledLayers, read_compiled_graph
from layerscope.backends.openvino.probe import PRECISIONS, probe_model
from layerscope.backends.openvino.source_graph import SourceGraph, order_made, read_user_graph
from layerscope.engine import (
    Averages,
    Executable,
    InputSpec,
    LoadOptions,
    Network,
    Probe,
    TimedRun,
    check_model_file,
    monotonic_ns,
    with_file,
)
from layerscope.errors import ModelError, UsageError
from layerscope.extras import require
from layerscope.formats.models.onnx import OnnxGraph
from layerscope.graph import Graph, index_limits

_PLAIN_SCRIPT = """
import openvino
run = openvino.Core().compile_model({model!r}, {device!r}, {properties!r}).create_infer_request().infer
"""


def load_model(model: Any, options: LoadOptions) -> "OpenVinoModel":
    path = model if isinstance(model, Path) else None
    if path:
        check_model_file(path)
    openvino = require("openvino", "openvino")
    if not path and not isinstance(model, openvino.Model):
        raise ModelError(f"OpenVINO cannot run a {type(model).__name__}. Give a file or an openvino.Model.")
    target = choose_target(shared_core(), options)
    began = monotonic_ns()
    if path:
        model = _read(target.core, path)
    compiled = target.compile(model, profiled=False)
    load_ns = monotonic_ns() - began
    if target.device == "CPU" and not counters.has_one_stream(compiled):
        raise UsageError(
            "These options give OpenVINO several streams, each with layer times of its own, and one run at a "
            "time would use only a part of the threads. Leave them out, or add --option NUM_STREAMS=1."
        )
    loaded = OpenVinoModel(model, compiled, target, read_user_graph(path))
    loaded.network = replace(loaded.network, load_ns=load_ns, engine_version=engine_version(openvino))
    if path:
        loaded.network = with_file(loaded.network, path)
    return loaded


def _read(core: Any, path: Path) -> Any:
    try:
        return core.read_model(path)
    except Exception as error:  # Each front end has exception types of its own.
        cause = reason(error)
        raise ModelError(f"OpenVINO cannot read {path}: {cause}\n{_fix(path, cause)}") from error


def _fix(path: Path, cause: str) -> str:
    if path.suffix.lower() != ".xml":
        return "If the file is whole, export it without what OpenVINO lacks, or try another --engine."
    if "bin file" not in cause:
        return "Check that it is a whole OpenVINO IR model, saved by this release or an earlier one."
    if not (weights := path.with_suffix(".bin")).exists():
        return f"A model's weights belong in {weights}, which is missing."
    check_model_file(weights)
    return f"{weights} is cut short, or is another model's. Download or convert the model again."


class OpenVinoModel(Executable):
    def __init__(self, model: Any, compiled: Any, target: Target, user: Graph | None = None) -> None:
        self._model, self._target, self._user = model, target, user
        self._plain = compiled.create_infer_request()
        self._profiled: Any = None
        self._known: CompiledLayers | None = None
        self._runs = self._total_ns = 0
        self._warmup_totals: dict[str, float] = {}
        self.input_specs = _input_specs(model, user)
        self.output_names = [min(each.names, default=f"output.{at}") for at, each in enumerate(model.outputs)]
        self.network = Network(
            name=model.get_friendly_name(),
            engine=ENGINE,
            resolution_ns=counters.RESOLUTION_NS,
            **describe_compiled(compiled, target.device, target.properties),
        )
        self._notes = self.network.notes

    def bind(self, inputs: Any) -> Any:
        if not isinstance(inputs, dict):
            return inputs
        # By position, since an input need not have a tensor name.
        positions = {spec.name: index for index, spec in enumerate(self.input_specs)}
        return {positions.get(name, name): value for name, value in inputs.items()}

    def run(self, bound: Any) -> Any:
        try:
            return self._plain.infer(bound)
        except RuntimeError as error:
            raise ModelError(reason(error)) from error

    def run_profiled(self, bound: Any) -> TimedRun:
        if self._profiled is None:
            self._start_profiler(bound)
        infer = self._profiled.infer
        start = monotonic_ns()
        outputs = infer(bound)
        end = monotonic_ns()
        self._runs += 1
        self._total_ns += end - start
        return TimedRun(outputs, start, end)

    def rehearse_profiled(self, bound: Any) -> None:
        if self._profiled is None:
            self._start_profiler(bound)
        else:
            self.run(bound)  # A run of the profiled copy could not be taken out of its means again.

    def collect(self, *, force: bool) -> Averages | None:
        if not force or not self._runs:
            return None
        if self._known is None:
            shapes = [tuple(tensor.shape) for tensor in self._profiled.input_tensors]
            source = SourceGraph(self._model, order_made(self._model), self._user, shapes)
            self._known = CompiledLayers(read_compiled_graph(self._profiled), self._target.device, source)
            earlier, fields = self.network.footprint, self._known.fields(self._notes)
            if earlier and (earlier.peak_bytes or 0) > (fields["footprint"].peak_bytes or 0):
                del fields["footprint"]
            self.network = replace(self.network, **fields)
        totals = counters.read_totals(self._profiled, counters.WARMUP_RUNS + self._runs)
        return counters.averages_between(self._warmup_totals, totals, self._known, self._runs, self._total_ns)

    def restart_averages(self) -> None:
        self._profiled = self._known = None
        self._runs = self._total_ns = 0

    def calibration_chain(self, length: int) -> Executable:
        openvino = require("openvino", "openvino")
        last = first = openvino.opset13.parameter([1, 4], np.float32, name="x")
        for _ in range(length):
            # Element-wise operations would be fused into one node.
            last = openvino.opset13.log_softmax(last, 1)
        chain = openvino.Model([last], [first])
        return OpenVinoModel(chain, self._target.compile(chain, profiled=False), self._target)

    def plain_script(self) -> str | None:
        path, target = self.network.model_path, self._target
        return path and _PLAIN_SCRIPT.format(model=path, device=target.device, properties=target.properties)

    def load_probe(self, probe: Probe) -> Executable:
        model, target = probe_model(probe), self._target.with_precision(PRECISIONS[probe.dtype])
        return OpenVinoModel(model, target.compile(model, profiled=False), target)

    def close(self) -> None:
        self._model = self._plain = self._profiled = None

    def _start_profiler(self, bound: Any) -> None:
        request = self._target.compile(self._model, profiled=True).create_infer_request()
        for _ in range(counters.WARMUP_RUNS):
            request.infer(bound)
        self._warmup_totals = counters.read_totals(request, counters.WARMUP_RUNS)
        self._profiled = request


def _input_specs(model: Any, user: Graph | None) -> list[InputSpec]:
    graph, specs = translate_model(model), []
    limits, declared = index_limits(graph), user.declared_shapes if isinstance(user, OnnxGraph) else {}
    for key, port in zip(graph.inputs, model.inputs, strict=True):
        name = min(port.get_names() & declared.keys(), default=input_name(port))
        shape, labels, sizes = port.get_partial_shape(), dict(enumerate(declared.get(name) or ())), None
        if shape.rank.is_static:
            sizes = tuple(
                size.get_length() if size.is_static else labels.get(at) for at, size in enumerate(shape)
            )
        dtype = np.dtype(port.get_element_type().to_dtype())
        specs.append(InputSpec(name=name, dtype=dtype, shape=sizes, index_limit=limits.get(key)))
    return specs
