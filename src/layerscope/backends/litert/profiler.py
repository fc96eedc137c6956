"""A second copy of a model that gives operator times, once it has shown that it matches the first."""

import subprocess
import sys
from contextlib import suppress
from dataclasses import replace
from functools import cache
from threading import get_native_id
from time import monotonic_ns

import msgspec
import numpy as np

from layerscope.backends.litert.builder import tiny_chain
from layerscope.backends.litert.events import EventReader
from layerscope.backends.litert.graph import RANDOM, Graph, Signature, read_graph
from layerscope.backends.litert.interpreter import Arrays, PlainModel, quietly
from layerscope.backends.litert.layers import Layers
from layerscope.backends.litert.native import NativeModel, ProfilerError
from layerscope.backends.litert.settings import Settings
from layerscope.errors import ModelError
from layerscope.extras import require
from layerscope.records.network import Tensor
from layerscope.records.tables import Table
from layerscope.runtime.executable import TimedRun

TESTED_VERSION = "2.4.1"
RESOLUTION_NS = 1000

_TRIAL = f"from {__name__} import try_library; try_library()"
_TRIAL_SECONDS = 60


class OperatorProfiler:
    """It serves inputs of the shapes that it was made for. Any failure is a ProfilerError."""

    def __init__(
        self, content: bytes, graph: Graph, signature: Signature, settings: Settings, inputs: Arrays
    ) -> None:
        self.shapes = shapes_of(inputs)
        # A fresh model, so that one with state gives the outputs of its first run too.
        expected = PlainModel(content, signature, settings).run(inputs)
        tensors = _tensors(content, graph, signature, settings, inputs)
        self.layers = Layers(graph, tensors, delegated=not settings.builtin)
        self._reader = EventReader(graph, self.layers, builtin=settings.builtin)
        with quietly():
            self._native = NativeModel(content, signature, settings, inputs, expected)
        try:
            found = self.run(inputs)[0].outputs
            if not any(each.op in RANDOM for subgraph in graph.subgraphs for each in subgraph.operators):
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
    if engine_version() != TESTED_VERSION and (failure := _trial_failure()):
        raise ProfilerError(failure)


@cache
def _trial_failure() -> str | None:
    try:
        trial = subprocess.run(
            [sys.executable, "-P", "-c", _TRIAL], capture_output=True, text=True, timeout=_TRIAL_SECONDS
        )
    except (OSError, subprocess.TimeoutExpired) as error:
        return f"a trial of its C library did not finish ({error})"
    return (trial.stdout.strip() or "its C library crashed in a trial") if trial.returncode else None


def try_library() -> None:
    """Exits with 1 and prints the cause, unless a known model gives the layers that it should."""
    length = 4
    content = tiny_chain(length)
    graph = read_graph(content, "chain")
    try:
        for builtin in (False, True):
            inputs: Arrays = {"x": np.arange(4, dtype=np.float32)[None]}
            profiler = OperatorProfiler(
                content, graph, graph.signatures[0], Settings(builtin=builtin), inputs
            )
            found = [layer.sources for layer in profiler.layers.describe()["layers"]]
            profiler.close()
            if found != [(f"t{index}",) for index in range(length)]:
                raise ProfilerError("its profiler misreports a known model")
    except ProfilerError as error:
        print(error)
        sys.exit(1)


def _check_outputs(found: Arrays, expected: Arrays) -> None:
    for name, wanted in expected.items():
        # The two libraries are built apart, and may round differently.
        scale = float(np.abs(wanted[np.isfinite(wanted)].astype(np.float64)).max(initial=0))
        slack = 1e-3 * scale if wanted.dtype.kind in "fc" else int(wanted.dtype.itemsize <= 2)
        if not np.allclose(found[name], wanted, rtol=0, atol=slack, equal_nan=True):
            raise ProfilerError(f"its C library gives another '{name}' than its Interpreter")


def _tensors(
    content: bytes, graph: Graph, signature: Signature, settings: Settings, inputs: Arrays
) -> list[list[Tensor]]:
    """The file's own shapes where they are the real ones, and otherwise those of a run with no delegate."""
    main = graph.subgraphs[signature.subgraph]
    resized = any(
        main.tensors[tensor].shape != inputs[name].shape for name, tensor in signature.inputs.items()
    )
    if not resized and not any(each.open_axes for each in graph.subgraphs):
        return [each.tensors for each in graph.subgraphs]
    with suppress(ModelError):
        plain = PlainModel(content, signature, replace(settings, builtin=True))
        plain.run(inputs)
        return plain.tensors_as_run(graph)
    return [
        [msgspec.structs.replace(tensor, shape=None) for tensor in each.tensors] for each in graph.subgraphs
    ]
