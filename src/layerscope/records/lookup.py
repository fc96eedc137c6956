"""Searching and grouping columns, with no loop over their rows."""

from typing import Any

import numpy as np
from numpy.typing import NDArray

Column = NDArray[Any]

NOT_FOUND = -1


def group_rows(key: Column) -> list[Column]:
    """The row numbers of each distinct key, in the order of the keys and of the rows."""
    if not len(key):
        return []
    least, most = int(key.min()), int(key.max())
    if least == most:
        return [np.arange(len(key), dtype=np.int32)]
    if most - least < 1 << 16:  # NumPy sorts keys of 16 bits in linear time.
        key = (key - least).astype(np.uint16)
    order = np.argsort(key, kind="stable").astype(np.int32)
    key = key[order]
    return np.split(order, np.flatnonzero(key[1:] != key[:-1]) + 1)


def find_in_ordered(ordered: Column, wanted: Column) -> tuple[Column, Column]:
    """Where each of `wanted` is in `ordered`, and whether it is there at all."""
    if not len(ordered):
        return np.zeros(len(wanted), np.intp), np.zeros(len(wanted), bool)
    ordered = np.ascontiguousarray(ordered)
    at = np.minimum(np.searchsorted(ordered, wanted), len(ordered) - 1)
    return at, ordered[at] == wanted


def find(among: Column, wanted: Column) -> Column:
    """The first position of each of `wanted`, or NOT_FOUND."""
    order = np.argsort(among, kind="stable")
    at, found = find_in_ordered(among[order], wanted)
    return np.where(found, np.append(order, NOT_FOUND)[at], NOT_FOUND)


def span_at(time: Column, start: Column, duration: Column) -> Column:
    """For each time, find the latest span that started before it and has not ended, or NOT_FOUND.

    Spans must be in start order.
    """
    if not len(start):
        return np.full(len(time), NOT_FOUND)
    latest = np.searchsorted(start, time, "right") - 1
    return np.where(time <= (start + duration)[latest], latest, NOT_FOUND)
