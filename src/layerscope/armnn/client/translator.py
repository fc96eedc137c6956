"""Turns what the profiling service tells a peer into Arm NN's packets."""

import logging
import math
import os
import threading
from collections.abc import Iterator, Sequence

import numpy as np
from msgspec.structs import replace

from layerscope.armnn.stream.counter_writer import CounterWriter, scale_for
from layerscope.armnn.stream.text import wire_text
from layerscope.armnn.stream.timeline_writer import Moment, TimelineWriter, incomplete, pack_messages
from layerscope.platforms.clock import monotonic, monotonic_ns, raw_clock_ns
from layerscope.protocol import ProtocolError, messages
from layerscope.protocol.columns import Rows
from layerscope.recorder.counters import gauge_level
from layerscope.records.definitions import CounterKind, Loss
from layerscope.records.directory import Counter, CounterDirectory
from layerscope.records.network import Averages, Network
from layerscope.records.tables import EXECUTIONS, INFERENCES, NO_INFERENCE, Table, owning_inferences
from layerscope.service.clocks import offset_to_monotonic
from layerscope.service.messages import (
    Message,
    NetworkUnloaded,
    Reading,
    TimelineCommit,
    TimelineStarted,
)

_MOST_HELD = 1 << 18
_CLOCK_SECONDS = 1.0
_NO_EXECUTIONS = np.empty(0, EXECUTIONS)

log = logging.getLogger(__name__)


class Translator:
    """Serves one connection after another, so that GUIDs and multipliers never change."""

    def __init__(self) -> None:
        self.counters = CounterWriter()
        self._timeline = TimelineWriter(os.getpid())
        self._scales: dict[int, float | None] = {}
        self._unscaled: list[Counter] = []
        self._held: Table = np.empty(0, INFERENCES)
        """Profiled inferences whose layers the engine has not handed over yet."""
        self._clock_read_at = -_CLOCK_SECONDS

    def directory(self, directory: CounterDirectory) -> bytes:
        """Build the counter directory.

        A gauge is left out until it has a non-zero value to choose its scale from, because gatord drops a
        counter whose multiplier changes.
        """
        unscaled = []
        for counter in directory.counters:
            if not self._scales.get(counter.uid) and (level := _gauge_level(counter)) is not None:
                self._scales[counter.uid] = scale_for(level) if level else None
                unscaled += [] if level else [counter]
        self._unscaled = unscaled
        return self.counters.directory(directory, self._scales)

    @property
    def has_new_gauges(self) -> bool:
        return any(map(_gauge_level, self._unscaled))

    def translate(self, batch: Sequence[Message]) -> Iterator[bytes]:
        self._follow_clock()
        starts = [int(each["start"].min()) for each in batch if isinstance(each, np.ndarray) and len(each)]
        # A network's definition arrives shortly after it was loaded. Its load time must not be later than its
        # first run.
        loaded = Moment(min([monotonic_ns(), *starts]), _main_thread())
        for message in batch:
            match message:
                case np.ndarray():
                    yield from self._rows(message)
                case Reading():
                    yield self.counters.samples(message.time_ns + self._timeline.offset_ns, message.values)
                case TimelineStarted():
                    self._held = self._held[:0]
                    yield self._timeline.opening()
                case Network():
                    yield self._timeline.define(message, loaded)
                case Averages():
                    yield from self._release(self._held["network"] == message.network)
                case NetworkUnloaded():
                    yield from self._release(self._held["network"] == message.network)
                    yield self._timeline.unload(message.network, Moment(message.time_ns, loaded.thread))
                case TimelineCommit():
                    yield self._commit(message)
                case Loss():
                    yield incomplete("It dropped part of its profile, because the host read too slowly.")

    def finish(self) -> Iterator[bytes]:
        """Send the end-of-life event of each network that is still loaded when the profile ends."""
        yield from self._release(np.ones(len(self._held), bool))
        yield self._timeline.unload_all(Moment(monotonic_ns(), _main_thread()))

    def _follow_clock(self) -> None:
        """Update the offset between our clock and the host's, because the two drift apart."""
        if monotonic() - self._clock_read_at >= _CLOCK_SECONDS:
            self._clock_read_at = monotonic()
            self._timeline.offset_ns = -offset_to_monotonic(raw_clock_ns)

    def _rows(self, table: Table) -> Iterator[bytes]:
        if table.dtype == INFERENCES:
            self._held = np.concatenate([self._held, table[table["profiled"]]])
            yield from self._timeline.runs(table[~table["profiled"]], _NO_EXECUTIONS)
            if len(self._held) > _MOST_HELD:
                yield from self._release(np.arange(len(self._held)) < _MOST_HELD // 2)
        elif table.dtype == EXECUTIONS:
            owners = owning_inferences(self._held, table)
            # The rest belong to runs from before the timeline was activated.
            executions = table[(owners >= 0) | (table["inference"] == NO_INFERENCE)]
            yield from self._release(np.isin(np.arange(len(self._held)), owners), executions)

    def _release(self, chosen: Rows, executions: Table = _NO_EXECUTIONS) -> Iterator[bytes]:
        inferences, self._held = self._held[chosen], self._held[~chosen]
        return self._timeline.runs(inferences, executions)

    def _commit(self, commit: TimelineCommit) -> bytes:
        try:
            return pack_messages(map(self._for_the_wire, commit.messages))
        except ProtocolError as error:
            log.warning("A backend's timeline messages were not sent. %s.", error)
            return b""

    def _for_the_wire(self, message: messages.Message) -> messages.Message:
        if isinstance(message, messages.Label):
            return replace(message, text=wire_text(message.text))
        if isinstance(message, messages.Event):
            return replace(message, timestamp=max(message.timestamp + self._timeline.offset_ns, 0))
        return message


def _main_thread() -> int:
    return threading.main_thread().native_id or 0


def _gauge_level(counter: Counter) -> float | None:
    """Return a gauge's value for choosing its scale: 0 if it has none yet, or None if this is not a gauge."""
    level = gauge_level(counter.category, counter.name) if counter.kind is CounterKind.ABSOLUTE else None
    return level if level is None or math.isfinite(level) else 0
