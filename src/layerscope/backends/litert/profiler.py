"""A second copy of a model that gives operator times.

Its outputs are first checked against the original's.
"""

from contextlib import suppress
from dataclasses import replace
from pathlib import Path
from threading import get_native_id

import msgspec
import numpy as np

from layerscope.backends.litert.builder import tiny_chain
from layerscope.backends.litert.events import EventReader
from layerscope.backends.litert.interpreter import Arrays, PlainModel, quietly
from layerscope.backends.litert.native import NativeModel, ProfilerError
from layerscope.backends.litert.settings import Settings
from layerscope.engine import DelegatedLayers, Table, TimedRun, monotonic_ns, try_in_subprocess
from layerscope.errors import ModelError
from layerscope.extras import require
from layerscope.formats.models.tflite import RANDOM, Signature, Subgraph, TfliteModel, read_model

TESTED_VERSION = "2.4.1"
RESOLUTION_NS = 1000
_FOR_EXACT_NAMES = "For exact names, on slower kernels: --option kernels=builtin"


class OperatorProfiler:
    """It serves inputs of the shapes that it was made for. Any failure is a ProfilerError."""

    def __init__(
        self, content: bytes, model: TfliteModel, signature: Signature, settings: Settings, inputs: Arrays
    ) -> None:
        self.shapes = shapes_of(inputs)
        # A fresh model, so that one with state gives the outputs of its first run too.
        expected = PlainModel(content, signature, settings).run(inputs)
        graphs = _with_real_shapes(content, model, signature, settings, inputs)
        self.layers = DelegatedLayers(graphs, own_backend="builtin", advice=_FOR_EXACT_NAMES)
        self._reader = EventReader(graphs, self.layers, builtin=settings.builtin)
        with quietly():
            self._native = NativeModel(content, signature, settings, inputs, expected)
        try:
            found = self.run(inputs)[0].outputs
            if not any(each.op in RANDOM for graph in graphs for each in graph.nodes):
                _check_outputs(found, expected)
        except BaseException:
            self.close()
            raise

    def run(self, inputs: Arrays) -> tuple[TimedRun, Table]:
        self._native.start_profiler()
        start = monotonic_ns()
        outputs = self._native.run(inputs)
        end = monotonic_ns()
        rows = self._reader.executions(self._native.events(), start, end)
        rows["track"] = get_native_id()
        return TimedRun(outputs, start, end), rows

    def close(self) -> None:
        with quietly():
            self._native.close()


def shapes_of(inputs: Arrays) -> dict[str, tuple[int, ...]]:
    return {name: array.shape for name, array in inputs.items()}


def engine_version() -> str:
    return str(require("ai_edge_litert", "litert").__version__)


def check_library() -> None:
    """A C function that has changed can crash its caller, so another version is tried in a child first."""
    package = Path(require("ai_edge_litert", "litert").__file__)
    if engine_version() != TESTED_VERSION and (failure := try_in_subprocess(try_library, package)):
        raise ProfilerError(failure)


def try_library() -> None:
    """Run in a child process: check that profiling a known model gives its known layers."""
    length, inputs = 4, {"x": np.arange(4, dtype=np.float32)[None]}
    model = read_model(content := tiny_chain(length), "chain")
    for builtin in (False, True):
        profiler = OperatorProfiler(content, model, model.signatures[0], Settings(builtin=builtin), inputs)
        found = [layer.sources for layer in profiler.layers.describe()["layers"]]
        profiler.close()
        if found != [(f"t{index}",) for index in range(length)]:
            raise ProfilerError("its profiler misreports a known model")


def _check_outputs(found: Arrays, expected: Arrays) -> None:
    for name, wanted in expected.items():
        # The two libraries are built apart, and may round differently.
        scale = float(np.abs(wanted[np.isfinite(wanted)].astype(np.float64)).max(initial=0))
        slack = 1e-3 * scale if wanted.dtype.kind in "fc" else int(wanted.dtype.itemsize <= 2)
        if not np.allclose(found[name], wanted, rtol=0, atol=slack, equal_nan=True):
            raise ProfilerError(f"its C library gives another '{name}' than its Interpreter")


def _with_real_shapes(
    content: bytes, model: TfliteModel, signature: Signature, settings: Settings, inputs: Arrays
) -> list[Subgraph]:
    """The file's own shapes where they are the real ones, and otherwise those of a run with no delegate."""
    stored = model.subgraphs[signature.subgraph].tensors
    resized = any(
        stored[str(tensor)].shape != inputs[name].shape for name, tensor in signature.inputs.items()
    )
    if not resized and not any(each.open_axes for each in model.subgraphs):
        return model.subgraphs
    shapes: list[dict[str, tuple[int, ...]]] = [{}] * len(model.subgraphs)
    with suppress(ModelError):
        plain = PlainModel(content, signature, replace(settings, builtin=True))
        plain.run(inputs)
        shapes = list(map(plain.shapes_as_run, range(len(shapes))))
    return [
        replace(
            each,
            tensors={
                key: msgspec.structs.replace(tensor, shape=real.get(key))
                for key, tensor in each.tensors.items()
            },
        )
        for each, real in zip(model.subgraphs, shapes, strict=True)
    ]
