"""What is worked out by following a graph's edges."""

from collections.abc import Callable, Container, Mapping

from layerscope.graph.kinds import Lookup
from layerscope.graph.model import Graph, Node


def index_limits(graph: Graph) -> dict[str, int]:
    """For each tensor whose values index a table, the rows of the smallest such table."""
    limits: dict[str, int] = {}

    def limit(key: str, rows: int) -> None:
        limits[key] = min(rows, limits.get(key, rows))

    # Backwards, so that a limit passes from a table's indices to the tensors that they were made from.
    for node in reversed(graph.nodes):
        for body in node.bodies.values():
            for key, rows in index_limits(body).items():
                limit(key, rows)
        if isinstance(kind := node.kind, Lookup):
            table = graph.tensors.get(node.inputs[kind.tables[0]])
            if table and table.shape and -len(table.shape) <= kind.axis < len(table.shape):
                limit(node.inputs[kind.indices], table.shape[kind.axis])
        elif kind.keeps_values and node.outputs and node.outputs[0] in limits:
            limit(node.inputs[0], limits[node.outputs[0]])
    return limits


def nearest(start: Node, step: Callable[[Node], list[Node]], wanted: Callable[[Node], bool]) -> list[Node]:
    """The first wanted node on each path from `start`, nearest first. `step` is `Graph.before` or `after`."""
    found: list[Node] = []
    seen, passed = {start}, [start]
    for node in passed:
        for neighbour in step(node):
            if neighbour not in seen:
                seen.add(neighbour)
                (found if wanted(neighbour) else passed).append(neighbour)
    return found


def find_served(
    graph: Graph, named: Container[Node], restores: Callable[[Node], bool] = lambda node: False
) -> dict[Node, Node]:
    """In a graph that an engine runs: for each node that it inserted, the user's node that it works for.

    `named` are the nodes that cover the user's own. An inserted node serves the nearest of those after it or,
    if it `restores` a result to the user's form, the nearest before it.
    """
    served = {}
    for node in graph.nodes:
        if node not in named:
            steps = (graph.before, graph.after) if restores(node) else (graph.after, graph.before)
            found = (each for step in steps for each in nearest(node, step, named.__contains__))
            if first := next(found, None):
                served[node] = first
    return served


def find_connections(graph: Graph, layer_of: Mapping[Node, int]) -> list[tuple[int, int]]:
    """The pairs of layers in which the first feeds the second, directly or through nodes with no layer."""
    pairs = (
        (layer_of[producer], layer_of[node])
        for node in graph.nodes
        if node in layer_of
        for producer in nearest(node, graph.before, layer_of.__contains__)
    )
    return [(first, second) for first, second in dict.fromkeys(pairs) if first != second]
