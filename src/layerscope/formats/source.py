"""A file that a user asks us to read, unpacked and turned into text however it was saved."""

import gzip
import io
import json
import re
import zlib
from collections.abc import Iterator
from functools import cached_property
from pathlib import Path
from typing import Any, BinaryIO, TextIO, cast

from layerscope.errors import FormatError

HEAD_BYTES = 1 << 16
MAX_UNPACKED_BYTES = 16 << 30
MAX_TEXT_BYTES = 1 << 30
"""For the formats that are read whole. Traces are streamed, and have the limit above."""

_GZIP_MAGIC = b"\x1f\x8b"
_COLOUR = re.compile(r"\x1b\[[\d;]*+m")
_CHUNK_CHARS = 1 << 20
_LONGEST_PREAMBLE = 64 << 20
_ENOUGH_TO_PROJECT = 32 << 20


class Source:
    def __init__(self, path: Path, name: str | None = None) -> None:
        self.path = path
        self.name = name or str(path)
        """What messages call it."""
        self.damaged = False
        """Its gzip stream broke off or failed its checksum. Known once it has been read to the end."""

    @property
    def stem(self) -> str:
        """A name for a network that the file leaves unnamed."""
        return Path(Path(self.name).name.removesuffix(".gz")).stem

    def open(self, limit: int = MAX_UNPACKED_BYTES) -> BinaryIO:
        """The unpacked bytes. A gzip stream that is cut short just ends."""
        stream = self.path.open("rb")
        size = self.path.stat().st_size
        if stream.peek(2).startswith(_GZIP_MAGIC):
            return cast(BinaryIO, io.BufferedReader(_Unpacker(self, stream, size, limit), HEAD_BYTES))
        if size > limit:
            stream.close()
            raise self.too_large(limit)
        return stream

    @cached_property
    def head(self) -> bytes:
        """The first unpacked bytes, for recognising a binary format."""
        with self.open() as stream:
            return stream.read(HEAD_BYTES)

    def read(self) -> bytes:
        with self.open() as stream:
            return stream.read()

    def open_text(self, limit: int = MAX_UNPACKED_BYTES) -> TextIO:
        """Lines end in \\n, and bytes that are not text become U+FFFD."""
        return io.TextIOWrapper(self.open(limit), json.detect_encoding(self.head), errors="replace")

    @cached_property
    def text_head(self) -> str:
        """The text by which to recognise a format: the start, until `look_further` moves it on."""
        with self.open_text() as stream:
            return _plain(stream.read(HEAD_BYTES))

    def mentions(self, word: str) -> bool:
        """Whether `text_head` has it, in any case: far quicker than a pattern at ruling a format out."""
        return word in self.text_head.lower()

    def look_further(self) -> Iterator[None]:
        """Move `text_head` through the file, for a profile that follows a long log."""
        with self.open_text() as stream:
            self.text_head = ""
            for _ in range(_LONGEST_PREAMBLE // _CHUNK_CHARS):
                if not (more := stream.read(_CHUNK_CHARS)):
                    return
                self.text_head = self.text_head[-HEAD_BYTES:] + _plain(more)
                yield

    def text(self) -> str:
        with self.open_text(MAX_TEXT_BYTES) as stream:
            return _plain("".join(iter(lambda: stream.read(_CHUNK_CHARS), "")))

    def too_large(self, limit: int) -> FormatError:
        return FormatError(
            f"{self.name} holds more than the limit of {limit / (1 << 30):g} GiB, unpacked. "
            "Profile fewer runs, or report on the start of the file: one that is cut short can be read."
        )


def _plain(text: str) -> str:
    """Without a terminal's colours, or the no-break spaces of a table that was copied from a web page."""
    return _COLOUR.sub("", text).replace("\xa0", " ")


class _Unpacker(io.RawIOBase):
    def __init__(self, source: Source, packed: BinaryIO, size: int, limit: int) -> None:
        self._source, self._packed, self._size, self._limit = source, packed, size, limit
        self._gzip = gzip.GzipFile(fileobj=packed)
        self._unpacked = 0
        self._broken = False

    def readable(self) -> bool:
        return True

    def readinto(self, buffer: Any) -> int:
        try:
            data = b"" if self._broken else self._gzip.read1(len(buffer))
        except (EOFError, zlib.error, gzip.BadGzipFile):
            data, self._broken, self._source.damaged = b"", True, True
        self._unpacked += len(data)
        # gzip stores its size modulo 4 GiB only. The ratio so far tells it without unpacking the rest.
        projected = self._unpacked * self._size / max(self._packed.tell(), 1)
        if self._unpacked > self._limit or (
            self._unpacked > _ENOUGH_TO_PROJECT and projected > 1.1 * self._limit
        ):
            raise self._source.too_large(self._limit)
        buffer[: len(data)] = data
        return len(data)

    def close(self) -> None:
        self._gzip.close()
        self._packed.close()
        super().close()
