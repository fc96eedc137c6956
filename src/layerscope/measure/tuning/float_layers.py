"""Chooses the layers of a quantised model to keep in float: those with the most error for the least time."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace

import numpy as np

from layerscope.analysis.diff.agreement import Arrays
from layerscope.analysis.networks import summarise_network
from layerscope.analysis.tuning.result import Quantization
from layerscope.extras import require
from layerscope.measure.layer_errors import layer_errors
from layerscope.measure.run import ModelSetup, RunPlan, measure_model
from layerscope.measure.tuning.quantizing import DYNAMIC_OPS

_LEAST_SHARE = 0.005
"""Of the model's time. However quick a layer is, it needs conversions around it to run in float."""
_BROKEN = 10.0
"""The error that a layer is taken to add if it makes NaNs."""
_MARGIN = 0.8


@dataclass(frozen=True)
class Harm:
    nodes: tuple[str, ...]
    """Those that go back to float together."""
    squared_error: float


def time_shares(model: ModelSetup) -> dict[str, float]:
    """Each node's part of the float model's time, which is what quantising it can save."""
    capture = measure_model(model, RunPlan(runs=2, warmup=2))
    shares: dict[str, float] = {}
    for layer in summarise_network(capture, capture.networks[0], "auto").layers:
        shares[layer.own_names[0]] = shares.get(layer.own_names[0], 0.0) + (layer.share or 0.0)
    return shares


def rank_harms(
    model: ModelSetup,
    quantised: object,
    how: Quantization,
    samples: Sequence[Arrays],
    shares: Mapping[str, float],
) -> list[Harm]:
    """The layers that add error, in the order in which to return them to float."""
    graph = require("onnx", "onnx").load(model.model).graph
    names = {node.name: _name_to_exclude(node.name, node.op_type, how) for node in graph.node}
    ranked = []
    for layer in layer_errors(model, replace(model, model=quantised), samples):
        error = _BROKEN if layer.added_broken else layer.added_error
        if error and (nodes := tuple(filter(None, map(names.get, layer.sources)))):
            time = _LEAST_SHARE + sum(shares.get(name, 0.0) for name in layer.sources)
            ranked.append((error**2 / time, Harm(nodes, error**2)))
    return [harm for _, harm in sorted(ranked, key=lambda each: -each[0])]


def nodes_of(harms: Sequence[Harm]) -> tuple[str, ...]:
    return tuple(dict.fromkeys(node for harm in harms for node in harm.nodes))


def next_count(harms: Sequence[Harm], tried: int, cosine: float, min_cosine: float) -> int:
    """How many to keep in float, given that the first `tried` left this cosine, which is too low.

    One less the cosine is about half the output's squared error, to which each layer adds its own.
    """
    remaining = np.cumsum([harm.squared_error for harm in reversed(harms)])[::-1]
    allowed = remaining[tried] * _MARGIN * (1 - min_cosine) / max(1 - cosine, 1 - min_cosine, 1e-12)
    return max(int((remaining > allowed).sum()), tried + 1)


def _name_to_exclude(name: str, op: str, how: Quantization) -> str | None:
    if how.mode == "static" or op in DYNAMIC_OPS:
        return name
    # The quantiser splits a Gemm before it checks the excluded names.
    return f"{name}_MatMul" if op == "Gemm" else None
