"""Sorts the runs of a network that generates into prefill and decode."""

from collections.abc import Iterator
from typing import NamedTuple

import numpy as np

from layerscope.analysis.generation.requests import Steps
from layerscope.analysis.shape_groups import Phase, ShapeGroup, size_classes
from layerscope.records.lookup import NOT_FOUND, Column, find
from layerscope.records.tables import Table

_CACHED_CLASSES_PER_DOUBLING = 2
"""With a cache, the time of a decode step depends only weakly on its context."""
_MOST_SIZE_CLASSES = 1 << 10


class Phases(NamedTuple):
    groups: list[tuple[ShapeGroup, Column]]
    """Each with its positions among the runs."""
    sizes: Column
    """For each run, in tokens: those that a prefill pass is fed, or those in a decode pass's context."""
    classes: Column
    """Within a phase, these are equal for the runs whose times can be compared."""


def assign_phases(steps: Steps, every: Table) -> Phases:
    run = find(every["number"], steps.rows["inference"])
    rows, decodes, run = (each[run != NOT_FOUND] for each in (steps.rows, steps.is_decode, run))

    def per_run(values: Column) -> Column:
        return np.bincount(run, values, len(every)).astype(np.int64)

    sequences, fed = per_run(rows["sequences"]), per_run(rows["sequences"] * rows["length"].astype(np.int64))
    # A pass that serves one request's prompt and another's next token takes as long as a prefill.
    is_prefill = per_run(~decodes) > 0
    is_decode = (sequences > 0) & ~is_prefill
    contexts = per_run(rows["sequences"] * rows["context"].astype(np.int64))
    sizes = np.select([is_prefill, is_decode], [fed, contexts], every["size"])
    is_cached = is_decode & (fed < contexts)
    classes = np.where(is_cached, size_classes(sizes, _CACHED_CLASSES_PER_DOUBLING), size_classes(sizes))
    classes += np.where(is_decode, sequences * _MOST_SIZE_CLASSES, 0)
    return Phases(list(_groups(is_prefill, is_decode, sizes)), sizes, classes)


def _groups(is_prefill: Column, is_decode: Column, sizes: Column) -> Iterator[tuple[ShapeGroup, Column]]:
    members: dict[Phase | None, Column] = {
        "prefill": is_prefill,
        "decode": is_decode,
        None: ~(is_prefill | is_decode),
    }
    for phase, is_member in members.items():
        if len(rows := np.flatnonzero(is_member)):
            least, median, most = np.percentile(sizes[rows], [0, 50, 100]).astype(int).tolist()
            group = ShapeGroup(
                label=phase or "other runs",
                phase=phase,
                shape=None,
                inputs=(),
                min_size=least,
                median_size=median,
                max_size=most,
            )
            yield group, rows
