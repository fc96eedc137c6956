"""Summarises one network, and each of its shape groups."""

from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np
from msgspec.structs import asdict, replace

from layerscope.analysis.figures import Figures, blend, figures_of_groups, figures_over_all_shapes
from layerscope.analysis.layer_summaries import basis_of, microseconds, summarise_layers
from layerscope.analysis.layer_times import LayerTimes, averages_of
from layerscope.analysis.limits import hold_to_limits
from layerscope.analysis.memory import summarise_memory
from layerscope.analysis.network_notes import is_representative, notes_on_network, notes_on_runs
from layerscope.analysis.network_summary import (
    Latency,
    LayerSummary,
    LeftOut,
    NetworkSummary,
    PacingSummary,
    ShapeGroupSummary,
)
from layerscope.analysis.rates import without_impossible_rates
from layerscope.analysis.runs import Runs, Warmup, select_runs
from layerscope.analysis.shape_groups import ShapeGroup, common_inputs
from layerscope.analysis.ticks import add_ticks
from layerscope.records.capture_data import CaptureData
from layerscope.records.lookup import Column
from layerscope.records.network import Network, Pacing
from layerscope.records.tables import Table


@dataclass(frozen=True, eq=False)
class NetworkAnalysis:
    definition: Network
    runs: Runs
    summary: NetworkSummary
    groups: list[tuple[Runs, NetworkSummary]]
    """Each shape group, summarised as if the network had run on nothing else. Empty without shapes."""


def summarise_network(capture: CaptureData, network: Network, warmup: Warmup) -> NetworkSummary:
    return analyse_network(capture, network, warmup).summary


def analyse_network(capture: CaptureData, network: Network, warmup: Warmup) -> NetworkAnalysis:
    runs = select_runs(capture, network, warmup)
    sets = runs.groups or (runs,)
    figures = figures_of_groups(capture, network, sets)
    summaries = [_summarise(capture, network, *each) for each in zip(sets, figures, strict=True)]
    whole = summaries[0]
    shapes_vary = len(sets) > 1 or bool(sets[0].group and not sets[0].group.shape)
    if shapes_vary:
        whole = _across_shapes(capture, network, runs, figures, summaries)
    add_ticks(capture, network, whole)
    spent_ns = sum(each.spent_ns for each in figures)
    shape_groups = [
        _group_summary(each.group, summary, own, spent_ns, shapes_vary)
        for each, summary, own in zip(sets, summaries, figures, strict=True)
        if each.group
    ]
    notes = network.notes + notes_on_network(capture, network, whole, shape_groups)
    whole = replace(whole, notes=notes, shape_groups=shape_groups)
    return NetworkAnalysis(network, runs, whole, list(zip(runs.groups, summaries, strict=False)))


def summarise_runs(capture: CaptureData, network: Network, runs: Runs) -> NetworkSummary:
    """Some of a network's runs, summarised as if it had made no others."""
    return _summarise(capture, network, runs, figures_of_groups(capture, network, [runs])[0])


def network_label(capture: CaptureData, network: Network) -> str:
    """A model that was loaded several times is NAME#1, NAME#2 and so on."""
    namesakes = [each.id for each in capture.networks if each.name == network.name]
    return network.name if len(namesakes) < 2 else f"{network.name}#{namesakes.index(network.id) + 1}"


def _summarise(capture: CaptureData, network: Network, runs: Runs, figures: Figures) -> NetworkSummary:
    times, layers = figures.times, summarise_layers(network, figures)
    timed = times.inference_ns is not None and not np.isnan(times.time).all()
    macs = _macs(layers)
    summary = NetworkSummary(
        name=network.name,
        label=network_label(capture, network),
        pid=_pid(capture, runs),
        engine=network.engine,
        engine_version=network.engine_version,
        model_sha256=network.model_sha256,
        threads=network.threads,
        settings=network.settings,
        inputs=runs.group.inputs if runs.group else network.inputs,
        inferences=len(runs.every) or _count_without_runs(times),
        profiled_inferences=times.inferences,
        warmup=runs.warmup,
        load_us=microseconds(network.load_ns),
        first_run_us=microseconds(runs.every["duration"][0]) if len(runs.every) else None,
        latency=latency_of(runs.plain["duration"]),
        pacing=_pacing(network.pacing) if network.pacing else None,
        left_out=list(_left_out(runs)),
        profiled_us=microseconds(times.inference_ns),
        overhead_ratio=figures.overhead,
        event_cost_us=microseconds(figures.event_ns),
        unattributed_us=microseconds(_unattributed(times)) if timed else None,
        overlap_us=microseconds(times.overlap_ns) if timed else None,
        basis=basis_of(network, figures),
        laid_out=network.laid_out,
        macs=macs if is_representative(runs, figures) else None,
        gmacs_per_s=_rate(figures) if macs and figures.is_comparable else None,
        notes=tuple(notes_on_runs(network, runs, figures)),
        layers=layers,
        connections=network.connections,
        removed=network.removed,
        memory=summarise_memory(network),
        limits=network.limits,
    )
    hold_to_limits(summary)
    return without_impossible_rates(summary, capture.machine)


def _across_shapes(
    capture: CaptureData, network: Network, runs: Runs, figures: list[Figures], groups: list[NetworkSummary]
) -> NetworkSummary:
    """Combine the groups into the network's figures. MACs vary by shape, so it has no single count."""
    blended = blend(figures)
    if not all(each.parts for each in figures) and averages_of(capture, network, runs):
        blended = figures_over_all_shapes(capture, network, runs, blended.overhead)
    whole = _summarise(capture, network, runs, blended)
    return replace(
        whole,
        inputs=common_inputs([group.inputs for group in groups]),
        macs=None,
        gmacs_per_s=None,
        notes=(),
        layers=_without_shapes(whole.layers),
    )


def _group_summary(
    group: ShapeGroup, summary: NetworkSummary, figures: Figures, all_spent_ns: float, shapes_vary: bool
) -> ShapeGroupSummary:
    shared = {
        name: value for name, value in asdict(summary).items() if name in ShapeGroupSummary.__struct_fields__
    }
    layers = _without_shapes(summary.layers) if shapes_vary else summary.layers
    shared |= {"label": group.label, "layers": layers if figures.parts else []}
    return ShapeGroupSummary(
        **shared,
        phase=group.phase,
        min_size=group.min_size,
        median_size=group.median_size,
        max_size=group.max_size,
        is_range=group.shape is None,
        share=figures.spent_ns / all_spent_ns if all_spent_ns else None,
    )


def _without_shapes(layers: list[LayerSummary]) -> list[LayerSummary]:
    """Remove the layers' tensor shapes, since a capture stores only those of one run."""
    return [
        replace(
            layer,
            inputs=tuple(replace(each, shape=None) for each in layer.inputs),
            outputs=tuple(replace(each, shape=None) for each in layer.outputs),
        )
        for layer in layers
    ]


def _pid(capture: CaptureData, runs: Runs) -> int | None:
    if len({track.pid for track in capture.tracks}) < 2 or not len(runs.every):
        return None
    pids = {capture.tracks[track].pid for track in np.unique(capture.inferences["track"]).tolist()}
    return capture.tracks[runs.every["track"][0]].pid if len(pids) > 1 else None


def _macs(layers: list[LayerSummary]) -> int | None:
    counts = [layer.macs for layer in layers if layer.calls != 0]
    known = sum(filter(None, counts))
    return known if known or (counts and None not in counts) else None


def _rate(figures: Figures) -> float | None:
    """GMAC/s, from the classes of shapes that have both a count of MACs and plain runs."""
    macs = time_ns = 0.0
    for part in figures.parts:
        if len(part.runs.plain) and part.times.per_inference:
            macs += part.count * float(np.nansum(part.times.macs))
            time_ns += part.count * float(np.median(part.runs.plain["duration"]))
    return macs / time_ns if macs and time_ns else None


def _count_without_runs(times: LayerTimes) -> int | None:
    """A network that never ran has 0. One with layer times from uncounted runs has None."""
    return times.inferences if times.is_timed else 0


def _unattributed(times: LayerTimes) -> float:
    return (times.inference_ns or 0.0) - float(np.nansum(times.time)) + times.overlap_ns


def latency_of(times_ns: Column) -> Latency | None:
    if not len(times_ns):
        return None
    times = times_ns / 1000
    fastest, median, p95, p99, slowest = np.percentile(times, [0, 50, 95, 99, 100]).tolist()
    return Latency(
        median_us=median,
        p95_us=p95,
        p99_us=p99,
        min_us=fastest,
        count=len(times),
        mean_us=float(times.mean()),
        max_us=slowest,
    )


def _pacing(pacing: Pacing) -> PacingSummary:
    is_known = pacing.cpu_ns > 0  # A system's CPU clock may be too coarse for a few short runs.
    return PacingSummary(
        rate_hz=pacing.rate_hz,
        frames=pacing.frames,
        missed=pacing.missed,
        cpu_us=pacing.cpu_ns / pacing.runs / 1000 if is_known else None,
        cpu_cores=pacing.cpu_ns / 1e9 * pacing.rate_hz / pacing.frames if is_known else None,
    )


def _left_out(runs: Runs) -> Iterator[LeftOut]:
    if runs.warmup:
        yield LeftOut(reason="warmup", count=runs.warmup, max_us=_slowest_us(runs.every[runs.is_warmup]))
    if len(runs.profiled):
        yield LeftOut(reason="profiled", count=len(runs.profiled), max_us=_slowest_us(runs.profiled))
    if len(runs.disturbed):
        yield LeftOut(reason="disturbed", count=len(runs.disturbed), max_us=_slowest_us(runs.disturbed))


def _slowest_us(runs: Table) -> float:
    return float(runs["duration"].max()) / 1000
