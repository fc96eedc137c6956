"""A model loaded twice: in an Interpreter for plain runs, and in the C library for profiled ones."""

from collections.abc import Mapping
from pathlib import Path
from typing import Any

import numpy as np
from msgspec.structs import replace

from layerscope.backends.litert.builder import tiny_chain
from layerscope.backends.litert.interpreter import Arrays, PlainModel
from layerscope.backends.litert.native import ProfilerError
from layerscope.backends.litert.probe import probe_model
from layerscope.backends.litert.profiler import (
    RESOLUTION_NS,
    TESTED_VERSION,
    OperatorProfiler,
    check_library,
    engine_version,
    shapes_of,
)
from layerscope.backends.litert.settings import ENGINE, Settings, read_settings
from layerscope.engine import (
    Executable,
    InputSpec,
    LoadOptions,
    Network,
    Probe,
    Table,
    TimedRun,
    check_model_file,
    make_executions,
    monotonic_ns,
    with_file,
)
from layerscope.errors import ModelError, UsageError
from layerscope.formats.models.tflite import Signature, Subgraph, read_model
from layerscope.graph import index_limits

_BATCH_RUNS = 256
_PLAIN_SCRIPT = """
from ai_edge_litert.interpreter import Interpreter, OpResolverType
model = Interpreter({model!r}, num_threads={threads}, experimental_op_resolver_type=OpResolverType.{resolver})
def run(inputs):
    if {signature.subgraph}:
        return model.get_signature_runner({signature.key!r})(**inputs)
    for name, tensor in {signature.inputs!r}.items():
        model.resize_tensor_input(tensor, inputs[name].shape)
    model.allocate_tensors()
    for name, tensor in {signature.inputs!r}.items():
        model.set_tensor(tensor, inputs[name])
    model.invoke()
    return [model.get_tensor(tensor) for tensor in {signature.outputs!r}.values()]
"""


def load_model(path: Any, options: LoadOptions) -> "LiteRtModel":
    if not isinstance(path, Path):
        raise ModelError(f"LiteRT cannot run a {type(path).__name__}. Give the path of a .tflite file.")
    settings = read_settings(options)
    check_model_file(path)
    model = LiteRtModel(path.read_bytes(), path.name, settings)
    model.network = with_file(model.network, path)
    return model


class LiteRtModel(Executable):
    def __init__(self, content: bytes, name: str, settings: Settings) -> None:
        self._content, self._settings = content, settings
        self._model = read_model(content, name)
        self._signature = signature = settings.choose_signature(self._model)
        self._profiler: OperatorProfiler | None = None
        self._failed = False
        self._batch: list[Table] = []
        self._described = -1
        began = monotonic_ns()
        self._plain = PlainModel(content, signature, settings)
        load_ns = monotonic_ns() - began
        self.input_specs = _input_specs(self._model.subgraphs[signature.subgraph], signature)
        others = ", ".join(each.key or "" for each in self._model.signatures if each is not signature)
        self._notes: tuple[str, ...] = (
            (f"Other signatures, for --option signature=KEY: {others}",) if others else ()
        )
        self.network = Network(
            name=name,
            engine=ENGINE,
            engine_version=engine_version(),
            threads=settings.threads,
            settings={"kernels": settings.kernels} | ({"signature": signature.key} if signature.key else {}),
            load_ns=load_ns,
            resolution_ns=RESOLUTION_NS,
            notes=self._notes,
        )

    def bind(self, inputs: Any) -> Arrays:
        names = [spec.name for spec in self.input_specs]
        if not isinstance(inputs, Mapping) or sorted(inputs) != sorted(names):
            raise UsageError(f"Give the model a dictionary of arrays with the keys: {', '.join(names)}.")
        arrays = {name: np.asarray(inputs[name], order="C") for name in names}
        for spec in self.input_specs:
            # The C library copies bytes, whatever they mean.
            if spec.dtype.kind != "O" and (found := arrays[spec.name].dtype) != spec.dtype:
                raise UsageError(f"The input '{spec.name}' takes {spec.dtype}, not {found}. Convert it.")
        return arrays

    def run(self, bound: Arrays) -> Arrays:
        return self._plain.run(bound)

    def run_profiled(self, bound: Arrays) -> TimedRun:
        run, rows = self._profile(bound)
        rows["inference"] = len(self._batch)
        self._batch.append(rows)
        return run

    def rehearse_profiled(self, bound: Arrays) -> None:
        self._profile(bound)

    def collect(self, *, force: bool) -> Table | None:
        if not self._batch or not (force or len(self._batch) >= _BATCH_RUNS or self._described < 0):
            return None
        if self._profiler and self._described != len(self._profiler.layers.work):
            found = self._profiler.layers.describe()
            self.network = replace(self.network, **found | {"notes": self._notes + found["notes"]})
        self._described = len(self.network.layers)
        batch, self._batch = self._batch, []
        return np.concatenate(batch)

    def calibration_chain(self, length: int) -> Executable:
        settings = Settings(threads=self._settings.threads, builtin=self._settings.builtin)
        return LiteRtModel(tiny_chain(length), "chain", settings)

    def plain_script(self) -> str | None:
        path, settings = self.network.model_path, self._settings
        resolver = "BUILTIN_WITHOUT_DEFAULT_DELEGATES" if settings.builtin else "AUTO"
        return path and _PLAIN_SCRIPT.format(
            model=path, threads=settings.threads, resolver=resolver, signature=self._signature
        )

    def load_probe(self, probe: Probe) -> Executable | None:
        if probe.dtype not in ("float32", "int8"):
            return None
        return LiteRtModel(probe_model(probe), "probe", Settings(threads=self._settings.threads))

    def close(self) -> None:
        if self._profiler:
            self._profiler.close()
        self._profiler, self._failed, self._content = None, True, b""
        vars(self).pop("_plain", None)

    def _profile(self, inputs: Arrays) -> tuple[TimedRun, Table]:
        if not self._failed:
            try:
                if self._profiler is None:
                    check_library()
                    self._profiler = OperatorProfiler(
                        self._content, self._model, self._signature, self._settings, inputs
                    )
                if shapes_of(inputs) != self._profiler.shapes:
                    raise UsageError(
                        "LiteRT profiles one set of input shapes. Load the model again for these."
                    )
                return self._profiler.run(inputs)
            except ProfilerError as error:
                self._give_up(error)
        start = monotonic_ns()
        outputs = self._plain.run(inputs)
        return TimedRun(outputs, start, monotonic_ns()), make_executions()

    def _give_up(self, error: ProfilerError) -> None:
        fix = "" if engine_version() == TESTED_VERSION else f" Install ai-edge-litert=={TESTED_VERSION}."
        note = f"Whole inferences only: LiteRT {engine_version()} gives no operator times, as {error}.{fix}"
        self._failed, self._notes = True, (*self._notes, note)
        self.network = replace(self.network, notes=self._notes)


def _input_specs(subgraph: Subgraph, signature: Signature) -> list[InputSpec]:
    specs, limits = [], index_limits(subgraph)
    for name, index in signature.inputs.items():
        tensor, open_axes = subgraph.tensors[key := str(index)], subgraph.open_axes.get(key, ())
        try:
            dtype = np.dtype(object if tensor.dtype == "string" else tensor.dtype or "")
        except TypeError:
            raise ModelError(
                f"The input '{name}' is {tensor.dtype}, which NumPy lacks. Convert the model to take another."
            ) from None
        shape = tuple(None if axis in open_axes else size for axis, size in enumerate(tensor.shape or ()))
        specs.append(InputSpec(name=name, dtype=dtype, shape=shape, index_limit=limits.get(key)))
    return specs
