"""Appends blocks to a capture file."""

import errno
import itertools
from collections.abc import Iterable
from os import fstat, urandom, write
from pathlib import Path
from typing import Any

import numpy as np
import zstandard

from layerscope.formats.capture import blocks
from layerscope.formats.descriptor import Descriptor
from layerscope.platforms.files import open_to_append
from layerscope.records.capture_data import CaptureData, Item
from layerscope.records.definitions import Loss


class CaptureWriter:
    """Each block is one unbuffered append: it survives a kill, and processes can share the file."""

    def __init__(self, path: Path, *, join: bool = False) -> None:
        """Start the file afresh or, with `join`, add to one that another writer started."""
        self._path = path.absolute()
        self._file = Descriptor(open_to_append(path, afresh=not join))
        self._status = fstat(self._file.fileno())
        self._writer = int.from_bytes(urandom(4))
        self._compress = zstandard.ZstdCompressor(level=1, write_checksum=True).compress
        self.events = 0
        """The rows in whole blocks so far, and the events that its Loss records count."""
        try:
            if not join:
                # Write a first block now, so that a file truncated before this writer's end is reported as
                # incomplete.
                self._append(
                    blocks.file_header() + self._compress(blocks.encode_definitions(self._writer, []))
                )
        except OSError:
            self.abandon()
            raise

    def write(self, items: Iterable[Item]) -> None:
        for is_table, group in itertools.groupby(items, lambda item: isinstance(item, np.ndarray)):
            run: list[Any] = list(group)
            if not is_table:
                self._append(self._compress(blocks.encode_definitions(self._writer, run)))
                self.events += sum(each.events for each in run if isinstance(each, Loss))
                continue
            for table in run:
                for first in range(0, len(table), blocks.MAX_BLOCK_ROWS):
                    rows = table[first : first + blocks.MAX_BLOCK_ROWS]
                    self._append(self._compress(blocks.encode_table(self._writer, rows)))
                    self.events += len(rows)

    def close(self) -> None:
        """Mark this writer's part as whole."""
        try:
            self._append(self._compress(blocks.encode_end(self._writer)))
        finally:
            self.abandon()

    def abandon(self) -> None:
        """Let go of the file without marking an end, as a forked child must."""
        self._file.close()

    def _append(self, data: bytes) -> None:
        try:
            number = self._file.fileno()
        except OSError:  # The program has closed it.
            number = self._reopen()
        # After a short write, the next one raises the reason.
        while data:
            data = data[write(number, data) :]

    def _reopen(self) -> int:
        self._file.close()
        self._file = Descriptor(open_to_append(self._path))
        status = fstat(number := self._file.fileno())
        if (status.st_dev, status.st_ino) != (self._status.st_dev, self._status.st_ino):
            self._file.close()
            raise OSError(errno.ESTALE, "Another file has taken its place")
        return number


def write_capture(capture: CaptureData, path: Path) -> None:
    writer = CaptureWriter(path)
    writer.write(capture.items())
    writer.close()
