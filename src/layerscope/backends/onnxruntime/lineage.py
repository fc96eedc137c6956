"""Which of the user's nodes each node of the optimised graph covers.

Optimisation keeps some node names and most tensor names. Those anchor an optimised node in the source
graph, and it covers the source nodes that lie between its inputs and its outputs there.
"""

from collections import defaultdict, deque
from collections.abc import Hashable, Iterator
from dataclasses import dataclass, field

from layerscope.backends.onnxruntime.source_index import PASS_THROUGH, SourceIndex, possible_origins
from layerscope.graph import Graph, Node, find_served

# What the engine inserts to change a tensor's layout, type or device, while its meaning stays.
_GLUE = {
    "Cast", "DequantizeLinear", "Identity", "MemcpyFromHost", "MemcpyToHost", "QuantizeLinear",
    "ReorderInput", "ReorderOutput", "Reshape", "Squeeze", "Transpose", "Unsqueeze",
}  # fmt: skip
_SUMS = ("Add", "Sum")
_SUM_INPUT = 3


@dataclass
class Lineage:
    sources: dict[Node, tuple[str, ...]] = field(default_factory=dict)
    serves: dict[Node, tuple[str, ...]] = field(default_factory=dict)
    removed: list[str] = field(default_factory=list)


def trace_lineage(source: Graph, optimised: Graph) -> Lineage:
    lineage = Lineage()
    _trace(source, optimised, lineage, ())
    return lineage


def _trace(source: Graph, optimised: Graph, lineage: Lineage, enclosing: tuple[str, ...]) -> None:
    index = SourceIndex(source, optimised)
    covered = _Tracer(index, optimised).trace()
    for node, sources in covered.items():
        ordered = sorted(sources, key=index.position.__getitem__)
        principal = max(ordered, key=lambda each: _likeness(node, each))
        others = (each for each in ordered if each is not principal and each.op not in PASS_THROUGH)
        covered[node] = [principal, *others]
        lineage.sources[node] = tuple(each.source_name for each in covered[node])
    executed = {each for sources in covered.values() for each in sources}
    lineage.removed += [node.source_name for node in index.nodes if node not in executed]

    def restores(node: Node) -> bool:
        return node.op in ("ReorderOutput", "MemcpyToHost") or node.outputs[0] in index.producer

    served = find_served(optimised, covered, restores)
    for node in optimised.nodes:
        if node not in covered:
            lineage.serves[node] = lineage.sources[served[node]] if node in served else enclosing
        bodies = covered[node][0].bodies if node in covered else {}
        for key, body in node.bodies.items():
            source_body = bodies.get(key, Graph(nodes=[]))
            _trace(source_body, body, lineage, lineage.sources.get(node, enclosing))


def _likeness(node: Node, source: Node) -> tuple[bool, ...]:
    return source.kind.multiplies, source.op in node.op, source.op not in _GLUE


def _is_alike(node: Node, source: Node) -> bool:
    return source.op in node.op or (source.kind.multiplies and node.kind.multiplies)


class _Tracer:
    """Gives each source node of one graph to at most one optimised node."""

    def __init__(self, source: SourceIndex, optimised: Graph) -> None:
        self._source, self._optimised = source, optimised.nodes
        self._weights = {"", *optimised.constants}
        names = (name for node in optimised.nodes for name in (*node.inputs, *node.outputs))
        # For each optimised tensor, the source tensor that holds the same values.
        self._same = {name: name for name in names if name in source.producer or name in source.consumers}
        # For a tensor made by a node that has found no anchor, that node.
        self._adrift: dict[str, Node] = {}
        self._owner: dict[Node, Node] = {}
        self._covered: dict[Node, list[Node]] = defaultdict(list)

    def trace(self) -> dict[Node, list[Node]]:
        for node in self._optimised:
            source = self._source.named.get(node.name) or self._source.named.get(
                next(possible_origins(node.name))
            )
            if source and (node.op not in _GLUE or node.op == source.op):
                self._claim(node, source)
        inserted = self._anchor_by_tensors()
        for node in self._optimised:
            if node not in inserted:
                self._cover(node)
            self._carry_names_through(node, node in inserted)
        self._claim_duplicates()
        return {node: sources for node, sources in self._covered.items() if sources}

    def _claim(self, node: Node, source: Node | None) -> None:
        if source and source not in self._owner and (node.bodies or not source.bodies):
            self._owner[source] = node
            self._covered[node].append(source)

    def _anchor_by_tensors(self) -> set[Node]:
        """Match nodes by their output tensors' names.

        This goes backwards, so that an inserted node passes its output's name to its producer.
        """
        inserted = set()
        for node in reversed(self._optimised):
            producers = [self._source.producer.get(self._same.get(name, "")) for name in node.outputs]
            origin = producers[0] if producers else None
            is_original = origin is not None and origin.op == node.op and origin not in self._owner
            if node.op in _GLUE and not self._covered[node] and not is_original:
                inserted.add(node)
                if node.outputs[0] in self._same:
                    self._same.setdefault(node.inputs[0], self._same[node.outputs[0]])
                continue
            for producer in producers:
                # A convolution or matrix product stays with the node that computes it, even if its output's
                # name has moved.
                if producer and (
                    node.kind.multiplies or not producer.kind.multiplies or not self._covered[node]
                ):
                    self._claim(node, producer)
        return inserted

    def _cover(self, node: Node) -> None:
        covered = self._covered[node]
        if not any(each.op == node.op for each in covered) and node.name not in self._source.named:
            self._claim(node, self._origin_by_derived_name(node))
        if not covered:
            self._claim(node, self._likeliest_follower(node))
        if not covered:
            free = (each for each in self._downstream(node) if each not in self._owner)
            self._claim(node, next((each for each in free if _is_alike(node, each)), None))
        if covered:
            self._claim_upstream(node)
            if node.outputs[0] not in self._same:
                self._claim_epilogue(node)

    def _likeliest_follower(self, node: Node) -> Node | None:
        """Among like nodes that read one tensor, as in an inlined function, other inputs and names decide."""
        inputs = {self._same.get(name, name) for name in node.inputs}
        followers = (each for name in self._known_inputs(node) for each in self._source.followers(name))
        return max(
            (each for each in followers if each not in self._owner and _is_alike(node, each)),
            key=lambda each: (len(inputs & set(each.inputs)), each.name.rpartition("/")[2] in node.name),
            default=None,
        )

    def _origin_by_derived_name(self, node: Node) -> Node | None:
        """Such as `conv1_quant` from a node's name, or `r3_nchwc` from its output's."""
        names = list(possible_origins(node.name))
        if "_nchwc" in node.name:
            return next(filter(None, map(self._source.producer.get, names)), None)
        found = next(
            filter(None, (self._source.named.get(n) or self._source.producer.get(n) for n in names)), None
        )
        # A name like `Transpose_token_3` can resemble a source node's by chance.
        if found and self._known_inputs(node) and found not in self._downstream(node):
            return None
        return found

    def _known_inputs(self, node: Node) -> list[str]:
        return [self._same[name] for name in node.inputs if name in self._same and name not in self._weights]

    def _downstream(self, node: Node) -> Iterator[Node]:
        """The source nodes that the node's inputs reach without passing another node's, nearest first."""
        pending, seen = deque(self._known_inputs(node)), set()
        while pending:
            for source in self._source.followers(pending.popleft()):
                is_free = self._owner.get(source, node) is node
                # The engine gives each reader of a DequantizeLinear a copy of it, to fuse.
                if source not in seen and (is_free or source.op == "DequantizeLinear"):
                    seen.add(source)
                    pending.extend(source.outputs)
                    if is_free:
                        yield source

    def _unclaimed_upstream(self, node: Node) -> list[Node]:
        stops, found = set(self._known_inputs(node)), set()
        pending = list(self._covered[node])
        while pending:
            for name in pending.pop().inputs:
                source = self._source.producer.get(name)
                is_open = name not in stops and name not in self._source.constant
                if source and is_open and source not in self._owner and source not in found:
                    found.add(source)
                    pending.append(source)
        return sorted(found, key=self._source.position.__getitem__)

    def _claim_upstream(self, node: Node) -> None:
        """Claim the unclaimed source nodes between this node's inputs and its work.

        Others were removed, not fused.
        """
        value, covered = self._source.value, self._covered[node]
        feeds: dict[Hashable, Node] = {value(name): node for name in self._known_inputs(node)}
        feeds |= {value(name): node for each in covered for name in each.outputs}
        adrift = {name: self._adrift[name] for name in node.inputs if name in self._adrift}
        # A fused node that has kept no name, such as a Gelu, gets the source nodes between it and this node.
        feeds |= {value(self._same[name]): maker for name, maker in adrift.items() if name in self._same}
        all_known = all(name in self._same or name in self._weights for name in node.inputs)
        for source in self._unclaimed_upstream(node):
            takers = [feeds[each] for each in map(value, source.inputs) if each in feeds]
            if (takers or not all_known) and (node.kind.multiplies or not source.kind.multiplies):
                taker = node if node in takers or not takers or source.kind.multiplies else takers[0]
                feeds |= dict.fromkeys(map(value, source.outputs), taker)
                self._claim(taker, source)

    def _claim_epilogue(self, node: Node) -> None:
        """Claim the following operators that were fused in.

        Where the output has lost its name, the node's attributes and inputs show which they are.
        """
        if "Conv" in node.op and not node.op.startswith("Q") and any(node.inputs[_SUM_INPUT:]):
            sums = (each for each in self._covered[node] if each.op in _SUMS)
            if not any(self._source.constant.isdisjoint(each.inputs) for each in sums):
                self._claim_follower(node, _SUMS)
        activation = node.attributes.get("activation", b"").decode()
        if activation and self._last(node).op != activation:
            self._claim_follower(node, (activation,))
        if node.op.startswith(("QLinear", "QGemm")) and self._last(node).op != "QuantizeLinear":
            self._claim_follower(node, ("Relu", "Clip"))
            self._claim_follower(node, ("QuantizeLinear",))

    def _claim_follower(self, node: Node, ops: tuple[str, ...]) -> None:
        followers = self._source.followers(self._last(node).outputs[0])
        self._claim(node, next((each for each in followers if each.op in ops), None))

    def _last(self, node: Node) -> Node:
        return max(self._covered[node], key=self._source.position.__getitem__)

    def _carry_names_through(self, node: Node, is_inserted: bool) -> None:
        names = self._last(node).outputs if self._covered[node] else self._known_inputs(node)[:1]
        for ours, theirs in zip(node.outputs, names, strict=False):
            self._same.setdefault(ours, theirs)
        maker = self._adrift.get(node.inputs[0]) if is_inserted else None if self._covered[node] else node
        if maker:
            self._adrift |= dict.fromkeys(node.outputs, maker)

    def _claim_duplicates(self) -> None:
        """Where the user's graph computes one thing twice, the engine's one node stands for both."""
        source, duplicates = self._source, set()
        runs = {source.value(each.outputs[0]): node for each, node in self._owner.items()}
        for each in source.nodes:
            if each in self._owner or source.constant.issuperset(each.outputs):
                continue
            # Weights are compared by shape alone, which is too little to go on for a small operator.
            certain = each.kind.multiplies or source.constant.isdisjoint(each.inputs)
            follows = any(source.producer.get(name) in duplicates for name in each.inputs)
            if (certain or follows) and (node := runs.get(source.value(each.outputs[0]))):
                duplicates.add(each)
                self._claim(node, each)
