"""The graphs and signatures in a .tflite file. A tensor's key is its position in its subgraph, as text."""

import struct
from collections.abc import Iterable
from dataclasses import dataclass
from functools import cache
from typing import Any

from layerscope.errors import ModelError
from layerscope.extras import require
from layerscope.formats.models.tflite.kinds import kind_of
from layerscope.formats.models.tflite.labels import add_labels
from layerscope.graph import Graph, Node, Tensor

_IDENTIFIER = slice(4, 8), b"TFL3"
RANDOM = {"MULTINOMIAL", "RANDOM_STANDARD_NORMAL", "RANDOM_UNIFORM"}
_NEVER_CONSTANT = {"IF", "WHILE", *RANDOM}


@dataclass(eq=False, kw_only=True)
class Subgraph(Graph):
    open_axes: dict[str, set[int]]
    """For each tensor that has them, the axes whose size the model leaves open."""


@dataclass(frozen=True, kw_only=True, eq=False)
class Signature:
    key: str | None
    """None for a model that defines none."""
    subgraph: int
    inputs: dict[str, int]
    outputs: dict[str, int]


@dataclass(frozen=True, eq=False)
class TfliteModel:
    subgraphs: list[Subgraph]
    signatures: list[Signature]


def schema() -> Any:
    return require("ai_edge_litert.schema_py_generated", "litert")


def read_model(content: bytes, name: str) -> TfliteModel:
    place, identifier = _IDENTIFIER
    if content[place] != identifier:
        raise ModelError(f"{name} is not a LiteRT model. Give a .tflite file, or name another --engine.")
    try:
        model = schema().ModelT.InitFromPackedBuf(content, 0)
        subgraphs = [_subgraph(model, each) for each in model.subgraphs]
        add_labels([node for graph in subgraphs for node in graph.nodes if not graph.is_constant(node)])
        signatures = [_signature(each) for each in model.signatureDefs or ()]
        return TfliteModel(subgraphs, signatures or [_whole_subgraph(subgraphs[0])])
    except (struct.error, LookupError, TypeError, ValueError) as error:
        raise ModelError(f"{name} is cut short or damaged. Download or convert the model again.") from error


def _whole_subgraph(main: Subgraph) -> Signature:
    def named(keys: tuple[str, ...]) -> dict[str, int]:
        names = [main.tensors[key].name for key in keys]
        if not all(names) or len(set(names)) < len(names):
            names = [f"{name or 'tensor'}_{key}" for name, key in zip(names, keys, strict=True)]
        return dict(zip(names, map(int, keys), strict=True))

    return Signature(key=None, subgraph=0, inputs=named(main.inputs), outputs=named(main.outputs))


def _signature(definition: Any) -> Signature:
    return Signature(
        key=_text(definition.signatureKey),
        subgraph=definition.subgraphIndex,
        inputs={_text(each.name): each.tensorIndex for each in definition.inputs or ()},
        outputs={_text(each.name): each.tensorIndex for each in definition.outputs or ()},
    )


def _subgraph(model: Any, subgraph: Any) -> Subgraph:
    stored = {str(index): each for index, each in enumerate(subgraph.tensors or ())}
    tensors = {
        key: Tensor(name=_text(each.name), dtype=_dtypes().get(each.type), shape=tuple(_numbers(each.shape)))
        for key, each in stored.items()
    }
    constants = {key for key, each in stored.items() if _has_data(model.buffers[each.buffer])}
    nodes = []
    for index, each in enumerate(subgraph.operators or ()):
        code = model.operatorCodes[each.opcodeIndex]
        builtin = _op_names().get(max(code.builtinCode, code.deprecatedBuiltinCode), "UNKNOWN")
        op = _text(code.customCode) if builtin == "CUSTOM" else builtin
        inputs, outputs = _keys(each.inputs), _keys(each.outputs)
        if inputs and op not in _NEVER_CONSTANT and constants.issuperset(filter(None, inputs)):
            constants.update(outputs)
        # Operators have no names, so each is named after its first output.
        name = (tensors[outputs[0]].name if outputs else "") or f"{builtin}_{index}"
        kind = kind_of(op, each.builtinOptions, custom=builtin == "CUSTOM")
        nodes.append(Node(name=name, op=op, kind=kind, inputs=inputs, outputs=outputs))
    open_axes = {
        key: axes
        for key, each in stored.items()
        if (axes := {axis for axis, size in enumerate(_numbers(each.shapeSignature)) if size < 0})
    }
    return Subgraph(
        nodes=nodes,
        tensors=tensors,
        constants=frozenset(constants),
        inputs=_keys(subgraph.inputs),
        outputs=_keys(subgraph.outputs),
        open_axes=open_axes,
    )


def _has_data(buffer: Any) -> bool:
    # Models over 2 GB keep their weights after the flatbuffer, at an offset.
    return (buffer.data is not None and len(buffer.data) > 0) or buffer.offset > 1


def _numbers(vector: Iterable[Any] | None) -> list[int]:
    return [] if vector is None else list(map(int, vector))


def _keys(vector: Iterable[Any] | None) -> tuple[str, ...]:
    return tuple(str(index) if index >= 0 else "" for index in _numbers(vector))


def _text(stored: bytes | None) -> str:
    return (stored or b"").decode(errors="replace")


@cache
def _op_names() -> dict[int, str]:
    return {code: name for name, code in vars(schema().BuiltinOperator).items() if name.isupper()}


@cache
def _dtypes() -> dict[int, str]:
    return {code: name.lower() for name, code in vars(schema().TensorType).items() if name.isupper()}
