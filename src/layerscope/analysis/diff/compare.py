"""Builds a comparison from the layer alignment and the timing evidence."""

import math
from collections import defaultdict
from collections.abc import Iterator
from dataclasses import replace

from msgspec import structs

from layerscope.analysis.diff.accuracy import cosine_check, output_notes, output_warnings
from layerscope.analysis.diff.alignment import AlignedGroup, align
from layerscope.analysis.diff.evidence import Evidence, ShapeEvidence, SideEvidence
from layerscope.analysis.diff.gate import Limits, with_gate
from layerscope.analysis.diff.likeness import likeness_warnings
from layerscope.analysis.diff.memory import memory_change
from layerscope.analysis.diff.result import Comparison, LayerChange, Part, ShapeChange, Side
from layerscope.analysis.diff.stopping import times_longer
from layerscope.analysis.diff.verdict import ratio_bounds, verdict_of
from layerscope.analysis.grouping import By, dividing_depth, group_name
from layerscope.analysis.network_summary import LayerSummary
from layerscope.analysis.op_kinds import unquantised_name
from layerscope.analysis.statistics import MISS, Estimate, stand_out
from layerscope.analysis.summary import summarise_machine
from layerscope.records.network import spell_shape

_LONGEST_TO_ADVISE = 3600


def compare(evidence: Evidence, labels: tuple[str, str], limits: Limits) -> Comparison:
    a, b = evidence.a, evidence.b
    groups = _aligned(evidence)
    changes = _largest_first(_changes(groups, evidence))
    matched = [each for each in changes if each.status == "matched"]
    ratio, interval = math.exp(evidence.log_ratio.value), ratio_bounds(evidence.log_ratio)
    delta = b.time_us - a.time_us
    miss = MISS / max(len(evidence.shapes), 1)
    comparison = Comparison(
        verdict=verdict_of(ratio, interval),
        ratio=ratio,
        interval=interval,
        basis=evidence.basis,
        rounds=evidence.rounds,
        seconds_to_settle=_seconds_to_settle(evidence, limits.slowdown, miss),
        delta_us=delta,
        unattributed_delta_us=delta - sum(each.delta_us for each in changes),
        inferred_share=_inferred_share(matched),
        a=_side(labels[0], a, sum(each.a_us for each in matched) if groups else None),
        b=_side(labels[1], b, sum(each.b_us for each in matched) if groups else None),
        warnings=[
            *likeness_warnings(a.network, b.network, groups),
            *evidence.warnings,
            *(() if evidence.shapes else _shape_warnings(a, b)),
        ],
        notes=[*evidence.notes, *_layer_notes(a, b)],
        outputs=evidence.outputs,
        memory=memory_change(a, b),
        layers=changes,
        shape_groups=[_shape_change(each, groups, miss) for each in evidence.shapes],
    )
    if outputs := evidence.outputs:
        # Skip the warning if a failed gate already reports this.
        if limits.min_cosine is None or cosine_check(outputs, limits.min_cosine).outcome == "passed":
            comparison.warnings[:0] = output_warnings(outputs)
        comparison.notes += output_notes(outputs, generates=any(each.phase for each in evidence.shapes))
    return with_gate(comparison, limits)


def _inferred_share(matched: list[LayerChange]) -> float | None:
    total = sum(each.a_us + each.b_us for each in matched)
    return sum(each.a_us + each.b_us for each in matched if each.inferred) / total if total else None


def _shape_change(shape: ShapeEvidence, groups: list[AlignedGroup], miss: float) -> ShapeChange:
    evidence = shape.evidence
    changes = _largest_first(_changes(groups, evidence)) if evidence.has_layers else []
    ratio, interval = math.exp(evidence.log_ratio.value), ratio_bounds(evidence.log_ratio, miss)
    delta = evidence.b.time_us - evidence.a.time_us
    return ShapeChange(
        label=shape.label,
        phase=shape.phase,
        weight=shape.weight,
        verdict=verdict_of(ratio, interval),
        ratio=ratio,
        interval=interval,
        a_us=evidence.a.time_us,
        b_us=evidence.b.time_us,
        a_runs=evidence.a.runs,
        b_runs=evidence.b.runs,
        delta_us=delta,
        unattributed_delta_us=delta - sum(each.delta_us for each in changes),
        layers=changes,
        roles=_merged(groups, evidence, "role", None) if shape.phase and changes else [],
    )


def _seconds_to_settle(evidence: Evidence, threshold: float | None, miss: float) -> float | None:
    """For whichever of the whole and its shape groups needs longest. It is rough, so it is rounded up."""
    factors = [times_longer(each.evidence.log_ratio, threshold, miss) for each in evidence.shapes]
    factor = max(each or 0.0 for each in (times_longer(evidence.log_ratio, threshold), *factors))
    seconds = factor * evidence.seconds
    if not 0 < seconds <= _LONGEST_TO_ADVISE:
        return None
    step = 10.0 ** max(math.floor(math.log10(seconds)), 0)
    return math.ceil(seconds / step) * step


def grouped_changes(evidence: Evidence, by: By, depth: int | None) -> list[LayerChange]:
    """Sum the aligned groups by a coarser key, taken from A's layer or, if there is none, from B's."""
    if by == "module" and depth is None:
        depth = dividing_depth(evidence.a.network)
    return _merged(_aligned(evidence), evidence, by, depth)


def _merged(groups: list[AlignedGroup], evidence: Evidence, by: By, depth: int | None) -> list[LayerChange]:
    merged: dict[str, AlignedGroup] = defaultdict(AlignedGroup)
    for group in groups:
        whole = merged[group_name(next(_principals(group, evidence)), by, depth)]
        whole.glue |= group.glue
        whole.inferred |= group.inferred and all(group.layers)
        for side in (0, 1):
            whole.layers[side].extend(group.layers[side])
    changes = zip(merged, _changes(list(merged.values()), evidence), strict=True)
    return _largest_first(
        [structs.replace(change, name=name, b_name=None, op=None) for name, change in changes]
    )


def _aligned(evidence: Evidence) -> list[AlignedGroup]:
    """Align the layers, unless a side has no layer times: every layer of the other would then seem added or
    removed.
    """
    return align(evidence.a.network, evidence.b.network) if evidence.has_layers else []


def _changes(groups: list[AlignedGroup], evidence: Evidence) -> list[LayerChange]:
    estimates = [_estimate(group, evidence) for group in groups]
    changes = [_change(group, evidence, each) for group, each in zip(groups, estimates, strict=True)]
    marks = stand_out(estimates, [each.a_us + each.b_us for each in changes])
    for change, mark in zip(changes, marks, strict=True):
        # However unsteady its time, a layer that only one side has is a real change.
        one_sided = change.status != "matched" and bool(change.delta_us)
        change.significant = mark if mark is None else mark or one_sided
    return changes


def _largest_first(changes: list[LayerChange]) -> list[LayerChange]:
    return sorted(changes, key=lambda each: -abs(each.delta_us))


def _side(label: str, side: SideEvidence, aligned_us: float | None) -> Side:
    network = side.network
    return Side(
        label=label,
        network=network.name,
        engine=network.engine,
        engine_version=network.engine_version,
        threads=network.threads,
        inputs=network.inputs,
        machine=summarise_machine(side.machine),
        time_us=side.time_us,
        p95_us=side.p95_us,
        runs=side.runs,
        aligned_share=None if aligned_us is None else min(aligned_us / float(side.layer_us.sum()), 1.0),
        samples_us=side.samples_us,
    )


def _estimate(group: AlignedGroup, evidence: Evidence) -> Estimate:
    old, new = group.layers
    delta = float(evidence.b.layer_us[new].sum() - evidence.a.layer_us[old].sum())
    return replace(evidence.change_of(old, new), value=delta)


def _change(group: AlignedGroup, evidence: Evidence, estimate: Estimate) -> LayerChange:
    a, b = (_parts(group, number, side) for number, side in enumerate((evidence.a, evidence.b)))
    a_us, b_us = (sum((part.time_us for part in parts), 0.0) for parts in (a, b))
    a_glue, b_glue = (sum((part.time_us for part in parts if part.glue), 0.0) for parts in (a, b))
    first, *others = _principals(group, evidence)
    name = _name(first)
    return LayerChange(
        name=name,
        b_name=next((_name(each) for each in others if group.inferred and _name(each) != name), None),
        op=first.op,
        status="matched" if a and b else "added" if b else "removed",
        inferred=group.inferred and bool(a and b),
        a=[part.name for part in a],
        b=[part.name for part in b],
        a_us=a_us,
        b_us=b_us,
        delta_us=b_us - a_us,
        interval_us=estimate.bounds(),
        significant=None,
        glue_delta_us=b_glue - a_glue,
        a_parts=a,
        b_parts=b,
    )


def _parts(group: AlignedGroup, number: int, side: SideEvidence) -> list[Part]:
    layers = side.network.layers
    return [
        Part(
            name=layers[i].name,
            op=layers[i].op,
            time_us=float(side.layer_us[i]),
            glue=(number, i) in group.glue,
        )
        for i in group.layers[number]
    ]


def _principals(group: AlignedGroup, evidence: Evidence) -> Iterator[LayerSummary]:
    """On each side that the group has, its layer with the most MACs, or else its slowest that is not glue.

    MACs come first so that noise does not change the group's name.
    """
    for number, side in enumerate((evidence.a, evidence.b)):
        if own := [index for index in group.layers[number] if (number, index) not in group.glue]:
            layers, times = side.network.layers, side.layer_us
            yield layers[max(own, key=lambda index: (layers[index].macs or 0, times[index]))]


def _name(layer: LayerSummary) -> str:
    return unquantised_name(layer.own_names[0])


def _shape_warnings(a: SideEvidence, b: SideEvidence) -> Iterator[str]:
    shapes = [[each.shape for each in side.network.inputs if each.shape is not None] for side in (a, b)]
    if all(shapes) and sorted(shapes[0]) != sorted(shapes[1]):
        first, second = (", ".join(map(spell_shape, each)) for each in shapes)
        yield f"The input shapes differ: {first} in A; {second} in B."


def _layer_notes(a: SideEvidence, b: SideEvidence) -> Iterator[str]:
    if lacking := [name for name, side in (("A", a), ("B", b)) if not side.layer_us.any()]:
        yield f"There are no layer times in {' or '.join(lacking)}, so no layers are compared."
    elif a.network.basis == b.network.basis == "device":
        yield "Layer times are those of the device's kernel timers."
    elif "device" in (a.network.basis, b.network.basis):
        device, host = "AB" if a.network.basis == "device" else "BA"
        yield (
            f"{device}'s layer times are those of the device's kernel timers, and {host}'s are the CPU's. "
            "The total is the time that the program waited, on both sides."
        )
