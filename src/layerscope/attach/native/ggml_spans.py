"""Works out which nodes ran between which of the shim's timestamps."""

from collections import deque
from collections.abc import Iterator, Sequence
from itertools import pairwise
from typing import NamedTuple

from layerscope.attach.native.ggml_graph import BACKEND
from layerscope.graph import Graph, Node, View

NODE_END, CPU_START, CPU_END, GRAPH_START, GRAPH_END = range(5)
"""Any other event is the address of a node that starts on the CPU."""


class Span(NamedTuple):
    nodes: list[Node]
    first: int
    last: int
    """The positions of the events that bound it."""


def is_on_cpu(node: Node) -> bool:
    return bool(node.attributes[BACKEND] == "CPU")


def find_spans(graph: Graph, events: Sequence[int]) -> list[Span]:
    """In order. Only nodes that run alone on the CPU are named by an event.

    The others lie between those: fused nodes where the CPU ends a node that it did not name, and another
    backend's nodes where the CPU is not computing.
    """
    named = {at: node for at, what in enumerate(events) if (node := graph.producer.get(str(what)))}
    alone = set(named.values())
    waiting = deque(node for node in graph.nodes if _does_work(graph, node))
    spans: list[Span] = []
    follows_on = False
    for at, on_cpu in _starts(events):
        if at in named:
            if not _does_work(graph, named[at]):  # Older builds visit these too.
                continue
            while waiting and waiting.popleft() is not named[at]:
                pass
            nodes = [named[at]]
        else:
            nodes = []
            while waiting and waiting[0] not in alone and is_on_cpu(waiting[0]) == on_cpu:
                nodes.append(waiting.popleft())
        # A node lasts until the next one starts, so that it includes the wait for its other threads.
        if follows_on and (nodes or not on_cpu):
            spans[-1], follows_on = spans[-1]._replace(last=at), False
        if nodes:
            spans.append(Span(nodes, at, at + 1))
            follows_on = on_cpu
    return spans


def _starts(events: Sequence[int]) -> Iterator[tuple[int, bool]]:
    """Each event at which some work may start, and whether that work is on the CPU."""
    for at, (what, following) in enumerate(pairwise(events)):
        if what in (GRAPH_START, CPU_END):
            yield at, False
        elif following == NODE_END:
            yield at, True


def _does_work(graph: Graph, node: Node) -> bool:
    return not isinstance(node.kind, View) and 0 not in (graph.tensors[node.outputs[0]].shape or ())
