"""Translates the graph that the shim copies out of ggml into the shared graph."""

import re
from collections import Counter
from collections.abc import Mapping
from functools import lru_cache
from typing import NamedTuple

import numpy as np

from layerscope.attach.native.channel import GRAPH_TENSOR
from layerscope.graph import (
    Attention,
    Copy,
    Graph,
    Kind,
    Lookup,
    MatMul,
    Node,
    Tensor,
    Unknown,
    View,
    Work,
    count_work,
)

BACKEND, WEIGHT, WEIGHT_TYPE = "backend", "weight", "weight_type"
"""The attributes of a node."""

_DTYPES = {"f16": "float16", "bf16": "bfloat16", "f32": "float32", "f64": "float64"}
_DTYPES |= {f"i{bits}": f"int{bits}" for bits in (8, 16, 32, 64)}
_UNCOUNTED = re.compile("CONV_|SSM_|RWKV_|GATED_|OUT_PROD|SOLVE_TRI|MAP_CUSTOM|CUSTOM")
_WEIGHT_NAME = re.compile(r"(?:.*#)?([\w.]+\.(?:weight|bias))(?:#\d+)?")
"""The scheduler calls its copy of a tensor on another device BACKEND#NAME#0."""
_NODE_NAME = re.compile(r"(?:node_\d+|(.*?))(?:(?:-|_l)(\d+))?(?: \(.*\))?", re.DOTALL)
_BLOCK = re.compile(r"blk\.(\d+)\.")


class ExpertMatMul(MatMul):
    """A product with the experts that its third input names."""

    def fractions_read(
        self, inputs: Mapping[int, tuple[int, ...]], outputs: object
    ) -> Mapping[int, float] | None:
        # Several tokens may choose the same expert, and their choices are not recorded.
        return Lookup(indices=2).fractions_read(inputs, {}) if inputs[2][-2] == 1 else None


_KINDS: dict[str, Kind] = {
    # The second operand is used because the first, if quantised, is counted in bytes.
    "MUL_MAT": MatMul(operand=1),
    "MUL_MAT_ID": ExpertMatMul(operand=1),
    "FLASH_ATTN_EXT": Attention(),
    "GET_ROWS": Lookup(axis=-2),
    **dict.fromkeys(["CPY", "CONT", "DUP", "SET_ROWS"], Copy()),
    **dict.fromkeys(["NONE", "VIEW", "RESHAPE", "PERMUTE", "TRANSPOSE"], View()),
}


class _Stored(NamedTuple):
    address: int
    sources: list[int]
    dimensions: list[int]
    row_bytes: int
    name: str
    op: str
    type: str
    backend: str


class GgmlGraph(Graph):
    """A tensor's key is its address."""

    stored: dict[str, Tensor]
    """Its tensors as they lie in memory, where each row of a quantised one is so many bytes."""

    def counted_work(self, node: Node, keys_in_use: int = 0) -> Work:
        """Fused attention skips the part of the cache that holds no tokens."""
        inputs = [self.stored.get(key, Tensor()) if key else None for key in node.inputs]
        output = self.stored[node.outputs[0]]
        if isinstance(node.kind, Attention) and keys_in_use:
            inputs[1:3] = [each and _with_rows(each, keys_in_use) for each in inputs[1:3]]
        elif node.op == "SET_ROWS" and inputs[0] and inputs[0].shape:
            # Its result is the whole cache, of which it writes a few rows.
            output = _with_rows(output, inputs[0].shape[-2])
        return _count_work(node.kind, tuple(inputs), (output,))


_count_work = lru_cache(1024)(count_work)
"""Every block of a model has the same shapes."""


def read_graph(data: bytes) -> GgmlGraph:
    table = np.frombuffer(data, GRAPH_TENSOR)
    columns = [table[name].tolist() for name in _Stored._fields]
    texts = ([text.decode(errors="replace") for text in column] for column in columns[4:])
    listed = {str(row[0]): _Stored(*row) for row in zip(*columns[:4], *texts, strict=True)}
    weights = {key: found[1] for key, each in listed.items() if (found := _WEIGHT_NAME.fullmatch(each.name))}
    graph = GgmlGraph(
        nodes=[_node(each, listed, weights) for each in listed.values() if each.op != "NONE"],
        tensors={key: _tensor(each, weights.get(key, "")) for key, each in listed.items()},
        constants=frozenset(weights),
    )
    graph.stored = {key: _as_stored(each) for key, each in listed.items()}
    _name_nodes(graph)
    return graph


def _node(stored: _Stored, listed: Mapping[str, _Stored], weights: Mapping[str, str]) -> Node:
    inputs = [str(address) if address else "" for address in stored.sources]
    # These name their destination among their sources.
    inputs = inputs[: {"CPY": 1, "SET_ROWS": 2}.get(stored.op)]
    while inputs and not inputs[-1]:
        inputs.pop()
    attributes = {BACKEND: stored.backend}
    if weight := next((key for key in inputs[:2] if key in weights), None):
        attributes |= {WEIGHT: weights[weight], WEIGHT_TYPE: listed[weight].type.upper()}
    return Node(
        name=stored.name,
        op=stored.op,
        kind=_KINDS.get(stored.op) or (Unknown() if _UNCOUNTED.match(stored.op) else Kind()),
        inputs=tuple(inputs),
        outputs=(str(stored.address),),
        attributes=attributes,
    )


def _shape(stored: _Stored) -> tuple[int, ...]:
    """ggml lists four dimensions, innermost first."""
    rank = 4 if stored.dimensions[3] != 1 else 3 if stored.dimensions[2] != 1 else 2
    return tuple(stored.dimensions[rank - 1 :: -1])


def _tensor(stored: _Stored, name: str) -> Tensor:
    return Tensor(name=name, dtype=_DTYPES.get(stored.type, stored.type.upper()), shape=_shape(stored))


def _as_stored(stored: _Stored) -> Tensor:
    shape = _shape(stored)
    if stored.type in _DTYPES:
        return Tensor(dtype=_DTYPES[stored.type], shape=shape)
    return Tensor(dtype="uint8", shape=(*shape[:-1], stored.row_bytes))


def _with_rows(tensor: Tensor, rows: int) -> Tensor:
    shape = tensor.shape
    return Tensor(dtype=tensor.dtype, shape=shape and (*shape[:-2], min(rows, shape[-2]), shape[-1]))


def _name_nodes(graph: Graph) -> None:
    """Name each node by its block and its role, such as blk.3.attn_q. ggml's own names repeat."""
    taken: Counter[str] = Counter()
    for node in graph.nodes:
        name = _role(graph, node)
        if (isinstance(node.kind, View) or taken[name]) and not name.endswith(node.op.lower()):
            name += f".{node.op.lower()}"
        # Make the name unique with apostrophes. A trailing number would be read as a block index.
        node.name = name + "'" * taken[name]
        taken[name] += 1


def _role(graph: Graph, node: Node) -> str:
    if node.name == "result_output":  # Its weight may be the token embedding's.
        return "output"
    if WEIGHT in node.attributes:
        return str(node.attributes[WEIGHT]).removesuffix(".weight")
    readers = graph.after(node)
    if node.op.endswith("NORM") and len(readers) == 1 and WEIGHT in readers[0].attributes:
        return f"{_role(graph, readers[0])}.{node.op.lower()}"
    found = _NODE_NAME.fullmatch(node.name)
    stem, block = found.groups() if found else (None, None)
    if not stem:
        blocks = (_BLOCK.match(each.name) for each in graph.before(node))
        stem, block = node.op.lower(), max((int(each[1]) for each in blocks if each), default=None)
    return stem if block is None else f"blk.{block}.{stem.strip('_')}"
