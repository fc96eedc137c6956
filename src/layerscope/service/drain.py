"""The thread that gathers what was recorded and writes it to the sinks."""

import logging
import threading
from collections import defaultdict
from collections.abc import Callable, Iterable, Sequence
from contextlib import suppress
from os import getpid
from queue import Empty, SimpleQueue
from typing import get_args

import numpy as np

from layerscope.platforms.clock import monotonic
from layerscope.records.capture_data import Item
from layerscope.records.definitions import Definition, Note
from layerscope.records.tables import SAMPLES, TABLES, Table
from layerscope.service.counter_router import CounterRouter
from layerscope.service.messages import Backlog, Message, Reading
from layerscope.service.sinks import Sink
from layerscope.service.threads import start_thread

DRAIN_SECONDS = 0.125
"""The longest time between drains. A kill loses this much data, plus the drain that is under way."""
_EARLIEST_PART_OF_PERIOD = 0.7
_BUSY_BYTES, _BUSY_SECONDS = 64 << 10, 0.05
"""After a turn with this many bytes of rows the next comes sooner, which keeps the buffers small."""

Source = Callable[[], Iterable[Message]]
"""Hands over what it has gathered since it was last called."""

_DEFINITIONS = get_args(Definition)

log = logging.getLogger(__name__)


class Drain:
    def __init__(
        self, sinks: Sequence[Sink], router: CounterRouter, forward: Callable[[list[Message]], None]
    ) -> None:
        """`forward` gets each batch before the sinks do, and must not block."""
        self.recording = True
        """If not, only definitions pass."""
        self.period = DRAIN_SECONDS
        self._sinks, self._router, self._forward = list(sinks), router, forward
        self._backlog = Backlog("they came faster than the capture could be written")
        self._sources: list[Source] = []
        self._described: set[int] = set()
        self._bell: SimpleQueue[threading.Event | None] = SimpleQueue()
        self._stopping = self._is_busy = False
        self._began = monotonic()
        self._ended = start_thread(self._run)

    def put(self, message: Message) -> None:
        if self._backlog.put([message]):
            self.wake()

    def add_source(self, source: Source) -> None:
        self._sources.append(source)

    def wake(self) -> None:
        if self._bell.empty():
            self._bell.put(None)

    def wake_if_nearly_due(self) -> None:
        """Called after a sample. Draining now writes the sample at once, while the CPU caches are warm."""
        if monotonic() >= self._began + _EARLIEST_PART_OF_PERIOD * self.period:
            self.wake()

    def flush(self, timeout: float) -> bool:
        """Wait until everything so far is in the sinks."""
        self._bell.put(done := threading.Event())
        return self._ended.is_set() or done.wait(timeout)

    def close(self, timeout: float) -> bool:
        """Poll once more, and close the sinks."""
        self._stopping = True
        self._bell.put(None)
        return self._ended.wait(timeout)

    def _run(self) -> None:
        last = False
        while not last:
            waiter, period = None, _BUSY_SECONDS if self._is_busy else self.period
            # The period includes the drain's own time, which is most of it if the program holds the GIL.
            with suppress(Empty):
                waiter = self._bell.get(timeout=max(self._began + period - monotonic(), 0))
            last, self._began = self._stopping, monotonic()
            self._router.catch_up()
            self._pass_on()
            if waiter:
                waiter.set()
        self._each_sink(lambda sink: sink.close())

    def _pass_on(self) -> None:
        # Sources go first, so that the definitions that their rows name are in the backlog by now.
        polled = [message for source in list(self._sources) for message in self._poll(source)]
        if not (messages := self._backlog.take() + polled):
            self._is_busy = False
            self._forward([])
            return
        definitions: list[Item] = []
        tables: dict[np.dtype[np.void], list[Table]] = defaultdict(list)
        readings: list[Reading] = []
        notices: list[Message] = []
        for message in messages:
            if isinstance(message, np.ndarray):
                tables[message.dtype].append(message)
            elif isinstance(message, Reading):
                readings.append(message)
            elif isinstance(message, _DEFINITIONS):
                definitions.append(message)
            else:
                notices.append(message)
        kinds = TABLES.values() if tables and self.recording else ()
        rows = [table for dtype in kinds for table in _joined(tables[dtype])]
        self._is_busy = sum(table.nbytes for table in rows) >= _BUSY_BYTES
        self._forward([*definitions, *rows, *notices])
        # Write samples first: they have waited longest, so a kill would otherwise lose the most of them.
        if items := [*definitions, *self._samples(readings), *rows]:
            self._each_sink(lambda sink: sink.write(items))

    def _poll(self, source: Source) -> list[Message]:
        try:
            return list(source())
        except Exception as error:
            self._sources.remove(source)
            log.exception("A fault in layerscope stopped part of the profile. Please report it.")
            return [Note(text=f"Part of the profile stopped on a fault: {error!r}.", incomplete=True)]

    def _samples(self, readings: list[Reading]) -> Iterable[Item]:
        """A series is described with its first sample: one that was never sampled is absent."""
        rows = [(each.time_ns, uid, value) for each in readings for uid, value in each.values.items()]
        for uid in sorted({uid for _, uid, _ in rows} - self._described):
            self._described.add(uid)
            if counter := self._router.directory.counter(uid):
                yield counter.series(uid, getpid())
        if rows:
            yield np.array(rows, SAMPLES)

    def _each_sink(self, use: Callable[[Sink], None]) -> None:
        for sink in list(self._sinks):
            try:
                use(sink)
            except Exception as error:
                self._sinks.remove(sink)
                log.warning("The sink %r raised %r, and gets no more of the profile.", sink, error)


def _joined(tables: list[Table]) -> list[Table]:
    """Fewer, larger blocks pack better. Joining bytes is far quicker than joining records."""
    tables = [table for table in tables if len(table)]
    if len(tables) < 2:
        return tables
    return [np.concatenate([np.ascontiguousarray(t).view(np.uint8) for t in tables]).view(tables[0].dtype)]
