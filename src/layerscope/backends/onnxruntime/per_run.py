"""Profiles a single run of a live session, which only the engine's C API offers.

The C function is given the object inside a Python RunOptions. That relies on pybind11's layout, and on the
wheel's two binaries agreeing. A mismatch would corrupt memory, so it is first tried in another process.
"""

import ctypes
import os
from collections.abc import Callable
from functools import cache
from importlib import import_module
from pathlib import Path
from typing import Any

import numpy as np

from layerscope.backends.onnxruntime.c_api import api_table
from layerscope.backends.onnxruntime.sessions import CPU, engine, engine_release
from layerscope.engine import try_in_subprocess
from layerscope.errors import ModelError
from layerscope.formats.scratch import scratch_folder

_FIRST_RELEASE, _API_VERSION = (1, 25), 25
_ENABLE_PROFILING_SLOT = 415


def why_unavailable() -> str | None:
    if engine_release() < _FIRST_RELEASE:
        return "that needs version 1.25 or later"
    library = _library()
    return try_in_subprocess(try_profiling, library) if library else "its C library is not in its package"


def enable_profiling(run_options: Any, prefix: Path) -> None:
    """A run with these options writes its profile, whose path begins with `prefix`, before it returns."""
    inner = ctypes.c_void_p.from_address(id(run_options) + object.__basicsize__)
    if _enable_function()(inner, str(prefix) if os.name == "nt" else os.fsencode(prefix)):
        raise ModelError("ONNX Runtime refused to profile a run")


def try_profiling() -> None:
    """The trial. It runs a model that comes with the engine."""
    model = import_module("onnxruntime.datasets").get_example("mul_1.onnx")
    session, options = engine().InferenceSession(model, providers=[CPU]), engine().RunOptions()
    options.logid = "unchanged"
    with scratch_folder() as folder:
        enable_profiling(options, folder / "run")
        session.run(None, {"X": np.ones((3, 2), np.float32)}, options)
        profiles = [each.read_bytes() for each in folder.iterdir()]
    if options.logid != "unchanged" or len(profiles) != 1 or b"mul_1_kernel_time" not in profiles[0]:
        raise ModelError("its C library did not profile a known model")


def _library() -> Path | None:
    folder = Path(engine().__file__).parent / "capi"
    return next(
        (each for name in ("libonnxruntime.*", "onnxruntime.dll") for each in folder.glob(name)), None
    )


@cache
def _enable_function() -> Callable[..., Any]:
    api, pointer = api_table(str(_library()), _API_VERSION), ctypes.c_void_p
    path = ctypes.c_wchar_p if os.name == "nt" else ctypes.c_char_p
    return ctypes.CFUNCTYPE(pointer, pointer, path)(api[_ENABLE_PROFILING_SLOT])
