"""Reads the file that one process shares with us. shim/messages.h describes the same layouts."""

import mmap
import os
import struct
from collections.abc import Iterator
from enum import IntEnum
from pathlib import Path
from typing import NamedTuple

import numpy as np

from layerscope.platforms.clock import monotonic_ns
from layerscope.platforms.processes import is_alive
from layerscope.records.tables import Table

RUN = np.dtype(
    [
        *[("start", "i8"), ("end", "i8"), ("number", "i8"), ("shape", "u8"), ("size", "i8")],
        *[("model", "u4"), ("thread", "u4"), ("profiled", "u8")],
    ]
)
STEP = np.dtype(
    [("run", RUN), ("threads", "i4"), ("batch_threads", "i4"), ("asynchronous", "i4"), ("warmup", "i4")]
)
SEQUENCE = np.dtype([("id", "i4"), ("tokens", "i4"), ("outputs", "i4"), ("length", "i4")])
USAGE = np.dtype([("time", "i8"), ("totals", "i8", 5)])
EVENT = np.dtype([("what", "u8"), ("time", "i8")])
GRAPH_TENSOR = np.dtype(
    [
        *[("address", "u8"), ("sources", "u8", 10), ("dimensions", "i8", 4), ("row_bytes", "u8")],
        *[("name", "S64"), ("op", "S24"), ("type", "S16"), ("backend", "S24")],
    ]
)

_HEADER_BYTES, _RUN_RING_BYTES, _MESSAGE_RING_BYTES = 4096, 8 << 20, 8 << 20
_RUN_RING, _MESSAGE_RING, _LAST_READ = 0, 3, 6
"""Positions among the header's words. A ring has three: bytes written, bytes read and records dropped."""
_MESSAGE_HEADER = struct.Struct("3I")


class MessageKind(IntEnum):
    MODEL = 1
    PROBLEM = 2
    SHAPE = 3
    ORT_PROFILE = 4
    GGML_GRAPH = 5
    GGML_EVENTS = 6
    LLAMA_STEP = 7
    RELEASED = 8
    USAGE = 9


class Message(NamedTuple):
    kind: MessageKind
    model: int
    body: bytes

    def fields(self) -> dict[str, str]:
        """For the kinds that hold keys and values. Of two with one key, the later one counts."""
        texts = os.fsdecode(self.body).split("\0")
        return dict(zip(texts[0::2], texts[1::2], strict=False))


class Delivery(NamedTuple):
    messages: list[Message]
    runs: Table
    """The messages that these refer to are in this delivery or an earlier one."""
    dropped: int


class Channel:
    def __init__(self, path: Path) -> None:
        self.pid = int(path.name.split("-")[1])
        self._file = path.open("r+b", buffering=0)
        # Unlink the file now, so that its space is freed however either process ends.
        path.unlink()
        # Through this view, each of the header's words is read and written whole.
        self._words = memoryview(mmap.mmap(self._file.fileno(), _HEADER_BYTES)).cast("Q")
        self._dropped = 0

    def take(self) -> Delivery:
        runs, dropped_runs = self._take(_RUN_RING, _HEADER_BYTES, _RUN_RING_BYTES)
        messages, dropped = self._take(_MESSAGE_RING, _HEADER_BYTES + _RUN_RING_BYTES, _MESSAGE_RING_BYTES)
        self._words[_LAST_READ] = monotonic_ns()
        before, self._dropped = self._dropped, dropped_runs + dropped
        return Delivery(list(_split(messages)), np.frombuffer(runs, RUN), self._dropped - before)

    def has_ended(self) -> bool:
        """Whether the process has ended, judged by its id and its file lock.

        Neither is enough alone: a container's process ids are not valid here, and NFS can drop the lock.
        """
        import fcntl

        try:
            fcntl.flock(self._file, fcntl.LOCK_EX | fcntl.LOCK_NB)
        except OSError:
            return False
        return not is_alive(self.pid)

    def close(self) -> None:
        """Tell the process to stop profiling, in case it outlives the profile."""
        self._words[_LAST_READ] = 0
        self._words.release()
        self._file.close()

    def _take(self, ring: int, start: int, capacity: int) -> tuple[bytes, int]:
        written, read, dropped = (self._words[ring + at] for at in range(3))
        if written == read:
            return b"", dropped
        # Python has no memory barrier. A system call takes a lock or two, which keeps these reads in order.
        at, size, file = read % capacity, written - read, self._file.fileno()
        data = os.pread(file, min(size, capacity - at), start + at)
        data += os.pread(file, size - len(data), start)
        self._words[ring + 1] = written
        return data, dropped


def _split(data: bytes) -> Iterator[Message]:
    at = 0
    while at < len(data):
        kind, model, size = _MESSAGE_HEADER.unpack_from(data, at)
        at += _MESSAGE_HEADER.size + size
        yield Message(MessageKind(kind), model, data[at - size : at])
