"""The simplest way for a plug-in to offer an engine to `run`, and its adapter to `Executable`."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Iterable, Mapping, Sequence
from typing import Any

import numpy as np
from msgspec.structs import replace
from numpy.typing import DTypeLike

from layerscope.errors import LayerscopeError, ModelError
from layerscope.platforms.clock import monotonic_ns
from layerscope.records.network import Network
from layerscope.records.tables import Table
from layerscope.runtime.call_log import CallLog, LayerCall
from layerscope.runtime.executable import Executable, TimedRun
from layerscope.runtime.inputs import InputSpec

_ROWS_IN_A_BATCH = 4096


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
        self._calls = CallLog()

    def run(self, bound: Any) -> Any:
        return self._call(self._model.run, bound)

    def run_profiled(self, bound: Any) -> TimedRun:
        return self._profile(bound, self._calls)

    def rehearse_profiled(self, bound: Any) -> None:
        self._profile(bound, CallLog())

    def collect(self, *, force: bool) -> Table | None:
        if not force and len(self._calls) < _ROWS_IN_A_BATCH:
            return None
        self.network = replace(self.network, layers=self._calls.layers, laid_out=self._calls.laid_out)
        return self._calls.take()

    def close(self) -> None:
        self._call(self._model.close)

    def _profile(self, bound: Any, log: CallLog) -> TimedRun:
        start = monotonic_ns()
        outputs = self._call(self._model.run_profiled, bound)
        end = monotonic_ns()
        self._call(lambda: log.add_run(start, end, self._model.layer_calls()))
        return TimedRun(outputs, start, end)

    def _call(self, method: Callable[..., Any], *arguments: Any) -> Any:
        try:
            return method(*arguments)
        except LayerscopeError as error:
            raise ModelError(str(error)) from error
        except Exception as error:
            raise ModelError(f"The '{self.network.engine}' backend raised {error!r}.") from error
