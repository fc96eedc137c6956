"""Turns a trace's raw events into executions. A layer is an operator's name under a module's path."""

from functools import lru_cache
from typing import Any

import numpy as np

from layerscope.backends.torch.connections import find_connections
from layerscope.backends.torch.footprint import measure_footprint
from layerscope.backends.torch.internals import using_internals
from layerscope.backends.torch.kineto import MARKER, KinetoTrace
from layerscope.backends.torch.locating import Locator
from layerscope.backends.torch.places import ModuleMap, Place
from layerscope.engine import Column, Layer, Table, make_executions, span_at
from layerscope.formats.profiles.torch_trace.operators import Operators, by_first_appearance
from layerscope.formats.profiles.torch_trace.work import Call, needs_values
from layerscope.graph import Footprint

_COMPILING = -1
_COMPILED_REGION = "Torch-Compiled Region"
_COMPILED_NOTE = (
    "This module is compiled. The operators of a compiled region count for the module that contains it, "
    "and its generated kernels are the region's own time. Profile it uncompiled to see each submodule."
)
_DEVICE_NOTE = (
    "It runs on {}, so layer times are only the host's: what it takes to launch the work. For the kernels' "
    "times, save a trace with torch.profiler and open it with: layerscope report"
)

# The scopes of TorchScript functions and of the user's record_function. A function's self time is interpreter
# overhead, like Python's time between eager operators.
_NOT_OPERATORS = (2, 7)
_ROW = np.dtype([(name, "i8") for name in ("start", "duration", "track", "key", "id")])
_needs_values = lru_cache(maxsize=4096)(needs_values)


class LayerBook:
    """The layers of one module, in the order in which they were first seen."""

    def __init__(self, device: str, *, repeats_inputs: bool) -> None:
        self._locator = Locator(repeats_inputs)
        self.layers: list[Layer] = []
        self.connections: tuple[tuple[int, int], ...] = ()
        self.footprint: Footprint | None = None
        self.notes: tuple[str, ...] = () if device == "cpu" else (_DEVICE_NOTE.format(device),)
        self.surveyed = False
        self.events_per_run = 0
        self.module_calls_per_event = 0.0
        self._backend = device.upper()
        self._positions: dict[tuple[Place, str], int] = {}

    @using_internals()
    def begin_trace(self, modules: ModuleMap) -> KinetoTrace | None:
        stacks = modules.has_script and self._locator.needs_script_stacks
        return KinetoTrace.begin(modules, survey=not self.surveyed, script_stacks=stacks)

    def add_note(self, note: str) -> None:
        if note not in self.notes:
            self.notes += (note,)

    @using_internals()
    def read(self, trace: KinetoTrace) -> Table:
        """The executions of a trace that has ended, with the numbers that its runs were given."""
        calls, rows, markers = _raw_events(trace.result)
        runs = np.sort(markers[markers["key"] == 0], order="start")
        numbers, compiling = np.array(trace.runs), markers[markers["key"] == _COMPILING]
        if len(runs) != len(numbers):
            return make_executions()
        # The compiler calls operators too, on fake tensors. They are not the model's work.
        compiled = span_at(compiling["start"], runs["start"], runs["duration"])
        markers, self.surveyed = markers[markers["key"] >= 0], self.surveyed or not len(compiled)
        run = span_at(rows["start"], runs["start"], runs["duration"])
        kept = (run >= 0) & ~np.isin(run, compiled)
        rows, run = rows[kept], run[kept]
        if not len(rows):
            return make_executions()
        self.events_per_run = len(rows) // len(runs)
        self.module_calls_per_event = np.count_nonzero(markers["key"]) / len(rows)
        span = {name: rows[name] for name in ("start", "duration", "track")}
        operators = Operators(calls=calls, call=rows["key"], **span)
        table = operators.executions()
        table["start"] += trace.clock_offset
        place = self._locator.locate(trace, operators, rows["id"], run, markers)
        table["layer"] = self._layers(trace.modules, operators, place)
        table["inference"] = np.where(place >= 0, numbers[run], -1)
        if trace.survey:
            tree = trace.result.experimental_event_tree()
            self.connections = find_connections(tree, rows["id"], table)
            found = measure_footprint(tree, rows["id"], table)
            self.footprint = max(found, self.footprint or found, key=lambda each: each.peak_bytes or 0)
        if any(call.name.startswith(_COMPILED_REGION) for call in calls):
            self.add_note(_COMPILED_NOTE)
        return table[table["inference"] >= 0]

    def _layers(self, modules: ModuleMap, operators: Operators, place: Column) -> Column:
        places = list(self._locator.places)
        firsts, numbers = by_first_appearance(place * len(operators.calls) + operators.call, operators.start)
        positions = []
        for event in firsts.tolist():
            if place[event] < 0:
                positions.append(0)
                continue
            where, call = places[place[event]], operators.calls[operators.call[event]]
            if (where, call.name) not in self._positions:
                self._positions[where, call.name] = len(self.layers)
                self.layers.append(
                    Layer(
                        name=call.name,
                        op=call.name,
                        backend=self._backend,
                        sources=tuple(path or modules.root_name for path in where.paths),
                        inferred=where.inferred,
                        module=where.module,
                        inputs=call.tensors(),
                    )
                )
            positions.append(self._positions[where, call.name])
        return np.array(positions)[numbers]


def _raw_events(result: Any) -> tuple[list[Call], Column, Column]:
    """The operators, whose `key` is a position in the calls; and our markers, whose `key` is a module's."""
    calls: list[Call] = []
    numbers: dict[str, int] = {}
    operators: list[tuple[int, ...]] = []
    markers: list[tuple[int, ...]] = []
    for event in result.events():
        name = event.name()
        if name.startswith(MARKER):
            rows, key = markers, int(name[len(MARKER) :])
        elif name.endswith("(dynamo_timed)"):
            rows, key = markers, _COMPILING
        elif name.startswith(("[memory]", "[OutOfMemory]")) or event.scope() in _NOT_OPERATORS:
            continue
        else:
            call = (
                name,
                event.shapes(),
                event.dtypes(),
                event.concrete_inputs() if _needs_values(name) else (),
            )
            rows, key = operators, numbers.setdefault(repr(call), len(calls))
            if key == len(calls):
                calls.append(Call(*call))
        duration = max(event.duration_ns(), 0)
        rows.append((event.start_ns(), duration, event.device_resource_id(), key, event.correlation_id()))
    return calls, np.array(operators, _ROW), np.array(markers, _ROW)
