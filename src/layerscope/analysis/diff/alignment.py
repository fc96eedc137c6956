"""Sorts two networks' layers into groups that do the same job."""

from bisect import bisect
from collections import Counter, defaultdict
from dataclasses import dataclass, field

from layerscope.analysis.diff.graph import Graph
from layerscope.analysis.diff.names import Names, matching_names, same_file, source_names
from layerscope.analysis.diff.structure import MOST_PAIRS, match_by_structure
from layerscope.analysis.network_summary import LayerSummary, NetworkSummary
from layerscope.analysis.op_kinds import GLUE, plain_op, unquantised_name
from layerscope.errors import UsageError

Node = tuple[int, int]
"""A side, 0 for A and 1 for B, and a position in its layers."""

_SIDES = (0, 1)
_SERVING_THEIR_PRODUCER = ("dequantise", "rescale", "cast")


@dataclass
class AlignedGroup:
    """Every layer is in exactly one. A group with an empty side was added or removed."""

    layers: tuple[list[int], list[int]] = field(default_factory=lambda: ([], []))
    glue: set[Node] = field(default_factory=set)
    inferred: bool = False


def align(a: NetworkSummary, b: NetworkSummary) -> list[AlignedGroup]:
    """In A's order of execution, then B's."""
    aligner = _Aligner(a, b)
    aligner.join_by_name()
    aligner.join_by_structure()
    aligner.join_fused()
    aligner.charge_glue()
    return aligner.groups()


def _adds_a_bias(layer: LayerSummary) -> bool:
    """ONNX Runtime's dynamic quantiser moves a convolution's bias into a node named after its output."""
    return plain_op(layer) == "add" and layer.own_names[0].endswith("_bias_add")


class _Aligner:
    def __init__(self, a: NetworkSummary, b: NetworkSummary) -> None:
        self._graphs = Graph(a), Graph(b)
        self._names: tuple[Names, Names] = matching_names(
            a, b, (self._graphs[0].kinds, self._graphs[1].kinds)
        )
        self._leader = {(side, index): (side, index) for side in _SIDES for index in self._positions(side)}
        self._glue = self._find_glue()
        self._inferred: set[Node] = set()
        self._same_file = same_file(a, b)
        self._removed = {*a.removed, *b.removed}

    def join_by_name(self) -> None:
        """Layers that share a source are one group, however each engine has fused or split it."""
        owners: dict[str, Node] = {}
        for side in _SIDES:
            for index in self._principals(side):
                for name in self._names[side][index]:
                    self._join((side, index), owners.setdefault(name, (side, index)))

    def join_by_structure(self) -> None:
        matched = self._matched()
        a, b = (self._representatives(side, matched) for side in _SIDES)
        if all((0, index) in matched for index in a) or all((1, index) in matched for index in b):
            return
        if len(a) * len(b) > MOST_PAIRS:
            raise UsageError(
                f"Networks of {len(a):,} and {len(b):,} layers are too large to align without common names. "
                "Export both so that their nodes keep the same names."
            )
        first, second = (
            {index: at[1] for (of, index), at in matched.items() if of == side} for side in _SIDES
        )
        for row, column in match_by_structure(self._graphs, (a, b), (first, second)):
            self._join((1, column), (0, row))
            names = source_names(self._graphs[0].layers[row]), source_names(self._graphs[1].layers[column])
            if not names[0] or names[0] != names[1]:
                self._inferred.add((0, row))

    def join_fused(self) -> None:
        """Join layers, such as activations, that one side runs separately and the other has fused without
        reporting it.
        """
        matched, guessed = self._matched(), {self._find(node) for node in self._inferred}
        spare: Counter[Node] = Counter()
        for (side, index), leader in matched.items():
            spare[leader] += max(len(self._graphs[side].layers[index].sources), 1) * (1 if side else -1)
        for side, graph in enumerate(self._graphs):
            sign = -1 if side else 1
            for index in self._principals(side):
                if (side, index) in matched or graph.kinds[index] not in ("elementwise", "normalisation"):
                    continue
                # If both sides come from one file, a node that was not optimised away must have been fused.
                must_be_fused = self._same_file and self._removed.isdisjoint(graph.layers[index].sources)
                for leader in (self._find((side, each)) for each in reversed(graph.producers[index])):
                    if (leader in guessed and spare[leader] * sign > 0) or (
                        must_be_fused and leader in spare
                    ):
                        self._join((side, index), leader)
                        self._inferred.add((side, index))
                        spare[leader] -= sign
                        break

    def charge_glue(self) -> None:
        """Add each glue layer to the group of the layer that it serves, or else its neighbour in the graph,
        or else in time.
        """
        for side, graph in enumerate(self._graphs):
            principals = self._principals(side)
            owners = {name: index for index in principals for name in source_names(graph.layers[index])}
            after, before = (graph.nearest(set(principals), downstream=way) for way in (True, False))
            for index in set(self._positions(side)).difference(principals):
                layer = graph.layers[index]
                named = (owners.get(unquantised_name(name)) for name in layer.serves + layer.sources)
                follows = graph.kinds[index] in _SERVING_THEIR_PRODUCER or _adds_a_bias(layer)
                nearby = (before, after) if follows else (after, before)
                choices = (*named, *(each.get(index) for each in nearby))
                following = principals[min(bisect(principals, index), len(principals) - 1)]
                served = next((each for each in choices if each is not None), following)
                self._join((side, index), (side, served))

    def groups(self) -> list[AlignedGroup]:
        groups: dict[Node, AlignedGroup] = defaultdict(AlignedGroup)
        for node in self._leader:
            group = groups[self._find(node)]
            side, index = node
            group.layers[side].append(index)
            if node in self._glue:
                group.glue.add(node)
            else:
                group.inferred |= node in self._inferred or self._graphs[side].layers[index].inferred
        return list(groups.values())

    def _find_glue(self) -> set[Node]:
        glue: set[Node] = set()
        for side, graph in enumerate(self._graphs):
            found = set()
            elsewhere = {name for names in self._names[1 - side] for name in names}
            for index, (layer, kind) in enumerate(zip(graph.layers, graph.kinds, strict=True)):
                # A transpose that the user wrote, and that both sides have, is a layer in its own right.
                is_shared = not elsewhere.isdisjoint(self._names[side][index])
                own = kind in ("layout", "cast") and is_shared
                if layer.inserted or (kind in GLUE and not own) or (_adds_a_bias(layer) and not is_shared):
                    found.add((side, index))
            if len(found) < len(graph.layers):  # Otherwise there is nothing for it to serve.
                glue |= found
        return glue

    def _positions(self, side: int) -> range:
        return range(len(self._graphs[side].layers))

    def _principals(self, side: int) -> list[int]:
        return [index for index in self._positions(side) if (side, index) not in self._glue]

    def _matched(self) -> dict[Node, Node]:
        """The leader of each layer whose group has both sides. A leader is always a layer of A."""
        leaders = {self._find((1, index)) for index in self._principals(1)}
        return {node: at for node in self._leader if (at := self._find(node)) in leaders and at[0] == 0}

    def _representatives(self, side: int, matched: dict[Node, Node]) -> list[int]:
        """Every matched layer, and the slowest of each unmatched group."""
        layers = self._graphs[side].layers
        slowest_last = sorted(self._principals(side), key=lambda index: layers[index].share or 0.0)
        chosen = {(side, i) if (side, i) in matched else self._find((side, i)): i for i in slowest_last}
        return sorted(chosen.values())

    def _find(self, node: Node) -> Node:
        while (leader := self._leader[node]) != node:
            self._leader[node] = self._leader[leader]
            node = leader
        return node

    def _join(self, node: Node, to: Node) -> None:
        leader, follower = sorted((self._find(to), self._find(node)), key=lambda each: each[0])
        self._leader[follower] = leader
