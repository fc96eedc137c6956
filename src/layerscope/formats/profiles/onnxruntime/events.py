"""Turns ONNX Runtime's profile events into tables, for imported files and the live backend alike."""

from array import array
from collections import Counter
from collections.abc import Iterable
from dataclasses import dataclass
from functools import lru_cache
from typing import Annotated, Any, NamedTuple

import msgspec
import numpy as np
from numpy.typing import NDArray

from layerscope.formats.profiles.onnxruntime.runs import latest_around, run_of
from layerscope.records.lookup import Column
from layerscope.records.nesting import NO_PARENT, parents
from layerscope.records.network import Layer, Tensor
from layerscope.records.tables import EXECUTIONS, INFERENCES, Table, make_table

RESOLUTION_NS = 1000
NO_NODE = -1
WEBGPU = "WebGPU"
"""The stream of WebGPU's kernels, which the engine lists after all other events."""

_NODE_SUFFIX = "_kernel_time"
_RUN = -1
_LOADING = {
    "model_loading_uri",
    "model_loading_array",
    "model_loading_proto",
    "model_loading_from_saved_proto",
    "session_initialization",
}
_NO_SHAPES = msgspec.Raw(b"[]")
_DTYPES = {"float": "float32", "double": "float64", "MLFloat16": "float16", "BFloat16": "bfloat16"}

_Microseconds = Annotated[int, msgspec.Meta(ge=-(1 << 52), le=1 << 52)]
_Duration = Annotated[int, msgspec.Meta(ge=0, le=1 << 52)]
_Id = Annotated[int, msgspec.Meta(ge=-(1 << 62), le=1 << 62)]

_decode_shapes = msgspec.json.Decoder(list[dict[str, tuple[int, ...]]]).decode


class Arguments(msgspec.Struct, gc=False):
    op_name: str | None = None
    provider: str | None = None
    node_index: str | int | None = None
    input_type_shape: msgspec.Raw = _NO_SHAPES
    output_type_shape: msgspec.Raw = _NO_SHAPES
    parent_name: str | None = None
    stream: str | int = ""
    cache_key: str | None = None


class Event(msgspec.Struct, gc=False):
    cat: str = ""
    name: str = ""
    pid: _Id | None = None
    tid: _Id = 0
    ts: _Microseconds = 0
    dur: _Duration = 0
    args: Arguments = msgspec.field(default_factory=Arguments)


class Node(NamedTuple):
    """A layer's identity. Names and indices start again inside each If or Loop body."""

    name: str
    op: str | None
    provider: str | None
    index: str | int | None  # type: ignore[assignment]
    parent: int = NO_PARENT


class Call(NamedTuple):
    """A layer with the shapes that it ran on. Weights that the engine has repacked are not listed."""

    layer: int
    inputs: tuple[Tensor, ...]
    outputs: tuple[Tensor, ...]


@dataclass(frozen=True, eq=False)
class Kernels:
    """Columns with an entry for each GPU kernel or copy."""

    start: Column
    duration: Column
    execution: Column
    """The row of the call that launched it, or NO_NODE."""
    run: Column
    """The inference that it started in."""
    label: Column
    stream: Column
    labels: list[str]
    streams: list[str]


@dataclass(frozen=True, eq=False)
class ParsedProfile:
    inferences: Table
    executions: Table
    calls: list[Call]
    call_of_execution: NDArray[np.intp]
    kernels: Kernels


class _KernelKind(NamedTuple):
    name: str
    stream: str
    op: str | None
    node: str | None


class EventReader:
    """Layers keep their positions from one profile of a model to the next."""

    def __init__(self, *, every_shape: bool = True) -> None:
        """Without `every_shape`, a node's calls all get its first shapes: much quicker where they vary."""
        self._every_shape = every_shape
        self._shapes: list[tuple[bytes, bytes]] = []
        self.nodes: list[Node] = []
        self.layers: list[Layer] = []
        self._positions: dict[Node, int] = {}
        self._signatures: dict[tuple[Any, ...], int] = {}
        self._unnamed: Counter[int] = Counter()
        self._rows = array("q")
        self._kernel_rows = array("q")
        self._kernel_kinds: dict[_KernelKind, int] = {}
        self._fenced_at = -1
        self.load_ns: int | None = None

    def add(self, events: Iterable[Event]) -> None:
        """Events must come in the file's order: by their ends or, in new versions, by their starts."""
        signatures, append, every_shape = self._signatures, self._rows.fromlist, self._every_shape
        for event in events:
            if event.cat == "Node" and event.name.endswith(_NODE_SUFFIX):
                args = event.args
                index = args.node_index
                if index is None and event.name == _NODE_SUFFIX:
                    # Old versions give an unnamed node nothing but its place in the run.
                    index = self._unnamed[event.tid] = self._unnamed[event.tid] + 1
                key = (event.name, args.op_name, args.provider, index, every_shape and _shapes(args))
                if (signature := signatures.get(key)) is None:
                    signature = signatures[key] = len(signatures)
                    self._shapes.append(key[-1] or _shapes(args))
                append([event.ts, event.dur, event.tid, signature])
            elif event.name == "model_run":
                append([event.ts, event.dur, event.tid, _RUN])
                if not self._unnamed.pop(event.tid, 0):
                    self._unnamed.clear()  # Its nodes ran on worker threads.
            elif event.cat == "Kernel":
                self._add_kernel(event, str(event.args.stream))
            elif event.cat == "Api" and (event.args.cache_key is not None or "&" in event.name):
                self._add_kernel(event, WEBGPU)
            elif event.name.endswith("_fence_before"):
                self._fenced_at = len(self._rows)
            elif event.name in _LOADING:
                self.load_ns = (self.load_ns or 0) + event.dur * 1000

    def _add_kernel(self, event: Event, stream: str) -> None:
        """Add a GPU kernel.

        It is listed after its node's event or, in early versions, after the node's fence.
        """
        beside = len(self._rows) // 4 - (self._fenced_at != len(self._rows))
        kind = _KernelKind(event.name, stream, event.args.op_name, event.args.parent_name)
        number = self._kernel_kinds.setdefault(kind, len(self._kernel_kinds))
        self._kernel_rows.extend((event.ts, event.dur, beside, number))

    def take(self, origin_ns: int = 0) -> ParsedProfile:
        """What was added since the last call. Inferences are numbered from 0 in the order of their starts."""
        rows = np.frombuffer(self._rows, np.int64).reshape(-1, 4)
        signatures = [(*key[:-1], shapes) for key, shapes in zip(self._signatures, self._shapes, strict=True)]
        self._rows, self._signatures, self._shapes = array("q"), {}, []
        runs, nodes = rows[rows[:, 3] == _RUN], rows[rows[:, 3] != _RUN]
        runs = runs[np.argsort(runs[:, 0], kind="stable")]
        parent = _bodies_owners(*nodes.T[:3])
        calls, call = self._identify(nodes, parent, signatures)
        layer = np.array([each.layer for each in calls], np.uint32)[call]
        run = run_of(nodes, runs, layer, parent)
        return ParsedProfile(
            make_table(INFERENCES, **_spans(runs, origin_ns), number=np.arange(len(runs)), profiled=True),
            make_table(EXECUTIONS, **_spans(nodes, origin_ns), layer=layer, inference=run),
            calls,
            call,
            self._take_kernels(rows, runs, signatures, origin_ns),
        )

    def _take_kernels(
        self, rows: Any, runs: Any, signatures: list[tuple[Any, ...]], origin_ns: int
    ) -> Kernels:
        kernels, kinds = np.frombuffer(self._kernel_rows, np.int64).reshape(-1, 4), list(self._kernel_kinds)
        self._kernel_rows, self._kernel_kinds, self._fenced_at = array("q"), {}, -1
        # Return early. `record` reads each run separately, and the code below would be a third of that cost.
        if not kinds:
            none = kernels[:, 0]
            return Kernels(none, none, none, none, none, none, [], [])
        beside, kind = kernels[:, 2], kernels[:, 3]
        signature = np.append(rows[:, 3], _RUN)[beside]
        pairs, pair = np.unique(np.stack([kind, signature], axis=1), axis=0, return_inverse=True)
        launched = np.array(
            [node != _RUN and _launches(signatures[node], kinds[each]) for each, node in pairs.tolist()], bool
        )
        execution = np.append(np.cumsum(rows[:, 3] != _RUN) - 1, NO_NODE)[beside]
        labels, label = np.unique(np.array([each.name for each in kinds], object), return_inverse=True)
        streams, stream = np.unique(np.array([each.stream for each in kinds], object), return_inverse=True)
        return Kernels(
            start=kernels[:, 0] * 1000 + origin_ns,
            duration=kernels[:, 1] * 1000,
            execution=np.where(launched[pair.ravel()], execution, NO_NODE),
            run=latest_around(kernels, runs, np.arange(len(runs))),
            label=label[kind],
            stream=stream[kind],
            labels=labels.tolist(),
            streams=streams.tolist(),
        )

    def _identify(
        self, nodes: Any, parent: Column, signatures: list[tuple[Any, ...]]
    ) -> tuple[list[Call], NDArray[np.intp]]:
        """Tell the calls apart one level of nesting at a time, then place their layers in start order."""
        start, _, _, signature = nodes.T
        call = np.full(len(nodes), NO_PARENT, np.intp)
        first_rows: list[int] = []
        while len(level := np.flatnonzero((call < 0) & ((parent < 0) | (call[parent] >= 0)))):
            outer = np.where(parent[level] < 0, 0, call[parent[level]] + 1)
            _, first, distinct = np.unique(outer * len(signatures) + signature[level], True, True)
            call[level] = distinct + len(first_rows)
            first_rows += level[first].tolist()
        calls: dict[int, Call] = {}
        for row in sorted(first_rows, key=lambda row: (start[row], parent[row] >= 0)):
            name, op, provider, index, shapes = signatures[signature[row]]
            owner = NO_PARENT if parent[row] < 0 else calls[call[parent[row]]].layer
            node = Node(name.removesuffix(_NODE_SUFFIX), op, provider, index, owner)
            inputs, outputs = map(_tensors, shapes)
            calls[call[row]] = Call(self._position(node, inputs, outputs), inputs, outputs)
        return [calls[index] for index in range(len(calls))], call

    def _position(self, node: Node, inputs: tuple[Tensor, ...], outputs: tuple[Tensor, ...]) -> int:
        if node not in self._positions:
            self._positions[node] = len(self.nodes)
            self.nodes.append(node)
            self.layers.append(
                Layer(name=node.name, op=node.op, backend=node.provider, inputs=inputs, outputs=outputs)
            )
        return self._positions[node]


def _shapes(args: Arguments) -> tuple[bytes, bytes]:
    return bytes(args.input_type_shape), bytes(args.output_type_shape)


def _launches(signature: tuple[Any, ...], kernel: _KernelKind) -> bool:
    name, op, *_ = signature
    return bool(kernel.op == op and kernel.node in (None, name))


def _spans(rows: Any, origin_ns: int) -> dict[str, Any]:
    return {"start": rows[:, 0] * 1000 + origin_ns, "duration": rows[:, 1] * 1000, "track": rows[:, 2]}


def _bodies_owners(start: Any, duration: Any, thread: Any) -> Any:
    """For each event, the row of the If or Loop that it ran inside."""
    parent = parents(start, duration, thread)
    # Whole microseconds can put a 0 µs node at the edge of a neighbour. An owner starts before its nodes.
    end = start + duration
    while len(wrong := np.flatnonzero((parent >= 0) & ((start[parent] == start) | (end[parent] == start)))):
        parent[wrong] = parent[parent[wrong]]
    return parent


@lru_cache(maxsize=4096)
def _tensors(text: bytes) -> tuple[Tensor, ...]:
    try:
        listed = _decode_shapes(text)
    except msgspec.DecodeError:
        return ()
    return tuple(
        Tensor(dtype=_DTYPES.get(dtype, dtype.removesuffix("_t")), shape=shape)
        for each in listed
        for dtype, shape in each.items()
    )
