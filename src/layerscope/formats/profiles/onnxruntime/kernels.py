"""The GPU kernels of a profile, and the nodes that launched them."""

import re
from collections import defaultdict
from collections.abc import Iterator

import numpy as np
from msgspec.structs import replace

from layerscope.formats.profiles.onnxruntime.events import NO_NODE, WEBGPU, Kernels, ParsedProfile
from layerscope.records.capture_data import Item
from layerscope.records.definitions import Label, Track
from layerscope.records.lookup import Column, group_rows
from layerscope.records.network import Layer, Network
from layerscope.records.tables import KERNELS, NO_INFERENCE, make_table

_LAST_TRACK = (1 << 32) - 1
"""A thread's track id is its thread id, so the ids of streams count down from the largest."""


def with_kernels(network: Network, profile: ParsedProfile) -> Iterator[Item]:
    """The network, which gains a layer for each kernel that no node launched, and its kernels."""
    kernels, executions = profile.kernels, profile.executions
    if not kernels.duration.any():
        yield replace(network, notes=(*network.notes, *_without_timers(network, kernels)))
        return
    execution, inference = kernels.execution.copy(), kernels.run.copy()
    if WEBGPU in kernels.streams:
        _match_by_name(network, profile, execution, inference)
    launched, layer = execution != NO_NODE, np.zeros(len(execution), np.int64)
    inference[launched] = executions["inference"][execution[launched]]
    layer[launched] = executions["layer"][execution[launched]]
    # Device work outside any inference, such as uploading the weights, is not counted as a layer.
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


def _match_by_name(network: Network, profile: ParsedProfile, execution: Column, inference: Column) -> None:
    """Fill in the call that launched each WebGPU kernel, which is named NODE&OPERATOR&PROGRAM.

    Kernels are matched with calls by their order: some versions count their times from another origin.
    """
    kernels, executions = profile.kernels, profile.executions
    calls_of = {int(executions["layer"][rows[0]]): rows for rows in group_rows(executions["layer"])}
    by_node = defaultdict(list)
    for position, layer in enumerate(network.layers):
        if position in calls_of and layer.backend != "CPUExecutionProvider":
            # The profile calls an unnamed node OPERATOR_INDEX.
            unnamed = re.fullmatch(rf"{re.escape(layer.op or '')}_\d+", layer.name)
            for name in (layer.name, "") if unnamed else (layer.name,):
                by_node[f"{name}&{layer.op}"].append(calls_of[position])
    own = np.flatnonzero(kernels.stream == kernels.streams.index(WEBGPU))
    names, node = np.unique([label.rpartition("&")[0] for label in kernels.labels], return_inverse=True)
    node = node[kernels.label[own]]
    for rows in group_rows(node):
        if found := by_node.get(names[node[rows[0]]]):
            calls = np.concatenate(found)
            calls = calls[np.argsort(executions["start"][calls], kind="stable")]
            call = _calls_in_order(rows, kernels.start[own[rows]], executions["start"][calls])
            execution[own[rows]] = np.append(calls, NO_NODE)[np.minimum(call, len(calls))]
            inference[own[rows]] = NO_INFERENCE


def _calls_in_order(positions: Column, start: Column, call_starts: Column) -> Column:
    """Which call of one node each of its kernels is from. One call's kernels are neighbours in the list."""
    burst = np.cumsum(np.diff(positions, prepend=positions[0]) > 1)
    # A captured graph replays kernels with no calls. Those come last, and get numbers past the end.
    if burst[-1] + 1 >= len(call_starts):
        return burst
    if len(positions) % len(call_starts) == 0:
        return np.arange(len(positions)) * len(call_starts) // len(positions)
    return np.maximum(np.searchsorted(call_starts, start, "right") - 1, 0)


def _without_timers(network: Network, kernels: Kernels) -> Iterator[str]:
    if len(kernels.duration):
        yield "Every GPU kernel's timer reads zero, so kernel times are unavailable."
    if any((layer.backend or "").startswith(("CUDA", "ROCM", "Dml", "WebGpu")) for layer in network.layers):
        yield (
            "There are no kernel times, so a GPU layer may show only the time to queue its work. "
            "For CUDA, they need a build of ONNX Runtime with --enable_cuda_profiling. "
            "For WebGPU, they need a device with timestamp queries."
        )
