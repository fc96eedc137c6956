"""Turns arrays of layer figures into the summary's layers."""

import math
import re

import numpy as np

from layerscope.analysis.figures import Figures, blend_columns
from layerscope.analysis.layer_times import Floats, LayerTimes
from layerscope.analysis.network_summary import Basis, LayerSummary
from layerscope.analysis.roles import find_roles
from layerscope.records.network import Layer, Network, principal_name


def basis_of(network: Network, figures: Figures) -> Basis:
    if np.nansum(figures.times.device) and not network.host_kernels:
        return "device"
    return "measured" if figures.corrected is None else "corrected"


def summarise_layers(network: Network, figures: Figures) -> list[LayerSummary]:
    basis = basis_of(network, figures)
    layers = [_layer(network, index, figures) for index in range(len(network.layers))]
    for layer, role in zip(layers, find_roles(network.layers), strict=True):
        layer.role, layer.block = role
    for layer, share in zip(layers, _shares(network, layers, figures, basis).tolist(), strict=True):
        layer.share = None if math.isnan(share) else share
        if layer.macs and (time := layer.time_us(basis)) and not layer.too_short:
            layer.gmacs_per_s = layer.macs / time / 1000
    return layers


def microseconds(nanoseconds: float | None) -> float | None:
    return None if nanoseconds is None or math.isnan(nanoseconds) else float(nanoseconds) / 1000


def _whole(value: float) -> int | None:
    return round(float(value)) if math.isfinite(value) else None


def _layer(network: Network, index: int, figures: Figures) -> LayerSummary:
    layer, times, corrected = network.layers[index], figures.times, figures.corrected
    best_time = (times.time if corrected is None else corrected)[index]
    shortest_ns = max(network.resolution_ns or 0, figures.event_ns or 0)
    return LayerSummary(
        name=layer.name,
        op=layer.op,
        backend=layer.backend,
        sources=layer.sources,
        serves=layer.serves,
        inferred=layer.inferred,
        module=_module(layer),
        label=layer.label,
        calls=_whole(figures.total_calls[index]),
        total_us=microseconds(figures.total_ns[index]),
        mean_us=microseconds(times.time[index]) if times.per_inference else None,
        median_us=microseconds(times.median[index]),
        p95_us=microseconds(times.p95[index]),
        corrected_us=None if corrected is None else microseconds(corrected[index]),
        device_us=microseconds(times.device[index]),
        cpu_us=microseconds(np.minimum(layer.cpu_work_ns or np.nan, times.time[index])),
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
    name = principal_name(layer).strip("[]/")
    if "/" in name:
        return name.rpartition("/")[0]
    # In `Conv.3` the number only tells nodes apart, so `Conv` is not a module.
    return re.sub(r"\.\d+$", "", name).rpartition(".")[0] or None


def _shares(network: Network, layers: list[LayerSummary], figures: Figures, basis: Basis) -> Floats:
    """Each class of shapes counts by the time that the program really spent on it."""
    falls_back = np.array([layer.falls_back for layer in layers], bool)
    cpu_work = np.array([layer.cpu_work_ns for layer in network.layers], np.float64)

    def on_basis(times: LayerTimes, corrected: Floats | None) -> Floats:
        if basis == "device":
            both = np.nan_to_num(times.device) + np.minimum(cpu_work, times.time)
            return np.where(np.isnan(cpu_work), np.where(falls_back, times.time, times.device), both)
        return corrected if basis == "corrected" and corrected is not None else times.time

    columns = [np.nan_to_num(on_basis(part.times, part.corrected)) for part in figures.parts]
    weighted = [
        (column / column.sum(), part.spent_ns)
        for column, part in zip(columns, figures.parts, strict=True)
        if column.sum()
    ]
    return blend_columns(*zip(*weighted, strict=True)) if weighted else np.full(len(layers), np.nan)
