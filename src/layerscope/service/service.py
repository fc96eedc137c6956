"""The profiling service: joins a Runtime's backends and networks to its sinks."""

import itertools
import logging
import math
import threading
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, replace

from msgspec import structs

from layerscope.errors import UsageError
from layerscope.platforms.clock import monotonic, monotonic_ns
from layerscope.records.definitions import Note
from layerscope.records.directory import CounterDirectory
from layerscope.records.network import Network
from layerscope.service import built_in
from layerscope.service.attachment import Attachment
from layerscope.service.backend_profiling import BackendProfiling
from layerscope.service.counter_ids import CounterIds
from layerscope.service.counter_provider import CounterProvider, ProviderRegistry
from layerscope.service.counter_router import CounterRouter
from layerscope.service.drain import Drain, Source
from layerscope.service.messages import Message, NetworkUnloaded
from layerscope.service.network_log import NetworkLog
from layerscope.service.sampler import Member, Sampler
from layerscope.service.sinks import Peer, Sink
from layerscope.service.states import State, check_transition

DEFAULT_PERIOD_MS = 50.0
SHUTDOWN_SECONDS = 5.0
"""For each of the three waits of a shutdown: on backends, on sinks and on peers."""

log = logging.getLogger(__name__)


@dataclass(frozen=True, kw_only=True)
class ProfilingOptions:
    enabled: bool = True
    timeline: bool = False
    """Whether every inference gives layer times even when no peer asks for them."""
    counters: bool = True
    """Whether the sinks get samples of every counter. Peers make their own choice."""
    period_ms: float = DEFAULT_PERIOD_MS

    def __post_init__(self) -> None:
        if self.timeline and not self.enabled:
            raise UsageError("The timeline cannot be on while profiling is off. Turn both on, or both off.")
        if not 1 <= self.period_ms < math.inf:
            raise UsageError(f"Cannot sample every {self.period_ms} ms. Give a period of 1 ms or more.")


class ProfilingService:
    def __init__(self, registry: ProviderRegistry, sinks: Sequence[Sink], options: ProfilingOptions) -> None:
        self.options = ProfilingOptions(enabled=False)
        self.state = State.UNINITIALISED
        self.timeline = False
        """Whether the options or any peer have the timeline on."""
        self.closed = False
        self._registry, self._has_sinks = registry, bool(sinks)
        self._lock = threading.RLock()
        self._attachments: tuple[Attachment, ...] = ()
        self._network_logs: list[NetworkLog] = []
        self._networks: dict[int, Network] = {}
        self._loaded_ids: set[int] = set()
        self._network_ids = itertools.count()
        self._built_in = built_in.BuiltInCounters()
        self._unregistered: list[CounterProvider] = []
        self._draining = True
        self._stop_observing: Callable[[], None] = lambda: None
        self._router = CounterRouter(lambda: self._sampler.selection_changed())
        self._drain = Drain(sinks, self._router, self._forward)
        self._sampler: Sampler = Sampler(
            self._router, lambda text: self.emit(Note(text=text)), self._drain.wake_if_nearly_due
        )
        self._drain.add_source(self._poll_networks)
        self._stored = self._router.subscribe(self._drain.put, live=False)
        self.configure(options)

    @property
    def directory(self) -> CounterDirectory:
        """A copy of the directory as it is now."""
        return self._router.snapshot()

    @property
    def members(self) -> tuple[Member, ...]:
        return self._sampler.members

    def emit(self, message: Message) -> None:
        """Hand over an item, which must not change afterwards. Any thread may, and none ever waits."""
        if self._draining:
            self._drain.put(message)

    def add_source(self, source: Source) -> None:
        """The drain thread calls it about every 100 ms, when woken, and a last time at the end."""
        self._drain.add_source(source)

    def wake(self) -> None:
        self._drain.wake()

    def drain_less_often(self, seconds: float) -> None:
        """For an owner that calls `wake` whenever it has emitted something. Each idle turn costs time."""
        self._drain.period = seconds

    def flush(self) -> None:
        """Wait, for a bounded time, until backends know of all changes and the sinks have a fresh sample."""
        if not self.closed:
            self._sampler.sample_now(self._stored)
            self._sampler.wait(SHUTDOWN_SECONDS)
            self._drain.flush(SHUTDOWN_SECONDS)

    def add_network(self, network: Network) -> NetworkLog:
        network_log = NetworkLog(self._numbered(network), self.emit)
        self._follow(network_log)
        return network_log

    def adopt(self, network_log: NetworkLog) -> None:
        """Take over a network log that a forked child has inherited, as a new network."""
        network_log.start(self._numbered(network_log.network), self.emit)
        self._follow(network_log)

    def add_backend(self, backend: CounterProvider) -> BackendProfiling:
        """Sample a backend that is in no registry, until the service closes."""
        self._check_enabled()
        self._unregistered.append(backend)
        member = self._start(backend)
        self._sampler.wait()
        return member.profiling

    def attach(self, peer: Peer) -> Attachment:
        with self._lock:
            self._check_enabled()
            attachment = Attachment(peer, self._router, self._networks, self._attachment_changed)
            self._attachments += (attachment,)
        return attachment

    def move_to(self, state: State) -> None:
        with self._lock:
            check_transition(self.state, state)
            self.state = state

    def configure(self, options: ProfilingOptions) -> None:
        """Replace the options. Turning profiling off detaches peers and resets the state; uids are kept."""
        if self.closed:
            raise UsageError("This Runtime is closed. Start a new one.")
        if self.options.enabled and not options.enabled:
            self._switch_off()
            self._drain.flush(SHUTDOWN_SECONDS)
            self.state = State.UNINITIALISED
        was_enabled, self.options = self.options.enabled, options
        if options.enabled and not was_enabled and self._network_logs:
            self._drain.flush(SHUTDOWN_SECONDS)  # Discards the runs made while it was off.
        self._drain.recording = options.enabled
        if options.enabled and not was_enabled:
            self._switch_on()
        self._update_timeline(announce=False)
        sampled = options.enabled and options.counters and self._has_sinks
        if not sampled:
            self._sampler.sample_now(self._stored)
        self._sampler.wait()
        self._router.select(self._stored, round(options.period_ms * 1000) if sampled else 0, None)
        self._sampler.wait()

    def close(self) -> None:
        """Take a last sample, and finish the sinks. No backend, sink or peer can make this wait for long."""
        if self.closed:
            return
        try:
            if self.options.enabled:
                self._switch_off()
                self.state = State.NOT_CONNECTED
        finally:
            self.closed = True
            self._sampler.stop()
            if not self._drain.close(SHUTDOWN_SECONDS):
                log.warning("The capture could not be finished in time, so it is incomplete. Check its disk.")
            self._draining = False

    def abandon(self) -> None:
        """For a forked child, which has none of our threads: take no lock and write nothing."""
        if not self.closed:
            self.closed, self.timeline, self._draining = True, False, False
            self._stop_observing()
            for member in self.members:
                member.profiling.enabled = member.profiling.timeline_enabled = False
            for attachment in self._attachments:
                attachment.peer.abandon()

    def _numbered(self, network: Network) -> Network:
        self._loaded_ids.add(id := next(self._network_ids))
        return structs.replace(network, id=id)

    def _follow(self, network_log: NetworkLog) -> None:
        if not self.closed:
            self._built_in.add_network(network_log)
            self._built_in.add(built_in.LOADS, self.options.enabled)
            self._network_logs.append(network_log)

    def _check_enabled(self) -> None:
        if self.closed or not self.options.enabled:
            raise UsageError("Profiling is off or has ended, so nothing can attach. Start a new Runtime.")

    def _switch_on(self) -> None:
        self.move_to(State.NOT_CONNECTED)
        self._built_in.count_networks(enabled=False)
        if not self.members:
            self._built_in.add(built_in.REGISTERED, len(self._registry))
        self._stop_observing = self._registry._observe(self._registry_changed)
        for backend in (self._built_in, *self._registry, *self._unregistered):
            self._start(backend)

    def _switch_off(self) -> None:
        self._stop_observing()
        self._stop_observing = lambda: None
        with self._lock:
            self.options = replace(self.options, enabled=False, timeline=False)
            attachments = self._attachments
        self._built_in.count_networks()
        for member in self.members:
            self._sampler.switch_off(member)
        self._sampler.settle()
        self._sampler.wait(SHUTDOWN_SECONDS)
        if attachments:
            # Rows must reach the peers while their timelines are still on.
            deadline = monotonic() + SHUTDOWN_SECONDS
            self._drain.flush(SHUTDOWN_SECONDS / 2)
            for attachment in attachments:
                attachment.detach()
            for attachment in attachments:
                attachment.ended.wait(deadline - monotonic())

    def _start(self, backend: CounterProvider) -> Member:
        """A backend that comes back keeps its uids."""
        with self._lock:
            member = self._member(backend)
            if member is None:
                counters = CounterIds(backend.id)
                handle = BackendProfiling(
                    counters, self._router, self._commit, self._sampler.selection_changed
                )
                member = Member(backend, handle, counters)
                self._sampler.add(member)
            self._sampler.switch_on(member)
            self._sampler.tell_timeline([member], self.timeline)
        return member

    def _member(self, backend: CounterProvider) -> Member | None:
        return next((each for each in self.members if each.backend is backend), None)

    def _registry_changed(self, backend: CounterProvider, registered: bool) -> None:
        self._built_in.add(built_in.REGISTERED if registered else built_in.UNREGISTERED)
        if registered:
            self._start(backend)
        elif member := self._member(backend):
            self._sampler.switch_off(member)
        self._sampler.wait()

    def _attachment_changed(self, timeline_started: bool) -> None:
        with self._lock:
            self._attachments = tuple(each for each in self._attachments if each.attached)
            self._update_timeline(announce=timeline_started)

    def _update_timeline(self, *, announce: bool) -> None:
        with self._lock:
            wanted = self.options.timeline or any(each.timeline for each in self._attachments)
            if wanted != self.timeline or announce:
                self.timeline = wanted
                self._sampler.tell_timeline(self.members, wanted)

    def _commit(self, commit: Message) -> None:
        if self.timeline:
            self.emit(commit)

    def _poll_networks(self) -> Iterator[Message]:
        self._sampler.watch()
        for network_log in list(self._network_logs):
            closed = network_log.closed
            yield from network_log.poll()
            if closed:
                self._network_logs.remove(network_log)
                self._built_in.count_networks(self._drain.recording)
                yield NetworkUnloaded(network_log.network.id, monotonic_ns())

    def _forward(self, messages: list[Message]) -> None:
        with self._router.lock:
            for_peers = []
            for message in messages:
                if isinstance(message, Network):
                    if message.id not in self._loaded_ids:
                        continue  # A peer would take a description made after unloading for a new network.
                    self._networks[message.id] = message
                elif isinstance(message, NetworkUnloaded):
                    self._loaded_ids.discard(message.network)
                    self._networks.pop(message.network, None)
                for_peers.append(message)
            for attachment in self._attachments:
                attachment.forward(for_peers)
