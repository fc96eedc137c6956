"""Tracks which counters each sink has selected, and the deltas that it has not yet received."""

import threading
from collections import deque
from collections.abc import Callable, Iterable, Mapping
from contextlib import suppress
from dataclasses import dataclass, field
from typing import Any, NamedTuple, TypeVar

from layerscope.records.definitions import CounterKind
from layerscope.records.directory import Counter, CounterDirectory
from layerscope.service.messages import Reading

_MOST_DEFERRED = 1024

_Result = TypeVar("_Result")


class Selection(NamedTuple):
    period_us: int = 0
    uids: tuple[int, ...] = ()


@dataclass(eq=False)
class Subscription:
    """One sink's choice of counters."""

    deliver: Callable[[Reading], None]
    live: bool
    """Whether it needs each sample at once."""
    period_us: int = 0
    uids: frozenset[int] | None = frozenset()
    """None is every counter, those that come later too."""
    due_ns: int = 0
    unsent: dict[int, float] = field(default_factory=dict)
    """The sum of each delta since this sink last got it."""

    def wants(self, uid: int) -> bool:
        return self.period_us > 0 and (self.uids is None or uid in self.uids)


class CounterRouter:
    """The state that backends, sinks and the sampler share. No backend's code runs under its lock."""

    def __init__(self, changed: Callable[[], None]) -> None:
        self.directory = CounterDirectory()
        self.subscriptions: tuple[Subscription, ...] = ()
        self.directory_version = 0
        self.lock = threading.RLock()
        self._changed = changed
        self._totals: dict[int, float] = {}
        self._deltas: set[int] = set()
        self._deferred: deque[Callable[[], None]] = deque()

    def register(self, registration: Callable[..., _Result], *arguments: Any, **options: Any) -> _Result:
        """Call one of the directory's `register_` methods."""
        with self.lock:
            result = registration(*arguments, **options)
            if isinstance(result, Counter) and result.kind is CounterKind.DELTA:
                self._deltas.update(result.uids)
            self.directory_version += 1
        return result

    def snapshot(self) -> CounterDirectory:
        with self.lock:
            return self.directory.copy()

    def subscribe(self, deliver: Callable[[Reading], None], *, live: bool) -> Subscription:
        """Its first sample of a delta holds everything so far, so that its samples sum to the total."""
        with self.lock:
            subscription = Subscription(deliver, live, unsent=dict(self._totals))
            self.subscriptions += (subscription,)
        return subscription

    def unsubscribe(self, subscription: Subscription) -> None:
        with self.lock:
            self.subscriptions = tuple(each for each in self.subscriptions if each is not subscription)
        self._changed()

    def select(self, subscription: Subscription, period_us: int, uids: Iterable[int] | None) -> Selection:
        """Replace a selection. Repeats and unknown uids are dropped; no uid, or period 0, is a stop."""
        with self.lock:
            self.catch_up()
            known = None if uids is None else frozenset(filter(self.directory.counter, uids))
            if period_us <= 0 or known == frozenset():
                period_us, known = 0, frozenset()
            subscription.period_us, subscription.uids, subscription.due_ns = period_us, known, 0
            self._changed()
        return Selection(period_us, tuple(sorted(known or ())))

    def wanted_of(self, uids: Iterable[int]) -> Selection:
        """Those of `uids` that any sink wants, and the shortest period of those sinks."""
        periods: dict[int, int] = {}
        for uid in uids:
            with suppress(ValueError):
                periods[uid] = min(each.period_us for each in self.subscriptions if each.wants(uid))
        return Selection(min(periods.values(), default=0), tuple(periods))

    def defer(self, posting: Callable[[], None], urgent: bool) -> None:
        """Queue a post. Posting in batches costs much less than posting after each sample."""
        self._deferred.append(posting)
        if urgent or len(self._deferred) > _MOST_DEFERRED:
            self.catch_up()

    def catch_up(self) -> None:
        """Make the deferred posts."""
        with self.lock:
            while self._deferred:
                self._deferred.popleft()()

    def post(
        self, time_ns: int, values: Mapping[int, float], due: Iterable[Subscription] | None = None
    ) -> None:
        """Give values to the sinks that are `due`, or to all. The rest get the deltas in a later sum."""
        with self.lock:
            deltas = [(uid, value) for uid, value in values.items() if value and uid in self._deltas]
            for sums in (self._totals, *(each.unsent for each in self.subscriptions)):
                for uid, value in deltas:
                    sums[uid] = sums.get(uid, 0) + value
            for each in self.subscriptions if due is None else due:
                wanted = sorted(values if each.uids is None else each.uids.intersection(values))
                if wanted:
                    each.deliver(Reading(time_ns, {uid: each.unsent.pop(uid, values[uid]) for uid in wanted}))

    def settle(self, time_ns: int) -> None:
        """Give each sink the deltas that were read between its samples and never again."""
        with self.lock:
            self.catch_up()
            for each in self.subscriptions:
                if owed := sorted(uid for uid, value in each.unsent.items() if value and each.wants(uid)):
                    each.deliver(Reading(time_ns, {uid: each.unsent.pop(uid) for uid in owed}))
