"""The `Graph` member: each workload's tensors and parameters."""

import re
from math import prod

from msgspec.structs import replace

from layerscope.armnn.profiler_output.objects import Node
from layerscope.records.network import Layer, Tensor

_WEIGHTED_OPS = {
    "Convolution2d",
    "DepthwiseConvolution",
    "DepthwiseConvolution2d",
    "Convolution3d",
    "FullyConnected",
}


def details_by_guid(root: Node) -> dict[str, Node]:
    """Return the layer details by GUID.

    The first Arm NN version with details wrote them in the root object.
    """
    nodes = (
        node for child in root.children for node in (child.children if child.key == "Graph" else [child])
    )
    return {
        node.fields["GUID"]: node for node in nodes if "GUID" in node.fields and "type" not in node.fields
    }


def with_details(layer: Layer, details: Node) -> Layer:
    tensors = [_tensor(child) for child in details.children if "Shape" in child.fields]
    return replace(
        layer,
        inputs=tuple(each for each in tensors if not each.name.startswith("Output")),
        outputs=tuple(each for each in tensors if each.name.startswith("Output")),
        parameters={key: value for key, value in details.fields.items() if key not in ("Name", "GUID")},
    )


def macs_of(layer: Layer) -> int | None:
    """Count MACs as output elements times weights per output channel, which holds for any weight layout."""
    shapes = {each.name: each.shape for each in (*layer.inputs, *layer.outputs)}
    weights, output = shapes.get("Weights 0") or shapes.get("Input 1"), shapes.get("Output 0")
    if layer.op not in _WEIGHTED_OPS or not weights or not output or len(output) < 2:
        return None
    channels = output[1 if layer.parameters.get("DataLayout", "").startswith("NC") else -1]
    return prod(output) * (prod(weights) // channels) if channels else None


def _tensor(node: Node) -> Tensor:
    shape = tuple(map(int, re.findall(r"\d{1,10}", node.fields["Shape"][:100])))
    return Tensor(name=node.key, dtype=node.fields.get("DataType"), shape=shape)
