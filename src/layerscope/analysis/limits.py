"""Compares each layer with its roofline limit: the machine's MAC rate or its memory bandwidth."""

from collections.abc import Sequence

from layerscope.analysis.network_summary import Bound, LayerSummary, NetworkSummary
from layerscope.analysis.rates import is_on_the_cpu
from layerscope.records.network import MachineLimits, Tensor

_EIGHT_BITS = ("int8", "uint8", "qint8", "quint8")
_BEYOND_NOISE = 1.25
"""A layer that passes a limit by less than this is taken to be at it."""


def hold_to_limits(network: NetworkSummary) -> None:
    for layer in network.layers:
        layer.compute_type = compute_type(layer.inputs) if layer.macs else None
        time = layer.time_us(network.basis)
        if network.limits and time and not layer.too_short and is_on_the_cpu(layer):
            layer.bound, least_us = _binding_limit(layer, time, network.limits)
            if least_us is not None:
                layer.limit_fraction, layer.savable_us = min(least_us / time, 1.0), max(time - least_us, 0.0)


def compute_type(inputs: Sequence[Tensor]) -> str | None:
    """With 8-bit weights it is int8 even for floating-point data, which the kernel can quantise."""
    if any(each.dtype in _EIGHT_BITS for each in inputs):
        return "int8"
    return inputs[0].dtype if inputs else None


def by_savable_time(network: NetworkSummary) -> list[LayerSummary]:
    return sorted(
        (each for each in network.layers if each.savable_us), key=lambda each: -(each.savable_us or 0)
    )


def _binding_limit(
    layer: LayerSummary, time_us: float, limits: MachineLimits
) -> tuple[Bound | None, float | None]:
    """The limit, and the layer's time at it."""
    rate = limits.gmacs_per_s.get(layer.compute_type or "")
    if layer.macs is None or not layer.bytes or not limits.gbytes_per_s or (layer.macs and not rate):
        return None, None
    compute_us, memory_us = (
        layer.macs / rate / 1000 if rate else 0.0,
        layer.bytes / limits.gbytes_per_s / 1000,
    )
    if compute_us > _BEYOND_NOISE * time_us:
        return None, None  # The engine skipped MACs that were counted, or the limit is too low.
    if compute_us <= memory_us <= _BEYOND_NOISE * time_us:
        return "memory", memory_us
    return ("compute", compute_us) if compute_us else ("cache", None)
