"""What flows through the service besides the items of a capture, and the bounded queue that holds it."""

import threading
from collections.abc import Iterable
from dataclasses import dataclass

import numpy as np

from layerscope.protocol.messages import Message as TimelineMessage
from layerscope.records.capture_data import Item
from layerscope.records.definitions import Loss
from layerscope.records.directory import CounterDirectory

MAX_QUEUED_BYTES = 64 << 20
_OBJECT_BYTES = 150


@dataclass(frozen=True, slots=True)
class Reading:
    """One backend's values at one time, by uid and in its order. Deltas are since this sink's last."""

    time_ns: int
    values: dict[int, float]


@dataclass(frozen=True, slots=True)
class DirectoryChanged:
    directory: CounterDirectory
    """A copy, which nothing else changes."""


@dataclass(frozen=True, slots=True)
class TimelineStarted:
    """The definition of every loaded network follows."""


@dataclass(frozen=True, slots=True)
class TimelineCommit:
    messages: tuple[TimelineMessage, ...]


@dataclass(frozen=True, slots=True)
class NetworkUnloaded:
    network: int
    time_ns: int


Message = Item | Reading | DirectoryChanged | TimelineStarted | TimelineCommit | NetworkUnloaded


def event_count(message: Message) -> int:
    """How many events are lost with a message. 0 for those that are never dropped."""
    match message:
        case np.ndarray():
            return len(message)
        case Reading():
            return len(message.values)
        case TimelineCommit():
            return len(message.messages)
        case _:
            return 0


class Backlog:
    """A bounded queue.

    Any thread may add to it without waiting for the reader. Events that do not fit become a Loss.
    """

    def __init__(self, reason: str, limit: int = MAX_QUEUED_BYTES) -> None:
        self._reason, self._limit = reason, limit
        # Re-entrant, since a finaliser or a signal handler can put in the middle of a put.
        self._lock = threading.RLock()
        self._messages: list[Message] = []
        self._bytes = self._lost = 0

    def put(self, messages: Iterable[Message]) -> bool:
        """Add messages. Returns whether the queue is full enough to be drained early."""
        with self._lock:
            for message in messages:
                events = event_count(message)
                if events and self._bytes >= self._limit:
                    self._lost += events
                elif isinstance(message, np.ndarray):
                    if events:
                        self._messages.append(message)
                        self._bytes += _OBJECT_BYTES + message.nbytes
                else:
                    self._messages.append(message)
                    self._bytes += _OBJECT_BYTES * events
            return self._bytes > self._limit // 8

    def take(self) -> list[Message]:
        with self._lock:
            messages, lost = self._messages, self._lost
            self._messages, self._bytes, self._lost = [], 0, 0
        return [*messages, Loss(events=lost, reason=self._reason)] if lost else messages
