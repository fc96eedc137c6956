"""The in-process profiler, the counterpart of Arm NN's IProfiler."""

import codecs
import io
import logging
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import contextmanager
from contextvars import ContextVar
from typing import IO, Any, cast

from layerscope.errors import UsageError
from layerscope.platforms.clock import monotonic_ns
from layerscope.profiler.events import NO_BACKEND, Event, Measurement
from layerscope.profiler.instruments import Instrument, instrument_for
from layerscope.profiler.json_output import write_json
from layerscope.profiler.text_output import STILL_OPEN, write_text
from layerscope.records.network import Layer

MAX_DEPTH = 200

Instruments = Iterable[Instrument | str] | str

# A context variable, so that threads and asyncio tasks each nest on their own.
_open_events: ContextVar[tuple[tuple["Profiler", Event], ...]] = ContextVar("open_events", default=())

log = logging.getLogger(__name__)


class Profiler:
    """Keeps nested events in memory while it is enabled. Each loaded network has one, as `profiler`."""

    def __init__(self) -> None:
        self._enabled = False
        self._instruments: list[Instrument] = []
        self._named: dict[str, Instrument] = {}
        self._broken: list[Instrument] = []
        self._outermost: list[Event] = []

    @property
    def enabled(self) -> bool:
        return self._enabled

    def enable(self, instruments: Instruments = ()) -> None:
        """`instruments` measure every event: Instrument objects, or "cpu_time", "page_faults" and "perf"."""
        self._instruments = self._resolve(instruments)
        self._enabled = True

    def disable(self) -> None:
        """What was recorded is kept, and events that are open still end."""
        self._enabled = False

    def clear(self) -> None:
        self._outermost = []

    @contextmanager
    def event(
        self, label: str, *, backend: str = NO_BACKEND, guid: int | None = None, instruments: Instruments = ()
    ) -> Iterator[Event | None]:
        """Time a block, inside the event that is open on this thread or task. None while disabled."""
        if not self._enabled:
            yield None
            return
        chosen = list({id(each): each for each in (*self._instruments, *self._resolve(instruments))}.values())
        event = self._begin(Event(str(label), str(backend), None if guid is None else int(guid)))
        started = [(each, self._attempt(each, each.start)) for each in chosen]
        event.start_ns = monotonic_ns()
        try:
            yield event
        finally:
            event.end_ns = event.end_ns or monotonic_ns()
            for instrument, state in reversed(started):
                event.measurements[:0] = self._attempt(instrument, _measure, instrument, state) or ()
            _open_events.set(tuple(each for each in _open_events.get() if each[1].end_ns is None))

    @property
    def events(self) -> list[Event]:
        """The outermost events so far. Each has its `children`."""
        return list(self._whole_events())

    def write_text(self, stream: IO[Any]) -> None:
        """The event sequence, statistics by name, and both again for each inference."""
        if any(event.end_ns is None for outermost in list(self._outermost) for event in outermost.walk()):
            _as_text(stream).write(STILL_OPEN)
        else:
            write_text(self._whole_events(), _as_text(stream))

    def write_json(self, stream: IO[Any], *, details: bool = False, events: bool = True) -> None:
        """Arm NN's JSON. `details` adds each layer's tensors and parameters."""
        layers = dict(enumerate(self._layers())) if details else None
        write_json([self._whole_events()] if events else [], _as_text(stream), layers)

    def _layers(self) -> Sequence[Layer]:
        return ()

    def _whole_events(self) -> Iterator[Event]:
        return iter(list(self._outermost))

    def _begin(self, event: Event) -> Event:
        # A task inherits the events that were open when it was made, and may outlive them.
        already = _open_events.get()
        own = [each for profiler, each in already if profiler is self and each.end_ns is None]
        if len(own) >= MAX_DEPTH:
            raise UsageError(
                f"The event '{event.label}' is inside {MAX_DEPTH} others, the limit. Nest fewer."
            )
        (own[-1].children if own else self._outermost).append(event)
        _open_events.set((*already, (self, event)))
        return event

    def _resolve(self, instruments: Instruments) -> list[Instrument]:
        chosen = []
        for choice in [instruments] if isinstance(instruments, str) else instruments:
            if isinstance(choice, str) and choice not in self._named:
                self._named[choice] = instrument_for(choice)
            chosen.append(self._named[choice] if isinstance(choice, str) else instrument_for(choice))
        return chosen

    def _attempt(self, instrument: Instrument, call: Callable[..., Any], *arguments: Any) -> Any:
        if any(instrument is each for each in self._broken):
            return None
        try:
            return call(*arguments)
        except Exception as error:
            self._broken.append(instrument)
            log.warning("The instrument %s raised %r, and was set aside.", type(instrument).__name__, error)
            return None


def _measure(instrument: Instrument, started: Any) -> list[Measurement]:
    return [Measurement(str(name), float(value), str(unit)) for name, value, unit in instrument.stop(started)]


def _as_text(stream: IO[Any]) -> IO[str]:
    if not hasattr(stream, "write"):
        raise UsageError(f"Cannot write to {stream!r}. Give an open file, or sys.stdout.")
    binary = isinstance(stream, io.RawIOBase | io.BufferedIOBase)
    return cast(IO[str], codecs.getwriter("utf-8")(stream)) if binary else stream
