"""Summarises counter samples."""

import numpy as np

from layerscope.analysis.summary import CounterSummary
from layerscope.records.capture_data import CaptureData
from layerscope.records.definitions import CounterKind, Series
from layerscope.records.lookup import group_rows
from layerscope.records.tables import Table


def summarise_counters(capture: CaptureData) -> list[CounterSummary]:
    """A counter that was never sampled is absent, not zero."""
    samples = capture.samples[np.isfinite(capture.samples["value"])]
    grouped = (samples[rows] for rows in group_rows(samples["series"]))
    return [_summarise(capture.series[rows["series"][0]], rows) for rows in grouped]


def _summarise(series: Series, rows: Table) -> CounterSummary:
    values = rows["value"] * series.multiplier
    is_delta = series.kind is CounterKind.DELTA
    return CounterSummary(
        category=series.category,
        name=series.name,
        description=series.description,
        units=series.units,
        kind=series.kind,
        device=series.device,
        core=series.core,
        pid=series.pid,
        samples=len(values),
        total=float(rows["value"].sum() * series.multiplier) if is_delta else None,
        per_second=_rate(rows, series.multiplier) if is_delta else None,
        min=float(values.min()),
        mean=float(values.mean()),
        max=float(values.max()),
    )


def _rate(rows: Table, multiplier: float) -> float | None:
    """Return the rate without the first sample, whose period is unknown.

    None if that sample holds the whole total.
    """
    times = rows["time"]
    seconds = (int(times.max()) - int(times.min())) / 1e9
    first = rows["value"][times.argmin()]
    later = rows["value"].sum() - first
    return float(later * multiplier / seconds) if seconds and (later or not first) else None
