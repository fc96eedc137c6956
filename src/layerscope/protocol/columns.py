"""Encodes and decodes timeline messages in bulk, as NumPy columns.

One object per message would be too slow.
"""

import struct
from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np
from msgspec.structs import astuple
from numpy.lib.stride_tricks import sliding_window_view
from numpy.typing import NDArray

from layerscope.protocol.fields import PREFIXES, Body, ByteOrder, ProtocolError
from layerscope.protocol.messages import Event, EventClass, Label, Message, Relationship
from layerscope.protocol.packets import ARMNN_PACKET_BYTES, Header
from layerscope.protocol.stream import HEADER_BYTES
from layerscope.protocol.timeline import (
    LABEL_WORDS,
    LAYOUTS,
    MESSAGES,
    decode_message,
    encode_message,
    find_messages,
    message_words,
)

Rows = NDArray[Any]


class Columns(NamedTuple):
    """The messages of some timeline packets.

    Entity declarations are left out, since they carry no information.
    """

    names: list[Label | EventClass]
    """Without repeats."""
    relationships: Rows
    events: Rows
    errors: list[ProtocolError]


class Runs(NamedTuple):
    """Many repeats of one short sequence of messages. Each repeat (a run) stays within one packet."""

    words: Rows
    """A row of little-endian words for each run."""
    places: Rows
    """Each run's place among all the runs that are sent together."""


def row_type(kind: type[Message], order: ByteOrder = "little", thread_bytes: int = 4) -> np.dtype[Any]:
    fields = zip(("id", *kind.__struct_fields__), "I" + LAYOUTS[thread_bytes][kind], strict=True)
    return np.dtype([(name, f"{PREFIXES[order]}u{struct.calcsize('<' + code)}") for name, code in fields])


def decode_columns(bodies: Sequence[Body], thread_bytes: int) -> Columns:
    """Decode packets of one byte order. A corrupt packet gives the messages before the error."""
    order, pieces = bodies[0].order, [body.data[: len(body.data) & ~3] for body in bodies]
    data = b"".join(pieces)
    words = np.frombuffer(data, PREFIXES[order] + "u4")
    bounds = np.cumsum([0, *map(len, pieces)]) // 4
    starts, ends = _find_messages(words, bounds, thread_bytes)
    words_read = np.diff(np.append(0, np.cumsum(ends - starts))[np.searchsorted(starts, bounds)])
    spoilt = 4 * words_read != [len(body.data) for body in bodies]
    errors = [
        error
        for index in np.flatnonzero(spoilt).tolist()
        if (error := find_messages(bodies[index], thread_bytes)[1])
    ]
    ids = words[starts]

    def rows(kind: type[Message]) -> Rows:
        dtype, chosen = row_type(kind, order, thread_bytes), starts[ids == MESSAGES.index(kind)]
        if not len(chosen):
            return np.empty(0, row_type(kind, "little", 8))
        gathered: Rows = sliding_window_view(words, dtype.itemsize // 4)[chosen].view(dtype).ravel()
        return gathered.astype(row_type(kind, "little", 8), copy=False)

    naming = np.flatnonzero((ids == MESSAGES.index(Label)) | (ids == MESSAGES.index(EventClass)))
    # A backend's label comes again with each workload.
    spans = zip((4 * starts[naming]).tolist(), (4 * ends[naming]).tolist(), strict=True)
    distinct = {data[start:end]: None for start, end in spans}
    names: list[Any] = [decode_message(Body(each, order, 0), 0, thread_bytes) for each in distinct]
    return Columns(names, rows(Relationship), rows(Event), errors)


def _find_messages(words: Rows, bounds: Rows, thread_bytes: int) -> tuple[Rows, Rows]:
    """Find the first and last word of each whole message. Each step advances all packets by one message."""
    sizes = np.array([*message_words(thread_bytes), len(words) + 1])
    lengths = np.zeros(len(words), np.int32)
    at, limit = bounds[:-1], bounds[1:]
    while len(at := at[(going := at < limit)]):
        limit, size = limit[going], sizes.take(words[at], mode="clip")
        if len(labels := np.flatnonzero(size == 0)):
            count = words.take(at[labels] + 3, mode="clip").astype(np.int64)
            size[labels] = np.where(count, LABEL_WORDS + (count + 3) // 4, sizes[-1])
        lengths[at] = size * (at + size <= limit)
        at = at + size
    starts = np.flatnonzero(lengths != 0)
    return starts, starts + lengths[starts]


def encode_runs(messages: Sequence[Message], places: Rows) -> Runs:
    """Encode messages whose numbers may be arrays, with an element for each of `places`."""
    parts = [encode_message(each) if isinstance(each, Label) else row_type(type(each)) for each in messages]
    dtype = np.dtype([("", f"V{len(part)}" if isinstance(part, bytes) else part) for part in parts])
    rows = np.empty(len(places), dtype)
    for name, message, part in zip(dtype.names or (), messages, parts, strict=True):
        if isinstance(part, bytes):
            rows[name] = part
            continue
        values = (MESSAGES.index(type(message)), *astuple(message))
        for field, value in zip(part.names or (), values, strict=True):
            rows[name][field] = value
    return Runs(rows.view("<u4").reshape(len(places), dtype.itemsize // 4), places)


def pack_runs(groups: Sequence[Runs], opens_packet: Rows) -> bytes:
    """Timeline packets no larger than Arm NN's. `opens_packet` marks the places that must start one."""
    sizes = np.zeros(len(opens_packet), np.int64)
    for runs in groups:
        sizes[runs.places] = runs.words.shape[1]
    header_words = HEADER_BYTES // 4
    before = np.cumsum(sizes) - sizes
    since_opening = before - np.maximum.accumulate(np.where(opens_packet, before, 0))
    # Leave enough space that any run which starts within `room` ends inside the packet.
    room = ARMNN_PACKET_BYTES // 4 - header_words - sizes.max() + 1
    opens = opens_packet | (np.diff(since_opening // room, prepend=-1) != 0)
    at = before + header_words * np.cumsum(opens)
    words = np.empty(at[-1] + sizes[-1], "<u4")
    headers = at[opens] - header_words
    words[headers] = Header.TIMELINE
    words[headers + 1] = 4 * np.diff(headers, append=len(words)) - HEADER_BYTES
    for runs in groups:
        if len(runs.places):
            sliding_window_view(words, runs.words.shape[1], writeable=True)[at[runs.places]] = runs.words
    return words.tobytes()
