"""One network's layer figures as arrays, from single executions or from averages alike."""

from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import NDArray

from layerscope.analysis.runs import Runs
from layerscope.records.capture_data import CaptureData
from layerscope.records.lookup import find
from layerscope.records.nesting import covered_time
from layerscope.records.network import Averages, Network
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


def layer_times(capture: CaptureData, network: Network, runs: Runs) -> LayerTimes:
    count = len(network.layers)
    if averages := capture.averages.get(network.id):
        return _from_averages(next(iter(averages.values())), count)
    executions = capture.executions[capture.executions["network"] == network.id]
    kernels = capture.kernels[capture.kernels["network"] == network.id]
    if not len(runs.every):
        return _from_rows(executions, kernels, count, None)
    numbers = runs.profiled["number"]
    executions, kernels = (rows[np.isin(rows["inference"], numbers)] for rows in (executions, kernels))
    return _from_rows(executions, kernels, count, runs.profiled)


def _from_averages(averages: Averages, count: int) -> LayerTimes:
    def column(name: str) -> Floats:
        known = [getattr(layer, name) for layer in averages.layers]
        return np.array(known + [None] * (count - len(known)), np.float64)

    return LayerTimes(
        per_inference=True,
        inferences=averages.inferences,
        inference_ns=averages.inference_ns,
        overlap_ns=0.0,
        time=column("mean_ns"),
        calls=column("calls"),
        median=column("median_ns"),
        p95=np.full(count, np.nan),
        device=np.full(count, np.nan),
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
    # Runs on different threads overlap too: move each to a stretch of time of its own.
    _, run = np.unique(executions["inference"], return_inverse=True)
    began = np.full(run.max() + 1, np.iinfo(np.int64).max)
    np.minimum.at(began, run, executions["start"])
    start = executions["start"] - began[run]
    start += run * (start + executions["duration"]).max()
    return max(float(executions["self_time"].sum() - covered_time(start, executions["duration"])), 0.0)
