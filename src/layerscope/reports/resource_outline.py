"""What a report says about a network's memory, and about its distance from the machine's limits."""

from collections.abc import Iterator

from layerscope.analysis.limits import by_savable_time
from layerscope.analysis.network_summary import MemorySummary, NetworkSummary
from layerscope.formats.wording import duration, percent, quantity
from layerscope.records.network import LiveTensor, spell_shape
from layerscope.reports.document import Column, Element, Grid, Row
from layerscope.reports.layer_grid import layer_label
from layerscope.reports.view import ViewOptions

_MOST_TENSORS = 3
_MOST_LAYERS = 5


def resource_facts(network: NetworkSummary) -> dict[str, str]:
    memory = network.memory
    return {
        "Memory": _memory(memory) if memory else "",
        "Activations": _activations(network, memory) if memory else "",
        "Limits": _limits(network),
    }


def savings_elements(network: NetworkSummary, options: ViewOptions) -> Iterator[Element]:
    if options.by != "layer" or not (ranked := by_savable_time(network)):
        return
    grid = Grid(
        [Column("Most to gain", "name"), Column("Limit", "text"), Column("Reached"), Column("Could save")]
    )
    for layer in options.to_read(ranked, _MOST_LAYERS):
        limit = f"{layer.compute_type} MACs" if layer.bound == "compute" else "memory"
        grid.rows.append(
            Row([layer_label(layer), limit, percent(layer.limit_fraction), duration(layer.savable_us)])
        )
    yield grid


def _memory(memory: MemorySummary) -> str:
    parts = []
    if memory.peak_resident_bytes is not None:
        parts.append(f"{quantity(memory.peak_resident_bytes, 'B')} peak resident (measured with no profiler)")
    if memory.weight_bytes is not None:
        parts.append(f"weights {quantity(memory.weight_bytes, 'B')} (estimated)")
    return ", ".join(parts)


def _activations(network: NetworkSummary, memory: MemorySummary) -> str:
    if memory.peak_layer is None:
        return f"unknown: {memory.unknown['peak_tensor_bytes']}" if network.layers else ""
    basis: str = memory.basis["peak_tensor_bytes"]
    if network.shapes_vary:
        shapes = dict.fromkeys(spell_shape(each.shape or ()) for each in memory.inputs[:_MOST_TENSORS])
        basis += f", on {', '.join(shapes) or 'one of the shapes'}"
    alive = [_tensor(network, each) for each in memory.peak_tensors[:_MOST_TENSORS]]
    if len(memory.peak_tensors) > _MOST_TENSORS:
        alive.append("others")
    where = layer_label(network.layers[memory.peak_layer])
    return f"{quantity(memory.peak_tensor_bytes, 'B')} at most ({basis}), in {where}: {', '.join(alive)}"


def _tensor(network: NetworkSummary, tensor: LiveTensor) -> str:
    """Name a tensor by the layer that made it, since engines' own tensor names mean little to users."""
    if network.memory and tensor.layer == network.memory.peak_layer:
        return f"{quantity(tensor.bytes, 'B')} from that layer"
    source = f"input {tensor.name}" if tensor.layer is None else network.layers[tensor.layer].own_names[0]
    return f"{quantity(tensor.bytes, 'B')} from {source}"


def _limits(network: NetworkSummary) -> str:
    if not (limits := network.limits):
        return ""
    parts = [f"{quantity(rate * 1e9, 'MAC/s')} in {dtype}" for dtype, rate in limits.gmacs_per_s.items()]
    if limits.gbytes_per_s:
        parts.append(f"{quantity(limits.gbytes_per_s * 1e9, 'B/s')} from memory")
    return ", ".join(parts) + (" (the machine was busy, so they may be higher)" if limits.busy else "")
