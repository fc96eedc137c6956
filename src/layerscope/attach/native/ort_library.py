"""Asks the program's own copy of ONNX Runtime how it optimises a model, and what its profiler costs.

Another release would give another graph. The library is loaded in another process, where it can do no harm.
"""

import ctypes
import os
import subprocess
import sys
from collections.abc import Callable
from contextlib import ExitStack, closing
from ctypes import byref, c_int64, c_size_t, c_void_p
from functools import cache
from pathlib import Path
from typing import Any

import msgspec

from layerscope.backends.onnxruntime.c_api import api_table
from layerscope.backends.onnxruntime.chain import chain_model
from layerscope.backends.onnxruntime.describe import GraphKnowledge
from layerscope.backends.onnxruntime.optimised import optimised_graph
from layerscope.backends.onnxruntime.profiling import ProfileReader
from layerscope.engine import Executable, Network, ProfilerCost, Table, TimedRun
from layerscope.engine.calibration import Calibration
from layerscope.errors import ModelError
from layerscope.formats.scratch import scratch_folder
from layerscope.graph import Graph
from layerscope.platforms.clock import monotonic_ns
from layerscope.runtime.helper_python import run_python

SLOTS = {
    "CreateEnv": 3,
    "CreateSession": 7,
    "CreateSessionFromArray": 8,
    "Run": 9,
    "CreateSessionOptions": 10,
    "SetOptimizedModelFilePath": 11,
    "EnableProfiling": 14,
    "SetSessionGraphOptimizationLevel": 23,
    "SetIntraOpNumThreads": 24,
    "CreateTensorWithDataAsOrtValue": 49,
    "CreateCpuMemoryInfo": 69,
    "GetAllocatorWithDefaultOptions": 78,
    "SessionEndProfiling": 110,
    "AddFreeDimensionOverrideByName": 124,
    "AddSessionConfigEntry": 130,
}
"""Positions in the OrtApi table."""

_API_VERSION, _LOG_FATAL_ONLY, _FLOAT = 12, 4, 1
_SECONDS = 120
# The library goes first: it may need a newer C++ runtime than the one that NumPy would load.
_CHILD = f"import ctypes, sys; ctypes.CDLL(sys.argv[1]); import {__name__} as module; module.answer()"


class Options(msgspec.Struct):
    """Session options, with those members of the Python class that `optimised_graph` uses."""

    level: int | None = None
    threads: int = 1
    config: dict[str, str] = {}
    dimensions: dict[str, int] = {}
    optimized_model_filepath: str = ""

    def add_session_config_entry(self, key: str, value: str) -> None:
        self.config[key] = value


def ask_for_graph(library: str, model: Path, options: Options) -> Graph | None:
    return optimised_graph(options, lambda: _ask(library, options, model))


@cache
def ask_for_profiler_cost(library: str, has_pool: bool) -> ProfilerCost | None:
    try:
        reply = _ask(library, Options(threads=2 if has_pool else 1))
    except (OSError, subprocess.SubprocessError):
        return None
    cost: ProfilerCost | None = msgspec.json.decode(reply, type=ProfilerCost | None)
    return cost


def _ask(library: str, options: Options, *model: Path) -> bytes:
    process = run_python(
        ["-c", _CHILD, library, *model],
        input=msgspec.json.encode(options),
        timeout=_SECONDS,
        variables={"ORT_DISABLE_TELEMETRY": "1"},
    )
    process.check_returncode()
    return process.stdout


def answer() -> None:
    """In the other process. Given a model, it saves the optimised graph. Otherwise it calibrates."""
    api, options = _Api(sys.argv[1]), msgspec.json.decode(sys.stdin.buffer.read(), type=Options)
    if sys.argv[2:]:
        api.get("CreateSession", api.env, os.fsencode(sys.argv[2]), api.session_options(options))
    else:
        with closing(Calibration(lambda length: _Chain(api, length, options))) as calibration:
            sys.stdout.buffer.write(msgspec.json.encode(calibration.cost()))
        sys.stdout.flush()
    os._exit(0)  # Nothing has been released, and some releases of the engine crash on exit if so.


class _Api:
    def __init__(self, library: str) -> None:
        self._table = api_table(library, _API_VERSION)
        self.env = self.get("CreateEnv", _LOG_FATAL_ONLY, b"layerscope")

    def function(self, name: str) -> Callable[..., Any]:
        return ctypes.CFUNCTYPE(c_void_p)(self._table[SLOTS[name]])

    def call(self, name: str, *arguments: Any) -> None:
        if self.function(name)(*arguments):
            raise ModelError(f"ONNX Runtime's {name} failed.")

    def get(self, name: str, *arguments: Any) -> c_void_p:
        self.call(name, *arguments, byref(result := c_void_p()))
        return result

    def session_options(self, options: Options) -> c_void_p:
        handle = self.get("CreateSessionOptions")
        self.call("SetIntraOpNumThreads", handle, options.threads)
        if options.level is not None:
            self.call("SetSessionGraphOptimizationLevel", handle, options.level)
        if options.optimized_model_filepath:
            self.call("SetOptimizedModelFilePath", handle, os.fsencode(options.optimized_model_filepath))
        for key, value in options.config.items():
            self.call("AddSessionConfigEntry", handle, key.encode(), value.encode())
        for name, size in options.dimensions.items():
            self.call("AddFreeDimensionOverrideByName", handle, name.encode(), c_int64(size))
        return handle


class _Chain(Executable):
    """The chain of tiny layers on which a profiler is calibrated."""

    def __init__(self, api: _Api, length: int, options: Options) -> None:
        self.network = Network(name="chain")
        self._api, self._run, self._cleanup = api, api.function("Run"), ExitStack()
        self._folder = self._cleanup.enter_context(scratch_folder())
        model, plain, profiling = (
            chain_model(length),
            api.session_options(options),
            api.session_options(options),
        )
        api.call("EnableProfiling", profiling, os.fsencode(self._folder / "profile"))
        self._plain, self._profiling = (
            api.get("CreateSessionFromArray", api.env, model, c_size_t(len(model)), each)
            for each in (plain, profiling)
        )
        self._data = (ctypes.c_float * 8)(), (ctypes.c_float * 8)()
        first, last = (
            self._named_tensor(f"t{at}", data) for at, data in zip((0, length), self._data, strict=True)
        )
        self._arguments = (None, *first, c_size_t(1), last[0], c_size_t(1), last[1])

    def run(self, bound: Any) -> None:
        self._run(self._plain, *self._arguments)

    def run_profiled(self, bound: Any) -> TimedRun:
        start = monotonic_ns()
        self._run(self._profiling, *self._arguments)
        return TimedRun(None, start, monotonic_ns())

    def collect(self, *, force: bool) -> Table:
        self._api.get("SessionEndProfiling", self._profiling, self._api.get("GetAllocatorWithDefaultOptions"))
        reader = ProfileReader(GraphKnowledge(None, None), (1, 0))
        return reader.read(next(self._folder.iterdir()), 0, self.network)[0].executions

    def close(self) -> None:
        self._cleanup.close()

    def _named_tensor(self, name: str, data: Any) -> tuple[Any, Any]:
        memory, shape = self._api.get("CreateCpuMemoryInfo", 0, 0), (c_int64 * 3)(1, 2, 4)
        size = c_size_t(ctypes.sizeof(data))
        value = self._api.get(
            "CreateTensorWithDataAsOrtValue", memory, data, size, shape, c_size_t(3), _FLOAT
        )
        return byref(ctypes.c_char_p(name.encode())), byref(value)
