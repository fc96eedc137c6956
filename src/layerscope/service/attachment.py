"""The link between a running service and one live peer, such as a connected host."""

import logging
import threading
from collections.abc import Callable, Iterable
from queue import SimpleQueue

import numpy as np

from layerscope.records.network import Averages, Network
from layerscope.records.tables import SAMPLES, SCOPES, STACK_SAMPLES
from layerscope.service.counter_router import CounterRouter, Selection
from layerscope.service.messages import (
    Backlog,
    DirectoryChanged,
    Message,
    NetworkUnloaded,
    TimelineCommit,
    TimelineStarted,
)
from layerscope.service.sinks import Peer
from layerscope.service.threads import start_thread

SHORTEST_PERIOD_US = 10_000
_MAX_QUEUED_BYTES = 16 << 20

log = logging.getLogger(__name__)


class Attachment:
    """The peer's first message is the directory. It gets no scopes, and samples only as Readings."""

    def __init__(
        self,
        peer: Peer,
        router: CounterRouter,
        networks: dict[int, Network],
        changed: Callable[[bool], None],
    ) -> None:
        self.peer = peer
        self.timeline = False
        self.attached = True
        self._router, self._networks, self._changed = router, networks, changed
        self._backlog = Backlog("the peer read too slowly", _MAX_QUEUED_BYTES)
        self._bell: SimpleQueue[None] = SimpleQueue()
        self._directory_version = -1
        self._closing = False
        self.subscription = router.subscribe(self._put, live=True)
        self.send_directory()
        self.ended: threading.Event = start_thread(self._run)

    def select(self, period_us: int, uids: Iterable[int]) -> Selection:
        """Replace the peer's selection, and return what will be used. The first sample comes at once."""
        period_us = period_us and max(period_us, SHORTEST_PERIOD_US)
        return self._router.select(self.subscription, period_us, uids)

    def send_directory(self) -> None:
        with self._router.lock:
            self._directory_version = self._router.directory_version
            self._put(DirectoryChanged(self._router.snapshot()))

    def set_timeline(self, enabled: bool) -> None:
        """While it is on, the peer gets networks, their runs and layers, and what backends commit."""
        with self._router.lock:
            if enabled == self.timeline or not self.attached:
                return
            self.timeline = enabled
            if enabled:
                self._put(TimelineStarted(), *self._networks.values())
        self._changed(enabled)

    def detach(self) -> None:
        """The peer gets what is queued for it, and is then closed. This does not wait."""
        self.set_timeline(False)
        if self.attached:
            self.attached = False
            self._router.unsubscribe(self.subscription)
            self._changed(False)
            self._closing = True
            self._bell.put(None)

    def forward(self, messages: list[Message]) -> None:
        if self._directory_version != self._router.directory_version:
            self.send_directory()
        if self.timeline:
            self._put(*filter(_is_of_timeline, messages))

    def _put(self, *messages: Message) -> None:
        if messages and not self._closing:
            self._backlog.put(messages)
            if self._bell.empty():
                self._bell.put(None)

    def _run(self) -> None:
        try:
            last = False
            while not last:
                self._bell.get()
                last = self._closing
                if messages := self._backlog.take():
                    self.peer.write(messages)
        except Exception as error:
            log.warning("The peer %r raised %r, and gets no more of the profile.", self.peer, error)
            self.detach()
        finally:
            self.peer.close()


def _is_of_timeline(message: Message) -> bool:
    if isinstance(message, np.ndarray):
        return message.dtype not in (SCOPES, SAMPLES, STACK_SAMPLES)
    return isinstance(message, Network | Averages | NetworkUnloaded | TimelineCommit)
