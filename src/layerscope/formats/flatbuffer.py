"""Reads a FlatBuffer with NumPy, one field of many tables at a time.

A field is known by its position in the schema's table, where a union takes two: its type, then its value.
Damaged data raises IndexError.
"""

from dataclasses import dataclass
from typing import Any, Self

import numpy as np
from numpy.typing import DTypeLike, NDArray

from layerscope.records.lookup import Column, group_rows

_ABSENT = 0
"""No table, vector or field can be at the start of the buffer."""


@dataclass(frozen=True)
class Tables:
    data: NDArray[np.uint8]
    positions: Column

    @classmethod
    def root(cls, data: NDArray[np.uint8], start: int = 0) -> Self:
        at = np.array([start])
        return cls(data, at + cls(data, at)._read(at, "<u4"))

    def __len__(self) -> int:
        return len(self.positions)

    def __getitem__(self, rows: Any) -> "Tables":
        return Tables(self.data, np.atleast_1d(self.positions[rows]))

    @property
    def present(self) -> Column:
        return np.not_equal(self.positions, _ABSENT)

    def numbers(self, field: int, dtype: DTypeLike, default: int = 0) -> Column:
        at = self._field(field)
        return np.where(at == _ABSENT, default, self._read(at, dtype))

    def table(self, field: int) -> "Tables":
        return Tables(self.data, self._follow(self._field(field)))

    def tables(self, field: int) -> "Tables":
        """The tables of all the vectors, one after another."""
        starts, lengths = self._vectors(field, 4)
        offsets = np.arange(lengths.sum()) - np.repeat(np.cumsum(lengths) - lengths, lengths)
        return Tables(self.data, self._follow(np.repeat(starts, lengths) + 4 * offsets))

    def lists(self, field: int, dtype: DTypeLike) -> list[list[Any]]:
        """Each table's vector of numbers."""
        size = np.dtype(dtype).itemsize
        vectors = zip(*(each.tolist() for each in self._vectors(field, size)), strict=True)
        return [self.data[start : start + size * length].view(dtype).tolist() for start, length in vectors]

    def texts(self, field: int) -> tuple[Column, list[str]]:
        """Return each table's index into the distinct strings, and those strings.

        An absent string is empty.
        """
        starts, lengths = self._vectors(field, 1)
        found, texts = np.zeros(len(self), np.int64), [""]
        for rows in group_rows(lengths):
            if length := int(lengths[rows[0]]):
                windows = np.lib.stride_tricks.sliding_window_view(self.data, length)
                distinct, which = np.unique(windows[starts[rows]].view(f"S{length}"), return_inverse=True)
                found[rows] = len(texts) + which.ravel()
                texts += [each.decode(errors="replace") for each in distinct.tolist()]
        return found, texts

    def strings(self, field: int) -> list[str]:
        found, texts = self.texts(field)
        return [texts[each] for each in found]

    def _read(self, at: Column, dtype: DTypeLike) -> Column:
        size = np.dtype(dtype).itemsize
        if len(at) and not 0 <= at.min() <= at.max() <= len(self.data) - size:
            raise IndexError("An offset leads out of the buffer.")
        at_every_byte: Column = np.ndarray(len(self.data) - size + 1, dtype, self.data, strides=1)
        values: Column = at_every_byte[at]
        return values if values.dtype.kind == "f" else values.astype(np.int64)

    def _field(self, field: int) -> Column:
        layouts = np.where(self.present, self.positions - self._read(self.positions, "<i4"), 0)
        is_listed = self.present & (4 + 2 * field < self._read(layouts, "<u2"))
        offsets = self._read(np.where(is_listed, layouts + 4 + 2 * field, 0), "<u2")
        return np.where(is_listed & (offsets > 0), self.positions + offsets, _ABSENT)

    def _follow(self, at: Column) -> Column:
        return np.where(at == _ABSENT, _ABSENT, at + self._read(at, "<u4"))

    def _vectors(self, field: int, item_size: int) -> tuple[Column, Column]:
        at = self._follow(self._field(field))
        lengths = np.where(at == _ABSENT, 0, self._read(at, "<u4"))
        # Strings may be shared, but a small file must not be able to ask for any amount of memory.
        is_too_long = item_size * lengths.sum() > 16 * len(self.data)
        if is_too_long or (at + 4 + item_size * lengths > len(self.data)).any():
            raise IndexError("A vector is longer than the buffer.")
        return at + 4, lengths
