"""The layers of a compiled model, each tied to the user's nodes."""

from collections.abc import Iterator
from typing import Any

from layerscope.backends.openvino.graph import add_ends, may_multiply, translate
from layerscope.backends.openvino.source_graph import ENDS, SourceGraph
from layerscope.engine import Layer
from layerscope.formats.wording import tally
from layerscope.graph import Graph, Node, Work, find_connections, find_footprint, find_served, nearest

_NOT_LAYERS = {*ENDS, "Input", "Output", "Const"}
_INSERTED = {"Reorder", "Convert"}
_VIEWS = {"Reshape", "Squeeze", "Unsqueeze", "Convert", "ConvertLike", "Identity", "Broadcast"}
# Nodes that stand for a whole pattern, whose work only the source model can tell.
_COMPOUND = {"Subgraph", "MHA", "QKVProjection", "LLMMLP", "ScaledDotProductAttentionWithKVCache", "LoRA"}

_MEANS_ONLY = (
    "OpenVINO gives each layer's mean alone, so there are no layer percentiles and no layer timeline."
)


def read_compiled_graph(request: Any) -> Graph:
    """In execution order, with the shapes of the last run. Nodes folded at load time are left out."""
    counted = {entry.node_name: entry for entry in request.profiling_info}
    model = request.get_compiled_model().get_runtime_model()
    operations = model.get_ordered_ops()
    graph = translate(
        (each for each in operations if each.get_friendly_name() in counted),
        lambda operation: counted[operation.get_friendly_name()].node_type,
    )
    for node in graph.nodes:
        facts = {key: value.astype(str) for key, value in node.attributes["operation"].get_rt_info().items()}
        node.attributes = facts | {"kernel": counted[node.name].exec_type}
    graph.nodes = sorted(graph.nodes, key=lambda node: int(node.attributes.get("execOrder", 0)))
    add_ends(graph, model, _NOT_LAYERS)
    return graph


class CompiledLayers:
    def __init__(self, compiled: Graph, device: str, source: SourceGraph) -> None:
        self._graph, self._source = compiled, source
        self._covers: dict[Node, list[Node]] = {node: [] for node in compiled.nodes}
        self._guessed: set[Node] = set()
        self._cover()
        nodes = [node for node in compiled.nodes if node.op not in _NOT_LAYERS]
        sources = {node: found for node in nodes if (found := self._sources(node))}
        # A convolution or product with no known source is still the user's work, so it is not treated as
        # inserted.
        served = {
            node: sources[each]
            for node, each in find_served(compiled, sources).items()
            if not _multiplies(node)
        }
        self.layers = tuple(
            self._layer(node, device, sources.get(node, []), served.get(node, [])) for node in nodes
        )
        self.work = list(map(self._work, nodes))
        layer_of = {node: at for at, node in enumerate(nodes)}
        self._connections = tuple(find_connections(compiled, layer_of))
        self._footprint = find_footprint(compiled, layer_of)

    def fields(self, notes: tuple[str, ...]) -> dict[str, Any]:
        """The fields of a Network that they give, with their own notes after those that it has."""
        pairs = zip(self.layers, self.work, strict=True)
        if kernels := tally(layer.parameters["kernel"] for layer, work in pairs if work.macs):
            notes += (f"Kernels of the convolutions and matrix products: {kernels}.",)
        covered = {name for layer in self.layers for name in layer.sources}
        names = (node.source_name for node in self._source.user_nodes)
        return {
            "layers": self.layers,
            "connections": self._connections,
            "footprint": self._footprint,
            "removed": tuple(name for name in names if name not in covered),
            "notes": (*notes, _MEANS_ONLY),
        }

    def _cover(self) -> None:
        """OpenVINO lists only some of what a node covers: it omits a convolution with a batch norm."""
        operations, covers = self._source.graph.nodes, self._covers
        by_name = {operation.name: operation for operation in operations}
        home: dict[Node, Node] = {}
        for node in covers:
            for operation in _listed(node.attributes.get("originalLayersNames", ""), by_name):
                # A fused pattern's last name can move to a later node, which must not be given the pattern's
                # matrix product.
                if (_multiplies(node) or not may_multiply(operation)) and operation not in home:
                    home[operation] = node
                    covers[node].append(operation)
        for node in covers:
            if not covers[node] and node.op not in _NOT_LAYERS | _INSERTED:
                self._claim_successor(node, home)
        for operation in reversed(operations):
            if operation not in home and (found := self._absorber(operation, home)):
                home[operation] = found
        self._covers = {node: [] for node in covers}
        for operation in operations:
            if operation in home and operation.op not in _NOT_LAYERS:
                self._covers[home[operation]].append(operation)

    def _claim_successor(self, node: Node, home: dict[Node, Node]) -> None:
        """A node with only made-up names stands for an operation that follows those of its producers."""
        before = nearest(node, self._graph.before, lambda each: bool(self._covers[each]))
        after = (
            each
            for known in before
            for done in self._covers[known]
            for each in self._source.graph.after(done)
        )
        fitting = [each for each in after if each not in home and may_multiply(each) == may_multiply(node)]
        candidates = list(dict.fromkeys([each for each in fitting if each.op == node.op] or fitting))
        if len(candidates) == 1 and candidates[0].op not in _NOT_LAYERS:
            home[candidates[0]], self._covers[node] = node, candidates
            self._guessed.add(node)

    def _absorber(self, operation: Node, home: dict[Node, Node]) -> Node | None:
        """Find the node that runs an operation which no node lists, which is the node of the operation's
        consumers.
        """
        hosts = {home[each] for each in self._source.graph.after(operation) if each in home}
        hosts = {each for each in hosts if each.op not in _NOT_LAYERS}
        if operation.op in _NOT_LAYERS or operation not in self._source.on_data or len(hosts) != 1:
            return None
        (host,) = hosts
        if may_multiply(operation) and not _multiplies(host):
            # Its product runs in a node just before, as when a bias could not be fused.
            free = nearest(host, self._graph.before, lambda each: each.op not in _INSERTED | _VIEWS)
            free = [each for each in free if _multiplies(each) and not self._covers[each]]
            return free[0] if len(free) == 1 else None
        return host

    def _sources(self, node: Node) -> list[Node]:
        origin = self._source.origin
        principal_first = sorted(
            self._covers[node], key=lambda each: (not may_multiply(each), each.op != node.op)
        )
        return list(dict.fromkeys(origin[each] for each in principal_first if each in origin))

    def _layer(self, node: Node, device: str, sources: list[Node], serves: list[Node]) -> Layer:
        is_guess = bool(sources) and (node in self._guessed or self._source.inferred)
        return Layer(
            name=node.name,
            op=node.op,
            backend=device,
            sources=tuple(dict.fromkeys(each.source_name for each in sources)),
            serves=tuple(dict.fromkeys(each.source_name for each in serves)),
            label=next((each.label for each in sources or serves), None),
            inferred=is_guess or (bool(serves) and node.op not in _INSERTED),
            inputs=self._graph.tensors_of(node.inputs),
            outputs=self._graph.tensors_of(node.outputs),
            parameters={
                "kernel": node.attributes["kernel"],
                "precision": node.attributes.get("runtimePrecision", ""),
            },
        )

    def _work(self, node: Node) -> Work:
        own = self._graph.work(node)
        if may_multiply(node) and node.op != "ScaledDotProductAttention":
            return own
        counts = [self._source.graph.work(each).macs for each in self._covers[node]]
        is_unknown = None in counts or (_multiplies(node) and node.op != "Subgraph" and not any(counts))
        return own._replace(macs=None if is_unknown else sum(filter(None, counts)))


def _multiplies(node: Node) -> bool:
    return may_multiply(node) or node.op in _COMPOUND


def _listed(names: str, by_name: dict[str, Node]) -> Iterator[Node]:
    """The list is joined with commas, which names can hold too."""
    parts = names.split(",")
    start = 0
    while start < len(parts):
        ends = range(start + 1, min(start + 8, len(parts)) + 1)
        end = next((end for end in ends if ",".join(parts[start:end]) in by_name), None)
        if end:
            yield by_name[",".join(parts[start:end])]
        start = end or start + 1
