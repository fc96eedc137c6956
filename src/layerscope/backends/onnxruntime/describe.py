"""Adds what the graphs know to what a profile says: source names, connections and work."""

from collections import Counter, defaultdict
from collections.abc import Sequence
from functools import lru_cache

import numpy as np
from msgspec.structs import replace

from layerscope.backends.onnxruntime.footprint import all_inputs, footprint_of, largest_run
from layerscope.backends.onnxruntime.lineage import Lineage, trace_lineage
from layerscope.backends.onnxruntime.source_index import possible_origins
from layerscope.engine import NO_PARENT, Column, Layer, Network
from layerscope.formats.models.onnx import DOMAIN
from layerscope.formats.models.onnx.kinds import BLOCKED_DOMAIN, kind_of
from layerscope.formats.profiles.onnxruntime import events
from layerscope.graph import Attention, Graph, Node, Tensor, Work, count_work

_MOST_ATTRIBUTE_ITEMS = 8
_MOST_CACHED_CALLS = 20_000
_LARGER_RUN = 1.02
"""A decoder's runs grow with every token, and each new footprint stores the whole network again."""
_NOT_OPTIMISED = (
    "The engine's optimised graph was not read, so a fused layer has only an inferred name "
    "and may lack its MACs."
)

Placed = dict[int, tuple[Node, Graph]]


class GraphKnowledge:
    """Either graph may be missing: an .ort file has no source, and a compiled graph cannot be saved."""

    def __init__(self, source: Graph | None, optimised: Graph | None) -> None:
        self._source, self._graph = source or Graph(nodes=[]), optimised or source
        self._lineage = trace_lineage(source, self._graph) if source and self._graph else Lineage()
        self._source_nodes = {node.source_name: node for node in self._source.walk()}
        self._is_exact = optimised is not None
        self._placed: Placed = {}
        self._most_written = -1.0
        self._work = lru_cache(_MOST_CACHED_CALLS)(self._count_work)

    def describe(
        self,
        network: Network,
        reader: events.EventReader,
        profile: events.ParsedProfile,
        context: Column | int | None = None,
    ) -> Network:
        """Give the network its layers, connections and footprint, and the profile its MACs and bytes."""
        if len(network.layers) != len(reader.layers) or not self._placed:
            placed = self._placed = self._place(reader.nodes)
            self._work.cache_clear()
            is_vague = self._graph and not self._is_exact and len(placed) < len(reader.layers)
            network = replace(
                network,
                layers=tuple(self._layer(layer, placed.get(at)) for at, layer in enumerate(reader.layers)),
                connections=_connections(reader.nodes, placed),
                removed=tuple(self._lineage.removed) if self._is_exact else (),
                notes=tuple(dict.fromkeys(network.notes + (_NOT_OPTIMISED,) * bool(is_vague))),
            )
        work = [self._work(call, reader.layers[call.layer].op or "") for call in profile.calls]
        columns = np.array(work, np.float64).reshape(-1, 2)[profile.call_of_execution].T
        profile.executions["macs"], profile.executions["bytes"] = columns
        if context is not None:
            self._count_fixed_caches(profile, context)
        written, calls = largest_run(profile)
        if calls and written > _LARGER_RUN * self._most_written:
            self._most_written = written
            network = replace(network, footprint=footprint_of(self._graph, self._placed, calls))
        return network

    def _count_fixed_caches(self, profile: events.ParsedProfile, context: Column | int) -> None:
        """The shape of a cache of fixed size does not show how much of it attention reads."""
        rows = profile.executions
        for row in np.flatnonzero(np.isnan(rows["macs"]) & (rows["inference"] >= 0)).tolist():
            call = profile.calls[profile.call_of_execution[row]]
            if call.layer in self._placed and isinstance(self._placed[call.layer][0].kind, Attention):
                used = context if isinstance(context, int) else int(context[rows["inference"][row]])
                rows["macs"][row], rows["bytes"][row] = np.array(self._work(call, "", used), np.float64)

    def _place(self, nodes: Sequence[events.Node]) -> Placed:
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

    def _layer(self, layer: Layer, place: tuple[Node, Graph] | None) -> Layer:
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
            label=principal.label if principal else None,
            inputs=tuple(each for each in all_inputs(node, graph, layer.inputs) if each and each.dtype),
            parameters=_parameters(node),
        )

    def _count_work(self, call: events.Call, op: str, context: int | None = None) -> Work:
        if call.layer not in self._placed:
            # Without the node's attributes and repacked weights, only a count of 0 MACs is certain.
            return Work(
                0 if self._graph and count_work(kind_of(op, "", {}), (), ()).macs == 0 else None, None
            )
        node, graph = self._placed[call.layer]
        inputs, reported = all_inputs(node, graph, call.inputs), iter(call.outputs)
        outputs = [next(reported, None) if key else None for key in node.outputs]
        if context is not None and isinstance(node.kind, Attention):
            inputs, outputs = _with_used_cache(node.kind, inputs, context), outputs[:1]
        work = count_work(node.kind, inputs, outputs)
        if node.attributes.get(DOMAIN) != BLOCKED_DOMAIN or not (sources := self._lineage.sources.get(node)):
            return work
        # In its blocked layout the engine pads channels, and scales by convolving.
        # Only the model's own work is counted.
        if not (own := self._source_nodes[sources[0]]).kind.multiplies:
            return work._replace(macs=0)
        weights = self._source.tensors.get(own.inputs[1])
        return (
            work._replace(macs=count_work(own.kind, [inputs[0], weights], outputs).macs) if weights else work
        )


def _with_used_cache(kind: Attention, inputs: list[Tensor | None], context: int) -> list[Tensor | None]:
    """As if the cache held only the positions before this pass."""
    if kind.cache is None or not inputs[0] or not inputs[0].shape:
        return inputs
    past = max(context - inputs[0].shape[-2], 0)
    return [
        replace(each, shape=(*each.shape[:-2], past, each.shape[-1]))
        if each and each.shape and at in (kind.cache, kind.cache + 1)
        else each
        for at, each in enumerate(inputs)
    ]


def _mismatch(graph: Graph, ran: Counter[str | None]) -> int:
    held: Counter[str | None] = Counter(node.op for node in graph.nodes)
    return (held - ran).total() + (ran - held).total()


def _match(graph: Graph, layers: dict[int, events.Node]) -> Placed:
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


def _connections(nodes: Sequence[events.Node], placed: Placed) -> tuple[tuple[int, int], ...]:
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


def _parameters(node: Node) -> dict[str, str]:
    return {
        name: value.decode(errors="replace") if isinstance(value, bytes) else str(value)
        for name, value in node.attributes.items()
        if name != DOMAIN and (not isinstance(value, list) or len(value) <= _MOST_ATTRIBUTE_ITEMS)
    }
