"""A .pte file under measurement. It is loaded twice: for plain runs, and with the event tracer."""

import threading
from collections.abc import Iterator
from dataclasses import replace as replace_fields
from functools import cached_property
from pathlib import Path
from typing import Any

import numpy as np
from msgspec.structs import replace

from layerscope.backends.executorch.runtime import ENGINE, describe_engine, quietly, runtime, set_threads
from layerscope.engine import (
    Executable,
    InputRequest,
    Inputs,
    InputSpec,
    LoadOptions,
    Table,
    TimedRun,
    check_model_file,
    generate_inputs,
    make_executions,
    monotonic_ns,
    with_file,
)
from layerscope.errors import ModelError, UsageError
from layerscope.extras import require
from layerscope.formats.models.executorch.etrecord import read_etrecord
from layerscope.formats.models.executorch.method import Method
from layerscope.formats.models.executorch.program import ProgramMethod, read_program
from layerscope.formats.profiles.etdump.events import DELEGATE_CALL, Step, read_runs
from layerscope.formats.profiles.etdump.layers import MethodLayers, fits
from layerscope.formats.scratch import scratch_folder
from layerscope.graph import index_limits

_OPTIONS = ("method", "etrecord", "data")
_RUNS_IN_A_DUMP = 50
_XNNPACK_RESOLUTION_NS = 1000
_NO_TRACER = "No layer times: this build of ExecuTorch has no event tracer. The wheel of 1.5.1 has one."


class ExecuTorchExecutable(Executable):
    def __init__(self, path: Path, given: LoadOptions) -> None:
        check_model_file(path)
        self._path, self._options = path, dict(given.options)
        if unknown := self._options.keys() - set(_OPTIONS):
            raise UsageError(f"ExecuTorch has no option '{min(unknown)}'. Use: {', '.join(_OPTIONS)}.")
        methods = {each.name: each for each in read_program(path)}
        name = self._options.get("method", "forward" if "forward" in methods else next(iter(methods), ""))
        if name not in methods:
            raise UsageError(f"{path} has no method '{name}'. Use one of: {', '.join(methods)}.")
        self._method = methods[name]
        named = (
            _from_etrecord(Path(record), self._method) if (record := self._options.get("etrecord")) else None
        )
        self._layers, self.input_specs = (
            MethodLayers(named or self._method),
            _input_specs(self._method, named),
        )
        with quietly():
            if given.threads:
                set_threads(given.threads)
            network, began = with_file(describe_engine(name), path), monotonic_ns()
        self._plain = self._load()
        others = ", ".join(each for each in methods if each != name)
        self.network = replace(
            network,
            load_ns=monotonic_ns() - began,
            settings={"method": name},
            resolution_ns=_XNNPACK_RESOLUTION_NS if self._method.delegates else None,
            notes=(f"Its other methods are {others}. Choose one with --option method=NAME.",) * bool(others),
        )
        self._runs: list[TimedRun | None] = []
        """Those in the tracer's buffer, without their outputs. A rehearsal is None."""

    def input_choices(self, request: InputRequest) -> Iterator[Inputs]:
        """A dynamic input has its largest shape unless told otherwise, since the file gives no other."""
        keys = zip(self.input_specs, self._method.graph.inputs, strict=True)
        largest = {spec.name: self._method.largest_shapes[key] for spec, key in keys}
        shapes = request.shapes if request.given is not None else largest | dict(request.shapes)
        return generate_inputs(self.input_specs, replace_fields(request, shapes=shapes))

    def bind(self, inputs: Any) -> list[Any]:
        if not isinstance(inputs, dict):
            return list(inputs)
        tensors = (require("torch", ENGINE).tensor(inputs[spec.name]) for spec in self.input_specs)
        return [next(tensors) if isinstance(each, str) else each for each in self._method.inputs]

    def run(self, bound: Any) -> Any:
        return _execute(self._plain[1], bound).outputs

    def run_profiled(self, bound: Any) -> TimedRun:
        timed = _execute(self._traced[1], bound)
        self._runs.append(timed._replace(outputs=None))
        return timed

    def rehearse_profiled(self, bound: Any) -> None:
        _execute(self._traced[1], bound)
        self._runs.append(None)

    def collect(self, *, force: bool) -> Table | None:
        if not force and len(self._runs) < _RUNS_IN_A_DUMP:
            return None
        runs, self._runs = self._runs, []
        with scratch_folder() as folder:
            self._traced[0].write_etdump_result_to_file(str(dump := folder / "dump"), str(folder / "debug"))
            groups = read_runs(dump.read_bytes(), "The profile") if dump.exists() else []
        if sum(len(each.numbers) for each in groups) != len(runs):
            self._describe(notes=(_NO_TRACER,))
            return make_executions()
        wanted = np.array([each is not None for each in runs])
        middles = np.array([(each.start_ns + each.end_ns) // 2 if each else 0 for each in runs])
        # The tracer's clock has an origin of its own, so each of its runs is centred on ours.
        shifts = np.zeros(len(runs), np.int64)
        for each in groups:
            shifts[each.numbers] = middles[each.numbers] - each.starts[:, -1] - each.durations[:, -1] // 2
        rows: Table = np.concatenate([self._layers.executions(each) for each in groups])
        rows = np.compress(wanted[rows["inference"]], rows)
        rows["start"] += shifts[rows["inference"]]
        rows["inference"], rows["track"] = np.cumsum(wanted)[rows["inference"]] - 1, threading.get_native_id()
        self._describe(**self._layers.describe())
        return rows

    def close(self) -> None:
        for name in ("_plain", "_traced"):
            vars(self).pop(name, None)

    @cached_property
    def _traced(self) -> tuple[Any, Any]:
        # With a debug buffer, the runtime also copies every tensor, and aborts when the buffer is full.
        return self._load(enable_etdump=True, debug_buffer_size=0)

    def _load(self, **tracing: Any) -> tuple[Any, Any]:
        """The program, and its method."""
        data = {"data_path": self._options["data"]} if "data" in self._options else {}
        try:
            with quietly():
                program = runtime().Runtime.get().load_program(self._path, **tracing, **data)
                return program, program.load_method(self._method.name)
        except RuntimeError as error:
            raise ModelError(f"ExecuTorch cannot load {self._path}: {error}\n{self._remedy()}") from error

    def _remedy(self) -> str:
        registry = runtime().Runtime.get().backend_registry
        if missing := [name for name in self._method.delegates.values() if not registry.is_available(name)]:
            return f"This runtime lacks {missing[0]}. Run it on its device, and report on the ETDump instead."
        return (
            "If its weights are in a .ptd file, add --option data=FILE. If not, export it for this runtime."
        )

    def _describe(self, notes: tuple[str, ...], **fields: Any) -> None:
        self.network = replace(self.network, notes=tuple(dict.fromkeys(self.network.notes + notes)), **fields)


def _execute(method: Any, bound: Any) -> TimedRun:
    try:
        start = monotonic_ns()
        outputs = method.execute(bound)
        return TimedRun(outputs, start, monotonic_ns())
    except RuntimeError as error:
        raise ModelError(str(error)) from error


def _from_etrecord(path: Path, method: ProgramMethod) -> Method:
    steps = [Step(at, nodes[0].op, False) for at, nodes in method.nodes_of.items()]
    steps += [Step(at, DELEGATE_CALL, False) for at in method.delegates]
    for each in read_etrecord(path):
        same_inputs = each.graph.tensors_of(each.graph.inputs) == method.graph.tensors_of(method.graph.inputs)
        if each.name == method.name and same_inputs and fits(each, steps):
            return each
    raise UsageError(f"{path} is not the ETRecord of this program. Give the one from the same export.")


def _input_specs(method: ProgramMethod, named: Method | None) -> list[InputSpec]:
    graph = (named or method).graph
    limits, specs = index_limits(graph), []
    for at, (key, own_key) in enumerate(zip(graph.inputs, method.graph.inputs, strict=True)):
        tensor = method.graph.tensors[own_key]
        if tensor.dtype in (None, "bfloat16"):
            raise ModelError(
                f"Input {at} has a type that cannot be generated. "
                "Profile a program that runs the model instead: layerscope record -- python app.py"
            )
        shape = (None,) * len(method.largest_shapes[own_key]) if tensor.shape is None else tensor.shape
        name = key if named else f"input_{at}"
        specs.append(
            InputSpec(name=name, dtype=np.dtype(tensor.dtype), shape=shape, index_limit=limits.get(key))
        )
    return specs
