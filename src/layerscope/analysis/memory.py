"""A network's memory, with how each figure was found or why it is unknown."""

from typing import Literal

from layerscope.analysis.network_summary import MemorySummary
from layerscope.records.network import Footprint, Network, Resident

_NO_FOOTPRINT = Footprint(unknown="the engine gave no graph or allocations for this network")
_NO_RESIDENT = Resident(unknown="only `layerscope run` and `diff` of models measure it")


def summarise_memory(network: Network) -> MemorySummary | None:
    if not (network.footprint or network.resident):
        return None
    footprint, resident = network.footprint or _NO_FOOTPRINT, network.resident or _NO_RESIDENT
    live, peak = list(footprint.live_bytes), footprint.peak_bytes
    # Layers that were first seen after that run did not run in it.
    live = [] if peak is None else live + [None] * (len(network.layers) - len(live))
    figures: dict[str, tuple[int | None, Literal["measured", "estimated"], str | None]] = {
        "weight_bytes": (footprint.weight_bytes, "estimated", footprint.unknown),
        "peak_tensor_bytes": (peak, "measured" if footprint.measured else "estimated", footprint.unknown),
        "peak_allocator_bytes": (footprint.allocator_bytes, "measured", "the engine does not report it"),
        "peak_resident_bytes": (resident.peak_bytes, "measured", resident.unknown),
    }
    return MemorySummary(
        weight_bytes=footprint.weight_bytes,
        peak_tensor_bytes=peak,
        peak_layer=None if peak is None else live.index(peak),
        peak_tensors=footprint.peak_tensors,
        live_bytes=live,
        inputs=footprint.inputs,
        peak_allocator_bytes=footprint.allocator_bytes,
        peak_resident_bytes=resident.peak_bytes,
        basis={name: basis for name, (size, basis, _) in figures.items() if size is not None},
        unknown={
            name: reason or "the engine does not report it"
            for name, (size, _, reason) in figures.items()
            if size is None
        },
    )
