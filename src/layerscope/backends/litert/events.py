"""Validates the profiler's events for one run, and turns them into layer executions."""

from collections.abc import Sequence
from dataclasses import dataclass
from itertools import groupby
from typing import Any

import numpy as np
from numpy.typing import NDArray

from layerscope.backends.litert.native import ProfilerError, read_tags
from layerscope.engine import NO_PARENT, Column, DelegatedLayers, Table, make_executions, parents
from layerscope.graph import Graph, Node

_GENERAL, _OPERATOR, _KERNELS = 1, 2, (4, 8)
_TYPES = (1, 2, 4, 8, 16, 32, 64, 128)
_CAPACITY = 524_288
_MOST_PLANS = 64
_SLACK_US = 2

Indices = NDArray[np.intp]


@dataclass(frozen=True, kw_only=True, eq=False)
class _Plan:
    """What is the same in every run that takes one path through the model. An entry for each layer call."""

    events: Indices
    """Its own event."""
    anchors: Indices
    """The event that its start is taken from: a kernel of XNNPACK has none of its own."""
    after_anchor: NDArray[np.bool_]
    firsts: Indices
    """The first call that is laid out from the same anchor."""
    rows: Table
    nested: bool


class EventReader:
    def __init__(self, graphs: Sequence[Graph], layers: DelegatedLayers, *, builtin: bool) -> None:
        self._graphs, self._layers, self._builtin = graphs, layers, builtin
        self._plans: dict[bytes, _Plan] = {}

    def executions(self, events: NDArray[np.void], start_ns: int, end_ns: int) -> Table:
        """`start_ns` and `end_ns` bracket the run."""
        path = b"".join(events[column].tobytes() for column in ("type", "index", "subgraph"))
        if (plan := self._plans.get(path)) is None:
            _check_layout(events, start_ns, end_ns)
            if len(self._plans) >= _MOST_PLANS:
                self._plans.clear()
            plan = self._plans[path] = self._make_plan(events)
        starts, durations = events["start_us"], events["duration_us"]
        duration = durations[plan.events]
        laid = np.cumsum(duration) - duration
        start = starts[plan.anchors] + durations[plan.anchors] * plan.after_anchor + laid - laid[plan.firsts]
        if len(start) and not _within(start, duration, start_ns, end_ns):
            raise ProfilerError("its operator times lie outside the run")
        rows = plan.rows.copy()
        rows["start"], rows["duration"] = np.maximum(start * 1000, start_ns), duration * 1000
        rows["self_time"] = _self_times(start, duration, events) * 1000 if plan.nested else rows["duration"]
        return rows

    def _make_plan(self, events: NDArray[np.void]) -> _Plan:
        tags = read_tags(events)
        calls: list[tuple[int, int, bool, int, int]] = []
        # For each subgraph's current invocation: what has yet to run, and the last event with a true time.
        waiting: dict[int, dict[Node, None]] = {}
        anchor: dict[int, tuple[int, bool]] = {}
        facts = events[["type", "index", "subgraph"]].tolist()
        for is_kernel, group in groupby(range(len(facts)), lambda at: facts[at][0] in _KERNELS):
            positions = list(group)
            if is_kernel:
                subgraph = facts[positions[0]][2]
                if self._builtin or subgraph not in anchor:
                    raise ProfilerError("it ran other kernels than those that were asked for")
                left = _builtin_operators(facts, subgraph)
                stretch = _take_ready(self._graphs[subgraph], waiting[subgraph], left)
                layers = self._layers.of_kernels(subgraph, [tags[at] for at in positions], stretch)
                first = len(calls)
                calls += [
                    (at, *anchor[subgraph], first, each) for at, each in zip(positions, layers, strict=True)
                ]
                continue
            for at in positions:
                kind, index, subgraph = facts[at]
                if kind == _GENERAL and tags[at] == "Invoke":
                    waiting[subgraph] = dict.fromkeys(self._operators(subgraph))
                    anchor[subgraph] = at, False
                elif kind == _OPERATOR:
                    operator = self._checked_operator(subgraph, index, tags[at])
                    _mark_as_run(self._graphs[subgraph], operator, waiting.get(subgraph, {}))
                    anchor[subgraph] = at, True
                    calls.append((at, at, False, len(calls), self._layers.of_operator(subgraph, operator)))
        if not anchor:
            raise ProfilerError("it recorded no run")
        return self._plan_of(calls, nested=len(anchor) > 1)

    def _plan_of(self, calls: list[Any], *, nested: bool) -> _Plan:
        events, anchors, after, firsts, layers = np.array(calls, np.intp).reshape(-1, 5).T
        macs, sizes = np.array(self._layers.work, np.float64).reshape(-1, 2)[layers].T
        rows = make_executions(layer=layers, macs=macs, bytes=sizes, inference=0, self_time=0)
        return _Plan(
            events=events, anchors=anchors, after_anchor=after > 0, firsts=firsts, rows=rows, nested=nested
        )

    def _operators(self, subgraph: int) -> Sequence[Node]:
        if not 0 <= subgraph < len(self._graphs):
            raise ProfilerError("it reports a subgraph that the model does not have")
        return self._graphs[subgraph].nodes

    def _checked_operator(self, subgraph: int, index: int, tag: str) -> Node:
        operators = self._operators(subgraph)
        if not 0 <= index < len(operators) or operators[index].op not in (tag, "UNKNOWN"):
            raise ProfilerError(f"it reports an operator {tag} where the model has none")
        return operators[index]


def _self_times(start: NDArray[Any], duration: NDArray[Any], events: NDArray[np.void]) -> NDArray[Any]:
    """A WHILE or an IF does not own the time in its subgraphs, nor what the profiler spends on them.

    The profiler measures the heap just inside and just after each subgraph's event. That can take longer
    than the subgraph, and is nearly all that the shortest of these events holds.
    """
    general = events[events["type"] == _GENERAL]
    starts, durations = np.append(start, general["start_us"]), np.append(duration, general["duration_us"])
    track = np.zeros(len(starts), np.uint32)
    own: Column = make_executions(start=starts, duration=durations)["self_time"]
    holders = parents(starts, durations, track)[len(start) :]
    np.subtract.at(own, holders[holders != NO_PARENT], general["duration_us"].min())
    return np.clip(own[: len(start)], 0, None)


def _check_layout(events: NDArray[np.void], start_ns: int, end_ns: int) -> None:
    """Check that the events have the expected struct layout.

    This must pass before their tag pointers are read.
    """
    if len(events) >= _CAPACITY:
        raise ProfilerError(f"one run gives more than its limit of {_CAPACITY:,} events")
    timed = events[np.isin(events["type"], (_GENERAL, _OPERATOR))]
    known = len(timed) and np.isin(events["type"], _TYPES).all()
    if not known or not _within(timed["start_us"], timed["duration_us"], start_ns, end_ns):
        raise ProfilerError("its profiler's events have a layout that is not known")


def _within(start_us: NDArray[Any], duration_us: NDArray[Any], start_ns: int, end_ns: int) -> bool:
    return bool(
        duration_us.min() >= 0
        and start_us.min() >= start_ns // 1000 - _SLACK_US
        and (start_us + duration_us).max() <= end_ns // 1000 + _SLACK_US
    )


def _builtin_operators(facts: list[tuple[int, int, int]], subgraph: int) -> set[int]:
    return {index for kind, index, where in facts if kind == _OPERATOR and where == subgraph}


def _take_ready(graph: Graph, waiting: dict[Node, None], builtin: set[int]) -> list[Node]:
    """LiteRT gives the delegate, in one stretch, all its operators that wait for no builtin one."""
    stretch = []
    for operator in list(waiting):
        if graph.position[operator] not in builtin and waiting.keys().isdisjoint(graph.before(operator)):
            del waiting[operator]
            if not graph.is_constant(operator):  # XNNPACK unpacks weights as it loads.
                stretch.append(operator)
    return stretch


def _mark_as_run(graph: Graph, operator: Node, waiting: dict[Node, None]) -> None:
    """Also mark all that it waited for, since a delegated stretch may have needed no kernel."""
    done = [operator]
    for each in done:
        if each in waiting:
            del waiting[each]
            done += graph.before(each)
