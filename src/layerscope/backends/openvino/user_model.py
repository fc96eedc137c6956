"""The names in an ONNX or LiteRT file, which OpenVINO keeps only in part as it converts the model."""

from pathlib import Path

from layerscope.backends.litert.graph import Operator, read_graph
from layerscope.backends.litert.labels import find_labels
from layerscope.backends.litert.work import count_macs as litert_macs
from layerscope.backends.litert.work import has_products as litert_has_products
from layerscope.backends.onnxruntime.graph import declared_size
from layerscope.backends.openvino.source_graph import Operation, UserModel
from layerscope.backends.openvino.work import has_products
from layerscope.extras import require

# What OpenVINO adds to an operator for its layout, bias and activation, unless it is an operator itself.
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


def read_user_model(path: Path | None) -> UserModel | None:
    """None where OpenVINO's names are the user's own."""
    kind = {".onnx": _OnnxModel, ".tflite": _LiteRtModel}.get(path.suffix.lower() if path else "")
    return kind(path) if kind and path else None


class _OnnxModel(UserModel):
    def __init__(self, path: Path) -> None:
        graph = require("onnx", "openvino").load(path, format="protobuf", load_external_data=False).graph
        nodes = [each for each in graph.node if each.output and each.op_type != "Constant"]
        self.nodes = [each.name or each.output[0] for each in nodes]
        self.labels = {}
        self._made_by = {tensor: index for index, each in enumerate(nodes) for tensor in each.output}
        # OpenVINO drops these as it reads, and gives their names to the operation before them.
        for each in nodes:
            if each.op_type in ("Dropout", "Identity") and each.input[0] in self._made_by:
                self._made_by[each.output[0]] = self._made_by[each.input[0]]
        self.dimension_names = {
            each.name: tuple(declared_size(size.dim_param) for size in each.type.tensor_type.shape.dim)
            for each in graph.input
        }

    def find_sources(self, operations: list[Operation]) -> None:
        for operation in reversed(operations):
            if found := [self._made_by[name] for name in operation.tensor_names if name in self._made_by]:
                operation.source = self.nodes[min(found)]
            else:
                operation.source = next((each.source for each in operation.consumers if each.source), None)


class _LiteRtModel(UserModel):
    """Changing its layout drops nearly every name, so the two graphs are walked side by side."""

    def __init__(self, path: Path) -> None:
        self._main = read_graph(path.read_bytes(), path.name).subgraphs[0]
        self.nodes = [each.name for each in self._main.operators]
        self.labels = find_labels(self._main.operators)
        self.dimension_names = {}

    def find_sources(self, operations: list[Operation]) -> None:
        operators = self._main.operators
        origin = self._products(operations)
        free: dict[frozenset[Operator], list[Operator]] = {}
        for each in operators:
            if not each.constant and not litert_has_products(each):
                before = frozenset(operators[at] for at in each.producers if not operators[at].constant)
                free.setdefault(before, []).append(each)
        for operation in operations:
            producers = [each for each in operation.producers if each in origin]
            if operation.on_data and operation not in origin and not has_products(operation.op):
                candidates = free.get(frozenset(origin[each] for each in producers), [])
                if found := _counterpart(operation, candidates):
                    candidates.remove(found)
                    origin[operation] = found
                elif producers and operation.op in _PARTS:
                    origin[operation] = origin[producers[0]]
        for operation, operator in origin.items():
            operation.source, operation.inferred = operator.name, True

    def _products(self, operations: list[Operation]) -> dict[Operation, Operator]:
        """OpenVINO makes them in the file's order. Their sizes confirm it."""
        ours = sorted((each for each in operations if has_products(each.op)), key=lambda each: each.made)
        theirs = [each for each in self._main.operators if litert_has_products(each)]
        resized = bool(self._main.open_axes)
        if len(ours) != len(theirs) or not (
            resized
            or [each.macs for each in ours] == [litert_macs(each, self._main.tensors) for each in theirs]
        ):
            return {}
        return dict(zip(ours, theirs, strict=True))


def _counterpart(operation: Operation, candidates: list[Operator]) -> Operator | None:
    if operation.op in _PARTS:
        return next((each for each in candidates if each.op in _PARTS[operation.op]), None)
    others = [each for each in candidates if each.op not in _LIKE_PARTS]
    alike = [each for each in others if each.op[:3] == operation.op[:3].upper()] or others
    return alike[0] if len(alike) == 1 else None
