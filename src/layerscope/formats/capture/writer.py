"""Appends blocks to a capture file."""

import itertools
import os
import secrets
from collections.abc import Iterable
from pathlib import Path
from typing import Any

import numpy as np
import zstandard

from layerscope.formats.capture import blocks
from layerscope.formats.descriptor import Descriptor
from layerscope.records.capture_data import CaptureData, Item
from layerscope.records.definitions import Loss

_APPEND = os.O_WRONLY | os.O_APPEND


class CaptureWriter:
    """Each block is one unbuffered append: it survives a kill, and processes can share the file."""

    def __init__(self, path: Path, *, join: bool = False) -> None:
        """Start the file afresh or, with `join`, add to one that another writer started."""
        self._path = path.absolute()
        self._file = Descriptor(os.open(path, _APPEND | (0 if join else os.O_CREAT | os.O_TRUNC), 0o666))
        self._writer = secrets.randbits(32)
        self._compress = zstandard.ZstdCompressor(level=1, write_checksum=True).compress
        self.events = 0
        """The rows in whole blocks so far, and the events that its Loss records count."""
        try:
            if not join:
                self._append(blocks.file_header())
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
            self._file.close()
            self._file = Descriptor(number := os.open(self._path, _APPEND))
        # After a short write, the next one raises the reason.
        while data:
            data = data[os.write(number, data) :]


def write_capture(capture: CaptureData, path: Path) -> None:
    writer = CaptureWriter(path)
    writer.write(capture.items())
    writer.close()
