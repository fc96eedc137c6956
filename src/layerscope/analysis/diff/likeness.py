"""Notices when two networks do not look like versions of one model."""

from collections.abc import Iterator

from layerscope.analysis.diff.alignment import AlignedGroup
from layerscope.analysis.diff.names import output_size, same_file
from layerscope.analysis.network_summary import LayerSummary, NetworkSummary
from layerscope.analysis.op_kinds import HEAVY, layer_kinds

_MOST_UNPAIRED = 0.15
_HALF = 0.5


def likeness_warnings(a: NetworkSummary, b: NetworkSummary, groups: list[AlignedGroup]) -> Iterator[str]:
    """Warn if the networks seem unrelated.

    Matching by structure pairs most layers of any two networks, so a high aligned share proves nothing.

    Without common names, the main layers must nearly all have a partner, and one of the same size.
    """
    if not groups or same_file(a, b):
        return
    main = _main_layers(a), _main_layers(b)
    paired = [group for group in groups if all(group.layers)]
    named = [group for group in paired if not group.inferred]
    if max(_share_in(named, side, main[side]) for side in (0, 1)) >= _HALF:
        return
    same_inputs = [each.shape for each in a.inputs] == [each.shape for each in b.inputs]
    unpaired = [1 - _share_in(paired, side, main[side]) for side in (0, 1)]
    sizes = [[_sizes(group, side, main[side]) for side in (0, 1)] for group in paired]
    unlike = [old.isdisjoint(new) for old, new in sizes if old and new]
    if max(unpaired) > _MOST_UNPAIRED:
        worse = unpaired.index(max(unpaired))
        reason = f"{unpaired[worse]:.0%} of {'AB'[worse]}'s main layers have no counterpart"
    elif (same_inputs or not (a.inputs and b.inputs)) and sum(unlike) > _HALF * len(unlike):
        reason = "most paired layers differ in size"
    else:
        return
    yield (
        f"A and B do not look like the same model: few layers share a name, and {reason}. "
        "Layers marked ? were paired by guesswork, and their changes may mean nothing."
    )


def _main_layers(network: NetworkSummary) -> dict[int, LayerSummary]:
    """Convolutions, products and the like, which engines neither add nor remove. All, if there are none."""
    kinds = layer_kinds(network.layers, network.connections)
    layers = dict(enumerate(network.layers))
    return {at: layer for at, layer in layers.items() if kinds[at] in HEAVY} or layers


def _share_in(groups: list[AlignedGroup], side: int, main: dict[int, LayerSummary]) -> float:
    return sum(at in main for group in groups for at in group.layers[side]) / len(main)


def _sizes(group: AlignedGroup, side: int, main: dict[int, LayerSummary]) -> set[int | None]:
    return {output_size(main[at]) for at in group.layers[side] if at in main} - {None}
