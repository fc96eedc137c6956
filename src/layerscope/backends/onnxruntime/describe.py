"""Adds what the graphs know to what a profile says: source names, connections and work."""

from collections import Counter, defaultdict
from collections.abc import Sequence

import numpy as np
from msgspec.structs import replace

from layerscope.backends.onnxruntime.cost import (
    BLOCKED_DOMAIN,
    all_inputs,
    count_bytes,
    count_macs,
    does_macs,
)
from layerscope.backends.onnxruntime.graph import Graph, GraphNode
from layerscope.backends.onnxruntime.lineage import Lineage, trace_lineage
from layerscope.backends.onnxruntime.source_index import possible_origins
from layerscope.formats.profiles.onnxruntime.events import Call, EventReader, Node, ParsedProfile
from layerscope.records.nesting import NO_PARENT
from layerscope.records.network import Layer, Network, Tensor

_MOST_ATTRIBUTE_ITEMS = 8

Placed = dict[int, tuple[GraphNode, Graph]]


class GraphKnowledge:
    """Either graph may be missing: an .ort file has no source, and a compiled graph cannot be saved."""

    def __init__(self, source: Graph | None, optimised: Graph | None) -> None:
        self._graph = optimised or source
        self._lineage = trace_lineage(source, self._graph) if source and self._graph else Lineage()
        self._source_nodes = {node.label: node for node in source.walk()} if source else {}
        self._source_weights = source.constants if source else {}
        self._knows_removed = optimised is not None

    def describe(self, network: Network, reader: EventReader, profile: ParsedProfile) -> Network:
        """Give the network its layers and connections, and fill in the profile's MACs and bytes."""
        placed = self._place(reader.nodes)
        work = np.array([self._work(call, reader.layers, placed) for call in profile.calls]).reshape(-1, 2)
        profile.executions["macs"], profile.executions["bytes"] = work[profile.call_of_execution].T
        return replace(
            network,
            layers=tuple(self._layer(layer, placed.get(index)) for index, layer in enumerate(reader.layers)),
            connections=_connections(reader.nodes, placed),
            removed=tuple(self._lineage.removed) if self._knows_removed else (),
        )

    def _place(self, nodes: Sequence[Node]) -> Placed:
        """Find each layer's node in the graph. Owners come before the layers of their bodies."""
        inside = defaultdict(list)
        for index, node in enumerate(nodes):
            inside[node.parent].append(index)
        placed: Placed = {}
        for owner, layers in sorted(inside.items()):
            if owner == NO_PARENT:
                graphs = [self._graph] if self._graph else []
            else:
                graphs = list(placed[owner][0].bodies.values()) if owner in placed else []
            ran = Counter(nodes[index].op for index in layers)
            for graph in sorted(graphs, key=lambda graph: _mismatch(graph, ran)):
                placed |= _match(graph, {index: nodes[index] for index in layers if index not in placed})
        return placed

    def _layer(self, layer: Layer, place: tuple[GraphNode, Graph] | None) -> Layer:
        if place is None:
            guess = next((name for name in possible_origins(layer.name) if name in self._source_nodes), None)
            return replace(layer, sources=(guess,), inferred=True) if guess else layer
        node, graph = place
        sources, serves = self._lineage.sources.get(node, ()), self._lineage.serves.get(node, ())
        principal = next((self._source_nodes[name] for name in sources or serves), None)
        return replace(
            layer,
            sources=sources,
            serves=serves,
            module=principal.module if principal else None,
            label=_label(principal) if principal else None,
            inputs=tuple(each for each in all_inputs(node, graph.constants, layer.inputs) if each.dtype),
            parameters=_parameters(node),
        )

    def _work(self, call: Call, layers: Sequence[Layer], placed: Placed) -> tuple[float, float]:
        if call.layer not in placed:
            node = GraphNode(name="", op=layers[call.layer].op or "")
            # Without the node's attributes and repacked weights, only "no products at all" is certain.
            return (0 if count_macs(node, (), ()) == 0 else np.nan), np.nan
        node, graph = placed[call.layer]
        inputs = all_inputs(node, graph.constants, call.inputs)
        return self._macs(node, inputs, call.outputs), count_bytes(node, inputs, call.outputs)

    def _macs(self, node: GraphNode, inputs: Sequence[Tensor], outputs: Sequence[Tensor]) -> float:
        """The model's own work. In its blocked layout the engine pads channels, and scales by convolving."""
        if node.domain != BLOCKED_DOMAIN or not (sources := self._lineage.sources.get(node)):
            return count_macs(node, inputs, outputs)
        if not does_macs(own := self._source_nodes[sources[0]]):
            return 0
        weights, padded = self._source_weights.get(own.inputs[1]), outputs[0].shape if outputs else None
        if not (weights and weights.shape and padded):
            return count_macs(node, inputs, outputs)
        return count_macs(
            own, [inputs[0], weights], [Tensor(shape=(padded[0], weights.shape[0], *padded[2:]))]
        )


def _label(node: GraphNode) -> str | None:
    """PyTorch's exporter only numbers its nodes, and records their modules apart."""
    is_numbered = node.module and node.name.startswith("node_")
    return f"{node.module}/{node.name.removeprefix('node_')}" if is_numbered else None


def _mismatch(graph: Graph, ran: Counter[str | None]) -> int:
    held: Counter[str | None] = Counter(node.op for node in graph.nodes)
    return (held - ran).total() + (ran - held).total()


def _match(graph: Graph, layers: dict[int, Node]) -> Placed:
    """By name or, as the engine numbers unnamed nodes in its own way, by operator and order of running."""
    named = {(node.name, node.op): node for node in graph.nodes if node.name}
    unnamed = defaultdict(list)
    for node in reversed(graph.nodes):
        if not node.name:
            unnamed[node.op].append(node)
    placed = {}
    for index, layer in layers.items():
        op = layer.op or ""
        if (layer.name, op) in named:
            placed[index] = named[layer.name, op], graph
        elif unnamed[op] and layer.name in ("", f"{op}_{layer.index}"):
            placed[index] = unnamed[op].pop(), graph
    return placed


def _connections(nodes: Sequence[Node], placed: Placed) -> tuple[tuple[int, int], ...]:
    producers = {
        (nodes[index].parent, name): index for index, (node, _) in placed.items() for name in node.outputs
    }
    pairs = set()
    for index, (node, _) in placed.items():
        owner = nodes[index].parent
        found = set()
        for name in filter(None, node.inputs):
            scope = owner
            while (scope, name) not in producers and scope != NO_PARENT:
                scope = nodes[scope].parent
            if (scope, name) in producers:
                found.add(producers[scope, name])
        if owner != NO_PARENT and all(nodes[each].parent != owner for each in found):
            found.add(owner)
        pairs |= {(each, index) for each in found}
    return tuple(sorted(pairs))


def _parameters(node: GraphNode) -> dict[str, str]:
    return {
        name: value.decode(errors="replace") if isinstance(value, bytes) else str(value)
        for name, value in node.attributes.items()
        if not isinstance(value, list) or len(value) <= _MOST_ATTRIBUTE_ITEMS
    }
