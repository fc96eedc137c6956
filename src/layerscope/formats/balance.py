"""Checks that an imported profile's figures agree with each other, whichever reader made them."""

from collections.abc import Iterator

import numpy as np

from layerscope.formats.wording import duration, percent, plural
from layerscope.records.capture_data import CaptureData
from layerscope.records.definitions import Note
from layerscope.records.lookup import Column, group_rows
from layerscope.records.network import Network
from layerscope.records.tables import NO_INFERENCE, TABLES, Table

_LAYERS_OVER_RUN = 1.1
_KERNELS_OVER_SPAN = 2.0
"""A device's timers follow another clock than the host's, so kernels get more room than layers."""
_ROUNDING_NS = 1000
_MUCH_LOST = 0.1


def imbalances(capture: CaptureData) -> list[Note]:
    """A note for each way in which the figures contradict each other."""
    texts = list(_much_lost(capture))
    for network in capture.networks:
        found = (*_averages_over_run(capture, network), *_spans_over_runs(capture, network))
        texts += [f"{network.name}: " * (len(capture.networks) > 1) + text for text in found]
    return [_unsound(text) for text in texts]


def against_total(summed: float, total: float, rounding: float, advice: str = "") -> list[Note]:
    """Compare a table's rows with the total that the tool printed under them. All are in one unit."""
    if abs(summed - total) <= rounding:
        return []
    if not total:
        return [_unsound("The Total row says 0, and the rows do not.")]
    cause = advice if advice and summed < total else "Rows were removed, repeated or changed."
    text = f"The rows do not add up to the Total row, but to {percent(summed / total)} of it. {cause}"
    return [Note(text=text, incomplete=True, unsound=not 0.5 <= summed / total <= _LAYERS_OVER_RUN)]


def _unsound(text: str) -> Note:
    return Note(text=text, incomplete=True, unsound=True)


def _much_lost(capture: CaptureData) -> Iterator[str]:
    read = sum(len(getattr(capture, kind)) for kind in TABLES)
    read += sum(len(each.layers) for by_shape in capture.averages.values() for each in by_shape.values())
    if (lost := capture.lost_events) > _MUCH_LOST * (read + lost):
        yield f"A large part of the file was not read: {plural(lost, 'event')}, against {read:,} that were."


def _averages_over_run(capture: CaptureData, network: Network) -> Iterator[str]:
    for averages in capture.averages.get(network.id, {}).values():
        summed = sum(layer.mean_ns or 0 for layer in averages.layers)
        rounding = max(network.resolution_ns or 0, _ROUNDING_NS) * len(averages.layers)
        if averages.inference_ns and summed > _LAYERS_OVER_RUN * averages.inference_ns + rounding:
            yield _too_long("layers", summed, averages.inference_ns, "a run")


def _spans_over_runs(capture: CaptureData, network: Network) -> Iterator[str]:
    """One thread or device queue does one thing at a time, so it cannot be busy for longer than the runs."""
    runs = capture.inferences["duration"][capture.inferences["network"] == network.id]
    runs_ns = runs.sum(dtype=np.float64)
    executions, kernels = capture.executions, capture.kernels
    if len(runs):
        in_runs = (executions["network"] == network.id) & (executions["inference"] != NO_INFERENCE)
        busiest = _busiest(executions, "self_time", in_runs)
        if busiest > _LAYERS_OVER_RUN * runs_ns + _ROUNDING_NS * in_runs.sum():
            yield _too_long("layers", busiest / len(runs), runs_ns / len(runs), "a run")
    own = kernels["network"] == network.id
    if network.laid_out:
        busiest = _busiest(kernels, "duration", own)
        if len(runs) and busiest > _KERNELS_OVER_SPAN * runs_ns + _ROUNDING_NS * own.sum():
            yield _too_long("device kernels", busiest / len(runs), runs_ns / len(runs), "a run")
        return
    # A device may finish after the run that queued its work, so its queue is compared with itself.
    kernels = kernels[own]
    for rows in group_rows(kernels["track"]):
        start, took = kernels["start"][rows], kernels["duration"][rows]
        busy, span = took.sum(dtype=np.float64), float((start + took).max() - start.min())
        if busy > _KERNELS_OVER_SPAN * span + _ROUNDING_NS * len(rows):
            yield _too_long("kernels of one device queue", busy, span, "a period")
            return


def _busiest(table: Table, column: str, wanted: Column) -> float:
    return float(np.bincount(table["track"][wanted], table[column][wanted]).max(initial=0))


def _too_long(what: str, inner_ns: float, outer_ns: float, outer: str) -> str:
    return (
        f"The {what} add up to {duration(inner_ns / 1000)} in {outer} of {duration(outer_ns / 1000)}: "
        "some are counted twice, or are not times."
    )
