"""The one reader of PyTorch's operator events, for a live profiler and for a saved trace alike."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property

import numpy as np

from layerscope.formats.profiles.torch_trace.work import Call, Work, work_of
from layerscope.records.lookup import Column
from layerscope.records.nesting import NO_PARENT
from layerscope.records.tables import EXECUTIONS, Table, make_table


@dataclass(frozen=True, kw_only=True, eq=False)
class Operators:
    """Operator events, as columns. Operators call others: one convolution is a nest of four or more."""

    calls: Sequence[Call]
    call: Column
    """Each event's position in `calls`."""
    start: Column
    duration: Column
    track: Column

    @cached_property
    def parent(self) -> Column:
        return enclosing(self.start, self.duration, self.track)

    def executions(self) -> Table:
        """A row for each event, with self time, MACs and bytes. The caller fills in layers and runs."""
        inner = self.parent >= 0
        self_time = self.duration.copy()
        np.subtract.at(self_time, self.parent[inner], self.duration[inner])
        macs, touched = self._work() if any(call.shapes for call in self.calls) else (np.nan, np.nan)
        return make_table(
            EXECUTIONS,
            start=self.start,
            duration=self.duration,
            track=self.track,
            self_time=np.maximum(self_time, 0),
            macs=macs,
            bytes=touched,
        )

    def _work(self) -> tuple[Column, Column]:
        """Count each matrix product or convolution once, and assign it to the innermost operators, which take
        its time.
        """
        works = np.array([work_of(call) for call in self.calls], np.float64)
        macs, touched, is_product, is_counted = (works[self.call, at] for at in range(len(Work._fields)))
        is_product, is_counted = is_product > 0, is_counted > 0
        above = np.where(self.parent >= 0, nearest(self.parent, is_product)[self.parent], NO_PARENT)
        passes_on = np.zeros(len(above), bool)
        passes_on[above[is_product & (above >= 0)]] = True

        has_counted = nearest(self.parent, is_counted) >= 0
        owner = nearest(self.parent, is_counted & ~((self.parent >= 0) & has_counted[self.parent]))
        workers = np.flatnonzero(is_product & ~passes_on & (owner >= 0))
        sharing = np.bincount(owner[workers], minlength=len(owner))[owner[workers]]
        for column in (macs, touched):
            shares = column[owner[workers]] / sharing
            column[passes_on | (owner >= 0)] = 0
            column[workers] = shares
        return macs, touched


def enclosing(start: Column, duration: Column, track: Column) -> Column:
    """For each event, the innermost one of its track during which it starts, or NO_PARENT.

    Only the start decides: Kineto rounds starts and durations separately, so a child can outlast its parent.
    """
    order = np.lexsort((-duration, start, track))
    begin, end = start[order], (start + duration)[order]
    parent = np.arange(-1, len(order) - 1)
    parent[1:][np.diff(track[order]) != 0] = NO_PARENT
    unsettled = np.flatnonzero(parent >= 0)
    while len(unsettled):
        unsettled = unsettled[end[parent[unsettled]] <= begin[unsettled]]
        parent[unsettled] = parent[parent[unsettled]]
        unsettled = unsettled[parent[unsettled] >= 0]
    result = np.empty_like(parent)
    result[order] = np.where(parent >= 0, order[parent], NO_PARENT)
    return result


def nearest(parent: Column, wanted: Column) -> Column:
    """For each event, the first that is wanted among itself and its ancestors, or NO_PARENT."""
    found = np.where(wanted, np.arange(len(parent)), parent)
    unsettled = np.flatnonzero(found >= 0)
    while len(unsettled := unsettled[~wanted[found[unsettled]]]):
        found[unsettled] = found[found[unsettled]]
        unsettled = unsettled[found[unsettled] >= 0]
    return found


def by_first_appearance(keys: Column, start: Column) -> tuple[Column, Column]:
    """Number the distinct keys in time order. Returns each one's first event, and each event's number."""
    order = np.argsort(start, kind="stable")
    _, first, inverse = np.unique(keys[order], return_index=True, return_inverse=True)
    numbers = np.empty(len(keys), np.int64)
    numbers[order] = np.argsort(np.argsort(first))[inverse]
    return order[np.sort(first)], numbers
