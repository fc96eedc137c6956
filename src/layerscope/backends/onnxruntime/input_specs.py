"""What a session's inputs must be."""

import re
from collections import defaultdict
from typing import Any

import numpy as np

from layerscope.backends.onnxruntime.graph import Graph, GraphNode, declared_size
from layerscope.errors import ModelError
from layerscope.runtime.inputs import InputSpec

_PLAIN_TYPE = re.compile("u?int(8|16|32|64)|float(16)?|double|bool|string")
_DTYPES = {"float": "float32", "double": "float64", "string": "object"}
_KEEPS_VALUES = {
    "Cast",
    "Expand",
    "Flatten",
    "Identity",
    "Reshape",
    "Slice",
    "Squeeze",
    "Transpose",
    "Unsqueeze",
}


def input_specs(session: Any, graph: Graph | None) -> list[InputSpec]:
    consumers = defaultdict(list)
    for node in graph.walk() if graph else ():
        for name in node.inputs:
            consumers[name].append(node)
    return [
        InputSpec(
            name=each.name,
            dtype=_dtype(each),
            shape=_shape(each, graph),
            index_limit=_table_size(each.name, consumers, graph) if graph else None,
        )
        for each in session.get_inputs()
    ]


def _dtype(argument: Any) -> np.dtype[Any]:
    element = argument.type.removeprefix("tensor(").removesuffix(")")
    # Not `np.dtype` alone: it takes types such as bfloat16 once onnx is imported, and the engine does not.
    if not _PLAIN_TYPE.fullmatch(element):
        raise ModelError(
            f"The input '{argument.name}' is a {argument.type}, which cannot be generated. "
            "Profile a program that runs the model instead: layerscope record -- python app.py"
        )
    return np.dtype(_DTYPES.get(element, element))


def _shape(argument: Any, graph: Graph | None) -> tuple[int | str | None, ...] | None:
    # The engine shows an unknown rank as it does a scalar.
    if graph and argument.name in graph.unranked:
        return None
    return tuple(map(declared_size, argument.shape))


def _table_size(tensor: str, consumers: dict[str, list[GraphNode]], graph: Graph) -> int | None:
    """The rows of the smallest embedding table that the tensor indexes."""
    sizes, pending = [], [tensor]
    while pending:
        name = pending.pop()
        for node in consumers.get(name, ()):
            if node.op == "Gather" and node.inputs[1] == name:
                table = graph.constants.get(node.inputs[0])
                if table and table.shape:
                    sizes.append(table.shape[node.attributes.get("axis", 0)])
            elif node.op in _KEEPS_VALUES and node.inputs[0] == name:
                pending.append(node.outputs[0])
    return min(sizes, default=None)
