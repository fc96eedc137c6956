"""Turns the layer calls that an engine reports into a network's layers and a table of executions."""

import math
import threading
from collections.abc import Iterable
from dataclasses import dataclass

from layerscope.errors import ModelError
from layerscope.records.network import Layer
from layerscope.records.tables import Table, make_executions

_COLUMNS = ("start", "duration", "track", "inference", "layer", "macs", "bytes")


@dataclass(frozen=True, kw_only=True)
class LayerCall:
    """One call of a layer. Calls with the same name and operator are of the same layer."""

    name: str
    duration_ns: int
    start_ns: int | None = None
    """Of `time.perf_counter_ns`. Without it, the call is laid at the end of the one before."""
    op: str | None = None
    macs: float | None = None
    bytes: float | None = None


class CallLog:
    def __init__(self) -> None:
        self.laid_out = False
        """Whether any call came without its start time."""
        self._positions: dict[tuple[str, str | None], int] = {}
        self._rows: list[tuple[float, ...]] = []
        self._runs = 0

    @property
    def layers(self) -> tuple[Layer, ...]:
        return tuple(Layer(name=name, op=op, sources=(name,)) for name, op in self._positions)

    def __len__(self) -> int:
        """How many rows `take` would give, or how many runs if that is more."""
        return max(len(self._rows), self._runs)

    def add_run(self, start_ns: int, end_ns: int, calls: Iterable[LayerCall]) -> None:
        """Call this on the thread that made the run."""
        rows, end, thread = [], start_ns, threading.get_native_id()
        for call in calls:
            own_start = start_ns if call.start_ns is None else call.start_ns
            # A time on another clock or in other units would give wrong figures without any sign.
            if not start_ns <= own_start <= own_start + call.duration_ns <= end_ns:
                raise ModelError(
                    f"The backend gave {call}, which does not fit in its run, from {start_ns} to {end_ns}. "
                    "Give nanoseconds of time.perf_counter_ns."
                )
            start = end if call.start_ns is None else int(call.start_ns)
            end = start + int(call.duration_ns)
            self.laid_out |= call.start_ns is None
            layer = self._positions.setdefault((call.name, call.op), len(self._positions))
            work = (math.nan if amount is None else amount for amount in (call.macs, call.bytes))
            rows.append((start, end - start, thread, self._runs, layer, *work))
        self._rows += rows
        self._runs += 1

    def take(self) -> Table:
        """The executions of the runs that were added since the last call."""
        rows, self._rows, self._runs = self._rows, [], 0
        return make_executions(**dict(zip(_COLUMNS, zip(*rows, strict=True), strict=False)))
