"""An ONNX model's bytes without its weights, found by skipping over them.

Parsing a whole model takes twice its size in memory, which is more than the engine needs to run it.
"""

import io
from typing import BinaryIO

_VARINT, _LENGTH_DELIMITED = 0, 2
_FIXED_SIZES = {1: 8, 5: 4}

# ModelProto.graph, GraphProto.initializer and TensorProto.raw_data, in onnx.proto.
_WEIGHTS = (7, 5, 9)


def without_weights(stream: BinaryIO) -> bytes:
    """Raises ValueError if it is not a protocol buffer."""
    size = stream.seek(0, io.SEEK_END)
    stream.seek(0)
    return _without(stream, size, _WEIGHTS)


def _without(stream: BinaryIO, end: int, path: tuple[int, ...]) -> bytes:
    """The message up to `end`, less the field that `path` leads to."""
    kept = bytearray()
    while stream.tell() < end:
        field, kind = divmod(key := _read_varint(stream), 8)
        if not field:  # A file of zeros would otherwise be read to its end, byte by byte.
            raise ValueError("Not a protocol buffer.")
        if kind == _VARINT:
            kept += _varint(key) + _varint(_read_varint(stream))
        elif kind in _FIXED_SIZES:
            kept += _varint(key) + stream.read(_FIXED_SIZES[kind])
        elif kind != _LENGTH_DELIMITED or (size := _read_varint(stream)) > end - stream.tell():
            raise ValueError("Not a protocol buffer.")
        elif (field,) == path:
            stream.seek(size, io.SEEK_CUR)
        else:
            content = (
                _without(stream, stream.tell() + size, path[1:]) if field == path[0] else stream.read(size)
            )
            kept += _varint(key) + _varint(len(content)) + content
    return bytes(kept)


def _read_varint(stream: BinaryIO) -> int:
    value = 0
    for shift in range(0, 70, 7):
        (byte,) = stream.read(1)  # At the end of the stream, this is a ValueError too.
        value |= (byte & 0x7F) << shift
        if byte < 0x80:
            return value
    raise ValueError("Not a protocol buffer.")


def _varint(value: int) -> bytes:
    return bytes([value]) if value < 0x80 else bytes([value & 0x7F | 0x80]) + _varint(value >> 7)
