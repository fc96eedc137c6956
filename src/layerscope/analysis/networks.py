"""Summarises one network."""

import math
import re

import numpy as np

from layerscope.analysis.correction import Correction, correct, usable
from layerscope.analysis.layer_times import LayerTimes, layer_times
from layerscope.analysis.network_summary import Basis, Latency, LayerSummary, NetworkSummary
from layerscope.analysis.runs import Runs, Warmup, rests_on_a_cold_run, select_runs
from layerscope.records.capture_data import CaptureData
from layerscope.records.network import Layer, Network
from layerscope.records.tables import Table


def summarise_network(capture: CaptureData, network: Network, warmup: Warmup) -> NetworkSummary:
    runs = select_runs(capture, network, warmup)
    times = layer_times(capture, network, runs)
    correction, correction_notes = usable(correct(network, runs, times))
    on_device = np.nansum(times.device) and not network.host_kernels
    basis: Basis = "device" if on_device else "corrected" if correction else "measured"
    layers = [_layer(network, index, times, correction) for index in range(len(network.layers))]
    _add_shares(layers, basis)
    timed = times.inference_ns is not None and not np.isnan(times.time).all()
    return NetworkSummary(
        name=network.name,
        label=network_label(capture, network),
        pid=_pid(capture, runs),
        engine=network.engine,
        engine_version=network.engine_version,
        model_sha256=network.model_sha256,
        threads=network.threads,
        settings=network.settings,
        inputs=network.inputs,
        inferences=len(runs.every) or _count_without_runs(times),
        profiled_inferences=times.inferences,
        warmup=runs.warmup,
        load_us=microseconds(network.load_ns),
        first_run_us=microseconds(runs.every["duration"][0]) if len(runs.every) else None,
        latency=_latency(runs.plain),
        profiled_us=microseconds(times.inference_ns),
        overhead_ratio=_overhead(runs),
        event_cost_us=microseconds(correction.event_ns) if correction else None,
        unattributed_us=microseconds(_unattributed(times)) if timed else None,
        overlap_us=microseconds(times.overlap_ns) if timed else None,
        basis=basis,
        laid_out=network.laid_out,
        macs=_macs(layers),
        notes=network.notes + _warmup_notes(network, runs) + correction_notes,
        layers=layers,
        connections=network.connections,
        removed=network.removed,
    )


def network_label(capture: CaptureData, network: Network) -> str:
    """A model that was loaded several times is NAME#1, NAME#2 and so on."""
    namesakes = [each.id for each in capture.networks if each.name == network.name]
    return network.name if len(namesakes) < 2 else f"{network.name}#{namesakes.index(network.id) + 1}"


def microseconds(nanoseconds: float | None) -> float | None:
    return None if nanoseconds is None or math.isnan(nanoseconds) else float(nanoseconds) / 1000


def _whole(value: float) -> int | None:
    return round(float(value)) if math.isfinite(value) else None


def _pid(capture: CaptureData, runs: Runs) -> int | None:
    pids = {capture.tracks[track].pid for track in np.unique(capture.inferences["track"]).tolist()}
    return capture.tracks[runs.every["track"][0]].pid if len(pids) > 1 and len(runs.every) else None


def _macs(layers: list[LayerSummary]) -> int | None:
    counts = [layer.macs for layer in layers if layer.calls != 0]
    known = sum(filter(None, counts))
    return known if known or (counts and None not in counts) else None


def _count_without_runs(times: LayerTimes) -> int | None:
    """A network that never ran has 0. One with layer times from uncounted runs has None."""
    return times.inferences if np.isfinite(times.time).any() or np.isfinite(times.device).any() else 0


def _unattributed(times: LayerTimes) -> float:
    return (times.inference_ns or 0.0) - float(np.nansum(times.time)) + times.overlap_ns


def _latency(plain: Table) -> Latency | None:
    if not len(plain):
        return None
    times = plain["duration"] / 1000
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


def _overhead(runs: Runs) -> float | None:
    if not len(runs.plain) or not len(runs.profiled) or not (plain := np.median(runs.plain["duration"])):
        return None
    return float(np.median(runs.profiled["duration"]) / plain)


def _warmup_notes(network: Network, runs: Runs) -> tuple[str, ...]:
    if runs.warmup and not len(runs.plain) and not len(runs.profiled):
        return (f"All {runs.warmup:,} runs were left out as warm-up. Report with a smaller --warmup.",)
    if rests_on_a_cold_run(network, runs):
        return ("The layer times include the first run, which also sets things up. Record more runs.",)
    return ()


def _layer(network: Network, index: int, times: LayerTimes, correction: Correction | None) -> LayerSummary:
    layer = network.layers[index]
    to_total = (times.inferences or math.nan) if times.per_inference else 1
    best_time = (correction.time if correction else times.time)[index]
    shortest_ns = max(network.resolution_ns or 0, correction.event_ns if correction else 0)
    return LayerSummary(
        name=layer.name,
        op=layer.op,
        backend=layer.backend,
        sources=layer.sources,
        serves=layer.serves,
        inferred=layer.inferred,
        module=_module(layer),
        label=layer.label,
        calls=_whole(times.calls[index] * to_total),
        total_us=microseconds(times.time[index] * to_total),
        mean_us=microseconds(times.time[index]) if times.per_inference else None,
        median_us=microseconds(times.median[index]),
        p95_us=microseconds(times.p95[index]),
        corrected_us=microseconds(correction.time[index]) if correction else None,
        device_us=microseconds(times.device[index]),
        macs=_whole(times.macs[index]),
        bytes=_whole(times.bytes[index]),
        too_short=bool(best_time < shortest_ns * times.calls[index]),
        inputs=layer.inputs,
        outputs=layer.outputs,
        parameters=layer.parameters,
    )


def _module(layer: Layer) -> str | None:
    if layer.module is not None:
        return layer.module
    name = (layer.label or (layer.sources or layer.serves or (layer.name,))[0]).strip("[]/")
    if "/" in name:
        return name.rpartition("/")[0]
    # In `Conv.3` the number tells nodes apart, and what is before it is no module.
    return re.sub(r"\.\d+$", "", name).rpartition(".")[0] or None


def _add_shares(layers: list[LayerSummary], basis: Basis) -> None:
    whole = sum(layer.time_us(basis) or 0.0 for layer in layers)
    for layer in layers:
        time = layer.time_us(basis)
        layer.share = (time or 0.0) / whole if whole else None
        if layer.macs and time and not layer.too_short:
            layer.gmacs_per_s = layer.macs / time / 1000
