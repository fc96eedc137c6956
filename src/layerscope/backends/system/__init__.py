"""Counters of the process and the machine: CPU time, memory, load, sensors and perf events."""

import errno
import logging
import weakref
from collections.abc import Mapping, Sequence
from contextlib import suppress
from functools import partial
from pathlib import Path

from layerscope.backends.system import boards, sensors
from layerscope.backends.system.perf import ThreadEvents
from layerscope.backends.system.portable import PortableLoad, PortableMemory
from layerscope.backends.system.process import CoreLoad, ResidentMemory, Usage
from layerscope.backends.system.source import Source, UnavailableError
from layerscope.errors import LayerscopeError
from layerscope.platforms import LINUX, WINDOWS
from layerscope.platforms.clock import monotonic
from layerscope.profiler.perf_events import HARDWARE_EVENTS, PerfEvent
from layerscope.records import system_counters as names
from layerscope.runtime.backend import Backend
from layerscope.service.backend_profiling import BackendProfiling

log = logging.getLogger(__name__)


def _not_on_this_system() -> Source:
    raise UnavailableError("layerscope cannot read this on this operating system. Run on Linux for it.")


class SystemBackend(Backend):
    """A source that does not work here registers no counter, and says why."""

    id = "system"

    def __init__(self, root: Path = Path("/"), perf_events: Sequence[PerfEvent] = HARDWARE_EVENTS) -> None:
        """`root` is where `proc` and `sys` are."""
        self._finders = {
            "CPU time, page faults and context switches": Usage,
            names.RESIDENT_MEMORY: partial(ResidentMemory, root),
            names.CORE_LOAD: partial(CoreLoad, root),
            names.CPU_FREQUENCY: partial(sensors.Frequency, root),
            names.TEMPERATURE: partial(sensors.Temperature, root),
            names.ENERGY: partial(sensors.Energy, root),
            "Time on big and little cores": partial(boards.TimeByCoreKind, root),
            "Throttling and under-voltage": partial(boards.PiFirmware, root),
            **{event.name: partial(ThreadEvents, event, root) for event in perf_events},
        }
        if not LINUX:
            self._finders = {
                **dict.fromkeys(["Page faults and context switches"] * WINDOWS, _not_on_this_system),
                **dict.fromkeys(list(self._finders)[1:], _not_on_this_system),
                names.CPU_TIME: Usage,
                names.RESIDENT_MEMORY: PortableMemory,
                names.CORE_LOAD: PortableLoad,
            }
        # Each Runtime has baselines of its own.
        self._sources: weakref.WeakKeyDictionary[BackendProfiling, list[Source]] = weakref.WeakKeyDictionary()

    def declare_counters(self, profiling: BackendProfiling) -> None:
        profiling.register_category(names.CATEGORY)
        sources = self._sources[profiling] = []
        for title, find in self._finders.items():
            try:
                source: Source = find()  # type: ignore[operator]
            except LayerscopeError as reason:
                profiling.unavailable[title] = str(reason)
                continue
            first = len(profiling.uids)
            source.declare(partial(profiling.register_counter, names.CATEGORY))
            source.ids = range(first, len(profiling.uids))
            sources.append(source)

    def activate_counters(self, profiling: BackendProfiling, period_us: int, ids: Sequence[int]) -> None:
        for source in self._sources[profiling]:
            try:
                source.set_active(not set(source.ids).isdisjoint(ids))
            except (OSError, LayerscopeError) as error:
                self._give_up(profiling, source, error)

    def read_counters(self, profiling: BackendProfiling) -> Mapping[int, float]:
        values: dict[int, float] = {}
        now = monotonic()
        for source in self._sources[profiling]:
            if source.active and now >= source.due:
                source.due = now + source.shortest_interval
                try:
                    values.update(zip(source.ids, source.read()))  # noqa: B905 - a keyword costs time here
                except (OSError, ValueError, LookupError, LayerscopeError) as error:
                    self._recover(profiling, source, error)
        return values

    def profiling_changed(self, profiling: BackendProfiling, enabled: bool) -> None:
        if not enabled:
            self.activate_counters(profiling, 0, ())

    def _recover(self, profiling: BackendProfiling, source: Source, error: Exception) -> None:
        """The program may have closed our descriptors, as a daemon does."""
        if isinstance(error, OSError) and error.errno == errno.EBADF:
            with suppress(OSError, LayerscopeError):
                source.set_active(False)
                source.set_active(True)
                return
        self._give_up(profiling, source, error)

    def _give_up(self, profiling: BackendProfiling, source: Source, error: Exception) -> None:
        """One source's failure must not cost the others."""
        self._sources[profiling] = [each for each in self._sources[profiling] if each is not source]
        source.set_active(False)
        counter = profiling.directory.counter(profiling.uids[source.ids[0]])
        log.warning("The system counter '%s' is left out: %s", counter and counter.name, error)
