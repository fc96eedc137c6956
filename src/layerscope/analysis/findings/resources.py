"""Rules on cores and memory."""

import numpy as np

from layerscope.analysis.findings.case import Case, Lead, lead, readings
from layerscope.analysis.summary import Summary
from layerscope.formats.wording import duration, plural, quantity
from layerscope.records.capture_data import CaptureData
from layerscope.records.lookup import group_rows
from layerscope.records.system_counters import RESIDENT_MEMORY
from layerscope.records.tables import Table

_STRETCHES = 6
_LEAST_GROWTH_BYTES = 16e6
_LEAST_GROWTH = 0.05
_SHORTEST_GROWTH_NS = 1.5e9
"""Any program grows while it starts."""
_PROFILER_BYTES_AN_EVENT = 4000
"""What an engine's profiler may hold for each layer call. That is no leak of the program's."""
_OUR_BYTES_A_RUN = 200


def too_many_threads(case: Case) -> Lead | None:
    threads, cores = case.network.threads, case.capture.machine and case.capture.machine.cores
    if not threads or not cores or threads <= cores:
        return None
    return lead(
        "too-many-threads",
        case.stake(1 - cores / threads),
        "The engine has more threads than there are cores.",
        evidence=f"It runs {plural(threads, 'thread')}, and the process may use {plural(cores, 'core')}.",
        next_step=f"Use {plural(cores, 'thread')}. "
        f"To see the gain: layerscope diff MODEL --threads {threads},{cores}",
    )


def memory_growth(capture: CaptureData, summary: Summary) -> Lead | None:
    series = [each for each in capture.series if each.name == RESIDENT_MEMORY]
    growths = filter(None, (_growth(capture, samples) for samples in readings(capture, series)))
    return max(growths, key=lambda each: each.stake_us, default=None)


def _growth(capture: CaptureData, samples: Table) -> Lead | None:
    """The least memory of each stretch keeps rising, once the last model is loaded and has run."""
    runs = capture.inferences
    if len(runs):
        # Loading one model again and again is a way to leak. Loading another is not.
        names = np.unique([network.name for network in capture.networks], return_inverse=True)[1]
        ends = runs["start"] + runs["duration"]
        settled = max(ends[rows].min() for rows in group_rows(names[runs["network"]]))
        samples = samples[(samples["time"] >= settled) & (samples["time"] <= runs["start"].max())]
    if len(samples) < 2 * _STRETCHES:
        return None
    # The first stretch is left out: arenas and caches fill there.
    lows = np.array([part[part["value"].argmin()] for part in np.array_split(samples, _STRETCHES)[1:]])
    (begin, end), (low, high) = lows["time"][[0, -1]].tolist(), lows["value"][[0, -1]].tolist()
    ours = sum(
        size * np.count_nonzero((rows["start"] >= begin) & (rows["start"] <= end))
        for rows, size in ((capture.executions, _PROFILER_BYTES_AN_EVENT), (runs, _OUR_BYTES_A_RUN))
    )
    steady = np.diff(lows["value"]).min() > (high - low) / _STRETCHES / 4
    large = high - low - ours >= max(_LEAST_GROWTH_BYTES, _LEAST_GROWTH * low)
    if not (steady and large and end - begin >= _SHORTEST_GROWTH_NS):
        return None
    return lead(
        "memory-growth",
        (end - begin) / 1000 * (1 - low / high),
        "Memory keeps growing.",
        evidence=f"Resident memory goes from {quantity(low, 'B')} to {quantity(high, 'B')} in "
        f"{duration((end - begin) / 1000)}, {quantity((high - low) / (end - begin) * 1e9, 'B')} a second.",
        next_step="Look for outputs or sessions that are kept, and for input shapes that keep changing.",
    )
