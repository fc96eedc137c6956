"""Lays a network's graph out in ranks, top to bottom, and folds it into columns like a newspaper's.

A deep network in one column would be too small to read. Folded, a thousand layers fit one screen.
"""

import heapq
import math
from collections import Counter, defaultdict
from dataclasses import dataclass
from itertools import pairwise

from layerscope.analysis.network_summary import NetworkSummary
from layerscope.analysis.shortening import shortened_together
from layerscope.formats.wording import duration
from layerscope.reports.html.page import Json
from layerscope.reports.html.palette import heat_step

MOST_NODES = 20_000

_WIDTH, _HEIGHT, _GAP, _PITCH = 132, 36, 12, 54
_LONGEST_LABEL = 22
_LANE = 12
"""The room for an edge that passes a rank."""
_GUTTER = 36
_WIDEST_RANK = 4
_LONGEST_EDGE = 48
"""In ranks. A longer one, such as a mask that feeds every block, is drawn only for a chosen layer."""
_ASPECT = 2.2

Edge = tuple[int, int]


@dataclass(frozen=True)
class _Rank:
    """Horizontal centres, by layer. A layer that is not of this rank has an edge passing through it."""

    x: dict[int, float]
    left: float
    right: float


@dataclass(frozen=True)
class _Column:
    ranks: range
    centre: float
    right: float


def graph(network: NetworkSummary, labels: list[str]) -> Json:
    count = len(network.layers)
    edges = sorted({(a, b) for a, b in network.connections if a != b and 0 <= min(a, b) <= max(a, b) < count})
    rank = _assign_ranks(count, edges)
    near = {(a, b) for a, b in edges if 0 < rank[b] - rank[a] <= _LONGEST_EDGE}
    ranks = _place(rank, sorted(near))
    columns = _fold(ranks)
    column_of = [column for column in columns for _ in column.ranks]
    return {
        "size": [_WIDTH, _HEIGHT],
        "bounds": [columns[-1].right, max(len(column.ranks) for column in columns) * _PITCH],
        "nodes": [_point(ranks, column_of, index, rank[index]) for index in range(count)],
        "labels": shortened_together(labels, _LONGEST_LABEL),
        "edges": [
            [a, b, _path(ranks, column_of, rank, (a, b)) if (a, b) in near else None] for a, b in edges
        ],
        "hidden": len(edges) - len(near),
    }


def heat_of(network: NetworkSummary) -> Json:
    """The nodes' colours, which unlike their places differ between shape groups."""
    in_ticks = network.has_only_ticks
    times = [(layer.ticks if in_ticks else layer.time_us(network.basis)) or 0.0 for layer in network.layers]
    slowest = max(times)
    scale = f"{slowest:,.0f} {network.tick_unit}" if in_ticks else duration(slowest)
    return {
        "steps": [heat_step(time, slowest) for time in times],
        "slowest": times.index(slowest),
        "scale": scale if slowest > 0 else None,
    }


def _assign_ranks(count: int, edges: list[Edge]) -> list[int]:
    producers, consumers = _neighbours(edges)
    rank, filled = [-1] * count, Counter[int]()
    next_free: dict[int, int] = {}
    order = _producers_first(count, producers, consumers)
    for node in order:
        wanted = level = 1 + max((rank[each] for each in producers[node]), default=-1)
        # Inputs take no room yet, since they are moved below.
        if producers[node] or not consumers[node]:
            level = next_free.get(wanted, wanted)
            while filled[level] >= _WIDEST_RANK:
                level += 1
            next_free[wanted] = level
            filled[level] += 1
        rank[node] = level
    # A side branch, such as the making of a weight, sits just above its first use.
    for node in reversed(order):
        latest = min((rank[each] for each in consumers[node]), default=0) - 1
        if latest > rank[node] and not producers[node]:
            rank[node] = latest
    levels = {level: position for position, level in enumerate(sorted(set(rank)))}
    return [levels[level] for level in rank]


def _neighbours(edges: list[Edge]) -> tuple[dict[int, list[int]], dict[int, list[int]]]:
    producers, consumers = defaultdict(list), defaultdict(list)
    for a, b in edges:
        consumers[a].append(b)
        producers[b].append(a)
    return producers, consumers


def _producers_first(
    count: int, producers: dict[int, list[int]], consumers: dict[int, list[int]]
) -> list[int]:
    """Execution order as far as the edges allow. A cycle is broken at its earliest layer."""
    waiting = [len(producers[node]) for node in range(count)]
    queue = [(bool(waiting[node]), node) for node in range(count)]
    heapq.heapify(queue)
    order: dict[int, None] = {}
    while queue:
        if (node := heapq.heappop(queue)[1]) not in order:
            order[node] = None
            for consumer in consumers[node]:
                waiting[consumer] -= 1
                if not waiting[consumer]:
                    heapq.heappush(queue, (False, consumer))
    return list(order)


def _place(rank: list[int], edges: list[Edge]) -> list[_Rank]:
    """Order each rank by where its producers are, so that few edges cross."""
    producers, consumers = _neighbours(edges)
    last_use = [max((rank[each] for each in consumers[node]), default=0) for node in range(len(rank))]
    members = defaultdict(list)
    for node, level in enumerate(rank):
        members[level].append(node)
    ranks: list[_Rank] = []
    for level in range(len(members)):
        above = ranks[-1].x if ranks else {}
        wanted = {node: x for node, x in above.items() if last_use[node] > level}
        for node in members[level]:
            xs = [above[each] for each in producers[node]]
            wanted[node] = sum(xs) / len(xs) if xs else math.inf
        ranks.append(_pack(sorted(wanted, key=lambda node: (wanted[node], -node)), set(members[level])))
    return ranks


def _pack(order: list[int], nodes: set[int]) -> _Rank:
    """The nodes are centred, so a chain runs straight and the edges that skip it pass to the side."""
    x, edge = {}, 0.0
    for each in order:
        room = _WIDTH + _GAP if each in nodes else _LANE
        x[each] = edge + room / 2
        edge += room
    middle = sum(x[each] for each in nodes) / len(nodes)
    return _Rank({each: at - middle for each, at in x.items()}, -middle, edge - middle)


def _fold(ranks: list[_Rank]) -> list[_Column]:
    """Try several heights, and keep the one that is largest when fitted to a wide window."""
    shortest = min(len(ranks), 9)
    heights = {round(shortest * (len(ranks) / shortest) ** (step / 40)) for step in range(41)}

    def extent(columns: list[_Column]) -> float:
        return max(columns[-1].right / _ASPECT, max(len(column.ranks) for column in columns) * _PITCH)

    return min((_columns(ranks, height) for height in sorted(heights, reverse=True)), key=extent)


def _columns(ranks: list[_Rank], height: int) -> list[_Column]:
    columns: list[_Column] = []
    start = 0
    while start < len(ranks):
        end = len(ranks)
        if end - start > height:
            # Break where the fewest edges have to be carried over.
            ends = range(start + height, start + height * 3 // 4 - 1, -1)
            end = min(ends, key=lambda end: len(ranks[end - 1].x))
        left = columns[-1].right + _GUTTER if columns else 0.0
        centre = left - min(each.left for each in ranks[start:end])
        columns.append(
            _Column(range(start, end), centre, centre + max(each.right for each in ranks[start:end]))
        )
        start = end
    return columns


def _point(ranks: list[_Rank], column_of: list[_Column], node: int, level: int) -> tuple[int, int]:
    column = column_of[level]
    return round(column.centre + ranks[level].x[node]), (level - column.ranks.start) * _PITCH + _PITCH // 2


def _path(ranks: list[_Rank], column_of: list[_Column], rank: list[int], edge: Edge) -> str:
    """An SVG path. All of a producer's edges share one trunk until they part."""
    producer, consumer = edge
    levels = range(rank[producer], rank[consumer] + 1)
    points = [_point(ranks, column_of, producer if each < levels[-1] else consumer, each) for each in levels]
    half = _HEIGHT // 2
    path = [f"M{points[0][0]} {points[0][1] + half}"]
    for level, ((x0, y0), (x1, y1)) in zip(levels, pairwise(points), strict=False):
        bottom, top = y0 + half, y1 - half
        if column_of[level] is not column_of[level + 1]:
            lane = list(ranks[level].x)[::-1].index(producer) % 5 * 4
            gutter, low, high = round(column_of[level].right) + 10 + lane, bottom + 12 + lane, top - 28 + lane
            path.append(f"V{low - 8}q0 8 8 8H{gutter - 8}q8 0 8-8V{high + 8}q0-8 8-8H{x1 - 8}q8 0 8 8V{top}")
        elif x0 != x1:
            path.append(f"V{bottom}C{x0} {bottom + 12} {x1} {top - 12} {x1} {top}")
    return "".join(path) + f"V{points[-1][1] - half}"
