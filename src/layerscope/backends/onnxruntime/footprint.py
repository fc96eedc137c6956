"""Gives the graph the shapes and the order of a profile's largest run, to find the memory that it needs."""

from collections.abc import Mapping, Sequence
from functools import lru_cache

import numpy as np

from layerscope.formats.profiles.onnxruntime.events import Call, ParsedProfile
from layerscope.graph import Footprint, Graph, Node, Tensor, find_footprint, tensor_bytes

Placed = Mapping[int, tuple[Node, Graph]]

_UNMATCHED = "the graph that the engine runs could not be read"


def largest_run(profile: ParsedProfile) -> tuple[float, list[Call]]:
    """The bytes that the run with the most outputs wrote, and its calls in order, each once."""
    rows = profile.executions
    in_a_run = np.flatnonzero(rows["inference"] >= 0)
    if not len(in_a_run):
        return 0.0, []
    sizes = np.array([_written(call.outputs) for call in profile.calls])[profile.call_of_execution]
    totals = np.bincount(rows["inference"][in_a_run], sizes[in_a_run])
    own = np.flatnonzero(rows["inference"] == totals.argmax())
    calls = profile.call_of_execution[own[np.argsort(rows["start"][own], kind="stable")]]
    return float(totals.max()), [profile.calls[each] for each in dict.fromkeys(calls.tolist())]


def footprint_of(graph: Graph | None, placed: Placed, calls: Sequence[Call]) -> Footprint:
    if graph is None or any(call.layer not in placed for call in calls):
        return Footprint(unknown=_UNMATCHED)
    tensors: dict[str, Tensor] = {}
    for call in calls:
        node, own_graph = placed[call.layer]
        inputs = zip(node.inputs, all_inputs(node, own_graph, call.inputs), strict=True)
        tensors |= {key: each for key, each in inputs if each and key in graph.inputs and key not in tensors}
        # The profile lists only tensors, so with a sequence among the outputs, none can be identified.
        if len(keys := list(filter(None, node.outputs))) == len(call.outputs):
            tensors |= zip(keys, call.outputs, strict=True)
    order = list(dict.fromkeys(call.layer for call in calls))
    return find_footprint(graph, {placed[layer][0]: layer for layer in order}, order=order, tensors=tensors)


def all_inputs(node: Node, graph: Graph, reported: Sequence[Tensor]) -> list[Tensor | None]:
    """The node's inputs by position. The profile leaves out absent ones, and weights that were repacked."""
    left = list(reported)
    variables = sum(key not in graph.constants for key in node.inputs if key)
    inputs: list[Tensor | None] = []
    for key in node.inputs:
        if key in graph.constants:
            inputs.append(graph.tensors[key])
            if len(left) > variables and left[0].shape == graph.tensors[key].shape:
                left.pop(0)
        else:
            inputs.append(left.pop(0) if key and left else None)
            variables -= bool(key)
    return inputs


@lru_cache(maxsize=4096)
def _written(outputs: tuple[Tensor, ...]) -> float:
    return sum(tensor_bytes(each) or 0 for each in outputs)
