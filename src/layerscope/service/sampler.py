"""The thread that runs backends' counter hooks, and the watchdog that detects a hung hook."""

import logging
import math
import threading
from collections import deque
from collections.abc import Callable, Iterable, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass
from functools import partial
from typing import Any

from layerscope.errors import LayerscopeError
from layerscope.platforms.clock import monotonic, monotonic_ns
from layerscope.service.backend_profiling import BackendProfiling
from layerscope.service.counter_ids import CounterIds
from layerscope.service.counter_provider import CounterProvider
from layerscope.service.counter_router import CounterRouter, Selection, Subscription
from layerscope.service.threads import start_thread

HANG_SECONDS = 2.0
_CHECK_SECONDS, _LONGEST_CHECK_SECONDS = 0.04, 0.2
_LONGEST_SLEEP_SECONDS = 3600.0

log = logging.getLogger(__name__)


@dataclass(eq=False)
class Member:
    """A backend, as one service knows it."""

    backend: CounterProvider
    profiling: BackendProfiling
    counters: CounterIds
    asked: Selection = Selection()  # noqa: RUF009 - immutable
    """What it was last told to activate, which it may have refused."""
    fault: str | None = None
    hung: bool = False


class _Superseded(BaseException):
    """Unwinds a thread that comes back from a hang after another has taken its place."""


class Sampler:
    """Runs steps in order, and samples between them. If a hook hangs, a new thread takes over.

    A step calls at most one hook, so that no other backend's turn is lost with the thread.
    """

    def __init__(
        self, router: CounterRouter, set_aside: Callable[[str], None], after_sample: Callable[[], None]
    ) -> None:
        self.members: tuple[Member, ...] = ()
        self._router, self._note, self._after_sample = router, set_aside, after_sample
        self._steps: deque[Callable[[], object]] = deque()
        self._bell = threading.Lock()  # A queue's timeout would raise, at a cost to every sample.
        self._lock = threading.Lock()
        self._call: tuple[Member, str] | None = None
        self._watched: tuple[Member, str] | None = None
        self._checked_at = self._waited = 0.0
        self._thread_id = 0
        self._stale = self._stopped = False
        start_thread(self._run)

    def submit(self, *steps: Callable[[], object]) -> None:
        self._steps.extend(steps)
        self._ring()

    def wait(self, timeout: float = math.inf) -> None:
        """Wait until the steps submitted so far are done.

        Returns at once if called from a hook, which would deadlock.
        """
        done, deadline = threading.Event(), monotonic() + timeout
        self.submit(done.set)
        while threading.get_ident() != self._thread_id and not done.wait(_CHECK_SECONDS):
            if self._stopped or monotonic() > deadline:
                return
            self.watch()

    def stop(self) -> None:
        self._stopped = True
        self._ring()

    def watch(self) -> None:
        """Check for a hung hook.

        Other threads call this often. It counts checks and not elapsed time, so a suspended process does not
        look hung.
        """
        if self._call is None:
            return
        with self._lock:
            call, now = self._call, monotonic()
            if call is None or now - self._checked_at < _CHECK_SECONDS:
                return
            waited = min(now - self._checked_at, _LONGEST_CHECK_SECONDS)
            self._waited = self._waited + waited if call is self._watched else 0.0
            self._watched, self._checked_at = call, now
            if self._waited < HANG_SECONDS:
                return
            member, hook = call
            self._call, member.hung = None, True
        self._set_aside(member, f"did not return from {hook} in {HANG_SECONDS:g} s")
        start_thread(self._run)

    def add(self, member: Member) -> None:
        self.members += (member,)
        self.submit(partial(self._hook, member, "declare_counters"))

    def switch_on(self, member: Member) -> None:
        self.submit(partial(self._tell_profiling, member, True), partial(self._activate, member))

    def switch_off(self, member: Member) -> None:
        """It is read a last time, so that its deltas sum to its totals."""
        self.submit(
            lambda: self._read(member, self._router.subscriptions),
            partial(self._activate, member, Selection()),
            partial(self._tell_timeline, member, False),
            partial(self._tell_profiling, member, False),
        )

    def tell_timeline(self, members: Iterable[Member], enabled: bool) -> None:
        self.submit(*(partial(self._tell_timeline, member, enabled) for member in members))

    def selection_changed(self) -> None:
        """Selections or counters have changed: work out again what each backend should count."""
        self._stale = True
        self.submit(self._reactivate)

    def sample_now(self, subscription: Subscription) -> None:
        self.submit(*(partial(self._read, member, [subscription]) for member in self.members))

    def settle(self) -> None:
        self.submit(lambda: self._router.settle(monotonic_ns()))

    def _ring(self) -> None:
        with suppress(RuntimeError):  # The thread has been woken already.
            self._bell.release()

    def _run(self) -> None:
        self._thread_id = threading.get_ident()
        try:
            while not self._stopped:
                if self._steps:
                    self._steps.popleft()()
                else:
                    self._sample_or_sleep()
        except _Superseded:
            pass

    def _sample_or_sleep(self) -> None:
        """Read the counters that are due, or sleep.

        This delays the program, so processing of the values is deferred.
        """
        now, wake, due = monotonic_ns(), math.inf, []
        with self._router.lock:
            if self._stale:
                self._reactivate()
                return
            for each in self._router.subscriptions:
                if period := each.period_us * 1000:
                    if each.due_ns <= now:
                        # The next point of a fixed grid: late samples neither shift it nor come in a burst.
                        origin = each.due_ns or now
                        each.due_ns = origin + ((now - origin) // period + 1) * period
                        due.append(each)
                    if each.due_ns < wake:
                        wake = each.due_ns
        if due:
            for member in self.members:
                if member.counters.active.uids:
                    self._read(member, due)
            self._after_sample()
        self._sleep(min(max(wake - monotonic_ns(), 0) / 1e9, _LONGEST_SLEEP_SECONDS))

    def _sleep(self, seconds: float) -> None:
        self._bell.acquire(True, seconds)

    def _reactivate(self) -> None:
        if self._stale:
            self._stale = False
            self._steps.extendleft(partial(self._activate, member) for member in reversed(self.members))

    def _activate(self, member: Member, wanted: Selection | None = None) -> None:
        profiling = member.profiling
        if wanted is None:
            wanted = self._router.wanted_of(sorted(profiling.ids) if profiling.enabled else ())
        if wanted == member.asked or member.fault:
            return
        member.asked = member.counters.active = wanted
        ids = sorted(profiling.ids[uid] for uid in wanted.uids)
        refusal = self._hook(member, "activate_counters", wanted.period_us, ids)
        if isinstance(refusal, LayerscopeError):
            member.counters.active = Selection()
            log.warning("The backend '%s' could not activate its counters: %s", member.backend.id, refusal)

    def _read(self, member: Member, due: Sequence[Subscription]) -> None:
        if not (active := member.counters.active.uids):
            return
        wanted = urgent = False
        for each in due:
            if each.period_us and (each.uids is None or not each.uids.isdisjoint(active)):
                wanted, urgent = True, urgent or each.live
        if wanted and (values := self._hook(member, "read_counters")):
            self._router.defer(partial(self._post, member, monotonic_ns(), values, due), urgent)

    def _post(
        self, member: Member, time_ns: int, values: Mapping[int, float], due: Sequence[Subscription]
    ) -> None:
        try:
            by_uid = member.counters.by_uid(values)
        except Exception as error:
            self._set_aside(member, f"gave an unusable answer to read_counters: {error!r}")
        else:
            self._router.post(time_ns, by_uid, due)

    def _tell_profiling(self, member: Member, enabled: bool) -> None:
        if member.profiling.enabled != enabled:
            member.profiling.enabled = enabled
            self._hook(member, "profiling_changed", enabled)

    def _tell_timeline(self, member: Member, enabled: bool) -> None:
        if member.profiling.enabled and (enabled or member.profiling.timeline_enabled):
            member.profiling.timeline_enabled = enabled
            self._hook(member, "timeline_changed", enabled)

    def _hook(self, member: Member, hook: str, *arguments: Any) -> Any:
        # A backend that has raised is still told that profiling is off, so that it can free its resources.
        if member.hung or (member.fault and (hook, arguments) != ("profiling_changed", (False,))):
            return None
        self._call = member, hook
        result = fault = None
        try:
            result = getattr(member.backend, hook)(member.profiling, *arguments)
            result = dict(result) if hook == "read_counters" and result is not None else None
        except BaseException as error:
            refused = hook == "activate_counters" and isinstance(error, LayerscopeError)
            result, fault = (error, None) if refused else (None, f"raised {error!r} in {hook}")
        with self._lock:
            if member.hung:
                raise _Superseded
            self._call = None
        if fault:
            self._set_aside(member, fault)
        return result

    def _set_aside(self, member: Member, fault: str) -> None:
        if member.fault is None:
            member.fault, member.counters.active = fault, Selection()
            text = f"The backend '{member.backend.id}' {fault}, so its counters were set aside."
            log.warning("%s", text)
            self._note(text)
