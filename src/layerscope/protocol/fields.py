"""Numbers and strings as the wire lays them out, and the one error that bad bytes raise."""

import struct
from collections.abc import Iterable
from typing import Any, Literal

from msgspec import Struct

from layerscope.errors import FormatError

ByteOrder = Literal["little", "big"]

PREFIXES: dict[ByteOrder, Literal["<", ">"]] = {"little": "<", "big": ">"}

_MOST_REREADS = 8


class ProtocolError(FormatError):
    """Bytes that are not Arm NN's protocol, or a value that it cannot carry."""

    def __init__(self, reason: str, offset: int | None = None) -> None:
        super().__init__(reason if offset is None else f"{reason}, at byte {offset}")
        self.reason = reason
        self.offset = offset
        """From the start of the stream. None for a value that could not be encoded."""


class Body(Struct, gc=False):
    """The bytes of one packet after its header, read with every bound checked."""

    data: bytes
    order: ByteOrder
    offset: int
    bytes_read: int = 0

    def error(self, reason: str, at: int) -> ProtocolError:
        return ProtocolError(reason, self.offset + min(at, len(self.data)))

    def numbers(self, layout: str, at: int) -> tuple[Any, ...]:
        layout = PREFIXES[self.order] + layout
        return struct.unpack(layout, self._take(at, struct.calcsize(layout)))

    def rows(self, layout: str, at: int) -> tuple[tuple[Any, ...], ...]:
        """Equal records from `at` to the end."""
        row = struct.Struct(PREFIXES[self.order] + layout)
        if spare := (len(self.data) - at) % row.size:
            raise self.error(f"The packet ends inside a {row.size}-byte item", len(self.data) - spare)
        return tuple(row.iter_unpack(self.data[at:]))

    def string(self, at: int, *, missing: int = 0) -> tuple[str, int]:
        """A counted string, and where it ends. Its last `missing` bytes may lie past the packet's end."""
        (count,) = self.numbers("I", at)
        end = at + 4 + padded(count)
        if not count or end > len(self.data) + missing:
            raise self.error(f"A string claims {count} bytes", at)
        return _text(self._take(at + 4, count - 1)), end

    def plain_text(self, at: int) -> str:
        end = self.data.find(0, at)
        if end < 0:
            raise self.error("A text has no end", at)
        return _text(self.data[at:end])

    def _take(self, at: int, size: int) -> bytes:
        if at + size > len(self.data):
            raise self.error("A field lies past the end of its packet", at)
        # Count the bytes read. Many pointers to one record could otherwise make a small packet very slow to
        # decode.
        self.bytes_read += size
        if self.bytes_read > _MOST_REREADS * len(self.data):
            raise self.error("The packet's records overlap", at)
        return self.data[at : at + size]


def padded(size: int) -> int:
    return size + 3 & ~3


def pack(order: ByteOrder, layout: str, *values: float) -> bytes:
    try:
        return struct.pack(PREFIXES[order] + layout, *values)
    except struct.error as error:
        raise ProtocolError(f"A number of {values[:8]} does not fit its field: {error}") from None


def pack_rows(order: ByteOrder, layout: str, rows: Iterable[tuple[int, ...]]) -> bytes:
    return b"".join(pack(order, layout, *row) for row in rows)


def pack_string(order: ByteOrder, text: str) -> bytes:
    if not text.isascii():
        raise ProtocolError(f"The protocol's strings are ASCII, and {text!r} is not")
    return pack(order, "I", len(text) + 1) + text.encode().ljust(padded(len(text) + 1), b"\0")


def halves(high: int, low: int = 0) -> int:
    """Two 16-bit fields in one word."""
    if not (0 <= high <= 0xFFFF and 0 <= low <= 0xFFFF):
        raise ProtocolError(f"{high} and {low} do not both fit in 16 bits")
    return high << 16 | low


def split(word: int) -> tuple[int, int]:
    return word >> 16, word & 0xFFFF


def _text(data: bytes) -> str:
    return data.decode(errors="backslashreplace")
