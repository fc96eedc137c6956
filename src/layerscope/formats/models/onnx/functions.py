"""Expands a model's local functions, as the engine does before it runs anything."""

import copy
from collections.abc import Iterable, Iterator, Mapping
from typing import Any

# The engine may have a kernel for these, which it prefers to the function's body.
_ENGINES_DOMAINS = ("", "com.microsoft")


class Functions:
    def __init__(self, model: Any) -> None:
        self._defined = {
            (each.domain, each.name, each.overload): each
            for each in model.functions
            if each.domain not in _ENGINES_DOMAINS
        }

    def inline(self, nodes: Iterable[Any]) -> Iterator[Any]:
        """The nodes, with each call replaced by its function's nodes, which are named `call/node`."""
        for node in nodes:
            if function := self._defined.get((node.domain, node.op_type, node.overload)):
                yield from self.inline(_Call(node, function).body)
            else:
                yield node


class _Call:
    """A copy of a function's nodes, with one call's tensors and attributes in it."""

    def __init__(self, node: Any, function: Any) -> None:
        self._prefix = f"{node.name or node.output[0]}/"
        self._attributes = {each.name: each for each in (*function.attribute_proto, *node.attribute)}
        outputs = {own: outer for own, outer in zip(function.output, node.output, strict=False) if outer}
        inputs = dict(zip(function.input, node.input, strict=False))
        self._outer: Mapping[str, str] = dict.fromkeys(("", *function.input), "") | inputs | outputs
        self.body = [copy.copy(each) for each in function.node]
        self._adapt(self.body)

    def _tensor(self, name: str) -> str:
        return self._outer.get(name, self._prefix + name)

    def _adapt(self, nodes: Iterable[Any]) -> None:
        for node in nodes:
            node.name = self._prefix + (node.name or node.output[0]).lstrip("/")
            node.input[:] = list(map(self._tensor, node.input))
            node.output[:] = list(map(self._tensor, node.output))
            for attribute in list(node.attribute):
                if not attribute.ref_attr_name:
                    self._adapt(attribute.g.node)
                    for weights in attribute.g.initializer:
                        weights.name = self._tensor(weights.name)
                elif given := self._attributes.get(attribute.ref_attr_name):
                    name = attribute.name
                    attribute.CopyFrom(given)
                    attribute.name = name
                else:
                    node.attribute.remove(attribute)
