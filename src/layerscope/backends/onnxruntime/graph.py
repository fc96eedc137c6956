"""An ONNX graph's structure, without its weights."""

import io
import re
from collections.abc import Iterator
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from layerscope.backends.onnxruntime.functions import Functions
from layerscope.backends.onnxruntime.weightless import without_weights
from layerscope.extras import require
from layerscope.records.network import Tensor

_TORCH_SCOPES = "pkg.torch.onnx.name_scopes"


@dataclass(eq=False, kw_only=True)
class GraphNode:
    name: str
    op: str
    domain: str = ""
    module: str | None = None
    """Where the exporter records it apart from the name."""
    inputs: tuple[str, ...] = ()
    """An optional input that is left out is an empty name."""
    outputs: tuple[str, ...] = ()
    attributes: dict[str, Any] = field(default_factory=dict)
    bodies: dict[str, "Graph"] = field(default_factory=dict)

    @property
    def label(self) -> str:
        """A node with no name goes by its first output, which is how its author would find it."""
        return self.name or next(filter(None, self.outputs), self.op)


@dataclass(eq=False, kw_only=True)
class Graph:
    nodes: list[GraphNode]
    constants: dict[str, Tensor]
    """Its weights, and those of the graphs around it."""
    unranked: frozenset[str] = frozenset()
    """Inputs that declare no shape."""

    def walk(self) -> Iterator[GraphNode]:
        for node in self.nodes:
            yield node
            for body in node.bodies.values():
                yield from body.walk()


def read_graph(model: Path | bytes) -> Graph | None:
    """None if it is not in ONNX's own format, as with an .ort file."""
    onnx = require("onnx", "onnx")
    try:
        with model.open("rb") if isinstance(model, Path) else io.BytesIO(model) as stream:
            proto = onnx.load_model_from_string(without_weights(stream))
    except (ValueError, require("google.protobuf.message", "onnx").DecodeError):
        return None
    return _convert(onnx, proto.graph, Functions(proto), {}) if proto.HasField("graph") else None


def _convert(onnx: Any, proto: Any, functions: Functions, outer_constants: dict[str, Tensor]) -> Graph:
    constants = outer_constants | {each.name: _tensor(onnx, each) for each in proto.initializer}
    kinds = onnx.AttributeProto
    small = (kinds.INT, kinds.INTS, kinds.STRING)
    nodes = []
    for node in functions.inline(proto.node):
        if node.op_type == "Constant":
            constants[node.output[0]] = _tensor(onnx, node.attribute[0].t)
            continue
        nodes.append(
            GraphNode(
                name=node.name,
                op=node.op_type,
                domain="" if node.domain == "ai.onnx" else node.domain,
                module=_torch_module(node),
                inputs=tuple(node.input),
                outputs=tuple(node.output),
                attributes={
                    a.name: onnx.helper.get_attribute_value(a) for a in node.attribute if a.type in small
                },
                bodies={
                    a.name: _convert(onnx, a.g, functions, constants)
                    for a in node.attribute
                    if a.type == kinds.GRAPH
                },
            )
        )
    unranked = frozenset(each.name for each in proto.input if not each.type.tensor_type.HasField("shape"))
    return Graph(nodes=nodes, constants=constants, unranked=unranked)


def _torch_module(node: Any) -> str | None:
    """PyTorch lists the modules around a node, then the node: ['', 'block', 'block.conv', 'conv2d']."""
    listed = next((each.value for each in node.metadata_props if each.key == _TORCH_SCOPES), "")
    scopes: list[str] = re.findall("'([^']*)'", listed)
    return scopes[-2] if len(scopes) > 1 else None


def _tensor(onnx: Any, proto: Any) -> Tensor:
    if proto.data_type not in onnx.helper.get_all_tensor_dtypes():
        return Tensor()
    return Tensor(dtype=onnx.helper.tensor_dtype_to_np_dtype(proto.data_type).name, shape=tuple(proto.dims))


def declared_size(size: int | str | None) -> int | str | None:
    """Some exporters give every dynamic dimension one of these names, which must not tie them together."""
    return None if size in ("?", "", -1, "-1", "None") else size
