"""How a plug-in offers an engine. This is public, so that `Executable` and its tables need not be."""

import math
import threading
from abc import ABC, abstractmethod
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass
from time import monotonic_ns
from typing import Any

import numpy as np
from msgspec.structs import replace
from numpy.typing import DTypeLike

from layerscope.errors import LayerscopeError, ModelError
from layerscope.records.network import Layer, Network
from layerscope.records.tables import EXECUTIONS, Table, make_table
from layerscope.runtime.executable import Executable, TimedRun
from layerscope.runtime.inputs import InputSpec

_ROWS_IN_A_BATCH = 4096
_COLUMNS = ("start", "duration", "track", "inference", "layer", "macs", "bytes")


@dataclass(frozen=True, kw_only=True)
class LayerCall:
    """One call of a layer. Calls with the same name and operator are of the same layer."""

    name: str
    duration_ns: int
    start_ns: int | None = None
    """Of `time.monotonic_ns`. Without it, the call is laid at the end of the one before."""
    op: str | None = None
    macs: float | None = None
    bytes: float | None = None


class BackendModel(ABC):
    """What a plug-in's `Backend.load` returns."""

    name: str = "model"
    inputs: Mapping[str, tuple[DTypeLike, Sequence[int | str | None]]] = {}
    """The type and shape of each input. A dynamic dimension is its name, or None."""

    @abstractmethod
    def run(self, inputs: Any) -> Any:
        """One inference with no profiler. Returns the outputs."""

    @abstractmethod
    def run_profiled(self, inputs: Any) -> Any:
        """The same, with the engine's layer profiler on."""

    @abstractmethod
    def layer_calls(self) -> Iterable[LayerCall]:
        """Those of the `run_profiled` that has just ended. This is not timed."""

    def close(self) -> None:  # noqa: B027 - a model may hold nothing but memory
        """Free the model."""


class PlugInExecutable(Executable):
    def __init__(self, model: BackendModel, engine: str, threads: int | None) -> None:
        self._model = model
        self.network = Network(name=str(model.name), engine=engine, threads=threads)
        self.input_specs = [
            InputSpec(name=name, dtype=np.dtype(dtype), shape=tuple(shape))
            for name, (dtype, shape) in model.inputs.items()
        ]
        self._positions: dict[tuple[str, str | None], int] = {}
        self._rows: list[tuple[float, ...]] = []
        self._runs = 0
        self._laid_out = False

    def run(self, bound: Any) -> Any:
        return self._call(self._model.run, bound)

    def run_profiled(self, bound: Any) -> TimedRun:
        timed, calls = self._profile(bound)
        end, thread = timed.start_ns, threading.get_native_id()
        for call in calls:
            start = end if call.start_ns is None else int(call.start_ns)
            end = start + int(call.duration_ns)
            self._laid_out |= call.start_ns is None
            layer = self._positions.setdefault((call.name, call.op), len(self._positions))
            work = (math.nan if amount is None else amount for amount in (call.macs, call.bytes))
            self._rows.append((start, end - start, thread, self._runs, layer, *work))
        self._runs += 1
        return timed

    def rehearse_profiled(self, bound: Any) -> None:
        self._profile(bound)

    def collect(self, *, force: bool) -> Table | None:
        if not force and max(len(self._rows), self._runs) < _ROWS_IN_A_BATCH:
            return None
        rows, self._rows, self._runs = self._rows, [], 0
        layers = tuple(Layer(name=name, op=op, sources=(name,)) for name, op in self._positions)
        self.network = replace(self.network, layers=layers, laid_out=self._laid_out)
        return make_table(EXECUTIONS, **dict(zip(_COLUMNS, zip(*rows, strict=True), strict=False)))

    def close(self) -> None:
        self._call(self._model.close)

    def _profile(self, bound: Any) -> tuple[TimedRun, list[LayerCall]]:
        start = monotonic_ns()
        outputs = self._call(self._model.run_profiled, bound)
        timed = TimedRun(outputs, start, monotonic_ns())
        return timed, self._call(lambda: [self._checked(call, timed) for call in self._model.layer_calls()])

    def _checked(self, call: LayerCall, run: TimedRun) -> LayerCall:
        """A time on another clock or in other units would give wrong figures without a sign."""
        start = run.start_ns if call.start_ns is None else call.start_ns
        if not run.start_ns <= start <= start + call.duration_ns <= run.end_ns:
            raise ModelError(
                f"The '{self.network.engine}' backend gave {call}, which does not fit in its run, from "
                f"{run.start_ns} to {run.end_ns}. Give nanoseconds of time.monotonic_ns."
            )
        return call

    def _call(self, method: Callable[..., Any], *arguments: Any) -> Any:
        try:
            return method(*arguments)
        except LayerscopeError as error:
            raise ModelError(str(error)) from error
        except Exception as error:
            raise ModelError(f"The '{self.network.engine}' backend raised {error!r}.") from error
