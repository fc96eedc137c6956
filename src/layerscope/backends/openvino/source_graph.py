"""The model as OpenVINO read it, with the user's name for each operation.

OpenVINO keeps only some of the names in an ONNX or LiteRT file, and splits some nodes into several.
"""

from collections.abc import Mapping, Sequence
from contextlib import suppress
from pathlib import Path
from typing import Any

from layerscope.backends.openvino.graph import may_multiply, translate_model
from layerscope.formats.models import onnx, tflite
from layerscope.graph import Graph, Node

ENDS = ("Parameter", "Result", "Constant")

# What OpenVINO adds to a LiteRT operator for its layout, bias and activation, unless the model has it too.
_PARTS = {
    "Add": {"ADD"},
    "Clamp": {"RELU6", "RELU_N1_TO_1", "RELU_0_TO_1"},
    "Convert": {"CAST"},
    "FakeQuantize": {"QUANTIZE"},
    "Relu": {"RELU"},
    "Reshape": {"RESHAPE"},
    "Transpose": {"TRANSPOSE"},
    "Unsqueeze": {"EXPAND_DIMS"},
}
_LIKE_PARTS = set().union(*_PARTS.values())


def read_user_graph(path: Path | None) -> Graph | None:
    """None where OpenVINO's names are the user's own."""
    if path and path.suffix.lower() == ".tflite":
        return tflite.read_model(path.read_bytes(), path.name).subgraphs[0]
    return onnx.read_graph(path) if path and path.suffix.lower() == ".onnx" else None


def order_made(model: Any) -> dict[str, int]:
    """Higher for operations that were made later. A copy of a model keeps their names, but not this."""
    return {node.get_friendly_name(): node.get_instance_id() for node in model.get_ops()}


class SourceGraph:
    def __init__(
        self, model: Any, made: Mapping[str, int], user: Graph | None, input_shapes: Sequence[Sequence[int]]
    ) -> None:
        self.graph = graph = translate_model(_with_shapes(model, input_shapes)) if model else Graph(nodes=[])
        self.on_data: set[Node] = set()
        """The operations that work on the inputs' values, and not only on constants and shapes."""
        for node in graph.nodes:
            is_fed = node.op != "ShapeOf" and not self.on_data.isdisjoint(graph.before(node))
            if is_fed or node.op in ("Parameter", "ReadValue"):
                self.on_data.add(node)
        inner = [node for node in graph.nodes if node.op not in ENDS]
        self.user_nodes = user.nodes if user else inner
        self.inferred = isinstance(user, tflite.Subgraph)
        self.origin = {node: node for node in inner}
        """The user's node that each operation came from."""
        if isinstance(user, tflite.Subgraph):
            self.origin = self._by_structure(inner, user, made)
        elif user:
            self.origin = self._by_tensor_names(inner, user)

    def _by_tensor_names(self, operations: list[Node], user: Graph) -> dict[Node, Node]:
        made_by, origin = dict(user.producer), dict[Node, Node]()
        # OpenVINO drops these as it reads, and gives their names to the operation before them.
        for each in user.nodes:
            if each.op in ("Dropout", "Identity") and each.inputs[0] in made_by:
                made_by[each.outputs[0]] = made_by[each.inputs[0]]
        for node in reversed(operations):
            names = (name for port in node.attributes["operation"].outputs() for name in port.get_names())
            own = sorted((made_by[name] for name in names if name in made_by), key=user.position.__getitem__)
            if found := own or [origin[each] for each in self.graph.after(node) if each in origin]:
                origin[node] = found[0]
        return origin

    def _by_structure(
        self, operations: list[Node], user: tflite.Subgraph, made: Mapping[str, int]
    ) -> dict[Node, Node]:
        """Changing a LiteRT model's layout drops nearly every name, so the graphs are walked side by side."""
        # OpenVINO makes the products in the file's order, which their sizes confirm.
        ours = sorted(filter(may_multiply, operations), key=lambda each: made.get(each.name, 0))
        theirs = [each for each in user.nodes if each.kind.multiplies]
        same_sizes = [self.graph.work(each).macs for each in ours] == [
            user.work(each).macs for each in theirs
        ]
        agree = same_sizes or (bool(user.open_axes) and len(ours) == len(theirs))
        origin = dict(zip(ours, theirs, strict=True)) if agree else {}
        free: dict[frozenset[Node], list[Node]] = {}
        for each in user.nodes:
            if not user.is_constant(each) and not each.kind.multiplies:
                before = frozenset(node for node in user.before(each) if not user.is_constant(node))
                free.setdefault(before, []).append(each)
        for node in operations:
            producers = [origin[each] for each in self.graph.before(node) if each in origin]
            if node in self.on_data and node not in origin and not may_multiply(node):
                candidates = free.get(frozenset(producers), [])
                if found := _counterpart(node, candidates):
                    candidates.remove(found)
                    origin[node] = found
                elif producers and node.op in _PARTS:
                    origin[node] = producers[0]
        return origin


def _with_shapes(model: Any, input_shapes: Sequence[Sequence[int]]) -> Any:
    """With shapes worked out as far as they follow from the inputs'. The model itself is not changed."""
    if not model.is_dynamic():
        return model
    shaped = model.clone()
    with suppress(RuntimeError):  # Operations whose shapes stay open are simply not counted.
        shaped.reshape({index: list(shape) for index, shape in enumerate(input_shapes)})
    return shaped


def _counterpart(operation: Node, candidates: list[Node]) -> Node | None:
    if operation.op in _PARTS:
        return next((each for each in candidates if each.op in _PARTS[operation.op]), None)
    others = [each for each in candidates if each.op not in _LIKE_PARTS]
    alike = [each for each in others if each.op[:3] == operation.op[:3].upper()] or others
    return alike[0] if len(alike) == 1 else None
