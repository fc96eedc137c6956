"""Converts a capture into the events that Arm NN's profiler would have recorded."""

import itertools
from collections import defaultdict
from collections.abc import Iterator

import numpy as np

from layerscope.profiler.events import INFERENCE, Event, Measurement, execute_event, layer_events
from layerscope.records.capture_data import CaptureData
from layerscope.records.network import Layer, Network
from layerscope.records.tables import Table, split_by_inference


def network_events(capture: CaptureData) -> list[Iterator[Event]]:
    """For each network that has layer times, its runs in time order. Runs without them are left out."""
    timed = {*np.unique(capture.executions["network"]), *np.unique(capture.kernels["network"])}
    return [_runs(capture, network, guid) for network, guid in _numbered(capture) if network.id in timed]


def layers_by_guid(capture: CaptureData) -> dict[int, Layer]:
    return {
        guid: layer
        for network, first in _numbered(capture)
        for guid, layer in enumerate(network.layers, first)
    }


def _numbered(capture: CaptureData) -> Iterator[tuple[Network, int]]:
    """Each network, and the GUID of its first layer."""
    firsts = itertools.accumulate((len(network.layers) for network in capture.networks), initial=0)
    return zip(capture.networks, firsts, strict=False)


def _runs(capture: CaptureData, network: Network, first_guid: int) -> Iterator[Event]:
    inferences, executions, kernel_rows = (
        table[table["network"] == network.id]
        for table in (capture.inferences, capture.executions, capture.kernels)
    )
    # Where only a device's timers were read, its kernels are the layers' calls.
    calls = split_by_inference(executions if len(executions) else kernel_rows)
    kernels = split_by_inference(kernel_rows) if len(executions) else {}

    def layers_of(number: int) -> list[Event]:
        timers = _kernel_timers(capture, kernels[number]) if number in kernels else None
        return layer_events(network, calls.pop(number), first_guid, timers)

    inferences = inferences[np.isin(inferences["number"], list(calls))]
    for start, duration, number in sorted(inferences[["start", "duration", "number"]].tolist()):
        execute = execute_event(network, layers_of(number))
        yield Event(INFERENCE, start_ns=start, end_ns=start + duration, children=[execute])
    # No inference is made up for calls whose source names none.
    for number in list(calls):
        yield execute_event(network, layers_of(number))


def _kernel_timers(capture: CaptureData, rows: Table) -> dict[int, list[Measurement]]:
    timers: dict[int, list[Measurement]] = defaultdict(list)
    for _, layer, label, duration in sorted(rows[["start", "layer", "label", "duration"]].tolist()):
        name = f"KernelTimer/{len(timers[layer])}: {capture.labels[label].text}"
        timers[layer].append(Measurement(name, duration / 1e3, "us"))
    return timers
