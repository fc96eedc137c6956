"""The GPU kernels of a profile. The engine lists them beside the node that launched them."""

from collections.abc import Iterator

import numpy as np
from msgspec.structs import replace

from layerscope.formats.profiles.onnxruntime.events import NO_NODE, Kernels, ParsedProfile
from layerscope.records.capture_data import Item
from layerscope.records.definitions import Label, Track
from layerscope.records.network import Layer, Network
from layerscope.records.tables import KERNELS, NO_INFERENCE, make_table

_LAST_TRACK = (1 << 32) - 1
"""Threads are tracks by their own ids, so streams count down from here."""


def with_kernels(network: Network, profile: ParsedProfile) -> Iterator[Item]:
    """The network, which gains a layer for each kernel that no node launched, and its kernels."""
    kernels, executions = profile.kernels, profile.executions
    if not kernels.duration.any():
        yield replace(network, notes=(*network.notes, *_without_timers(network, kernels)))
        return
    launched = kernels.execution != NO_NODE
    inference, layer = kernels.run.copy(), np.zeros(len(launched), np.int64)
    inference[launched] = executions["inference"][kernels.execution[launched]]
    layer[launched] = executions["layer"][kernels.execution[launched]]
    # What runs outside any inference, such as the upload of the weights, is no layer.
    alone = ~launched & (inference != NO_INFERENCE)
    labels, own = np.unique(kernels.label[alone], return_inverse=True)
    layer[alone] = len(network.layers) + own
    notes = ["Kernels that no node launched are listed under their own names."] * bool(len(labels))
    yield replace(
        network,
        layers=(*network.layers, *(Layer(name=kernels.labels[label], backend="GPU") for label in labels)),
        notes=(*network.notes, *notes),
    )
    yield from (Label(id=number, text=text) for number, text in enumerate(kernels.labels))
    yield from (
        Track(id=_LAST_TRACK - n, name=f"GPU stream {name}".strip()) for n, name in enumerate(kernels.streams)
    )
    yield make_table(
        KERNELS,
        start=kernels.start,
        duration=kernels.duration,
        track=_LAST_TRACK - kernels.stream,
        layer=layer,
        inference=inference,
        label=kernels.label,
    )[launched | alone]


def _without_timers(network: Network, kernels: Kernels) -> Iterator[str]:
    if len(kernels.duration):
        yield "Every GPU kernel's timer reads zero, so kernel times are unavailable."
    if any((layer.backend or "").startswith(("CUDA", "ROCM", "Dml", "WebGpu")) for layer in network.layers):
        yield (
            "There are no kernel times, so a GPU layer may show only the time to queue its work. "
            "For CUDA, they need a build of ONNX Runtime with --enable_cuda_profiling."
        )
