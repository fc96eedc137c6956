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
_NEARLY_LARGEST = 0.9


def too_many_threads(case: Case) -> Lead | None:
    threads, machine = case.network.threads, case.capture.machine
    if not threads or not machine or not machine.cores:
        return None
    cores, limit, allowed = machine.cores, "there are cores", plural(machine.cores, "core")
    if (quota := machine.cpu_quota) and quota < cores:
        cores, limit = max(int(quota), 1), "its container's CPU quota allows"
        allowed = f"{quota:.3g} of {allowed} before the kernel pauses it"
    if threads <= cores:
        return None
    return lead(
        "too-many-threads",
        case.stake(1 - cores / threads),
        f"The engine has more threads than {limit}.",
        evidence=f"It runs {plural(threads, 'thread')}, and the process may use {allowed}.",
        next_step=f"Use {plural(cores, 'thread')}. "
        f"To see the gain: layerscope diff MODEL --threads {threads},{cores}",
    )


def memory_growth(capture: CaptureData, summary: Summary) -> Lead | None:
    series = [each for each in capture.series if each.name == RESIDENT_MEMORY]
    growths = filter(None, (_growth(capture, samples) for samples in readings(capture, series)))
    return max(growths, key=lambda each: each.stake_us, default=None)


def _settled_at(capture: CaptureData) -> int:
    """When each model has run on about its largest inputs, for which the engine's arenas grow."""
    runs = capture.inferences
    # Repeatedly loading one model can be a leak. Loading a different model is expected to use memory.
    names = np.unique([network.name for network in capture.networks], return_inverse=True)[1]
    ends = []
    for own in (runs[rows] for rows in group_rows(names[runs["network"]])):
        large = own[own["size"] >= _NEARLY_LARGEST * own["size"].max()]
        ends.append(int((large["start"] + large["duration"]).min()))
        # `run` calibrates, and loads a second copy of the model, before its first profiled run.
        if capture.networks[own["network"][0]].interleaved and large["profiled"].any():
            ends.append(int(large["start"][large["profiled"]].min()))
    return max(ends)


def _growth_while_profiling(samples: Table, runs: Table) -> float:
    """The memory growth in the sample intervals that contain a profiled run or one that we slowed."""
    slowed = runs[runs["profiled"]]
    if len(slowed) == len(runs):
        return 0.0  # With no plain runs, the program's growth cannot be told from ours in this way.
    begun = np.searchsorted(np.sort(slowed["start"]), samples["time"][1:])
    ended = np.searchsorted(np.sort(slowed["start"] + slowed["duration"]), samples["time"][:-1])
    return float(np.diff(samples["value"])[begun > ended].sum())


def _growth(capture: CaptureData, samples: Table) -> Lead | None:
    """Detect a leak: the minimum memory keeps rising from one interval to the next, after start-up and
    outside profiling.
    """
    runs = capture.inferences
    if len(runs):
        samples = samples[
            (samples["time"] >= _settled_at(capture)) & (samples["time"] <= runs["start"].max())
        ]
    if len(samples) < 2 * _STRETCHES:
        return None
    # The first stretch is left out: arenas and caches fill there.
    lows = np.array([part[part["value"].argmin()] for part in np.array_split(samples, _STRETCHES)[1:]])
    (begin, end), (low, high) = lows["time"][[0, -1]].tolist(), lows["value"][[0, -1]].tolist()
    buffered = sum(
        size * np.count_nonzero((rows["start"] >= begin) & (rows["start"] <= end))
        for rows, size in ((capture.executions, _PROFILER_BYTES_AN_EVENT), (runs, _OUR_BYTES_A_RUN))
    )
    ours = max(buffered, _growth_while_profiling(samples[samples["time"] >= begin], runs))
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
        next_step="Look for outputs or sessions that are never freed, and input shapes that keep changing.",
    )
