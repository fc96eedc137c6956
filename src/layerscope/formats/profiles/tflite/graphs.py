"""Which of a benchmark's tables belong to one network, and each layer's self time in it."""

import re
from collections.abc import Iterable
from typing import NamedTuple

from msgspec.structs import replace

from layerscope.formats.profiles.tflite.log import Row, Section
from layerscope.formats.wording import significant
from layerscope.records.network import Layer, LayerAverage

_OUTPUTS = re.compile(r"\[(.*)\](?::\d+)?")
_KERNEL_DETAILS = re.compile(r" \([^()]*\)")
_CONTROL_FLOW = re.compile(r"WHILE|IF|CALL|CALL_ONCE|STABLEHLO_(WHILE|COMPOSITE|CASE)")
_KERNEL = "DelegateOpInvoke"
_TIME_ROUNDING_NS = 500
_SHARE_ROUNDING = 1e-4
"""A spreadsheet keeps two decimals of a percentage."""
_FITS = 1.05
"""Inner time may exceed the time of the nodes that hold it by this factor, through rounding."""

_Timed = tuple[Layer, LayerAverage]


class _Spent(NamedTuple):
    """The time of one table, summed over all runs."""

    whole_ns: float
    control_flow_ns: float

    @classmethod
    def of(cls, section: Section) -> "_Spent":
        rows = _timed_layers(section, section)
        runs = section.runs or 1
        return cls(_summed(rows, range(len(rows))) * runs, _summed(rows, _control_flow(rows)) * runs)


class Graph:
    """A subgraph that the benchmark invoked, such as a signature, with the tables of what ran inside it."""

    def __init__(self, entry: Section) -> None:
        self.entry = entry
        self.inner: list[Section] = []
        self.has_delegate = _has_delegate(entry)
        self._room_ns = _Spent.of(entry).control_flow_ns * _FITS
        self._held_ns = 0.0

    def holds(self, subgraph: Section, spent: _Spent) -> bool:
        """Whether its control-flow nodes took long enough to have run this subgraph as well as those already
        assigned.
        """
        if not (self._room_ns and subgraph.runs and self.entry.runs):
            return bool(self._room_ns)
        needed_ns = max(self._held_ns + spent.whole_ns - spent.control_flow_ns, spent.whole_ns)
        return subgraph.runs <= self.entry.runs and needed_ns <= self._room_ns

    def add(self, section: Section, spent: _Spent) -> None:
        self.inner.append(section)
        self.has_delegate |= _has_delegate(section)
        if section.kind == "subgraph":
            self._held_ns += spent.whole_ns - spent.control_flow_ns

    def layers(self) -> tuple[list[_Timed], float | None, list[str]]:
        """The layers, the time of a run, and notes on what was done so that nothing counts twice."""
        owners, rows = [], []
        for section in (self.entry, *self.inner):
            rows += _timed_layers(section, self.entry)
            owners += [section] * len(section.rows)
        run_ns, notes = self.entry.run_ns, []
        bodies = [at for at, each in enumerate(owners) if each.kind == "subgraph" and each is not self.entry]
        kernels = [
            at
            for at, (layer, _) in enumerate(rows)
            if owners[at].kind == "delegate" or layer.parameters.get("node type") == _KERNEL
        ]
        delegates = [at for at, (layer, _) in enumerate(rows) if _is_delegate_node(layer.op, layer.name)]
        # Compare subgraphs with their control-flow nodes before subtracting kernel times from either.
        body_ns = _summed(rows, bodies)
        if kernels and (delegate_ns := _summed(rows, delegates)):
            if run_ns and (listed_twice := _summed(rows, [at for at in kernels if owners[at] is self.entry])):
                run_ns = max(run_ns - listed_twice, _summed(rows, delegates))
            if (excess := _summed(rows, kernels) / delegate_ns) > _FITS:
                _scale(rows, kernels, 1 / excess)
                notes.append(
                    f"The delegate's kernels add up to {significant(excess)} times its own time, so they are "
                    "cycles, as on Hexagon, or were timed apart. They are scaled to fit: "
                    "their times are estimates."
                )
            notes += _take_out(rows, delegates, _summed(rows, kernels), "the kernels inside delegate nodes")
        notes += _take_out(rows, _control_flow(rows), body_ns, "the subgraphs of control-flow nodes")
        if self.entry.kind == "delegate":
            notes.append("These kernels ran inside delegate nodes, whose own time includes them.")
        return rows, run_ns, notes


def entry_graphs(sections: list[Section]) -> list[Graph]:
    """Find the subgraphs that the benchmark invoked directly: those that fit inside no control-flow node."""
    graphs: list[Graph] = []
    for section in sections:
        spent = _Spent.of(section)
        if section.kind == "delegate":
            holders = [each for each in graphs if each.has_delegate] or graphs
            holders = holders if len(holders) == 1 else []
        else:
            holders = [each for each in graphs if each.holds(section, spent)]
        if holders:
            holders[0].add(section, spent)
        else:
            graphs.append(Graph(section))
    return graphs


def _has_delegate(section: Section) -> bool:
    return any(_is_delegate_node(row.op, row.name) for row in section.rows)


def _control_flow(rows: list[_Timed]) -> list[int]:
    return [at for at, (layer, _) in enumerate(rows) if _CONTROL_FLOW.fullmatch(layer.op or "")]


def _timed_layers(section: Section, entry: Section) -> list[_Timed]:
    """Per run of `entry`. A subgraph's own table is per run in which it was entered."""
    scale = section.runs / entry.runs if section.runs and entry.runs else 1.0
    uncounted = not any(row.calls for row in section.rows)  # Files from 2018 have no call counts.
    rows = []
    for row in section.rows:
        if section.listing == "by type":
            # Here the time is that of all the type's calls in a run.
            average = LayerAverage(
                mean_ns=row.call_ns * scale, calls=None if uncounted else row.calls * scale
            )
            rows.append((Layer(name=row.op, op=row.op), average))
        else:
            calls = (1.0 if uncounted else _calls(row, section.run_ns)) * scale
            rows.append((_layer(row, section), LayerAverage(mean_ns=row.call_ns * calls, calls=calls)))
    return rows


def _calls(row: Row, run_ns: float | None) -> float:
    """The column is rounded down. For a node that only some runs call, its share gives the exact number."""
    if not (run_ns and row.share and row.call_ns):
        return row.calls
    rounding = _TIME_ROUNDING_NS * row.calls + _SHARE_ROUNDING * run_ns if row.calls else 0
    if row.share * run_ns <= row.call_ns * row.calls + rounding:
        return row.calls
    return min(row.share * run_ns / row.call_ns, row.calls + 1)


def _layer(row: Row, section: Section) -> Layer:
    layer = Layer(
        name=row.name, op=row.op, parameters={"subgraph": section.subgraph} if section.subgraph else {}
    )
    # The CSV has a tab for each comma in a name, which some tools then write as a backslash and a t.
    name = re.sub(r"\t|\\t", ",", row.name)
    if name.startswith("Delegate/"):
        name = name.removeprefix("Delegate/")
        label = _KERNEL_DETAILS.sub("", name)
        layer = replace(layer, op=name.rpartition(":")[0] or row.op, backend="delegate")
        layer = replace(layer, label=label, module="Delegate")
        return replace(layer, parameters={"node type": row.op}) if row.op == _KERNEL else layer
    if _is_delegate_node(row.op, row.name):
        return replace(layer, backend="delegate", label=name if name != row.name else None)
    # A node is named by its outputs, and the converter joins the names of what it fused with semicolons.
    outputs = _OUTPUTS.fullmatch(name)
    sources = filter(None, re.split(r";|, ", outputs[1])) if outputs else ()
    return replace(layer, backend="CPU", sources=tuple(dict.fromkeys(sources)))


def _is_delegate_node(op: str | None, name: str) -> bool:
    return op != _KERNEL and "delegate" in (op or "").lower() and (name.startswith("[") or name == op)


def _summed(rows: list[_Timed], positions: Iterable[int]) -> float:
    return sum(rows[at][1].mean_ns or 0 for at in positions)


def _scale(rows: list[_Timed], positions: list[int], factor: float) -> None:
    for at in positions:
        layer, time = rows[at]
        rows[at] = layer, replace(time, mean_ns=(time.mean_ns or 0) * factor)


def _take_out(rows: list[_Timed], outer: list[int], inner_ns: float, what: str) -> list[str]:
    """Subtract inner time from the outer nodes, leaving their self time. Returns notes for the report."""
    if not (inner_ns and (outer_ns := _summed(rows, outer))):
        return []
    _scale(rows, outer, max(1 - inner_ns / outer_ns, 0))
    shared = ", in proportion: the file does not say which holds which" * (len(outer) > 1)
    return [f"The time of {what} is listed apart and taken off those nodes{shared}."]
