"""What is known of two sides' times, whether they were measured in alternation or saved."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass

import numpy as np

from layerscope.analysis.diff.result import Basis
from layerscope.analysis.layer_times import Floats
from layerscope.analysis.network_summary import LayerSummary, NetworkSummary
from layerscope.analysis.statistics import Estimate
from layerscope.records.definitions import Machine


@dataclass(frozen=True, kw_only=True, eq=False)
class SideEvidence:
    network: NetworkSummary
    machine: Machine | None
    time_us: float
    runs: int | None
    samples_us: list[float]
    layer_us: Floats


@dataclass(frozen=True, kw_only=True, eq=False)
class Evidence:
    a: SideEvidence
    b: SideEvidence
    basis: Basis
    rounds: int | None
    log_ratio: Estimate
    change_of: Callable[[Sequence[int], Sequence[int]], Estimate]
    """The change from some layers of A to some of B. Only its uncertainty is used."""
    notes: list[str]
    warnings: list[str]


def on_device(a: NetworkSummary, b: NetworkSummary) -> bool:
    return a.basis == b.basis == "device"


def layer_column(network: NetworkSummary, basis: Basis, device: bool) -> Floats:
    """Each layer's time in the terms of the whole that it is to explain."""

    def time(layer: LayerSummary) -> float | None:
        if device:
            return layer.time_us("device")
        if basis == "latency" and network.basis == "corrected":
            return layer.corrected_us
        measured = layer.time_us("measured")
        return layer.device_us if measured is None else measured

    return np.array([time(layer) or 0.0 for layer in network.layers], np.float64)
