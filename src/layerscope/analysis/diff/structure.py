"""Matches layers that share no name, by their kind, shape, place in the graph and order."""

from collections import defaultdict
from collections.abc import Mapping, Sequence

import numpy as np
from numpy.typing import NDArray

from layerscope.analysis.diff.graph import Graph
from layerscope.analysis.diff.names import output_size
from layerscope.analysis.op_kinds import HEAVY, plain_op

MOST_PAIRS = 100_000_000
"""Matching takes a byte and a few nanoseconds for each pair of layers."""

_TRAITS = np.dtype(
    [(name, "i8") for name in ("group", "kind", "op", "size", "macs", "name")]
    + [("work", "f8"), ("heavy", "?")]
)
_UNKNOWN = -1
_ANCHOR = 50.0
_OTHER_WORK = 4.0
"""A ratio of MAC counts above which two layers are taken to do different work."""
_DIAGONAL, _UP, _LEFT = range(3)

Traits = NDArray[np.void]


def match_by_structure(
    graphs: tuple[Graph, Graph],
    candidates: tuple[Sequence[int], Sequence[int]],
    groups: tuple[Mapping[int, int], Mapping[int, int]],
) -> list[tuple[int, int]]:
    """Pairs among the candidates. Those that `groups` has matched already only fix the others' places."""
    codes: dict[object, int] = {}
    by_depth = all(graph.connected for graph in graphs)
    orders = [_ordered(graphs[side], candidates[side], by_depth) for side in (0, 1)]
    a, b = (_traits(graphs[side], orders[side], groups[side], codes) for side in (0, 1))
    renamed = len(groups[0]) < len(candidates[0]) / 2
    pairs = [(row, column) for row, column in _in_order(a, b, renamed) if a["group"][row] == _UNKNOWN]
    pairs += _out_of_order(a, b, pairs) if renamed else []
    return [(orders[0][row], orders[1][column]) for row, column in pairs]


def _ordered(graph: Graph, candidates: Sequence[int], by_depth: bool) -> list[int]:
    """Engines run parallel branches in different orders, so sort by what they have in common."""
    if not by_depth:
        return list(candidates)
    depths = list(graph.depths())

    def place(index: int) -> tuple[int, bool, int, int]:
        layer, heavy = graph.layers[index], graph.kinds[index] in HEAVY
        return depths[index], not heavy, (output_size(layer) or 0) * heavy, (layer.macs or 0) * heavy

    return sorted(candidates, key=place)


def _traits(graph: Graph, order: list[int], groups: Mapping[int, int], codes: dict[object, int]) -> Traits:
    def code(value: object) -> int:
        return codes.setdefault(value, len(codes)) if value else _UNKNOWN

    rows = []
    for index in order:
        layer, kind = graph.layers[index], graph.kinds[index]
        # Without a known kind, match only on the operator's name.
        family = plain_op(layer) if kind == "other" and layer.op else kind
        traits = (family, plain_op(layer), output_size(layer), layer.macs, layer.own_names[0])
        rows.append((groups.get(index, _UNKNOWN), *map(code, traits), layer.macs or np.nan, kind in HEAVY))
    return np.array(rows, _TRAITS)


def _likeness(layer: np.void, others: Traits, renamed: bool) -> NDArray[np.float64]:
    """A score for pairing the layer with each of the others. At 0 or less they cannot be paired."""
    if layer["group"] != _UNKNOWN:
        return np.where(others["group"] == layer["group"], _ANCHOR, 0.0)
    same = {name: (others[name] == layer[name]) & (layer[name] != _UNKNOWN) for name in _TRAITS.names or ()}
    if layer["heavy"]:
        # Some engines run a 1x1 convolution as a matrix product.
        allowed = same["kind"] | (others["heavy"] & same["macs"])
        # A candidate with the same MACs exists, so exclude those with very different MACs.
        if same["macs"].any():
            allowed &= ~(np.abs(np.log(others["work"] / layer["work"])) > np.log(_OTHER_WORK))
    else:
        # If most names match, a different operator in the same place is a real change, not a renamed layer.
        allowed = same["kind"] if renamed else same["op"]
    score = 1.0 + same["size"] + same["macs"] + 0.25 * same["op"] + 0.1 * same["name"]
    return np.where(allowed & (others["group"] == _UNKNOWN), score * (4 if layer["heavy"] else 1), 0.0)


def _in_order(a: Traits, b: Traits, renamed: bool) -> list[tuple[int, int]]:
    """The pairs with the greatest total likeness that keep both orders (Needleman and Wunsch)."""
    moves = np.empty((len(a), len(b)), np.int8)
    best = np.zeros(len(b) + 1)
    for row, layer in enumerate(a):
        likeness = _likeness(layer, b, renamed)
        above, paired = best[1:], np.where(likeness > 0, best[:-1] + likeness, -1.0)
        best = np.maximum.accumulate(np.concatenate([[0.0], np.maximum(above, paired)]))
        # Among equals, the earliest layers are paired and the later ones left over.
        moves[row] = np.where(best[1:] == above, _UP, np.where(best[1:] == best[:-1], _LEFT, _DIAGONAL))
    pairs, row, column = [], len(a) - 1, len(b) - 1
    while row >= 0 and column >= 0:
        move = int(moves[row, column])
        if move == _DIAGONAL:
            pairs.append((row, column))
        row, column = row - (move != _LEFT), column - (move != _UP)
    return pairs[::-1]


def _out_of_order(a: Traits, b: Traits, pairs: list[tuple[int, int]]) -> list[tuple[int, int]]:
    """Heavy layers left over on both sides that do exactly the same work, as a shortcut's convolution."""
    left: dict[tuple[int, int], tuple[list[int], list[int]]] = defaultdict(lambda: ([], []))
    for side, traits in enumerate((a, b)):
        free = traits["heavy"] & (traits["group"] == _UNKNOWN) & (traits["size"] != _UNKNOWN)
        free[[pair[side] for pair in pairs]] = False
        for row in np.flatnonzero(free & (traits["macs"] != _UNKNOWN)).tolist():
            left[traits["size"][row], traits["macs"][row]][side].append(row)
    return [pair for rows, columns in left.values() for pair in zip(rows, columns, strict=False)]
