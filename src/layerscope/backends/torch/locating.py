"""Gives each operator event of a trace its place among the user's modules."""

from collections.abc import Iterator
from functools import cache

import numpy as np
from msgspec import Struct, field

from layerscope.backends.torch.kineto import KinetoTrace
from layerscope.backends.torch.places import ModuleMap, Place
from layerscope.engine import Column, group_rows
from layerscope.formats.json_array import JsonArray
from layerscope.formats.profiles.torch_trace.operators import Operators, enclosing, nearest
from layerscope.formats.scratch import scratch_folder
from layerscope.formats.source import Source

NOWHERE = -1


class _ScriptStack(Struct):
    event_id: int | None = field(name="External id", default=None)
    hierarchy: str = field(name="Module Hierarchy", default="")


class _SavedEvent(Struct):
    args: _ScriptStack | None = None


class Locator:
    """Eager modules are found by their markers, exported ones by their graph, scripts by their stacks.

    Recording a script's stacks costs several times what the rest of the profiler does. With the same inputs
    every time, one run's stacks serve for the later ones, for as long as those call the same operators.
    """

    def __init__(self, repeats_inputs: bool) -> None:
        self.places: dict[Place, int] = {}
        self.needs_script_stacks = True
        self._repeats = repeats_inputs
        self._first_run: tuple[list[str], Column] = ([], np.zeros(0, np.int64))

    def locate(
        self, trace: KinetoTrace, operators: Operators, ids: Column, run: Column, markers: Column
    ) -> Column:
        """Each event's position in `places`, or NOWHERE for every event of a run that cannot be placed."""
        modules, count = trace.modules, len(markers)
        if modules.has_script and not trace.script_stacks:
            return self._as_in_the_first_run(operators, run)
        spans = [
            np.concatenate([markers[name], getattr(operators, name)])
            for name in ("start", "duration", "track")
        ]
        parent = enclosing(*spans)
        marker = nearest(parent, np.arange(len(parent)) < count)[count:]
        module = np.where(marker >= 0, markers["key"][marker], 0)
        if modules.has_script:
            stacks, in_script = _script_stacks(trace), cache(modules.in_script)
            pairs = zip(module.tolist(), ids.tolist(), strict=True)
            place = np.array(
                [self._number(in_script(position, stacks.get(key, ""))) for position, key in pairs]
            )
        else:
            place = np.array([self._number(Place((path,))) for path in modules.paths])[module]
        if modules.graphs:
            is_node = np.isin(module, list(modules.graphs)) & (parent[count:] == marker)
            for nodes in _grouped(np.flatnonzero(is_node), marker, operators):
                place[nodes] = self._in_graph(modules, int(module[nodes[0]]), _names(operators, nodes))
            node = nearest(operators.parent, is_node)
            place = np.where(node >= 0, place[node], place)
        if self._repeats and trace.survey:
            events = np.argsort(operators.start, kind="stable")
            self._first_run, self.needs_script_stacks = (_names(operators, events), place[events]), False
        return place

    def _number(self, place: Place) -> int:
        return self.places.setdefault(place, len(self.places))

    def _in_graph(self, modules: ModuleMap, position: int, names: list[str]) -> list[int]:
        return [self._number(place) for place in modules.in_graph(position, names)]

    def _as_in_the_first_run(self, operators: Operators, run: Column) -> Column:
        names, known = self._first_run
        place = np.full(len(run), NOWHERE)
        for events in _grouped(np.arange(len(run)), run, operators):
            if _names(operators, events) == names:
                place[events] = known
            else:
                self.needs_script_stacks = True
        return place


def _names(operators: Operators, events: Column) -> list[str]:
    return [operators.calls[call].name for call in operators.call[events].tolist()]


def _grouped(events: Column, key: Column, operators: Operators) -> Iterator[Column]:
    """The events of each key, in time order."""
    events = events[np.argsort(operators.start[events], kind="stable")]
    return (events[rows] for rows in group_rows(key[events]))


def _script_stacks(trace: KinetoTrace) -> dict[int | None, str]:
    """By event id. Kineto gives TorchScript's module stacks only in a saved trace."""
    with scratch_folder() as folder:
        path = folder / "trace.json"
        trace.save(path)
        return {
            event.args.event_id: event.args.hierarchy
            for batch in JsonArray(Source(path), _SavedEvent, key="traceEvents")
            for event in batch
            if event.args and event.args.hierarchy
        }
