"""A stream of bytes, in any chunking, to packets and back."""

import struct
from collections.abc import Iterator

from msgspec import Struct

from layerscope.protocol import packets, timeline
from layerscope.protocol.directory import decode_directory, encode_directory
from layerscope.protocol.fields import PREFIXES, Body, ByteOrder, ProtocolError, pack, pack_rows
from layerscope.protocol.metadata import MAGIC, decode_metadata, encode_metadata
from layerscope.protocol.packets import Header, Packet

MAX_PACKET_BYTES = (1 << 24) - 1
"""The longest body that is read or written: a timeline packet's length has 24 bits."""

HEADER_BYTES = 8

_OPENING_BYTES = 12
_HEADERS = {order: struct.Struct(prefix + "II") for order, prefix in PREFIXES.items()}
_COMMANDS: dict[int, type[Packet]] = {
    Header.ACKNOWLEDGEMENT: packets.Acknowledgement,
    Header.REQUEST_DIRECTORY: packets.RequestDirectory,
    Header.ACTIVATE_TIMELINE: packets.ActivateTimeline,
    Header.DEACTIVATE_TIMELINE: packets.DeactivateTimeline,
}
_COMMAND_HEADERS = {kind: header for header, kind in _COMMANDS.items()}


class Frame(Struct, frozen=True, gc=False):
    header: int
    body: Body


def opening_order(head: bytes | bytearray) -> ByteOrder | None:
    """The byte order of an app's stream that starts with `head`, or None if it is no such stream."""
    if head[:4] != bytes(4):
        return None
    return next((order for order in PREFIXES if head[8:12] == MAGIC.to_bytes(4, order)), None)


class Decoder:
    """Decodes one direction of one connection.

    An app's metadata sets `byte_order`, and its timeline directory sets `thread_bytes`. A host's stream
    announces neither, so give the app's order to read it.
    """

    def __init__(self, byte_order: ByteOrder = "little", *, max_packet_bytes: int = MAX_PACKET_BYTES) -> None:
        self.byte_order = byte_order
        self.thread_bytes = 4
        self._limit = max_packet_bytes
        self._buffer = bytearray()
        self._offset = 0

    def feed(self, data: bytes) -> Iterator[Packet]:
        """Take bytes, and iterate over the packets that are now whole.

        After the error for a bad body, feeding again carries on with the next packet.
        """
        return map(self._decode, self._frames(data))

    def finish(self) -> None:
        """The stream has ended. Raises if that was inside a packet."""
        if self._buffer:
            raise ProtocolError("The stream ends inside a packet", self._offset)

    def _frames(self, data: bytes) -> Iterator[Frame]:
        self._buffer += data
        return iter(self._next_frame, None)

    def _decode(self, frame: Frame) -> Packet:
        packet = _decode_body(frame.header, frame.body, self.thread_bytes)
        if isinstance(packet, packets.TimelineDirectory):
            self.thread_bytes = packet.thread_bytes
        return packet

    def _next_frame(self) -> Frame | None:
        buffer = self._buffer
        if len(buffer) < HEADER_BYTES:
            return None
        if self._offset == 0 and buffer[:4] == bytes(4):
            if len(buffer) < _OPENING_BYTES:
                return None
            if not (order := opening_order(buffer)):
                raise ProtocolError("The metadata lacks the magic number", HEADER_BYTES)
            self.byte_order = order
        header, length = _HEADERS[self.byte_order].unpack_from(buffer)
        if length > self._limit:
            reason = f"A packet claims {length:,} bytes, over the limit of {self._limit:,}"
            raise ProtocolError(reason, self._offset + 4)
        end = HEADER_BYTES + length
        if len(buffer) < end:
            return None
        body = Body(bytes(buffer[HEADER_BYTES:end]), self.byte_order, self._offset + HEADER_BYTES)
        del buffer[:end]
        self._offset += end
        return Frame(header, body)


class FrameDecoder(Decoder):
    """Splits a stream into packets and decodes them in separate steps, so that timelines can be decoded in
    bulk.
    """

    def frames(self, data: bytes) -> Iterator[Frame]:
        """Leaves the bodies as bytes. After an error here, no more can be read."""
        return self._frames(data)

    def decode(self, frame: Frame) -> Packet:
        return self._decode(frame)


class Encoder:
    """Encodes one direction of one connection. A timeline directory sets `thread_bytes`."""

    def __init__(self, byte_order: ByteOrder = "little") -> None:
        self.byte_order = byte_order
        self.thread_bytes = 4

    def encode(self, packet: Packet) -> bytes:
        header, body = _encode_body(packet, self.byte_order, self.thread_bytes)
        if isinstance(packet, packets.TimelineDirectory):
            self.thread_bytes = packet.thread_bytes
        return framed(header, body, self.byte_order)


def framed(header: int, body: bytes, order: ByteOrder = "little") -> bytes:
    if len(body) > MAX_PACKET_BYTES:
        raise ProtocolError(f"A packet of {len(body):,} bytes is over the limit of {MAX_PACKET_BYTES:,}")
    return pack(order, "II", header, len(body)) + body


def _decode_body(header: int, body: Body, thread_bytes: int) -> Packet:
    match header:
        case Header.TIMELINE:
            return timeline.decode_timeline(body, thread_bytes)
        case Header.PERIODIC_CAPTURE:
            return packets.PeriodicCapture(body.numbers("Q", 0)[0], body.rows("HI", 8))
        case Header.BEFORE_JOB_CAPTURE | Header.AFTER_JOB_CAPTURE:
            time, job = body.numbers("QQ", 0)
            return packets.PerJobCapture(time, job, body.rows("HI", 16), header == Header.AFTER_JOB_CAPTURE)
        case Header.METADATA:
            return decode_metadata(body)
        case Header.DIRECTORY:
            return decode_directory(body)
        case Header.TIMELINE_DIRECTORY:
            return timeline.decode_timeline_directory(body)
        case Header.PERIODIC_SELECTION:
            return packets.PeriodicSelection(*_decode_selection(body, "I"))
        case Header.PER_JOB_SELECTION:
            return packets.PerJobSelection(*_decode_selection(body, "Q"))
    if header not in _COMMANDS:
        return packets.UnknownPacket(header, body.data)
    if body.data:
        raise body.error(f"The command {header:#010x} has a body", 0)
    return _COMMANDS[header]()  # type: ignore[call-arg]


def _encode_body(packet: Packet, order: ByteOrder, thread_bytes: int) -> tuple[int, bytes]:
    match packet:
        case packets.Timeline(messages):
            return Header.TIMELINE, b"".join(
                timeline.encode_message(m, order, thread_bytes) for m in messages
            )
        case packets.PeriodicCapture(time, values):
            return Header.PERIODIC_CAPTURE, pack(order, "Q", time) + pack_rows(order, "HI", values)
        case packets.PerJobCapture(time, job, values, after_job):
            header = Header.AFTER_JOB_CAPTURE if after_job else Header.BEFORE_JOB_CAPTURE
            return header, pack(order, "QQ", time, job) + pack_rows(order, "HI", values)
        case packets.Metadata():
            return Header.METADATA, encode_metadata(packet, order)
        case packets.Directory():
            return Header.DIRECTORY, encode_directory(packet, order)
        case packets.TimelineDirectory():
            return Header.TIMELINE_DIRECTORY, timeline.encode_timeline_directory(packet, order)
        case packets.PeriodicSelection(period, uids):
            return Header.PERIODIC_SELECTION, _encode_selection(order, "I", period, uids)
        case packets.PerJobSelection(job, uids):
            return Header.PER_JOB_SELECTION, _encode_selection(order, "Q", job, uids)
        case packets.UnknownPacket():
            return packet.header, packet.body
    return _COMMAND_HEADERS[type(packet)], b""


def _decode_selection(body: Body, lead: str) -> tuple[int | None, tuple[int, ...]]:
    if not body.data:
        return None, ()
    return body.numbers(lead, 0)[0], tuple(uid for (uid,) in body.rows("H", struct.calcsize("<" + lead)))


def _encode_selection(order: ByteOrder, layout: str, lead: int | None, uids: tuple[int, ...]) -> bytes:
    if lead is not None:
        return pack(order, f"{layout}{len(uids)}H", lead, *uids)
    if uids:
        raise ProtocolError("A selection that lists uids needs its period or object id")
    return b""
