"""The memory of a module's weights, and of a run as the profiler saw it allocated and freed."""

from itertools import chain
from typing import Any

from torch._C._profiler import _EventType

from layerscope.backends.torch.connections import nests_of, with_descendants
from layerscope.engine import Column, Table
from layerscope.graph import Footprint, LiveTensor

_MOST_LISTED_TENSORS = 256


def weight_bytes(module: Any) -> int | None:
    """None where some are hidden, as in quantised and frozen modules."""
    if any(hasattr(each, "_packed_params") for each in module.modules()):
        return None
    held = chain(module.parameters(), module.buffers())
    return sum(each.numel() * each.element_size() for each in held) or None


def measure_footprint(tree: list[Any], ids: Column, executions: Table) -> Footprint:
    """What was allocated before the run, such as its inputs, is not seen. `ids` are those of the rows."""
    layer_of = {
        event.start_time_ns: layer
        for _, allocations, layer in nests_of(tree, ids, executions)
        for event in allocations
    }
    events = (each for root in tree for each in with_descendants(root) if each.tag == _EventType.Allocation)
    alive: dict[int, LiveTensor] = {}
    live: dict[int, int] = {}
    at_peak, total, peak = [], 0, 0
    for event in sorted(events, key=lambda each: each.start_time_ns):
        fields, layer = event.extra_fields, layer_of.get(event.start_time_ns)
        if freed := alive.pop(fields.ptr, None):
            total -= freed.bytes
        if fields.alloc_size > 0 and layer is not None:
            alive[fields.ptr] = LiveTensor(bytes=fields.alloc_size, layer=layer)
            total += fields.alloc_size
            live[layer] = max(live.get(layer, 0), total)
            if total > peak:
                peak, at_peak = total, list(alive.values())
    if not live:
        return Footprint(unknown="PyTorch's profiler saw no operator allocate")
    return Footprint(
        live_bytes=tuple(map(live.get, range(max(live) + 1))),
        peak_tensors=tuple(sorted(at_peak, key=lambda each: -each.bytes)[:_MOST_LISTED_TENSORS]),
        measured=True,
    )
