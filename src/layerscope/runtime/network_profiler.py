"""The Profiler of a loaded network, which also holds its inferences' layers."""

import dataclasses
import logging
from collections.abc import Callable, Iterator, Sequence

from layerscope.platforms.clock import monotonic_ns
from layerscope.profiler.events import INFERENCE, Event, Measurement, execute_event, layer_events
from layerscope.profiler.profiler import Profiler
from layerscope.records.network import Averages, Layer, Network
from layerscope.records.tables import Table, split_by_inference
from layerscope.runtime.executable import TimedRun

log = logging.getLogger(__name__)


class NetworkProfiler(Profiler):
    def __init__(self, catch_up: Callable[[], None]) -> None:
        """`catch_up` has the engine hand over what it holds, through `add_layers`."""
        super().__init__()
        self._catch_up = catch_up
        self._network = Network(name="")
        # Layer calls stay rows until they are read: as objects they would take several times the memory.
        self._layer_rows: dict[Event, Table] = {}

    def clear(self) -> None:
        self._catch_up()
        super().clear()
        self._layer_rows = {}

    def time_inference(self, run: Callable[[], TimedRun]) -> tuple[TimedRun, Event | None]:
        """Time one inference, without the backend's bookkeeping.

        Instruments cannot exclude that, so the time that they covered is recorded too.
        """
        with self.event(INFERENCE) as event:
            timed = run()
            if event:
                if self._instruments:
                    seen = (monotonic_ns() - event.start_ns) / 1e3
                    event.measurements.append(Measurement("Time under instruments", seen, "us"))
                event.start_ns, event.end_ns = timed.start_ns, timed.end_ns
        return timed, event

    def add_layers(
        self, network: Network, times: Table | Averages, inferences: Sequence[Event | None]
    ) -> None:
        """`times` count `inferences` from 0. Those that are None ran while this was disabled."""
        first, self._network = not self._network.name, network
        if isinstance(times, Averages):
            if first:
                log.warning(
                    "%s gives only layers' averages, so its inferences have no layer events. "
                    "Read them in the capture's report.",
                    network.engine,
                )
            return
        for number, calls in split_by_inference(times).items():
            if inference := inferences[number]:
                self._layer_rows[inference] = calls

    def _layers(self) -> Sequence[Layer]:
        self._catch_up()
        return self._network.layers

    def _whole_events(self) -> Iterator[Event]:
        self._catch_up()
        return map(self._with_layers, super()._whole_events())

    def _with_layers(self, event: Event) -> Event:
        children = [self._with_layers(child) for child in event.children]
        if (rows := self._layer_rows.get(event)) is not None:
            children.append(execute_event(self._network, layer_events(self._network, rows, 0)))
        return dataclasses.replace(event, children=children)
