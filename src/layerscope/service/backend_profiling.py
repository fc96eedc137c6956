"""The handle through which a backend reports counters and writes to the timeline."""

import itertools
import operator
import threading
from collections.abc import Callable, Mapping
from typing import Any, NamedTuple

from layerscope.errors import UsageError
from layerscope.platforms.clock import monotonic_ns
from layerscope.protocol import messages as timeline
from layerscope.protocol.guids import FIRST_BACKEND_GUID, static_guid
from layerscope.records.directory import CounterDirectory, CounterSet, Device
from layerscope.service.counter_ids import CounterIds
from layerscope.service.counter_router import CounterRouter
from layerscope.service.messages import TimelineCommit

MAX_UNCOMMITTED = 4096

_dynamic_guids = itertools.count(FIRST_BACKEND_GUID)


def dynamic_guid() -> int:
    """The next of one increasing sequence, which all backends of the process share."""
    return next(_dynamic_guids)


class CounterStatus(NamedTuple):
    id: int
    uid: int
    enabled: bool
    period_us: int


class BackendProfiling:
    """One backend's view of one Runtime. Any thread may use it."""

    def __init__(
        self,
        counters: CounterIds,
        router: CounterRouter,
        commit: Callable[[TimelineCommit], None],
        registered: Callable[[], None],
    ) -> None:
        self.backend_id = counters.backend_id
        self.enabled = False
        """Whether profiling is on."""
        self.timeline_enabled = False
        self.unavailable: dict[str, str] = {}
        """For `layerscope counters`: what the backend cannot count here, with the cause and the fix."""
        self._router, self._commit, self._registered = router, commit, registered
        self._counters = counters
        self._uncommitted = threading.local()

    @property
    def directory(self) -> CounterDirectory:
        """A copy of the Runtime's directory, with every backend's counters."""
        return self._router.snapshot()

    def register_category(self, name: str) -> None:
        self._router.register(self._router.directory.register_category, name)

    def register_device(self, name: str, *, cores: int = 0, category: str | None = None) -> Device:
        return self._router.register(
            self._router.directory.register_device, name, cores=cores, category=category
        )

    def register_counter_set(self, name: str, *, count: int = 0, category: str | None = None) -> CounterSet:
        register = self._router.directory.register_counter_set
        return self._router.register(register, name, count=count, category=category)

    def register_counter(
        self, category: str, name: str, description: str, *, id: int | None = None, **details: Any
    ) -> int:
        """Return the counter's local id: `id`, or the next. Further cores take the ids that follow.

        `details` are those of `CounterDirectory.register_counter`.
        """
        router = self._router
        with router.lock:
            first = max(self._counters.uids, default=-1) + 1 if id is None else id
            if id is not None:
                trial = router.directory.copy().register_counter(category, name, description, **details)
                self._check_free(range(first, first + len(trial.uids)), name)
            counter = router.register(
                router.directory.register_counter, category, name, description, **details
            )
            self._counters.add(first, counter.uids)
        self._registered()
        return first

    @property
    def uids(self) -> Mapping[int, int]:
        """The global uid of each local id."""
        return self._counters.uids

    @property
    def ids(self) -> Mapping[int, int]:
        """The local id of each of this backend's global uids."""
        return self._counters.ids

    def status(self, id: int) -> CounterStatus:
        uid, active = self._counters.uid(id), self._counters.active
        enabled = uid in active.uids
        return CounterStatus(id, uid, enabled, active.period_us if enabled else 0)

    def active_counters(self) -> list[CounterStatus]:
        period_us, uids = self._counters.active
        return [CounterStatus(self._counters.ids[uid], uid, True, period_us) for uid in uids]

    def report(self, values: Mapping[int, float], time_ns: int | None = None) -> None:
        """Report values by local id, asked or not. `time_ns` is of `time.perf_counter_ns`, or now."""
        by_uid = self._counters.by_uid(values)
        if self.enabled:
            self._router.post(_checked_time(time_ns), by_uid)

    dynamic_guid = staticmethod(dynamic_guid)
    static_guid = staticmethod(static_guid)

    def entity(self, guid: int | None = None) -> int:
        """Declare an entity. This and the next four return the GUID, and wait for `commit`."""
        guid = _guid(guid)
        return self._write(timeline.Entity(guid))

    def label(self, text: str) -> int:
        return self._write(timeline.Label(static_guid(text), text))

    def event_class(self, name: str, guid: int | None = None) -> int:
        guid = static_guid(f"event_class:{name}") if guid is None else _guid(guid)
        return self._write(timeline.EventClass(guid, self.label(name)))

    def relationship(self, kind: str, head: int, tail: int, attribute: int = 0) -> int:
        """`kind` is retention, execution, data or label."""
        if (link := timeline.RelationshipKind.__members__.get(str(kind).upper())) is None:
            raise UsageError(f"There is no {kind!r} relationship. Use retention, execution, data or label.")
        head, tail, attribute = _guid(head), _guid(tail), _guid(attribute)
        return self._write(timeline.Relationship(link, dynamic_guid(), head, tail, attribute))

    def event(self, time_ns: int | None = None, thread_id: int | None = None) -> int:
        thread_id = threading.get_native_id() if thread_id is None else thread_id
        return self._write(timeline.Event(_checked_time(time_ns), thread_id, dynamic_guid()))

    def commit(self) -> None:
        """Send what the calling thread has written. With the timeline off, it is dropped."""
        if messages := vars(self._uncommitted).pop("messages", None):
            self._commit(TimelineCommit(tuple(messages)))

    def _write(self, message: timeline.Message) -> int:
        messages = vars(self._uncommitted).setdefault("messages", [])
        messages.append(message)
        if len(messages) >= MAX_UNCOMMITTED:
            self.commit()
        return message.guid

    def _check_free(self, ids: range, name: str) -> None:
        for local in ids:
            if local in self._counters.uids:
                raise UsageError(
                    f"The counter {name!r} needs the local id {local}, which '{self.backend_id}' has used. "
                    "Ids cannot overlap: leave the id out to take the next free one."
                )


def _guid(value: int | None) -> int:
    if value is not None and not 0 <= operator.index(value) < 1 << 64:
        raise UsageError(f"The GUID {value} does not fit in 64 bits. Take one from dynamic_guid().")
    return dynamic_guid() if value is None else int(value)


def _checked_time(time_ns: int | None) -> int:
    if time_ns is not None and not 0 <= time_ns < 1 << 63:
        raise UsageError(f"The time {time_ns} is out of range. Give nanoseconds of time.perf_counter_ns.")
    return monotonic_ns() if time_ns is None else int(time_ns)
