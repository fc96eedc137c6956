"""The names by which two networks' layers can be matched."""

import re
from collections import Counter
from itertools import takewhile
from math import prod

from layerscope.analysis.network_summary import LayerSummary, NetworkSummary
from layerscope.analysis.op_kinds import GLUE, HEAVY, Kind, unquantised_name

Names = list[tuple[str, ...]]
"""For each layer of a network, its names, the principal one first."""

_NUMBERED = re.compile(r"[A-Za-z_]*\d+|\(Unnamed Layer.*")
_PART_OF_A_GEMM = re.compile(r"_(MatMul|Add)$")
_LEAST_SHARED = 0.6
_LEAST_AGREEING = 0.7


def source_names(layer: LayerSummary) -> tuple[str, ...]:
    names = layer.sources or (() if layer.serves else (layer.name,))
    return tuple(dict.fromkeys(unquantised_name(name) for name in names if name))


def output_size(layer: LayerSummary) -> int | None:
    """Elements, since engines order the same tensor's axes differently."""
    shape = layer.outputs[0].shape if layer.outputs else None
    return None if shape is None else prod(shape)


def same_file(a: NetworkSummary, b: NetworkSummary) -> bool:
    return a.model_sha256 is not None and a.model_sha256 == b.model_sha256


def matching_names(
    a: NetworkSummary, b: NetworkSummary, kinds: tuple[list[Kind], list[Kind]]
) -> tuple[Names, Names]:
    """Each layer's names, less those that would match by coincidence."""
    if (a.engine == "torch") != (b.engine == "torch") and (modules := _by_module(a, b)):
        return modules
    names = _told_apart(a, b), _told_apart(b, a)
    names = _unsplit(*names), _unsplit(*names[::-1])
    if same_file(a, b) or _numbered_alike((a, b), names, kinds):
        return names
    first, second = (
        [tuple(name for name in own if not _NUMBERED.fullmatch(name)) for own in side] for side in names
    )
    return first, second


def _unsplit(names: Names, others: Names) -> Names:
    """ONNX Runtime's dynamic quantiser splits the Gemm `fc` into `fc_MatMul` and `fc_Add`."""
    theirs = {name for own in others for name in own}

    def whole(name: str) -> str:
        stem = _PART_OF_A_GEMM.sub("", name)
        return stem if stem in theirs and name not in theirs else name

    return [tuple(dict.fromkeys(map(whole, own))) for own in names]


def _by_module(a: NetworkSummary, b: NetworkSummary) -> tuple[Names, Names] | None:
    """PyTorch knows modules and no nodes. A model exported from it still tells each node's module."""
    first, second = _module_paths(a), _module_paths(b)
    shared = (set(first) & set(second)) - {""}
    if not shared or len(shared) < _LEAST_SHARED * min(len(set(first) - {""}), len(set(second) - {""})):
        return None
    return [(each,) * (each in shared) for each in first], [(each,) * (each in shared) for each in second]


def _module_paths(network: NetworkSummary) -> list[str]:
    """Spelt as PyTorch does, and without the wrappers that hold the whole model."""
    paths = [_parts(layer.module or "") for layer in network.layers]
    levels = zip(*filter(None, paths), strict=False)
    common = len(list(takewhile(lambda names: len(set(names)) == 1, levels)))
    return [".".join(path[common:]) for path in paths]


def _parts(module: str) -> list[str]:
    """The older exporter writes `layer1.0.conv` as `layer1/layer1.0/conv`."""
    steps = module.split("/")
    kept = [
        step for step, after in zip(steps, [*steps[1:], ""], strict=True) if not after.startswith(f"{step}.")
    ]
    return [part for step in kept for part in step.split(".") if part]


def _told_apart(network: NetworkSummary, other: NetworkSummary) -> Names:
    """Handle repeated names, which are kernel names.

    They identify a layer only if both sides repeat them equally often.
    """
    counts, others = (
        Counter(each.name for each in side.layers if not each.sources) for side in (network, other)
    )
    seen: Counter[str] = Counter()
    names: Names = []
    for layer in network.layers:
        own = source_names(layer)
        if own and not layer.sources and max(counts[layer.name], others[layer.name]) > 1:
            seen[layer.name] += 1
            own = (f"{own[0]}\0{seen[layer.name]}",) if counts[layer.name] == others[layer.name] else ()
        names.append(own)
    return names


def _numbered_alike(
    networks: tuple[NetworkSummary, NetworkSummary],
    names: tuple[Names, Names],
    kinds: tuple[list[Kind], list[Kind]],
) -> bool:
    """Exporters number nodes as they go, so two files' Conv_12 need not be the same convolution."""
    a, b = (
        {
            name: index
            for index, own in enumerate(names[side])
            for name in own
            if _NUMBERED.fullmatch(name) and kinds[side][index] not in GLUE
        }
        for side in (0, 1)
    )
    shared = a.keys() & b.keys()
    if len(shared) < _LEAST_SHARED * min(len(a), len(b)):
        return False
    same_inputs = [each.shape for each in networks[0].inputs] == [each.shape for each in networks[1].inputs]
    agreeing = []
    for name in shared:
        first, second = a[name], b[name]
        pair = kinds[0][first], kinds[1][second]
        # A fused node has the kind of the node that it was fused into, so only principal names are checked.
        if names[0][first][0] == name == names[1][second][0] and not set(pair).isdisjoint(HEAVY):
            sizes = {output_size(networks[0].layers[first]), output_size(networks[1].layers[second])} - {None}
            agreeing.append(set(pair) <= set(HEAVY) and (len(sizes) < 2 or not same_inputs))
    return sum(agreeing) >= _LEAST_AGREEING * len(agreeing)
