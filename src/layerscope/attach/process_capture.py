"""One process's part of a capture, while it is being written."""

import os

from layerscope.armnn.client.connect import Connect, connector_for
from layerscope.attach.control_folder import Settings
from layerscope.attach.sources import AppCounters, Readings, ScopeSource
from layerscope.formats.wording import plural
from layerscope.recorder.core import core
from layerscope.records.definitions import Note
from layerscope.runtime.registry import BackendRegistry
from layerscope.runtime.runtime import Runtime

_PERIOD_MS = 100.0
"""Each sample takes the GIL from the program many times over, which shows in a loop of short calls."""


class ProcessCapture:
    def __init__(
        self, settings: Settings, registry: BackendRegistry, baseline: Readings, *, first: bool, forked: bool
    ) -> None:
        """The `first` part starts the file, and the others add to it."""
        connect = None
        if settings.connect is not None:
            # Waiting for a host, and files of the stream, are for one process only.
            kept = settings.connect if first else ("socket", "any_user")
            if first or not settings.connect["file_only"]:
                connect = Connect(**{name: settings.connect[name] for name in kept})
        self.runtime = Runtime(
            settings.path,
            registry=registry,
            join=not first,
            connector=connector_for(connect),
            period_ms=_PERIOD_MS,
        )
        self._first = first
        self._counters = AppCounters(baseline, inherited=forked)
        self._profiling = self.runtime.service.add_backend(self._counters)
        self.runtime.service.add_source(ScopeSource())
        self.runtime.service.add_source(self._declare_counters)

    def note(self, text: str) -> None:
        self.runtime.service.emit(Note(text=text))

    def set_paused(self, paused: bool) -> None:
        if paused:
            self._sample_counters()
        self.runtime.configure(counters=not paused)

    def flush(self) -> None:
        self._sample_counters()
        self.runtime.service.flush()

    def close(self) -> None:
        if unfinished := core.count_unfinished():
            where = "" if self._first else f" in process {os.getpid()}"
            self.note(f"Left out: {plural(unfinished, 'scope')} still open{where} when the profile ended.")
        self._sample_counters()
        self.runtime.close()

    def _declare_counters(self) -> tuple[()]:
        self._counters.declare_counters(self._profiling)
        return ()

    def _sample_counters(self) -> None:
        """Take a sample now, since the periodic sampler may not run again."""
        self._declare_counters()
        self._profiling.report(self._counters.read_counters(self._profiling))
