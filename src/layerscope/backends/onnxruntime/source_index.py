"""Look-ups in the user's graph."""

import re
from collections import Counter
from collections.abc import Hashable, Iterator

from layerscope.graph import Graph, Node

PASS_THROUGH = ("Identity", "Dropout")

_INLINED_PREFIX = re.compile(r"^(_inlfunc_|_if_(then|else)_branch_)+")


def possible_origins(name: str) -> Iterator[str]:
    """Candidate source names, longest first: the name without the engine's prefixes, then with suffixes
    removed.
    """
    name = _INLINED_PREFIX.sub("", name).removeprefix("fused ")
    yield name
    yield from (name[: cut.start()] for cut in reversed(list(re.finditer("[_/]", name))) if cut.start())


class SourceIndex(Graph):
    def __init__(self, source: Graph, optimised: Graph) -> None:
        kept = {name for node in optimised.nodes if node.bodies for name in (node.source_name, *node.outputs)}
        super().__init__(nodes=list(_with_inlined_branches(source, kept)))
        counts = Counter(node.name for node in self.nodes)
        self.named = {node.name: node for node in self.nodes if node.name and counts[node.name] == 1}
        self.constant = {"", *source.constants}
        self._values: dict[str, Hashable] = {key: source.tensors[key] for key in source.constants}
        numbers: dict[Hashable, int] = {}
        for node in self.nodes:
            if not node.bodies and node.inputs and self.constant.issuperset(node.inputs):
                self.constant.update(node.outputs)
            recipe = node if node.bodies else (node.op, repr(node.attributes), *map(self.value, node.inputs))
            number = numbers.setdefault(recipe, len(numbers))
            for position, name in enumerate(node.outputs):
                is_copy = node.op in PASS_THROUGH and not position
                self._values[name] = self.value(node.inputs[0]) if is_copy else (number, position)

    def value(self, tensor: str) -> Hashable:
        """Equal for tensors that the engine may have merged: the same steps, on weights of one shape."""
        return self._values.get(tensor, tensor)

    def followers(self, tensor: str) -> Iterator[Node]:
        """Its consumers, looking through nodes that only pass it on."""
        for node in self.consumers.get(tensor, ()):
            if node.op in PASS_THROUGH:
                yield from self.followers(node.outputs[0])
            else:
                yield node


def _with_inlined_branches(graph: Graph, kept: set[str]) -> Iterator[Node]:
    """An If on a constant condition is replaced by the nodes of one branch."""
    for node in graph.nodes:
        if node.op == "If" and kept.isdisjoint((node.source_name, *node.outputs)):
            for body in node.bodies.values():
                yield from _with_inlined_branches(body, kept)
        yield node
