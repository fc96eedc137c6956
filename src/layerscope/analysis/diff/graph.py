"""One side of an alignment: its layers' kinds, and who feeds whom."""

from collections import deque
from collections.abc import Container, Iterator
from itertools import pairwise

from layerscope.analysis.network_summary import NetworkSummary
from layerscope.analysis.op_kinds import HEAVY, layer_kinds


class Graph:
    def __init__(self, network: NetworkSummary) -> None:
        self.layers = network.layers
        count = len(self.layers)
        edges = [(a, b) for a, b in network.connections if a != b and 0 <= min(a, b) <= max(a, b) < count]
        self.connected = bool(edges)
        self.kinds = layer_kinds(self.layers, edges)
        self.producers: list[list[int]] = [[] for _ in self.layers]
        self.consumers: list[list[int]] = [[] for _ in self.layers]
        # Where the source gives no connections, the order of execution stands in for them.
        for source, to in sorted(edges) or pairwise(range(count)):
            self.consumers[source].append(to)
            self.producers[to].append(source)

    def nearest(self, targets: Container[int], *, downstream: bool) -> dict[int, int]:
        """For each layer, the closest of `targets` in one direction."""
        found = {index: index for index in range(len(self.layers)) if index in targets}
        queue = deque(found if downstream else reversed(found))
        while queue:
            index = queue.popleft()
            for neighbour in (self.producers if downstream else self.consumers)[index]:
                if neighbour not in found:
                    found[neighbour] = found[index]
                    queue.append(neighbour)
        return found

    def depths(self) -> Iterator[int]:
        """The most heavy layers on a path to each layer. Neither fusion nor scheduling changes it much."""
        depths: list[int] = []
        for index, producers in enumerate(self.producers):
            above = max((depths[each] for each in producers if each < index), default=0)
            depths.append(above + (self.kinds[index] in HEAVY))
        return iter(depths)
