"""Turns what the shim sends about an ONNX Runtime session into inferences and input shapes."""

import shutil
import struct
from collections.abc import Iterator
from functools import partial
from pathlib import Path

import numpy as np

from layerscope.attach.native.channel import Message, MessageKind
from layerscope.attach.native.ort_layers import OrtLayers
from layerscope.attach.native.problems import explain
from layerscope.attach.native.process import Model, NativeLog, Process
from layerscope.backends.onnxruntime.profiling import LARGEST_PROFILE_BYTES, MOST_PROFILED_RUNS
from layerscope.formats.profiles.onnxruntime.events import RESOLUTION_NS
from layerscope.formats.scratch import owned_name
from layerscope.records.network import UNKNOWN_SHAPE, Tensor
from layerscope.records.tables import INFERENCES, Table

ELEMENT_TYPES = (
    None, "float32", "uint8", "int8", "uint16", "int16", "int32", "int64", "object", "bool", "float16",
    "float64", "uint32", "uint64", "complex64", "complex128", "bfloat16", "float8_e4m3fn", "float8_e4m3fnuz",
    "float8_e5m2", "float8_e5m2fnuz", "uint4", "int4",
)  # fmt: skip
"""By ONNXTensorElementDataType."""

_MOST_KNOWN_SHAPES = 1 << 20


class OrtSession(Model):
    def __init__(self, process: Process, fields: dict[str, str]) -> None:
        self._process = process
        self._log = NativeLog(
            process,
            fields,
            engine_version=fields["version"],
            threads=int(fields.get("threads", 0)) or None,
            resolution_ns=RESOLUTION_NS,
        )
        self._layers = OrtLayers(self._log, fields)
        self._shapes: dict[int, int] = {}
        """The id in the capture, by the shim's hash."""
        self._profiled = np.zeros(0, INFERENCES)
        self._has_profile = False
        if "problem" in fields:
            self.add_note(explain(fields["problem"]))

    def receive(self, message: Message) -> None:
        if message.kind is MessageKind.SHAPE and len(self._shapes) < _MOST_KNOWN_SHAPES:
            inputs = tuple(_read_inputs(message.body[8:]))
            if not self._log.network.inputs:
                self._log.describe(inputs=inputs)
            (key,) = struct.unpack_from("Q", message.body)
            self._shapes[key] = self._log.tag_shape(inputs).id if inputs else UNKNOWN_SHAPE
        elif message.kind is MessageKind.ORT_PROFILE:
            fields, self._has_profile = message.fields(), True
            if path := self._claim(fields):
                self._process.later(partial(self._read, path, int(fields["origin"])))

    def add_runs(self, runs: Table) -> None:
        if len(runs):
            keys, positions = np.unique(runs["shape"], return_inverse=True)
            shapes = np.array([self._shapes.get(key, UNKNOWN_SHAPE) for key in keys.tolist()])
            rows = self._log.add_runs(runs, shapes[positions])
            if len(self._profiled) < MOST_PROFILED_RUNS and rows["profiled"].any():
                self._profiled = np.concatenate([self._profiled, rows[rows["profiled"]]])

    def add_note(self, text: str) -> None:
        self._log.add_note(text)

    def close(self) -> None:
        if len(self._profiled) and not self._has_profile:
            self.add_note(
                "There are no layer times: the engine's profile was never written. The program was killed "
                "during its first runs, or left a profile of its own open."
            )
        self._process.later(self._log.close)  # After its layers.

    def _claim(self, fields: dict[str, str]) -> Path | None:
        """Take ownership of the profile file, so that we can remove it."""
        try:
            path = Path(fields["path"]) if "path" in fields else _named_by_engine(Path(fields["prefix"]))
            if path.stat().st_size > LARGEST_PROFILE_BYTES:
                self.add_note("A profile of over 200 MB was too large to read. Use: layerscope report FILE")
                return None
            if fields.get("owner") == "program":
                return Path(shutil.copyfile(path, self._process.folder / owned_name()))
        except OSError:
            self.add_note(
                "Some layer times are missing: the engine's profile was removed before it was read."
            )
            return None
        return path

    def _read(self, path: Path, origin_ns: int) -> None:
        runs = self._profiled
        try:
            self._layers.read(path, origin_ns, runs[runs["start"] + runs["duration"] >= origin_ns])
        finally:
            path.unlink()


def _named_by_engine(prefix: Path) -> Path:
    return next(prefix.parent.glob(f"{prefix.name}_*"), prefix)


def _read_inputs(data: bytes) -> Iterator[Tensor]:
    while data:
        name, _, data = data.partition(b"\0")
        element, rank = struct.unpack_from("ii", data)
        yield Tensor(
            name=name.decode(errors="replace"),
            dtype=ELEMENT_TYPES[element] if 0 <= element < len(ELEMENT_TYPES) else None,
            shape=struct.unpack_from(f"{rank}q", data, 8) if rank >= 0 else None,
        )
        data = data[8 + 8 * max(rank, 0) :]
