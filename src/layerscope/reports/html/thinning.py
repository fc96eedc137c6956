"""Chooses what to draw when there is too much. Statistics never come from what is chosen here."""

import numpy as np

from layerscope.analysis.layer_times import Floats
from layerscope.analysis.runs import Runs
from layerscope.records.lookup import NOT_FOUND, Column, find
from layerscope.records.tables import Table

LANDMARKS = ("First", "Typical", "Slowest", "Slowest after warm-up", "Slowest profiled")
"""Each of the last two is offered only if it differs from the run before it."""


def extremes(values: Column, most: int) -> Column:
    """The positions of the lowest and highest value of each stretch, so that no spike is lost."""
    if len(values) <= most:
        return np.arange(len(values))
    stretch = -(-len(values) // max(most // 2 - 1, 1))
    stretches = np.pad(values, (0, -len(values) % stretch), "edge").reshape(-1, stretch)
    offsets = np.arange(len(stretches)) * stretch
    ends = [0, len(values) - 1]
    return np.unique(np.r_[offsets + stretches.argmin(axis=1), offsets + stretches.argmax(axis=1), ends])


def histogram_edges(values: Floats, bins: int) -> Floats:
    """Equal bins that stop short of far outliers, which would squeeze the rest into one."""
    low, p90, high = np.percentile(values, [0, 90, 100], method="lower")
    high = min(high, p90 + max(3 * (p90 - low), 0.25 * abs(p90)))
    margin = 0.0 if high > low else max(abs(low) * 0.05, 1e-3)
    return np.linspace(low - margin, high + margin, bins + 1, dtype=np.float64)


def landmarks(runs: Runs) -> dict[str, Table]:
    """The runs worth a look, best first in each table. A typical run has layer times, if any does."""
    settled = next((each for each in (runs.profiled, runs.plain) if len(each)), runs.every)
    if not len(settled):
        return {}
    duration = settled["duration"]
    found = {
        "First": runs.every,
        "Typical": settled[np.argsort(np.abs(duration - np.median(duration)), kind="stable")],
    }
    slowest_of = (runs.every, runs.every[~runs.is_warmup], runs.profiled)
    named = None
    for name, table in zip(LANDMARKS[2:], slowest_of, strict=True):
        table = table[np.argsort(-table["duration"], kind="stable")]
        if len(table) and table["number"][0] != named:
            found[name], named = table, table["number"][0]
    return found


def run_ranks(runs: Runs, numbers: Column) -> Floats:
    """The rank of each numbered run among the first, typical or slowest runs.

    Infinite for an unknown number.
    """
    ranks = np.full(len(numbers), np.inf)
    if not len(runs.every):
        return ranks
    of_run = np.full(len(runs.every), np.inf)
    for each in (runs, *runs.groups):
        for table in landmarks(each).values():
            np.minimum.at(of_run, find(runs.every["number"], table["number"]), np.arange(len(table)))
    run = find(runs.every["number"], numbers)
    return np.where(run == NOT_FOUND, ranks, of_run[run])


def span_ranks(spans: Table) -> Floats:
    """The rank of each span among the first or the longest spans."""
    orders = (np.argsort(spans["start"], kind="stable"), np.argsort(-spans["duration"], kind="stable"))
    ranks = np.full(len(spans), np.inf)
    for order in orders:
        ranks[order] = np.minimum(ranks[order], np.arange(len(spans)))
    return ranks


def best_ranked(spans: Table, ranks: Floats, most: int) -> Table:
    """Choose the best-ranked spans, keeping or dropping each rank whole.

    If the best rank is too large, keep its longest.
    """
    if len(spans) <= most:
        return spans
    kept = np.flatnonzero(ranks < np.partition(ranks, most)[most])
    return spans[kept if len(kept) else np.lexsort((-spans["duration"], ranks))[:most]]


def touching(spans: Table, windows: Table) -> Column:
    """Whether each span shares a moment with any of the time ranges."""
    if not len(windows):
        return np.zeros(len(spans), bool)
    windows = windows[np.argsort(windows["start"])]
    reach = np.maximum.accumulate(windows["start"] + windows["duration"])
    before = np.searchsorted(windows["start"], spans["start"] + spans["duration"], "right") - 1
    touches: Column = (before >= 0) & (reach[before] >= spans["start"])
    return touches
