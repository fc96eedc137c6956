"""The model as OpenVINO read it, with the user's name for each operation."""

from abc import ABC, abstractmethod
from collections.abc import Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass, field
from typing import Any

from layerscope.backends.openvino.engine import tensors_of
from layerscope.backends.openvino.work import count_macs, has_products

_ENDS = ("Parameter", "Result", "Constant")


@dataclass(eq=False, kw_only=True)
class Operation:
    name: str
    """OpenVINO's own, by which the compiled model refers to it."""
    op: str
    made: int
    """Operations that were made later have higher numbers."""
    tensor_names: list[str]
    source: str | None = None
    """The user's node that it came from. OpenVINO splits some nodes into several operations."""
    inferred: bool = False
    on_data: bool
    """It works on the inputs' values, and not only on constants and shapes."""
    macs: int | None
    producers: list["Operation"] = field(repr=False)
    consumers: list["Operation"] = field(default_factory=list, repr=False)


@dataclass(frozen=True)
class SourceGraph:
    operations: list[Operation]
    """Producers come before their consumers."""
    nodes: list[str]
    """All the user's nodes, with those that OpenVINO dropped as it read them."""
    labels: Mapping[str, str] = field(default_factory=dict)
    """What to call those whose names are unwieldy."""


class UserModel(ABC):
    """A model in another engine's format."""

    nodes: list[str]
    labels: dict[str, str]
    dimension_names: dict[str, tuple[int | str | None, ...]]
    """For each input."""

    @abstractmethod
    def find_sources(self, operations: list[Operation]) -> None: ...


def order_made(model: Any) -> dict[str, int]:
    """A copy of a model keeps its operations' names, but not this."""
    return {node.get_friendly_name(): node.get_instance_id() for node in model.get_ops()}


def read_source_graph(
    model: Any, made: Mapping[str, int], user: UserModel | None, input_shapes: Sequence[Sequence[int]]
) -> SourceGraph:
    by_id: dict[int, Operation] = {}
    for node in _with_shapes(model, input_shapes).get_ordered_ops():
        by_id[node.get_instance_id()] = _operation(node, by_id, made)
    inner = [each for each in by_id.values() if each.op not in _ENDS]
    if user:
        user.find_sources(inner)
        return SourceGraph(list(by_id.values()), user.nodes, user.labels)
    for each in inner:
        each.source = each.name
    return SourceGraph(list(by_id.values()), [each.name for each in inner])


def _with_shapes(model: Any, input_shapes: Sequence[Sequence[int]]) -> Any:
    """With shapes worked out as far as they follow from the inputs'. The model itself is not changed."""
    if not model.is_dynamic():
        return model
    shaped = model.clone()
    # Operations whose shapes stay open are simply not counted.
    with suppress(RuntimeError):
        shaped.reshape({index: list(shape) for index, shape in enumerate(input_shapes)})
    return shaped


def _operation(node: Any, earlier: Mapping[int, Operation], made: Mapping[str, int]) -> Operation:
    name, op = node.get_friendly_name(), node.get_type_name()
    producers = [earlier[value.get_node().get_instance_id()] for value in node.input_values()]
    operation = Operation(
        name=name,
        op=op,
        made=made.get(name, 0),
        tensor_names=[each for port in node.outputs() for each in port.get_names()],
        on_data=op in ("Parameter", "ReadValue") or (op != "ShapeOf" and any(p.on_data for p in producers)),
        macs=count_macs(op, tensors_of(node.inputs()), tensors_of(node.outputs())) if has_products(op) else 0,
        producers=producers,
    )
    for producer in producers:
        producer.consumers.append(operation)
    return operation
