"""Translates an OpenVINO model into the shared graph, as it was read or as it was compiled."""

import re
from collections.abc import Callable, Container, Iterable
from typing import Any

from msgspec.structs import replace

from layerscope import graph
from layerscope.graph import Graph, Node, Tensor

_TYPE_PREFIXES = {"f": "float", "bf": "bfloat", "i": "int", "u": "uint"}
_KINDS = {
    op: kind
    for ops, kind in {
        "Convolution GroupConvolution": graph.Convolution(),
        "ConvolutionBackpropData GroupConvolutionBackpropData": graph.Convolution(transposed=True),
        "FullyConnected FullyConnectedCompressed": graph.MatMul(),
        "MatMul": graph.MatMul(axis=None),  # A compiled node does not say whether it transposes.
        "ScaledDotProductAttention": graph.Attention(),
        "GRUCell RNNCell": graph.Recurrent(weights=(2, 3)),
        "GRUSequence LSTMCell RNNSequence": graph.Recurrent(weights=(3, 4)),
        "LSTMSequence": graph.Recurrent(weights=(4, 5)),
        "GatherCompressed": graph.Lookup(tables=(0, 3, 4)),
        "Gather GatherElements GatherND Slice StridedSlice": graph.Selection(),
        "Identity Reshape Squeeze Unsqueeze": graph.View(),
        "ShapeOf": graph.NoData(),
        "Broadcast Convert ConvertLike Transpose": graph.Copy(),
        "BinaryConvolution DeformableConvolution Einsum GroupQueryAttention If Loop PagedAttentionExtension "
        "TensorIterator": graph.Unknown(),
    }.items()
    for op in ops.split()
}
_AXIS_INPUT = 2


def translate(operations: Iterable[Any], op_of: Callable[[Any], str]) -> Graph:
    """Each node has its operation's friendly name, and the operation itself as the attribute `operation`."""
    nodes: list[Node] = []
    tensors: dict[str, Tensor] = {}
    for operation in operations:
        op, values = op_of(operation), operation.input_values()
        inputs, outputs = list(map(_key, values)), tuple(map(_key, operation.outputs()))
        tensors |= zip((*inputs, *outputs), tensors_of((*values, *operation.outputs())), strict=True)
        kind = _KINDS.get(op, graph.Kind())
        if op in ("Gather", "GatherCompressed"):
            inputs[_AXIS_INPUT] = ""  # It is an attribute in other formats, and is no data that is read.
            if (axis := values[_AXIS_INPUT].get_node()).get_type_name() == "Constant":
                kind = graph.Lookup(axis=axis.get_data().item())
        name, attributes = operation.get_friendly_name(), {"operation": operation}
        nodes.append(
            Node(name=name, op=op, kind=kind, inputs=tuple(inputs), outputs=outputs, attributes=attributes)
        )
    return Graph(nodes=nodes, tensors=tensors)


def translate_model(model: Any) -> Graph:
    translated = translate(model.get_ordered_ops(), lambda operation: operation.get_type_name())
    translated.inputs = tuple(map(_key, model.inputs))
    return translated


def add_ends(compiled: Graph, model: Any, not_layers: Container[str]) -> None:
    """Give a compiled graph its inputs, outputs and constants: all else that no layer makes."""
    ports = {_key(port): port for port in model.inputs}
    names = {key: port.get_node().get_friendly_name() for key, port in ports.items()}
    compiled.tensors = {key: replace(each, name=names.get(key, "")) for key, each in compiled.tensors.items()}
    compiled.inputs = tuple(ports)
    compiled.outputs = tuple(_key(each.input_value(0)) for each in model.get_results())
    made = {key for node in compiled.nodes if node.op not in not_layers for key in node.outputs}
    compiled.constants = frozenset(compiled.tensors.keys() - made - ports.keys())


def input_name(port: Any) -> str:
    """Of several names for an input's tensor, the model file's is the one that its node has too."""
    own, names = str(port.get_node().get_friendly_name()), port.get_names()
    return own if own in names else min(names, default=own)


def may_multiply(node: Node) -> bool:
    return node.kind.multiplies or isinstance(node.kind, graph.Unknown)


def tensors_of(ports: Iterable[Any]) -> tuple[Tensor, ...]:
    return tuple(Tensor(dtype=_type_name(port.get_element_type()), shape=_shape(port)) for port in ports)


def _key(output: Any) -> str:
    return f"{output.get_node().get_instance_id()}:{output.get_index()}"


def _shape(port: Any) -> tuple[int, ...] | None:
    shape = port.get_partial_shape()
    return tuple(shape.to_shape()) if shape.is_static else None


def _type_name(element_type: Any) -> str:
    name: str = element_type.get_type_name()
    found = re.fullmatch(r"(f|bf|i|u)(\d+)", name)
    return _TYPE_PREFIXES[found[1]] + found[2] if found else "bool" if name == "boolean" else name
