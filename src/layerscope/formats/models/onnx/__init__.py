"""An ONNX model's graph."""

import io
import re
from pathlib import Path
from typing import Any

from layerscope.extras import require
from layerscope.formats.models.onnx.functions import Functions
from layerscope.formats.models.onnx.kinds import kind_of
from layerscope.formats.models.onnx.weightless import without_weights
from layerscope.graph import Graph, Node, Tensor

DOMAIN = "domain"
"""The attribute that holds the domain of an operator that is not a standard one."""

DeclaredShape = tuple[int | str | None, ...]

_TORCH_SCOPES = "pkg.torch.onnx.name_scopes"
_KEEP_SHAPE = ("Cast", "DequantizeLinear", "Identity")


class OnnxGraph(Graph):
    declared_shapes: dict[str, DeclaredShape | None]
    """For each input. A dynamic size is its name or None, and a shape of unknown rank is None."""
    declared_outputs: dict[str, tuple[str | None, DeclaredShape | None]]
    """The type and shape of each output."""


def read_graph(model: Path | bytes) -> OnnxGraph | None:
    """None if it is not in ONNX's own format, as with an .ort file."""
    onnx = require("onnx", "onnx")
    try:
        with model.open("rb") if isinstance(model, Path) else io.BytesIO(model) as stream:
            proto = onnx.load_model_from_string(without_weights(stream))
    except (ValueError, require("google.protobuf.message", "onnx").DecodeError):
        return None
    return _convert(onnx, proto.graph, Functions(proto), Graph(nodes=[])) if proto.HasField("graph") else None


def declared_size(size: int | str | None) -> int | str | None:
    """Some exporters give every dynamic dimension one of these names, which must not tie them together."""
    return None if size in ("?", "", -1, "-1", "None") else size


def _convert(onnx: Any, proto: Any, functions: Functions, outer: Graph) -> OnnxGraph:
    stored = list(functions.inline(proto.node))
    own = {each.name: _tensor(onnx, each) for each in proto.initializer}
    own |= {
        each.output[0]: _tensor(onnx, each.attribute[0].t) for each in stored if each.op_type == "Constant"
    }
    tensors = {**outer.tensors, **own}
    graph = OnnxGraph(
        nodes=[],
        tensors=tensors,
        constants=outer.constants.union(own),
        inputs=tuple(each.name for each in proto.input if each.name not in own),
        outputs=tuple(each.name for each in proto.output),
    )
    for each in stored:
        # An embedding table is often stored in another type than the one in which it is looked up.
        if each.op_type in _KEEP_SHAPE and each.input[0] in tensors:
            tensors[each.output[0]] = Tensor(shape=tensors[each.input[0]].shape)
    graph.nodes = [_node(onnx, each, functions, graph) for each in stored if each.op_type != "Constant"]
    graph.declared_shapes = {each.name: _declared_shape(each.type.tensor_type) for each in proto.input}
    graph.declared_outputs = {
        each.name: (_dtype(onnx, each.type.tensor_type.elem_type), _declared_shape(each.type.tensor_type))
        for each in proto.output
    }
    return graph


def _node(onnx: Any, proto: Any, functions: Functions, graph: Graph) -> Node:
    types = onnx.AttributeProto
    small = (each for each in proto.attribute if each.type in (types.INT, types.INTS, types.STRING))
    attributes = {each.name: onnx.helper.get_attribute_value(each) for each in small}
    domain, module = "" if proto.domain == "ai.onnx" else proto.domain, _torch_module(proto)
    # PyTorch's exporter only numbers its nodes, and records their modules apart.
    is_numbered = module and proto.name.startswith("node_")
    return Node(
        name=proto.name,
        op=proto.op_type,
        kind=kind_of(proto.op_type, domain, attributes),
        inputs=tuple(proto.input),
        outputs=tuple(proto.output),
        attributes=attributes | ({DOMAIN: domain} if domain else {}),
        bodies={
            a.name: _convert(onnx, a.g, functions, graph) for a in proto.attribute if a.type == types.GRAPH
        },
        module=module,
        label=f"{module}/{proto.name.removeprefix('node_')}" if is_numbered else None,
    )


def _torch_module(node: Any) -> str | None:
    """PyTorch lists the modules around a node, then the node: ['', 'block', 'block.conv', 'conv2d']."""
    listed = next((each.value for each in node.metadata_props if each.key == _TORCH_SCOPES), "")
    scopes: list[str] = re.findall("'([^']*)'", listed)
    return scopes[-2] if len(scopes) > 1 else None


def _tensor(onnx: Any, proto: Any) -> Tensor:
    dtype = _dtype(onnx, proto.data_type)
    return Tensor(dtype=dtype, shape=tuple(proto.dims)) if dtype else Tensor()


def _dtype(onnx: Any, number: int) -> str | None:
    is_known = number in onnx.helper.get_all_tensor_dtypes()
    return onnx.helper.tensor_dtype_to_np_dtype(number).name if is_known else None


def _declared_shape(tensor_type: Any) -> DeclaredShape | None:
    sizes = (
        each.dim_value if each.HasField("dim_value") else each.dim_param for each in tensor_type.shape.dim
    )
    return tuple(map(declared_size, sizes)) if tensor_type.HasField("shape") else None
