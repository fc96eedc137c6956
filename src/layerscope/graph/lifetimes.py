"""How much memory a run needs, from when each tensor is made and when it is last read."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from itertools import accumulate

from layerscope.graph.kinds import Attention, View
from layerscope.graph.model import Graph, Node
from layerscope.graph.work import tensor_bytes
from layerscope.records.network import Footprint, LiveTensor, Tensor

_MOST_LISTED_TENSORS = 256


@dataclass(eq=False)
class _Buffer:
    """The memory of one tensor and its views. It is alive from step `first` to step `last`."""

    key: str
    layer: int | None
    first: int
    last: int
    is_internal: bool = False
    """Only nodes that are fused into its own layer read it, so it is never stored."""


def weight_bytes(graph: Graph) -> int:
    """The size of the constants that it reads as it runs. Those that only prepare others are left out."""
    sizes = {
        key: tensor_bytes(each.tensors.get(key, Tensor())) or 0
        for each in _with_bodies(graph)
        for node in each.nodes
        if not each.is_constant(node)
        for key in node.inputs
        if key in each.constants
    }
    return round(sum(sizes.values()))


def find_footprint(
    graph: Graph,
    layer_of: Mapping[Node, int],
    *,
    order: Sequence[int] | None = None,
    tensors: Mapping[str, Tensor] | None = None,
) -> Footprint:
    """The weights, and the activations that are alive during each layer of one run.

    `layer_of` gives the layer that runs each node. Fused nodes share one, and a node with none passes its
    inputs on. `order` lists the layers as they ran, if that is not by position. `tensors` has the shapes of
    that run, if they are not the graph's own.
    """
    order = range(max(layer_of.values(), default=-1) + 1) if order is None else order
    tensors, weights = graph.tensors if tensors is None else tensors, weight_bytes(graph)
    if not order:
        return Footprint(weight_bytes=weights, unknown="no layer is matched to a node of the graph")
    changes, alive = [0] * (len(order) + 1), []
    for buffer in _Lifetimes(layer_of, order, tensors).of(graph):
        tensor = tensors.get(buffer.key, Tensor())
        name = tensor.name or buffer.key
        if (size := tensor_bytes(tensor)) is None:
            return Footprint(weight_bytes=weights, unknown=f"the tensor '{name}' has no known size")
        changes[buffer.first] += round(size)
        changes[buffer.last + 1] -= round(size)
        found = LiveTensor(
            name=name, dtype=tensor.dtype, shape=tensor.shape, bytes=round(size), layer=buffer.layer
        )
        alive.append((buffer, found))
    live = dict(zip(order, accumulate(changes), strict=False))
    peak = order.index(max(sorted(live), key=live.__getitem__))
    at_peak = [found for buffer, found in alive if buffer.first <= peak <= buffer.last and found.bytes]
    return Footprint(
        weight_bytes=weights,
        live_bytes=tuple(map(live.get, range(max(order) + 1))),
        peak_tensors=tuple(sorted(at_peak, key=lambda each: -each.bytes)[:_MOST_LISTED_TENSORS]),
        inputs=tuple(
            Tensor(name=each.name, dtype=each.dtype, shape=each.shape)
            for _, each in alive
            if each.layer is None
        ),
    )


class _Lifetimes:
    def __init__(
        self, layer_of: Mapping[Node, int], order: Sequence[int], tensors: Mapping[str, Tensor]
    ) -> None:
        steps = {layer: step for step, layer in enumerate(order)}
        self._step_of = {node: steps[layer] for node, layer in layer_of.items() if layer in steps}
        self._order, self._tensors = order, tensors
        self._buffers: list[_Buffer] = []
        self._held_in: dict[str, list[_Buffer]] = {}

    def of(self, graph: Graph) -> list[_Buffer]:
        """The caller holds the inputs throughout, and takes the outputs at the end."""
        last = len(self._order) - 1
        for key in graph.inputs:
            if key in self._tensors:
                self._make(key, _Buffer(key, None, 0, last))
        self._follow(graph)
        self._keep(graph.outputs, last)
        return [each for each in self._buffers if each.first <= each.last and not each.is_internal]

    def _follow(self, graph: Graph) -> int:
        """Returns the last step that it takes, or -1 if it did not run."""
        end = -1
        for node in graph.nodes:
            if graph.is_constant(node):
                continue
            if (step := self._step_of.get(node)) is None:
                held = list({each: None for key in node.inputs for each in self._held_in.get(key, ())})
                self._held_in |= dict.fromkeys(filter(None, node.outputs), held)
            else:
                end = max(end, self._run(node, step))
        return end

    def _run(self, node: Node, step: int) -> int:
        end = max([step, *map(self._follow, node.bodies.values())])
        # A loop may read anything again until it ends. Its results then become its own outputs.
        for body in node.bodies.values():
            made = {key for each in body.walk() for key in each.outputs}
            self._keep([key for each in body.walk() for key in each.inputs if key not in made], end)
            self._keep(body.outputs, end)
        self._keep(node.inputs, end, node)
        for at, key in enumerate(node.outputs):
            if key and (source := self._viewed(node, at)) is not None:
                self._held_in[key] = self._held_in.get(source, [])
            elif key:
                self._make(key, _Buffer(key, self._order[step], step if end == step else end + 1, end))
        return end

    def _viewed(self, node: Node, output: int) -> str | None:
        """The input whose memory that output shares, if there is one."""
        kind = node.kind
        if isinstance(kind, View) and output == 0 and node.inputs:
            return node.inputs[0]
        if isinstance(kind, Attention) and kind.cache is not None and output in (1, 2):
            # A cache that does not grow is updated in place.
            cache = next(iter(node.inputs[kind.cache + output - 1 :]), "")
            before, after = (self._tensors.get(key) for key in (cache, node.outputs[output]))
            return cache if before and after and before.shape == after.shape else None
        return None

    def _make(self, key: str, buffer: _Buffer) -> None:
        self._buffers.append(buffer)
        self._held_in[key] = [buffer]

    def _keep(self, keys: Sequence[str], step: int, reader: Node | None = None) -> None:
        for key in keys:
            for buffer in self._held_in.get(key, ()):
                buffer.last = max(buffer.last, step)
                is_fused = reader is not None and not reader.bodies and buffer.layer is not None
                buffer.is_internal = (
                    is_fused and buffer.first == buffer.last == step and (buffer.layer == self._order[step])
                )


def _with_bodies(graph: Graph) -> Iterator[Graph]:
    yield graph
    yield from (body for node in graph.walk() for body in node.bodies.values())
