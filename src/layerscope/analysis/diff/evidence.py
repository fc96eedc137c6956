"""What is known of two sides' times, whether they were measured in alternation or saved."""

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field, replace

import numpy as np

from layerscope.analysis.diff.result import Basis, Outputs
from layerscope.analysis.layer_times import Floats
from layerscope.analysis.network_summary import LayerSummary, NetworkSummary
from layerscope.analysis.shape_groups import Phase
from layerscope.analysis.statistics import Estimate, weighted_sum
from layerscope.records.definitions import Machine


@dataclass(frozen=True, kw_only=True, eq=False)
class SideEvidence:
    network: NetworkSummary
    machine: Machine | None
    time_us: float
    p95_us: float | None
    runs: int | None
    samples_us: list[float]
    layer_us: Floats
    resident_bytes: int | None = None
    """The peak, where it was measured for this comparison."""


@dataclass(frozen=True, kw_only=True, eq=False)
class Evidence:
    a: SideEvidence
    b: SideEvidence
    basis: Basis
    rounds: int | None
    seconds: float
    """How long the measurement took, or the runs of the shorter saved side."""
    log_ratio: Estimate
    change_of: Callable[[Sequence[int], Sequence[int]], Estimate]
    """The change from some layers of A to some of B. Only its uncertainty is used."""
    notes: list[str]
    warnings: list[str]
    shapes: list["ShapeEvidence"] = field(default_factory=list)
    """Where there are several shape groups, the evidence for each. They all number the layers alike."""
    outputs: Outputs | None = None

    @property
    def has_layers(self) -> bool:
        return bool(self.a.layer_us.any() and self.b.layer_us.any())


@dataclass(frozen=True, kw_only=True, eq=False)
class ShapeEvidence:
    label: str
    phase: Phase | None
    weight: float
    """Its part of the inferences in the mix on which the two sides are compared."""
    evidence: Evidence


def mixed(shapes: list[ShapeEvidence]) -> Evidence:
    """Both sides' times for the same mix of inputs. The weights add up to 1."""
    parts, weights = [each.evidence for each in shapes], [each.weight for each in shapes]
    a, b = (
        _mixed_side([each.a for each in parts], parts, weights),
        _mixed_side([each.b for each in parts], parts, weights),
    )
    shares = [weight * each.b.time_us / b.time_us for each, weight in zip(parts, weights, strict=True)]
    log_ratio = weighted_sum([each.log_ratio for each in parts], shares)
    layered = [(each, weight) for each, weight in zip(parts, weights, strict=True) if each.has_layers]

    def change_of(old: Sequence[int], new: Sequence[int]) -> Estimate:
        return weighted_sum([each.change_of(old, new) for each, _ in layered], [each for _, each in layered])

    return replace(
        parts[0],
        a=a,
        b=b,
        log_ratio=replace(log_ratio, value=math.log(b.time_us / a.time_us)),
        change_of=change_of,
        shapes=shapes,
        notes=list(dict.fromkeys(note for each in parts for note in each.notes)),
        warnings=list(dict.fromkeys(warning for each in parts for warning in each.warnings)),
    )


def _mixed_side(
    sides: list[SideEvidence], parts: Sequence[Evidence], weights: Sequence[float]
) -> SideEvidence:
    # Layer times that only one side has for some shape would look like a change, so those are left out.
    layer_weights = [weight * each.has_layers for each, weight in zip(parts, weights, strict=True)]
    slowest = max(range(len(sides)), key=lambda at: layer_weights[at] * parts[at].a.time_us)
    samples = [side.samples_us for side in sides]
    return replace(
        sides[slowest],
        time_us=float(np.dot(weights, [side.time_us for side in sides])),
        p95_us=max((side.p95_us for side in sides if side.p95_us), default=None),
        runs=sum(side.runs or 0 for side in sides) or None,
        samples_us=np.dot(weights, samples).tolist() if len(set(map(len, samples))) == 1 else [],
        layer_us=np.dot(layer_weights, [side.layer_us for side in sides]),
    )


def layer_column(network: NetworkSummary, basis: Basis) -> Floats:
    """Each layer's time on its own network's basis.

    Corrected times are used only when comparing plain runs.
    """

    def time(layer: LayerSummary) -> float | None:
        if network.basis == "device" or (basis == "latency" and network.basis == "corrected"):
            return layer.time_us(network.basis)
        measured = layer.time_us("measured")
        return layer.device_us if measured is None else measured

    return np.array([time(layer) or 0.0 for layer in network.layers], np.float64)
