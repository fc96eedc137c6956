"""Turns the timestamps of a ggml graph into the layers of a network and their calls."""

from collections.abc import Sequence
from functools import lru_cache
from typing import NamedTuple

import numpy as np

from layerscope.attach.native.ggml_graph import BACKEND, GgmlGraph
from layerscope.attach.native.ggml_spans import GRAPH_END, Span, find_spans, is_on_cpu
from layerscope.attach.native.problems import explain
from layerscope.attach.native.process import NativeLog
from layerscope.graph import Attention, Node, find_connections
from layerscope.graph.work import Work
from layerscope.records.network import Layer
from layerscope.records.tables import EXECUTIONS, Table, make_table

OFFLOADED = "OFFLOADED"

_CPU_BACKENDS = ("CPU", "BLAS")
_REMEMBERED_LAYOUTS = 8
_MOST_NS_PER_NODE = 600
"""Two timestamps, and a copy of the node and its weight, with cold caches."""


class _Layout(NamedTuple):
    """What is the same for every computation of one graph."""

    rows: Table
    first: list[int]
    last: list[int]
    attending: list[tuple[int, list[Node]]]
    """The rows whose work depends on how full the cache is."""
    ends_on_device: bool


class GgmlLayers:
    def __init__(self, log: NativeLog) -> None:
        self._log = log
        self._layers: list[Layer] = []
        self._positions: dict[tuple[str, str | None, str | None], int] = {}
        self._connections: dict[tuple[int, int], None] = {}
        self._stretches: dict[tuple[str, str], int] = {}
        """Numbers the offloaded parts of the graph, by their first and last nodes."""
        self._layout = lru_cache(_REMEMBERED_LAYOUTS)(self._lay_out)

    def calls(self, graph: GgmlGraph, events: Table, keys_in_use: int, device_end: int) -> Table:
        """Rows of EXECUTIONS. Work that was left running on a device lasts until `device_end`."""
        layout, times = self._layout(graph, events["what"].tobytes()), events["time"]
        rows = layout.rows.copy()
        rows["start"], ends = times[layout.first], times[layout.last]
        if layout.ends_on_device:
            ends[-1] = max(ends[-1], device_end)
        rows["duration"] = rows["self_time"] = ends - rows["start"]
        for at, nodes in layout.attending:
            rows["macs"][at], rows["bytes"][at] = _total(
                [graph.counted_work(each, keys_in_use) for each in nodes]
            )
        return rows

    def _lay_out(self, graph: GgmlGraph, event_bytes: bytes) -> _Layout:
        events = np.frombuffer(event_bytes, np.uint64).tolist()
        spans = find_spans(graph, events)
        if (
            max(events) <= GRAPH_END
            and sum(len(each.nodes) for each in spans if not is_on_cpu(each.nodes[0])) == 0
        ):
            self._log.add_note(explain("hidden_nodes"))
            spans = []
        positions = [self._position(graph, span) for span in spans]
        layer_of = {node: at for span, at in zip(spans, positions, strict=True) for node in span.nodes}
        self._connections |= dict.fromkeys(find_connections(graph, layer_of))
        cost = max(len(graph.nodes) * _MOST_NS_PER_NODE, self._log.network.most_profiling_ns or 0)
        self._log.describe(
            layers=tuple(self._layers), connections=tuple(self._connections), most_profiling_ns=cost
        )
        work = np.array([_total([graph.counted_work(node) for node in span.nodes]) for span in spans])
        macs, bytes = work.reshape(-1, 2).T
        return _Layout(
            make_table(EXECUTIONS, layer=positions, macs=macs, bytes=bytes, self_time=0),
            [span.first for span in spans],
            [span.last for span in spans],
            [
                (at, span.nodes)
                for at, span in enumerate(spans)
                if any(isinstance(node.kind, Attention) for node in span.nodes)
            ],
            bool(spans) and spans[-1].nodes[-1].attributes[BACKEND] not in _CPU_BACKENDS,
        )

    def _position(self, graph: GgmlGraph, span: Span) -> int:
        nodes = span.nodes
        # Name a fused group after the node that has a weight.
        principal = max(nodes, key=lambda node: (node.kind.multiplies, len(node.attributes)))
        name, op, backend = principal.name, nodes[0].op, principal.attributes[BACKEND]
        if backend not in _CPU_BACKENDS:
            backend = "+".join(dict.fromkeys(node.attributes[BACKEND] for node in nodes))
            count = self._stretches.setdefault((nodes[0].name, nodes[-1].name), len(self._stretches) + 1)
            name, op = f"offloaded to {backend}" + f" #{count}" * (count > 1), OFFLOADED
            self._log.add_note(
                f"Work that is offloaded to {backend} is shown as one span, which includes its copies and "
                "lasts until the program has waited for it. For single layers, run on the CPU (-ngl 0)."
            )
        elif backend == "BLAS":
            # BLAS is a CPU library for large matrix products, so switching to it copies no data.
            backend, block = "CPU", nodes[0].name.rpartition(".")[0]
            name = "+".join([nodes[0].name, *(node.name.removeprefix(f"{block}.") for node in nodes[1:])])
            self._log.add_note(
                "Large products, as in prefill, ran through BLAS. It does neighbouring ones in one call, "
                "so those share a layer, such as ffn_gate+ffn_up."
            )
        if (name, op, backend) not in self._positions:
            self._positions[name, op, backend] = len(self._layers)
            alone = op != OFFLOADED
            self._layers.append(
                Layer(
                    name=name,
                    op=op,
                    backend=backend,
                    sources=tuple(dict.fromkeys(node.name for node in [principal] * alone + nodes)),
                    label=None if name == principal.name else name,
                    inputs=graph.tensors_of(principal.inputs if alone else nodes[0].inputs),
                    outputs=graph.tensors_of(nodes[-1].outputs),
                    parameters={k: v for k, v in principal.attributes.items() if alone and k != BACKEND},
                )
            )
        return self._positions[name, op, backend]


def _total(works: Sequence[Work]) -> tuple[float, float]:
    macs = sum(np.nan if each.macs is None else each.macs for each in works)
    return macs, sum(np.nan if each.bytes is None else each.bytes for each in works)
