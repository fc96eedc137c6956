"""Which run each node belongs to. A profile does not say, so it follows from times and threads.

Nodes and runs are rows that begin with a start, a duration and a thread. Runs are in start order.
"""

import bisect

import numpy as np

from layerscope.records.lookup import Column, group_rows, span_at
from layerscope.records.tables import NO_INFERENCE


def run_of(nodes: Column, runs: Column, layer: Column, parent: Column) -> Column:
    """The run around each node: that of its own thread or, on a worker thread, one that waits for it."""
    by_thread = {runs[rows[0], 2]: rows for rows in group_rows(runs[:, 2])}
    if len(by_thread) < 2:
        return latest_around(nodes, runs, np.arange(len(runs)))
    run, on_worker = np.full(len(nodes), NO_INFERENCE), np.ones(len(nodes), bool)
    for rows in group_rows(nodes[:, 2]):
        if (own := by_thread.get(nodes[rows[0], 2])) is not None:
            run[rows], on_worker[rows] = latest_around(nodes[rows], runs, own), False
    if on_worker.any():
        outermost = np.flatnonzero(parent < 0)
        for rows in group_rows(layer[outermost]):
            calls = outermost[rows]
            if not on_worker[calls].any():
                continue
            shared, settled = calls[on_worker[calls]], calls[~on_worker[calls]]
            run[shared] = _one_each(nodes[shared], runs, set(run[settled].tolist()))
        inner = np.flatnonzero(on_worker & (parent >= 0))
        while (run[inner] != run[parent[inner]]).any():
            run[inner] = run[parent[inner]]
    return run


def latest_around(nodes: Column, runs: Column, among: Column) -> Column:
    return np.append(among, NO_INFERENCE)[span_at(nodes[:, 0], runs[among, 0], runs[among, 1])]


def _one_each(calls: Column, runs: Column, served: set[int]) -> Column:
    """Assign calls to concurrent runs.

    A run calls a top-level node once, so each call goes to the earliest-ending run that has no such call yet.
    """
    result = np.full(len(calls), NO_INFERENCE)
    order = np.argsort(calls[:, 0], kind="stable")
    begun = np.searchsorted(runs[:, 0], calls[order, 0], "right").tolist()
    call_ends, run_ends = (calls[order, 0] + calls[order, 1]).tolist(), (runs[:, 0] + runs[:, 1]).tolist()
    waiting: list[tuple[int, int]] = []
    seen = 0
    for call, start, end, count in zip(order, calls[order, 0].tolist(), call_ends, begun, strict=True):
        for run in range(seen, count):
            if run not in served:
                bisect.insort(waiting, (run_ends[run], run))
        seen = count
        del waiting[: bisect.bisect_left(waiting, (start,))]
        if waiting:
            # Times are rounded separately, so a node can appear to end after its run.
            result[call] = waiting.pop(min(bisect.bisect_left(waiting, (end - 1,)), len(waiting) - 1))[1]
    return result
