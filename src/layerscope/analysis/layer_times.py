"""One network's layer figures as arrays, from single executions or from averages alike."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import NDArray

from layerscope.analysis.runs import Runs
from layerscope.records.capture_data import CaptureData
from layerscope.records.lookup import find, group_rows
from layerscope.records.nesting import covered_time
from layerscope.records.network import UNKNOWN_SHAPE, Averages, Network
from layerscope.records.tables import Table

Floats = NDArray[np.float64]


@dataclass(frozen=True, kw_only=True, eq=False)
class LayerTimes:
    """Nanoseconds, an entry for each layer, NaN where unknown.

    Figures are per inference or, where the source counts no inferences, totals.
    """

    per_inference: bool
    inferences: int | None
    inference_ns: float | None
    overlap_ns: float
    time: Floats
    calls: Floats
    median: Floats
    p95: Floats
    device: Floats
    macs: Floats
    bytes: Floats
    by_run: Floats | None = None
    """Self times, with a row for each of `Runs.profiled` and a column for each layer."""
    executions: Table | None = None
    """The rows behind `by_run`."""

    @property
    def is_timed(self) -> bool:
        return bool(np.isfinite(self.time).any() or np.isfinite(self.device).any())


def layer_times(capture: CaptureData, network: Network, runs: Runs) -> LayerTimes:
    """Plain means over the profiled ones of `runs`, whatever their shapes."""
    return layer_times_of_each(capture, network, [runs])[0]


def layer_times_of_each(capture: CaptureData, network: Network, sets: Sequence[Runs]) -> list[LayerTimes]:
    """The same for sets that have no run in common, in one pass over the capture."""
    count = len(network.layers)
    if network.id in capture.averages:
        none = capture.executions[:0], capture.kernels[:0]
        return [
            _from_averages(averages, count)
            if (averages := averages_of(capture, network, runs))
            else _from_rows(*none, count, runs.profiled)
            for runs in sets
        ]
    tables = [rows[rows["network"] == network.id] for rows in (capture.executions, capture.kernels)]
    if not any(len(runs.every) for runs in sets):
        return [_from_rows(tables[0], tables[1], count, None) for _ in sets]
    executions, kernels = (_split(rows, sets) for rows in tables)
    return [_from_rows(executions[at], kernels[at], count, runs.profiled) for at, runs in enumerate(sets)]


def averages_of(capture: CaptureData, network: Network, runs: Runs) -> Averages | None:
    """The source's averages, if it has some that cover these runs and no others."""
    by_shape = capture.averages.get(network.id, {})
    shapes = runs.every["shape"]
    if len(shapes) and shapes.min() == shapes.max() and int(shapes[0]) in by_shape.keys() - {UNKNOWN_SHAPE}:
        return by_shape[int(shapes[0])]
    if not len(shapes):
        return next(iter(by_shape.values()), None)
    return by_shape.get(UNKNOWN_SHAPE) if runs.is_whole_network else None


def _split(rows: Table, sets: Sequence[Runs]) -> list[Table]:
    """The rows of each set's profiled runs."""
    numbers = np.concatenate([runs.profiled["number"] for runs in sets])
    rows = rows[np.isin(rows["inference"], numbers)]
    if len(sets) == 1:
        return [rows]
    owners = np.repeat(np.arange(len(sets)), [len(runs.profiled) for runs in sets])
    owner = owners[find(numbers, rows["inference"])]
    found = {int(owner[each[0]]): rows[each] for each in group_rows(owner)}
    return [found.get(index, rows[:0]) for index in range(len(sets))]


def _from_averages(averages: Averages, count: int) -> LayerTimes:
    def column(name: str) -> Floats:
        known = [getattr(layer, name) for layer in averages.layers]
        return np.array(known + [None] * (count - len(known)), np.float64)

    return LayerTimes(
        per_inference=not averages.totals,
        inferences=averages.inferences,
        inference_ns=averages.inference_ns,
        overlap_ns=0.0,
        time=column("mean_ns"),
        calls=column("calls"),
        median=column("median_ns"),
        p95=np.full(count, np.nan),
        device=column("device_ns"),
        macs=column("macs"),
        bytes=column("bytes"),
    )


def _from_rows(executions: Table, kernels: Table, count: int, profiled: Table | None) -> LayerTimes:
    unknown = np.full(count, np.nan)
    divisor = 1 if profiled is None else len(profiled)

    def summed(rows: Table, weights: Any = None) -> Floats:
        return np.bincount(rows["layer"], weights, count) / divisor if len(rows) else unknown

    by_run = None
    if profiled is not None and len(executions):
        by_run = sum_by_run(executions, executions["self_time"], count, profiled)
    median, p95 = (unknown, unknown) if by_run is None else np.percentile(by_run, [50, 95], axis=0)
    on_device = np.bincount(kernels["layer"], minlength=count) > 0
    return LayerTimes(
        per_inference=profiled is not None,
        inferences=None if profiled is None else len(profiled),
        inference_ns=float(profiled["duration"].mean()) if profiled is not None and divisor else None,
        overlap_ns=0.0 if by_run is None else _overlap(executions) / divisor,
        time=summed(executions, executions["self_time"]),
        calls=summed(executions),
        median=median,
        p95=p95,
        device=np.where(on_device, summed(kernels, kernels["duration"]), np.nan),
        macs=summed(executions, executions["macs"]),
        bytes=summed(executions, executions["bytes"]),
        by_run=by_run,
        executions=executions,
    )


def sum_by_run(executions: Table, values: Any, count: int, profiled: Table) -> Floats:
    run = find(profiled["number"], executions["inference"])
    cells = np.bincount(run * count + executions["layer"], values, len(profiled) * count)
    return cells.astype(np.float64, copy=False).reshape(len(profiled), count)


def _overlap(executions: Table) -> float:
    """The layer time that ran beside other layers of the same inference."""
    if executions["track"].min() == executions["track"].max():
        return 0.0
    # Concurrent runs overlap too, which must not count. So the runs are moved apart in time.
    _, run = np.unique(executions["inference"], return_inverse=True)
    began = np.full(run.max() + 1, np.iinfo(np.int64).max)
    np.minimum.at(began, run, executions["start"])
    start = executions["start"] - began[run]
    start += run * (start + executions["duration"]).max()
    return max(float(executions["self_time"].sum() - covered_time(start, executions["duration"])), 0.0)
