"""A model's structure, without the values of its weights."""

from collections import defaultdict
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from functools import cached_property
from typing import Any

from layerscope.graph.kinds import Kind
from layerscope.graph.work import Work, count_work
from layerscope.records.network import Tensor


@dataclass(eq=False, kw_only=True)
class Node:
    name: str
    op: str
    """The operator, as the model's format spells it."""
    kind: Kind = field(default_factory=Kind)
    inputs: tuple[str, ...] = ()
    """The keys of its tensors. An optional one that is left out is empty."""
    outputs: tuple[str, ...] = ()
    attributes: dict[str, Any] = field(default_factory=dict)
    bodies: dict[str, "Graph"] = field(default_factory=dict)
    """The subgraphs that it runs, such as the branches of a condition."""
    module: str | None = None
    """Its module path, where the model records that apart from the name."""
    label: str | None = None
    """What to call it in a report, where its name is unwieldy or says nothing."""

    @property
    def source_name(self) -> str:
        """The node's name or, if it has none, that of its first output."""
        return self.name or next(filter(None, self.outputs), self.op)


@dataclass(eq=False, kw_only=True)
class Graph:
    """Do not change its nodes once it is in use."""

    nodes: Sequence[Node]
    """Each comes after those that make its inputs."""
    tensors: Mapping[str, Tensor] = field(default_factory=dict)
    """By key, the types and shapes that are known."""
    constants: frozenset[str] = frozenset()
    """The tensors whose values are fixed, such as weights."""
    inputs: tuple[str, ...] = ()
    outputs: tuple[str, ...] = ()

    @cached_property
    def producer(self) -> Mapping[str, Node]:
        """The node that makes each tensor."""
        return {key: node for node in self.nodes for key in node.outputs if key}

    @cached_property
    def consumers(self) -> Mapping[str, Sequence[Node]]:
        """The nodes that read each tensor, in order."""
        consumers = defaultdict(list)
        for node in self.nodes:
            for key in filter(None, dict.fromkeys(node.inputs)):
                consumers[key].append(node)
        return dict(consumers)

    @cached_property
    def position(self) -> Mapping[Node, int]:
        return {node: at for at, node in enumerate(self.nodes)}

    def before(self, node: Node) -> list[Node]:
        """The nodes that make its inputs."""
        return list(dict.fromkeys(self.producer[key] for key in node.inputs if key in self.producer))

    def after(self, node: Node) -> list[Node]:
        """The nodes that read its outputs."""
        return list(dict.fromkeys(each for key in node.outputs for each in self.consumers.get(key, ())))

    def walk(self) -> Iterator[Node]:
        """Every node, with those of its subgraphs."""
        for node in self.nodes:
            yield node
            for body in node.bodies.values():
                yield from body.walk()

    def is_constant(self, node: Node) -> bool:
        """Whether it only prepares weights, which an engine does once, as it loads."""
        return bool(node.outputs) and self.constants.issuperset(node.outputs)

    def tensors_of(self, keys: Iterable[str]) -> tuple[Tensor, ...]:
        """The tensors with these keys, skipping optional ones that are omitted."""
        return tuple(self.tensors.get(key, Tensor()) for key in keys if key)

    def work(self, node: Node) -> Work:
        inputs, outputs = (
            [self.tensors.get(key, Tensor()) if key else None for key in keys]
            for keys in (node.inputs, node.outputs)
        )
        return count_work(node.kind, inputs, outputs)
