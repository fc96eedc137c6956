"""Sorts the events of a Chrome trace that Kineto wrote into columns, whichever release wrote it."""

import json
import re
from array import array
from collections import defaultdict
from decimal import Decimal
from typing import Any

import msgspec
import numpy as np
from msgspec import Raw, Struct, field

from layerscope.formats.profiles.torch_trace.work import Call, needs_values
from layerscope.records.lookup import Column

NO_ID = -1

_STEP = re.compile(r"ProfilerStep ?#\d+")
_LARGEST_US = 4 * 10**15
_ABSENT = Raw(b"[]")
# Releases before 1.12 capitalise other names. ROCm uses those of CUDA.
_KINDS = {
    **dict.fromkeys(("cpu_op", "operator"), "operators"),
    **dict.fromkeys(("kernel", "mtia_ccp_events", "gpu_memcpy", "gpu_memset", "memcpy", "memset"), "kernels"),
    "user_annotation": "scopes",
}
# Some devices list a stream's waits among its kernels.
_WAIT = re.compile(r"(?i)(event|stream|context|device)[ _]?(wait|record|sync(hronize)?)([ _]?event)?")
# The profiler that came before Kineto has no categories, and names its processes instead.
_KINDS_BY_PROCESS = {"CPU functions": "operators", "CUDA functions": "kernels"}


class Arguments(Struct, gc=False):
    name: Any = None
    labels: Any = None
    correlation: int | None = None
    wait_on_stream: Any = None
    external_id: int | None = field(name="External id", default=None)
    old_external_id: int | None = field(name="external id", default=None)
    shapes: Raw = field(name="Input Dims", default=_ABSENT)
    old_shapes: Raw = field(name="Input dims", default=_ABSENT)
    types: Raw = field(name="Input type", default=_ABSENT)
    values: Raw = field(name="Concrete Inputs", default=_ABSENT)
    device_type: int = field(name="Device Type", default=0)
    device_id: int = field(name="Device Id", default=-1)
    change: float | None = field(name="Bytes", default=None)
    allocated: float | None = field(name="Total Allocated", default=None)
    reserved: float | None = field(name="Total Reserved", default=None)


class Event(Struct, gc=False):
    ph: str = ""
    cat: str = ""
    name: str = ""
    pid: int | str = ""
    tid: int | str = ""
    # A float cannot hold a Unix timestamp to the nanosecond.
    ts: Decimal | None = None
    dur: Decimal | None = None
    args: Arguments | None = None


_NO_ARGUMENTS = Arguments()
_SPAN = np.dtype([(name, "i8") for name in ("start", "duration", "track", "key", "external", "correlation")])


class Trace:
    """In a table of spans, `key` is a position in `calls` for operators, and in `labels` for the rest."""

    def __init__(self) -> None:
        self.calls: list[Call] = []
        self.labels: dict[str, int] = {}
        self.tracks: dict[tuple[str, str], int] = {}
        self.names: dict[tuple[str, str, str], str] = {}
        """By kind of metadata, process and thread."""
        self.memory: dict[tuple[int, int], tuple[array[int], array[float]]] = {}
        """By device type and number: times, and the change, total allocated and total reserved at each."""
        self.unusable = 0
        self._call_numbers: dict[tuple[str, bytes, bytes, bytes], int] = {}
        self._spans: dict[str, array[int]] = defaultdict(lambda: array("q"))

    def spans(self, kind: str) -> Column:
        return np.frombuffer(self._spans[kind], _SPAN)

    def add(self, event: Event) -> None:
        arguments = event.args or _NO_ARGUMENTS
        try:
            if event.name == "[memory]":
                self._add_memory(event, arguments)
            elif event.ph == "X":
                self._add_span(event, arguments)
            elif event.ph == "M" and (text := arguments.name or arguments.labels):
                thread = str(event.tid) if event.name == "thread_name" else ""
                self.names[event.name, str(event.pid), thread] = str(text).strip()
        except (ValueError, ArithmeticError):
            self.unusable += 1

    def _add_span(self, event: Event, arguments: Arguments) -> None:
        category = event.cat.lower()
        kind = _KINDS_BY_PROCESS.get(str(event.pid)) or _KINDS.get(category)
        if not (kind := kind or ("launches" if category.endswith(("runtime", "driver")) else None)):
            return
        start, duration = _nanoseconds(event.ts), max(_nanoseconds(event.dur), 0)
        if kind in ("operators", "scopes") and _STEP.fullmatch(event.name):
            kind = "steps"
        elif kind == "kernels" and (arguments.wait_on_stream is not None or _WAIT.fullmatch(event.name)):
            kind = "scopes"
        external = arguments.external_id or arguments.old_external_id or NO_ID
        if event.pid in _KINDS_BY_PROCESS:
            # There an operator's kernels follow it in the file.
            external = len(self.spans("operators")) + (kind == "operators")
        if kind == "operators":
            key = self._call_number(event.name, arguments)
        else:
            key = self.labels.setdefault(event.name, len(self.labels)) if kind in ("kernels", "scopes") else 0
        track = self.tracks.setdefault((str(event.pid), str(event.tid)), len(self.tracks))
        self._spans[kind] += array(
            "q", (start, duration, track, key, external, arguments.correlation or NO_ID)
        )

    def _call_number(self, name: str, arguments: Arguments) -> int:
        shapes = arguments.old_shapes if arguments.shapes is _ABSENT else arguments.shapes
        has_values = arguments.values is not _ABSENT and needs_values(name)
        key = (
            name,
            bytes(shapes),
            bytes(arguments.types),
            bytes(arguments.values if has_values else _ABSENT),
        )
        if key not in self._call_numbers:
            self._call_numbers[key] = len(self.calls)
            self.calls.append(_call(*key))
        return self._call_numbers[key]

    def _add_memory(self, event: Event, arguments: Arguments) -> None:
        time = _nanoseconds(event.ts)
        device = (arguments.device_type, arguments.device_id)
        times, sizes = self.memory.setdefault(device, (array("q"), array("d")))
        times.append(time)
        known = (arguments.change, arguments.allocated, arguments.reserved)
        sizes.extend(np.nan if size is None else size for size in known)


def _nanoseconds(microseconds: Decimal | None) -> int:
    if microseconds is None or not abs(microseconds) < _LARGEST_US:
        raise ValueError(microseconds)
    return round(microseconds * 1000)


def _call(name: str, shapes: bytes, types: bytes, values: bytes) -> Call:
    try:
        return Call(
            name,
            msgspec.json.decode(shapes, type=list[list[int | list[int]]]),
            msgspec.json.decode(types, type=list[str]),
            [_value(text) for text in msgspec.json.decode(values, type=list[str])],
        )
    except msgspec.DecodeError:
        return Call(name)


def _value(text: str) -> Any:
    """Kineto spells values as Python does: `[2, 2]`, `False`."""
    try:
        return json.loads(text.lower())
    except ValueError:
        return None
