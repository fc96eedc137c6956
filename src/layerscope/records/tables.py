"""Spans and samples, as NumPy record arrays. Times are nanoseconds of `time.perf_counter_ns`."""

from typing import Any

import numpy as np
from numpy.typing import ArrayLike, NDArray

from layerscope.records.generation import ACTIVITIES, REQUESTS, STEPS, UNKNOWN_BY_DEFAULT, UNKNOWN_COUNT
from layerscope.records.lookup import Column, find, group_rows
from layerscope.records.nesting import self_times

Table = NDArray[np.void]

NO_INFERENCE = -1
"""In an `inference` column: the source does not say which run the row belongs to."""

_SPAN = [("start", "<i8"), ("duration", "<i8"), ("track", "<u4")]
_OF_A_LAYER = [("network", "<u4"), ("layer", "<u4"), ("inference", "<i8")]

SCOPES = np.dtype([*_SPAN, ("label", "<u4")])
"""Named stretches of the application."""

INFERENCES = np.dtype(
    [*_SPAN, ("network", "<u4"), ("number", "<i8"), ("profiled", "?"), ("shape", "<u4"), ("size", "<i8")]
)
"""Whole runs. `number` is unique in its network, and `profiled` marks a run that profiling slowed down.

`shape` is the id of one of the network's InputShape definitions, UNKNOWN_SHAPE or UNLISTED_SHAPE.
`size` is the number of elements in all of the run's inputs, or 0 with UNKNOWN_SHAPE.
"""

EXECUTIONS = np.dtype([*_SPAN, *_OF_A_LAYER, ("self_time", "<i8"), ("macs", "<f8"), ("bytes", "<f8")])
"""Layer calls. `inference` is an inference's `number`; `macs` and `bytes` are NaN when unknown."""

KERNELS = np.dtype([*_SPAN, *_OF_A_LAYER, ("label", "<u4")])
"""Work that a device's own timers report for a layer."""

SAMPLES = np.dtype([("time", "<i8"), ("series", "<u4"), ("value", "<f8")])
"""Counter readings, before the series' multiplier. A delta covers the time since the one before."""

STACK_SAMPLES = np.dtype([*_SPAN, ("stack", "<u4"), ("running", "?"), ("took_gil", "?")])
"""A thread's Python stack at the row's end. It stands for the whole row, which began at the last sample.

`running` is false if the thread was blocked. `took_gil` marks a sample that had to wait for the GIL first.
"""

TABLES: dict[str, np.dtype[np.void]] = {
    "scopes": SCOPES,
    "inferences": INFERENCES,
    "executions": EXECUTIONS,
    "kernels": KERNELS,
    "steps": STEPS,
    "requests": REQUESTS,
    "activities": ACTIVITIES,
    "samples": SAMPLES,
    "stack_samples": STACK_SAMPLES,
}

SPAN_KINDS = {"scopes": "scope", "inferences": "inference", "executions": "layer", "kernels": "kernel"}
"""The tables that hold spans, outermost first, and what an export calls one of each."""

_UNKNOWN = {"inference": NO_INFERENCE, "macs": np.nan, "bytes": np.nan} | dict.fromkeys(
    UNKNOWN_BY_DEFAULT, UNKNOWN_COUNT
)


def start_times(table: Table) -> Column:
    """When each span began, or when each counter sample was taken."""
    return table["time" if table.dtype == SAMPLES else "start"]


def kind_of(table: Table) -> str:
    """The key of a table's type in `TABLES`."""
    return next(kind for kind, dtype in TABLES.items() if dtype == table.dtype)


def make_table(dtype: np.dtype[np.void], **columns: ArrayLike) -> Table:
    """Build a table from columns and scalars. The rest is 0 or unknown; self time comes from nesting."""
    shape: Any = np.broadcast_shapes((1,), *map(np.shape, columns.values())) if columns else 0
    table = np.zeros(shape, dtype)
    for name, unknown in _UNKNOWN.items():
        if name in (dtype.names or ()):
            table[name] = unknown
    for name, values in columns.items():
        table[name] = values
    if dtype == EXECUTIONS and "self_time" not in columns:
        table["self_time"] = self_times(table["start"], table["duration"], table["track"])
    return table


def make_executions(**columns: ArrayLike) -> Table:
    """A table of layer calls, from columns or scalars.

    Give `start` and `duration` in nanoseconds of `perf_counter_ns`, `track` (the native thread id), `layer`
    (a position in the network's layers) and `inference`. `macs`, `bytes` and `self_time` are optional.
    """
    return make_table(EXECUTIONS, **columns)


def split_by_inference(rows: Table) -> dict[int, Table]:
    return {int(rows["inference"][group[0]]): rows[group] for group in group_rows(rows["inference"])}


def owning_inferences(inferences: Table, rows: Table) -> Column:
    """For each execution or kernel, the row of its inference, or NOT_FOUND."""
    numbers, number = np.unique(np.append(inferences["number"], rows["inference"]), return_inverse=True)
    keys = np.append(inferences["network"], rows["network"]).astype(np.int64) * len(numbers) + number
    return find(keys[: len(inferences)], keys[len(inferences) :])
