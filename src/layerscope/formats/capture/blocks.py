"""The bytes of the file header and of one block's content."""

import struct
import zlib
from collections.abc import Sequence
from functools import cache
from json import dumps, loads
from typing import Any, get_args

import msgspec
import numpy as np

from layerscope.records.capture_data import Item
from layerscope.records.definitions import Definition
from layerscope.records.tables import TABLES, Table, kind_of, make_table

MAJOR_VERSION, MINOR_VERSION = 1, 1
MAX_BLOCK_BYTES = 256 << 20
MAX_BLOCK_ROWS = 1 << 20

# The header is a zstd skippable frame, so the whole file is an ordinary zstd stream.
SIGNATURE = struct.pack("<II", 0x184D2A5C, 18) + b"layerscope"
VERSION = struct.Struct("<HH")
_LENGTH = struct.Struct("<I")

DEFINITIONS, END = "definitions", "end"
_TIME_COLUMNS = ("start", "time")
_KNOWN_DEFINITIONS = {kind.__struct_config__.tag for kind in get_args(Definition)}


class BlockHeader(msgspec.Struct, omit_defaults=True):
    kind: str
    writer: int
    rows: int = 0
    columns: list[tuple[str, str]] = []


class _Tagged(msgspec.Struct):
    type: str


_decode_definition = msgspec.msgpack.Decoder(Definition).decode


def file_header(major: int = MAJOR_VERSION, minor: int = MINOR_VERSION) -> bytes:
    checked = SIGNATURE + VERSION.pack(major, minor)
    return checked + _LENGTH.pack(zlib.crc32(checked))


def encode_definitions(writer: int, definitions: Sequence[Definition]) -> bytes:
    # A name that comes from a file name need not be valid Unicode, which MessagePack requires.
    text = dumps(msgspec.to_builtins(definitions), ensure_ascii=False).encode(errors="replace")
    return _join(BlockHeader(DEFINITIONS, writer), msgspec.msgpack.encode(loads(text)))


def encode_table(writer: int, table: Table) -> bytes:
    header = BlockHeader(kind_of(table), writer, len(table), _columns(table.dtype))
    return _join(header, _pack_columns(table))


def encode_end(writer: int) -> bytes:
    return _join(BlockHeader(END, writer))


def decode_block(content: bytes) -> tuple[BlockHeader, list[Item]]:
    """Raises ValueError for bad content. Kinds and columns from a later version are skipped."""
    view = memoryview(content)
    body_at = _LENGTH.size + int.from_bytes(view[: _LENGTH.size], "little")
    try:
        header = msgspec.msgpack.decode(view[_LENGTH.size : body_at], type=BlockHeader)
        if header.kind == DEFINITIONS:
            return header, _decode_definitions(view[body_at:])
        return header, [_decode_table(header, view[body_at:])] if header.kind in TABLES else []
    except (msgspec.DecodeError, TypeError) as error:
        raise ValueError(str(error)) from error


@cache
def _columns(dtype: np.dtype[np.void]) -> list[tuple[str, str]]:
    return [(name, dtype[name].str) for name in dtype.names or ()]


def _join(header: BlockHeader, *body: bytes | memoryview) -> bytes:
    packed = msgspec.msgpack.encode(header)
    return b"".join([_LENGTH.pack(len(packed)), packed, *body])


def _decode_definitions(body: memoryview) -> list[Item]:
    return [
        _decode_definition(raw)
        for raw in msgspec.msgpack.decode(body, type=list[msgspec.Raw])
        if msgspec.msgpack.decode(raw, type=_Tagged).type in _KNOWN_DEFINITIONS
    ]


def _decode_table(header: BlockHeader, body: memoryview) -> Table:
    dtype, columns, offset = TABLES[header.kind], {}, 0
    for name, spelling in header.columns:
        stored = np.dtype(spelling)
        size = stored.itemsize * header.rows
        if name in (dtype.names or ()):
            columns[name] = _unpack_column(name, stored, header.rows, body[offset : offset + size])
        offset += size
    return make_table(dtype, **columns)


def _pack_columns(table: Table) -> memoryview:
    """Encode times as zigzag deltas and group the bytes by significance. Both improve compression.

    It makes few NumPy calls, because after each one a busy program may hold the GIL for 5 ms.
    """
    planes = _byte_planes(table).copy()
    for name, (_, offset, *_) in (table.dtype.fields or {}).items():
        if name in _TIME_COLUMNS:
            times, steps = table[name], np.empty(len(table), np.int64)
            steps[:1] = times[:1]
            np.subtract(times[1:], times[:-1], out=steps[1:])
            planes[offset : offset + steps.itemsize] = _byte_planes((steps << 1) ^ (steps >> 63))
    return memoryview(planes.ravel())


def _byte_planes(values: Any) -> Any:
    return np.ascontiguousarray(values).view(np.uint8).reshape(len(values), values.itemsize).T


def _unpack_column(name: str, dtype: np.dtype[Any], rows: int, packed: memoryview) -> Any:
    planes = np.frombuffer(packed, np.uint8).reshape(dtype.itemsize, rows)
    values = np.zeros(rows, dtype)
    for weight in np.flatnonzero(planes.any(axis=1)):  # Most are all zeros.
        _byte_planes(values)[weight] = planes[weight]
    if name in _TIME_COLUMNS:
        return np.cumsum((values.view("<u8") >> 1).view("<i8") ^ -(values & 1))
    return values
