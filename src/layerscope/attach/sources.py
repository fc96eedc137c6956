"""Turns what the recorder has gathered into the items of a capture."""

import logging
import threading
from collections.abc import Iterator, Mapping

import numpy as np

from layerscope.errors import UsageError
from layerscope.recorder import counters, scopes
from layerscope.recorder.core import core
from layerscope.records.capture_data import Item
from layerscope.records.definitions import Label, Loss
from layerscope.records.tables import SCOPES
from layerscope.service.backend_profiling import BackendProfiling
from layerscope.service.counter_provider import CounterProvider
from layerscope.service.network_log import define_track

log = logging.getLogger(__name__)

Readings = Mapping[tuple[str, str], float]


class ScopeSource:
    def __init__(self) -> None:
        self._labels_sent = 0

    def __call__(self) -> Iterator[Item]:
        # Rows are taken first, so that every name that they use is known.
        rows, lost = core.take()
        for text in scopes.labels[self._labels_sent :]:
            yield Label(id=self._labels_sent, text=text)
            self._labels_sent += 1
        yield from map(define_track, scopes.take_new_tracks())
        if rows:
            yield np.frombuffer(rows, SCOPES)
        if lost:
            yield Loss(events=lost, reason="scopes came faster than they could be written")


class AppCounters(CounterProvider):
    """The program's own counters and gauges."""

    id = "app"

    def __init__(self, baseline: Readings, *, inherited: bool) -> None:
        """Counters that a forked child has `inherited` are left out until it uses them."""
        self._last = dict(baseline)
        self._inherited = baseline if inherited else {}
        self._ids: dict[tuple[str, str], int | None] = {}
        self._lock = threading.Lock()

    def declare_counters(self, profiling: BackendProfiling) -> None:
        """Register those that are new. Called again and again, as a program may make them at any time."""
        if len(self._ids) == len(counters.created):
            return
        with self._lock:
            for key, value in counters.readings().items():
                # Compare as text, so that NaN equals NaN.
                unused = repr(self._inherited.get(key)) == repr(value)
                if key not in self._ids and not unused:
                    self._ids[key] = _register(counters.created[key], profiling)

    def read_counters(self, profiling: BackendProfiling) -> dict[int, float]:
        values = {}
        with self._lock:
            readings = counters.readings()
            for key, id in self._ids.items():
                if id is not None:
                    value = values[id] = readings[key]
                    if counters.created[key].kind == "delta":
                        values[id], self._last[key] = value - self._last.get(key, 0.0), value
        return values


def _register(each: counters.Counter | counters.Gauge, profiling: BackendProfiling) -> int | None:
    try:
        if each.category not in profiling.directory.categories:
            profiling.register_category(each.category)
        interpolation = "linear" if each.kind == "delta" else "step"
        return profiling.register_counter(
            each.category,
            each.name,
            each.description,
            kind=each.kind,
            interpolation=interpolation,
            units=each.units,
        )
    except UsageError as error:  # A backend has a counter of that name.
        log.warning("%r is not recorded. %s", each, error)
        return None
