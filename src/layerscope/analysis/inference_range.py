"""Cuts a capture down to a range of its inferences."""

from collections import Counter
from dataclasses import replace

import numpy as np
from msgspec import structs

from layerscope.analysis.runs import Runs, select_runs
from layerscope.errors import UsageError
from layerscope.records.capture_data import CaptureData
from layerscope.records.network import InputShape
from layerscope.records.tables import Table, owning_inferences


def keep_inferences(capture: CaptureData, wanted: range) -> CaptureData:
    """Keep those runs of each network, counted from 0 in time order, and what happened while they ran."""
    if not isinstance(wanted, range):
        raise UsageError(f"Cannot pick the inferences {wanted!r}. Give a range, such as range(10, 20).")
    if not len(capture.inferences):
        raise UsageError("The source does not tell one inference from another, so no range can be picked.")
    if wanted.start < 0 or wanted.step < 1:
        raise UsageError(f"Cannot pick the inferences {wanted}. Count upwards, from 0 or more.")
    pick = slice(wanted.start, wanted.stop, wanted.step)
    every = [select_runs(capture, network) for network in capture.networks]
    inferences = np.concatenate([runs.every[pick] for runs in every])
    if not wanted or not len(inferences):
        last = max(len(runs.every) for runs in every) - 1
        raise UsageError(f"No inference is in that range. The source has inferences 0-{last}.")
    begin, end = inferences["start"].min(), (inferences["start"] + inferences["duration"]).max()
    scopes, samples = capture.scopes, capture.samples
    return replace(
        capture,
        networks=[
            structs.replace(network, warmup=int(np.argmin(np.append(runs.is_warmup[pick], False))))
            for network, runs in zip(capture.networks, every, strict=True)
        ],
        shapes={id: _with_warmup(shapes, every[id], pick) for id, shapes in capture.shapes.items()},
        inferences=inferences,
        executions=_of(inferences, capture.executions),
        kernels=_of(inferences, capture.kernels),
        steps=_of(inferences, capture.steps),
        scopes=scopes[(scopes["start"] < end) & (scopes["start"] + scopes["duration"] > begin)],
        stack_samples=_between(capture.stack_samples, begin, end),
        samples=samples[(samples["time"] >= begin) & (samples["time"] <= end)],
    )


def _with_warmup(shapes: dict[int, InputShape], runs: Runs, pick: slice) -> dict[int, InputShape]:
    """The shapes, each with the part of its warm-up that is among the picked runs."""
    counts = Counter(runs.every["shape"][pick][runs.is_warmup[pick]].tolist())
    exact = {each.group.shape.id for each in runs.groups if each.group and each.group.shape}
    return {
        id: structs.replace(each, warmup=counts[id]) if id in exact else each for id, each in shapes.items()
    }


def _between(stack_samples: Table, begin: int, end: int) -> Table:
    """Select the stack samples in a time range.

    A running sample counts at its row's end, and a wait is clipped.
    """
    taken = stack_samples["start"] + stack_samples["duration"]
    kept = (taken > begin) & np.where(stack_samples["running"], taken <= end, stack_samples["start"] < end)
    rows: Table = stack_samples[kept]
    rows["start"] = np.maximum(rows["start"], begin)
    rows["duration"] = np.minimum(taken[kept], end) - rows["start"]
    return rows


def _of(inferences: Table, rows: Table) -> Table:
    return rows[np.flatnonzero(owning_inferences(inferences, rows) >= 0)]
