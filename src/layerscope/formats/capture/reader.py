"""Reads every whole block of a capture file, however it was cut or damaged."""

import zstandard

from layerscope.errors import FormatError
from layerscope.formats.capture import blocks
from layerscope.formats.source import MAX_UNPACKED_BYTES
from layerscope.records.capture_data import CaptureBuilder, CaptureData
from layerscope.records.definitions import Note, Track

FORMAT_NAME = "layerscope"
UNFINISHED = Note(
    text="The recording has no end: the program was killed, is still running, or could not write.",
    incomplete=True,
)

_HEADER = blocks.file_header()
_FRAME_MAGIC = b"\x28\xb5\x2f\xfd"
_LONGEST_FRAME_HEADER = 18
_FEED_BYTES = 1 << 14


def is_capture(head: bytes) -> bool:
    """Whether a file that starts with `head` is a capture, if only a cut or damaged one."""
    differences = sum(ours != theirs for ours, theirs in zip(blocks.SIGNATURE, head, strict=False))
    return bool(head) and differences <= (len(head) >= len(blocks.SIGNATURE))


def read_capture(data: bytes, name: str) -> CaptureData:
    builder = CaptureBuilder()
    damaged = not _header_is_sound(data[: len(_HEADER)], name)
    ended: dict[int, bool] = {}
    pids: dict[int, int] = {}
    decompressor = zstandard.ZstdDecompressor()
    offset, unpacked = len(_HEADER), 0
    while 0 <= offset < len(data):
        try:
            content, end = _read_frame(decompressor, memoryview(data), offset)
            header, items = blocks.decode_block(content)
        except (zstandard.ZstdError, ValueError):
            damaged = True
            offset = data.find(_FRAME_MAGIC, offset + 1)
            continue
        offset, unpacked = end, unpacked + len(content)
        if unpacked > MAX_UNPACKED_BYTES:
            raise FormatError(
                f"{name} unpacks to more than the limit of {MAX_UNPACKED_BYTES >> 30} GiB. "
                f"Record a shorter stretch, or read the start of it: head -c {offset // 2} FILE > part.lsc"
            )
        ended[header.writer] = header.kind == blocks.END
        for item in items:
            builder.add(item, header.writer)
            if isinstance(item, Track) and item.pid:
                pids[header.writer] = item.pid
    if damaged:
        text = "Part of the file is damaged or cut off. Every whole block was read."
        builder.add(Note(text=text, incomplete=True))
    elif not ended or not all(ended.values()):
        builder.add(UNFINISHED)
        unfinished = sorted({pid for writer, pid in pids.items() if not ended[writer]})
        if unfinished and len(set(pids.values())) > 1:
            text = f"Processes that did not finish: {', '.join(map(str, unfinished))}."
            builder.add(Note(text=text, incomplete=True, unfinished_pids=tuple(unfinished)))
    return builder.build(FORMAT_NAME)


def _header_is_sound(header: bytes, name: str) -> bool:
    if len(header) < len(_HEADER):
        return False
    major, minor = blocks.VERSION.unpack_from(header, len(blocks.SIGNATURE))
    if header != blocks.file_header(major, minor):
        return False
    if major > blocks.MAJOR_VERSION:
        raise FormatError(
            f"{name} has capture format {major}.{minor}, and this layerscope reads up to "
            f"{blocks.MAJOR_VERSION}.x. Upgrade layerscope to open it."
        )
    return True


def _read_frame(decompressor: zstandard.ZstdDecompressor, data: memoryview, offset: int) -> tuple[bytes, int]:
    """The content of the frame at `offset`, and the offset of its end."""
    frame = zstandard.get_frame_parameters(data[offset : offset + _LONGEST_FRAME_HEADER])
    if not frame.has_checksum or not 0 < frame.content_size <= blocks.MAX_BLOCK_BYTES:
        raise ValueError("not a block")
    stream, content = decompressor.decompressobj(), bytearray()
    while not stream.eof:
        piece = data[offset : offset + _FEED_BYTES]
        if not piece or len(content) > frame.content_size:
            raise ValueError("the frame does not end")
        content += stream.decompress(piece)
        offset += len(piece)
    return bytes(content), offset - len(stream.unused_data)
