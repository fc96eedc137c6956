"""Nested events with measurements: what Arm NN's in-process profiler keeps."""

import re
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from functools import lru_cache
from typing import NamedTuple

import numpy as np

from layerscope.records.nesting import NO_PARENT, parents
from layerscope.records.network import Layer, Network
from layerscope.records.tables import Table

INFERENCE, EXECUTE, LOADING = "EnqueueWorkload", "Execute", "LoadedNetwork"
NO_BACKEND = "Unknown"
LAID_OUT = "Laid out from durations"
LAID_OUT_ENDING = " (laid out)"
"""A suffix for the backend's name.

It marks start times as synthetic, where the source gave only durations.
"""


class Measurement(NamedTuple):
    name: str
    value: float
    unit: str


@dataclass(slots=True, eq=False)
class Event:
    label: str
    backend: str = NO_BACKEND
    guid: int | None = None
    start_ns: int = 0
    end_ns: int | None = None
    """None while it is open."""
    measurements: list[Measurement] = field(default_factory=list)
    """Those of instruments other than the wall clock."""
    children: list["Event"] = field(default_factory=list)

    @property
    def wall_clock(self) -> tuple[float, float, float]:
        """Its duration, start and stop, in microseconds. It must have ended."""
        assert self.end_ns is not None
        return (self.end_ns - self.start_ns) / 1e3, self.start_ns / 1e3, self.end_ns / 1e3

    def walk(self) -> Iterator["Event"]:
        """Itself and everything inside it, depth first."""
        pending = [self]
        while pending:
            yield (event := pending.pop())
            pending += reversed(event.children)


def layer_label(layer: Layer, stage: str = "Execute") -> str:
    """As Arm NN names the events of a workload: `conv1_Convolution2dWorkload_Execute`."""
    return "_".join(filter(None, (layer.name, layer.op and f"{_one_word(layer.op)}Workload", stage)))


def backend_label(network: Network, layer: Layer) -> str:
    return (layer.backend or network.engine or NO_BACKEND) + LAID_OUT_ENDING * network.laid_out


@lru_cache(maxsize=1024)
def _one_word(op: str) -> str:
    """Turn `CONV_2D` into `Conv2d`, because readers split a label at its underscores."""
    words = re.findall(r"[A-Za-z0-9]+", op)
    return "".join(w.capitalize() if len(words) > 1 and w.isupper() else w[0].upper() + w[1:] for w in words)


def layer_events(
    network: Network, rows: Table, first_guid: int, kernels: Mapping[int, Sequence[Measurement]] | None = None
) -> list[Event]:
    """Layer calls in start order, with those that lie inside another as its children.

    A layer's GUID is its position plus `first_guid`. Its `kernels` go to its first call.
    """
    rows = rows[np.lexsort((-rows["duration"], rows["start"]))]
    # A zero-length call at the edge of a neighbouring call must not be nested inside it.
    holders = parents(rows["start"], np.maximum(rows["duration"], 1), rows["track"])
    unclaimed = dict(kernels or {})
    events: list[Event] = []
    outermost: list[Event] = []
    for (position, start, duration), holder in zip(
        rows[["layer", "start", "duration"]].tolist(), holders.tolist(), strict=True
    ):
        layer = network.layers[position]
        event = Event(
            layer_label(layer),
            backend_label(network, layer),
            first_guid + position,
            start,
            start + duration,
            list(unclaimed.pop(position, ())),
        )
        events.append(event)
        (outermost if holder == NO_PARENT else events[holder].children).append(event)
    return outermost


def execute_event(network: Network, layers: list[Event]) -> Event:
    """The event that holds an inference's layers: from the start of the first to the end of the last."""
    start, end = layers[0].start_ns, max(layer.end_ns or 0 for layer in layers)
    marks = [Measurement(LAID_OUT, (end - start) / 1e3, "us")] if network.laid_out else []
    return Event(EXECUTE, start_ns=start, end_ns=end, measurements=marks, children=layers)
