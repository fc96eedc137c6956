"""Layers added up by operator, source, module, backend or role."""

import re
import statistics
from collections import defaultdict
from collections.abc import Iterable
from typing import Literal, TypeVar, get_args

from msgspec import Struct

from layerscope.analysis.network_summary import Basis, LayerSummary, NetworkSummary

By = Literal["layer", "op", "source", "module", "backend", "role"]
GROUPINGS: tuple[By, ...] = get_args(By)

UNKNOWN, TOP_LEVEL = "(unknown)", "(top level)"

_DEEPEST = 6
_LARGEST_SHARE = 0.6

Number = TypeVar("Number", int, float)


class BlockSpread(Struct, kw_only=True):
    """How a role's time varies over the repeated blocks."""

    count: int
    min_us: float
    median_us: float
    max_us: float
    slowest: str
    """The block with `max_us`."""


class Group(Struct, kw_only=True):
    name: str
    layers: list[int]
    """Positions in the network's `layers`."""
    ops: list[str]
    sources: list[str]
    share: float | None
    time_us: float | None
    """On the network's basis."""
    calls: int | None
    total_us: float | None
    mean_us: float | None
    corrected_us: float | None
    device_us: float | None
    macs: int | None
    bytes: int | None
    gmacs_per_s: float | None
    too_short: bool
    inferred: bool
    blocks: BlockSpread | None = None
    """Only for a role that is in several blocks."""


def group_layers(network: NetworkSummary, by: By = "layer", depth: int | None = None) -> list[Group]:
    """Slowest first. `depth` keeps only so many leading parts of a module's path."""
    members: dict[str | int, list[int]] = defaultdict(list)
    for index, layer in enumerate(network.layers):
        members[index if by == "layer" else group_name(layer, by, depth)].append(index)
    groups = [
        merge_layers(network, network.layers[key].name if isinstance(key, int) else key, indices)
        for key, indices in members.items()
    ]
    for group in groups if by == "role" else ():
        group.blocks = _spread([network.layers[index] for index in group.layers], network.basis)
    return sorted(groups, key=lambda group: -(group.share or 0.0))


def dividing_depth(network: NetworkSummary) -> int | None:
    """The fewest levels of module paths that divide the time up, if any do."""
    for depth in range(1, _DEEPEST + 1):
        groups = group_layers(network, "module", depth)
        if groups and (groups[0].share or 1.0) <= _LARGEST_SHARE:
            return depth
    return None


def merge_layers(network: NetworkSummary, name: str, indices: list[int]) -> Group:
    layers = [network.layers[index] for index in indices]
    slowest_first = sorted(layers, key=lambda layer: -(layer.share or 0.0))
    return Group(
        name=name,
        layers=indices,
        ops=list(dict.fromkeys(layer.op for layer in slowest_first if layer.op)),
        sources=list(dict.fromkeys(source for layer in layers for source in layer.sources)),
        share=_known_sum(layer.share for layer in layers),
        time_us=_known_sum(layer.time_us(network.basis) for layer in layers),
        calls=_known_sum(layer.calls for layer in layers),
        total_us=_known_sum(layer.total_us for layer in layers),
        mean_us=_known_sum(layer.mean_us for layer in layers),
        corrected_us=_known_sum(layer.corrected_us for layer in layers),
        device_us=_known_sum(layer.device_us for layer in layers),
        macs=_known_sum(layer.macs for layer in layers),
        bytes=_known_sum(layer.bytes for layer in layers),
        gmacs_per_s=_rate(layers, network.basis),
        too_short=all(layer.too_short for layer in layers),
        inferred=any(layer.inferred for layer in layers),
    )


def group_name(layer: LayerSummary, by: By, depth: int | None) -> str:
    match by:
        case "op":
            return layer.op or UNKNOWN
        case "backend":
            return layer.backend or UNKNOWN
        case "role":
            return layer.role or UNKNOWN
        case "module":
            return _shortened(layer.module, depth) if layer.module else TOP_LEVEL
        case _:
            # A fused layer's time cannot honestly be split, so it goes whole to its principal source.
            return layer.own_names[0] or UNKNOWN


def _spread(layers: list[LayerSummary], basis: Basis) -> BlockSpread | None:
    times: dict[str, float] = defaultdict(float)
    for layer in layers:
        if layer.block is not None and layer.calls != 0 and (time := layer.time_us(basis)) is not None:
            times[layer.block] += time
    if len(times) < 2:
        return None
    slowest = max(times, key=times.__getitem__)
    return BlockSpread(
        count=len(times),
        min_us=min(times.values()),
        median_us=statistics.median(times.values()),
        max_us=times[slowest],
        slowest=slowest,
    )


def _shortened(module: str, depth: int | None) -> str:
    separators = [found.start() for found in re.finditer("/" if "/" in module else r"\.", module)]
    return module[: separators[depth - 1]] if depth and depth <= len(separators) else module


def _known_sum(values: Iterable[Number | None]) -> Number | None:
    known = [value for value in values if value is not None]
    return sum(known) if known else None


def counts_towards_rate(layer: LayerSummary) -> bool:
    """Whether a layer is included in a group's rate.

    A layer that is long enough to time but has no rate is excluded, since its rate was impossible.
    """
    return bool(layer.macs and (layer.gmacs_per_s or layer.too_short))


def _rate(layers: list[LayerSummary], basis: Basis) -> float | None:
    counted = [layer for layer in layers if counts_towards_rate(layer)]
    if not any(layer.gmacs_per_s for layer in counted):
        return None
    time_us = sum(layer.time_us(basis) or 0.0 for layer in counted)
    return sum(layer.macs or 0 for layer in counted) / time_us / 1000
