"""LiteRT's C API, which alone has the profiler."""

import ctypes
from collections.abc import Callable, Sequence
from contextlib import ExitStack
from ctypes import byref, c_char_p, c_int, c_size_t, c_void_p
from functools import cache
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray

from layerscope.backends.litert.settings import Settings
from layerscope.extras import require
from layerscope.formats.models.tflite import Signature

EVENT = np.dtype(
    [
        ("tag", np.uintp),
        ("type", np.intc),
        ("start_us", np.int64),
        ("duration_us", np.int64),
        ("memory", np.uintp, 6),
        ("index", np.int64),
        ("subgraph", np.int64),
        ("source", np.intc),
    ],
    align=True,
)

_CPU = 1
_READ, _WRITE = 0, 1
_MOST_AXES = 8
# Room for the library to write structures larger than those that we know.
_SPARE = 4
_KEEP = ctypes.CFUNCTYPE(None, c_void_p)(lambda payload: None)


class ProfilerError(Exception):
    """The C library failed, or gave something that we do not understand."""


class _TensorType(ctypes.Structure):
    _fields_ = (
        ("element_type", c_int),
        ("rank", ctypes.c_uint, 7),
        ("dimensions", ctypes.c_int32 * _MOST_AXES),
        ("spare", ctypes.c_int32 * (_MOST_AXES * _SPARE)),
    )


@cache
def _library() -> ctypes.CDLL:
    folder = Path(require("ai_edge_litert", "litert").__file__).parent
    try:
        return ctypes.CDLL(str(next(folder.glob("libLiteRt.*"), folder / "libLiteRt.so")))
    except OSError as error:
        raise ProfilerError(f"its C library cannot be loaded ({error})") from error


def _call(name: str, *arguments: Any) -> None:
    if (function := getattr(_library(), f"LiteRt{name}", None)) is None:
        raise ProfilerError(f"its C library has no LiteRt{name}")
    if status := function(*arguments):
        raise ProfilerError(f"LiteRt{name} failed with status {status}")


def _get(name: str, *arguments: Any, kind: Any = c_void_p) -> Any:
    result = kind()
    _call(name, *arguments, byref(result))
    return result


@cache
def _environment() -> c_void_p:
    """One for the process: making it searches for every accelerator's library."""
    environment: c_void_p = _get("CreateEnvironment", 0, None)
    return environment


class NativeModel:
    """One signature of a model, compiled with the profiler for inputs and outputs like those given."""

    def __init__(
        self,
        content: bytes,
        signature: Signature,
        settings: Settings,
        inputs: dict[str, NDArray[Any]],
        outputs: dict[str, NDArray[Any]],
    ) -> None:
        # The library keeps pointers into these.
        self._content, self._texts = content, _option_texts(settings)
        self._outputs_like, self._events = outputs, np.zeros(0, EVENT)
        with ExitStack() as self._owned:
            size = c_size_t(len(content))
            model = self._create("Model", "CreateModelFromBuffer", _environment(), content, size)
            options = self._create("Options", "CreateOptions")
            _call("SetOptionsHardwareAccelerators", options, _CPU)
            for key, text in self._texts:
                _call("AddOpaqueOptions", options, _get("CreateOpaqueOptions", key, text, _KEEP))
            self._model = self._create("CompiledModel", "CreateCompiledModel", _environment(), model, options)
            self._index, self._signature = _find_signature(model, signature)
            self._inputs = self._buffers("Input", self._in_order("Input", signature, inputs))
            self._outputs = self._buffers("Output", self._in_order("Output", signature, outputs))
            self._profiler = _get("CompiledModelGetProfiler", self._model)
            self._owned = self._owned.pop_all()
        self._run_arguments = [self._model, self._index]
        for side in (self._inputs, self._outputs):
            self._run_arguments += [c_size_t(len(side)), (c_void_p * len(side))(*side.values())]

    def start_profiler(self) -> None:
        """This also empties it."""
        _call("StartProfiler", self._profiler)

    def run(self, inputs: dict[str, NDArray[Any]]) -> dict[str, NDArray[Any]]:
        for name, buffer in self._inputs.items():
            ctypes.memmove(_lock(buffer, _WRITE), inputs[name].ctypes.data, inputs[name].nbytes)
            _call("UnlockTensorBuffer", buffer)
        _call("RunCompiledModel", *self._run_arguments)
        outputs = {name: np.empty_like(like, order="C") for name, like in self._outputs_like.items()}
        for name, buffer in self._outputs.items():
            ctypes.memmove(outputs[name].ctypes.data, _lock(buffer, _READ), outputs[name].nbytes)
            _call("UnlockTensorBuffer", buffer)
        return outputs

    def events(self) -> NDArray[np.void]:
        """They can be read only until the profiler is started again."""
        count = _get("GetNumProfilerEvents", self._profiler, kind=c_int).value
        # Clearing new memory for each run would push the model out of the processor's cache.
        if len(self._events) < count * _SPARE:
            self._events = np.zeros(count * _SPARE, EVENT)
        _call("GetProfilerEvents", self._profiler, count, c_void_p(self._events.ctypes.data))
        return self._events[:count]

    def close(self) -> None:
        self._owned.close()

    def _create(self, kind: str, function: str, *arguments: Any) -> c_void_p:
        destroy: Callable[[c_void_p], object] = getattr(_library(), f"LiteRtDestroy{kind}", id)
        handle: c_void_p = _get(function, *arguments)
        self._owned.callback(destroy, handle)
        return handle

    def _in_order(self, side: str, signature: Signature, arrays: dict[str, Any]) -> dict[str, NDArray[Any]]:
        count = _get(f"GetNumSignature{side}s", self._signature, kind=c_size_t).value
        names = list(signature.inputs if side == "Input" else signature.outputs)
        if count != len(names):
            raise ProfilerError(f"its C library counts {count} {side.lower()}s, not {len(names)}")
        if signature.key is not None:
            theirs = [_text(f"GetSignature{side}Name", self._signature, c_size_t(at)) for at in range(count)]
            if sorted(theirs) != sorted(names):
                raise ProfilerError(f"its C library names the {side.lower()}s differently")
            names = theirs
        if any(arrays[name].dtype.kind in "OSU" or arrays[name].ndim > _MOST_AXES for name in names):
            raise ProfilerError(f"its C library takes no {side.lower()} that is text or has over 8 axes")
        return {name: arrays[name] for name in names}

    def _buffers(self, side: str, arrays: dict[str, NDArray[Any]]) -> dict[str, c_void_p]:
        types = [self._tensor_type(side, c_size_t(at), each.shape) for at, each in enumerate(arrays.values())]
        if side == "Output":
            # This carries resized inputs through to the outputs.
            layouts = (_TensorType * len(arrays))()
            count = c_size_t(len(arrays))
            _call("GetCompiledModelOutputTensorLayouts", self._model, self._index, count, layouts, True)
        buffers = {}
        for (name, array), tensor_type in zip(arrays.items(), types, strict=True):
            # XNNPACK reads a little past the end of a tensor.
            size = c_size_t(array.nbytes + 64)
            buffers[name] = self._create(
                "TensorBuffer", "CreateManagedTensorBuffer", _environment(), 1, byref(tensor_type), size
            )
        return buffers

    def _tensor_type(self, side: str, position: c_size_t, shape: Sequence[int]) -> _TensorType:
        tensor = _get(f"GetSignature{side}TensorByIndex", self._signature, position)
        found: _TensorType = _get("GetRankedTensorType", tensor, kind=_TensorType)
        if side == "Input" and found.dimensions[: found.rank] != list(shape):
            sizes, rank = (c_int * len(shape))(*shape), c_size_t(len(shape))
            _call("CompiledModelResizeInputTensorNonStrict", self._model, self._index, position, sizes, rank)
        found.rank, found.dimensions[: len(shape)] = len(shape), shape
        return found


def read_tags(events: NDArray[np.void]) -> list[str]:
    return [(c_char_p(each).value or b"").decode(errors="replace") for each in events["tag"].tolist()]


def _option_texts(settings: Settings) -> list[tuple[bytes, bytes]]:
    cpu = f"num_threads = {settings.threads}\n" + ('kernel_mode = "builtin"\n' if settings.builtin else "")
    return [(b"runtime_options_string", b"enable_profiling = true\n"), (b"cpu_options", cpu.encode())]


def _find_signature(model: c_void_p, wanted: Signature) -> tuple[c_size_t, c_void_p]:
    for index in map(c_size_t, range(_get("GetNumModelSignatures", model, kind=c_size_t).value)):
        signature = _get("GetModelSignature", model, index)
        if wanted.key in (None, _text("GetSignatureKey", signature)):
            return index, signature
    raise ProfilerError(f"its C library finds no signature '{wanted.key}'")


def _text(function: str, *arguments: Any) -> str:
    return (_get(function, *arguments, kind=c_char_p).value or b"").decode(errors="replace")


def _lock(buffer: c_void_p, mode: int) -> c_void_p:
    address = c_void_p()
    _call("LockTensorBuffer", buffer, byref(address), mode)
    return address
