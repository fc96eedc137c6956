"""What a layer does, in terms that hold across engines."""

import re
from collections.abc import Sequence
from functools import lru_cache
from typing import Literal

from layerscope.analysis.network_summary import LayerSummary

Kind = Literal[
    "convolution", "matmul", "attention", "recurrent", "pooling", "softmax", "normalisation", "resize",
    "gather", "concat", "quantise", "dequantise", "rescale", "cast", "layout", "elementwise", "other",
    "offloaded",
]  # fmt: skip

HEAVY: tuple[Kind, ...] = ("convolution", "matmul", "attention", "recurrent")
GLUE: tuple[Kind, ...] = ("quantise", "dequantise", "rescale", "cast", "layout")

# Tried in order on the operator's letters: DynamicQuantizeMatMul is a matmul, ConvTranspose no layout.
_PATTERNS: dict[Kind, str] = {
    "offloaded": r"^offloaded$",
    "convolution": r"conv(?!ert|ersion)",
    "attention": r"attention|flashattn|^sdpa$",
    "recurrent": r"lstm|^gru|^rnn",
    "matmul": r"matmul|^mulmat|matrixmul|gemm|fullyconnected|innerproduct|^dense|einsum"
    r"|^(b|add|baddb|int|scaled)?mm$|packmm|^q?linear(relu|leakyrelu|tanh|dynamic|fp|pointwise|binary)*$",
    "pooling": r"pool|^(reduce)?mean$",
    "softmax": r"softmax",
    "normalisation": r"norm|^mvn$|^lrn$",
    "resize": r"resize|upsample|interpolate",
    "gather": r"gather|^getrows$|embedding|indexselect",
    "concat": r"concat|^cat$",
    "dequantise": r"dequanti[sz]e",
    "quantise": r"quanti[sz]e",
    "cast": r"^cast|^convert|^to$|^tocopy$",
    "layout": r"reorder|reformat|transpose|permute|reshape|squeeze|flatten|shuffle|expanddims|contiguous"
    r"|^copy|^memcopy|^memcpy|^clone$|^cont$|^cpy$|^view$|^t$|^identity$",
    "elementwise": r"elu|sigmoid|logistic|tanh|swish|silu|mish|activation|eltwise|elementwise|pointwise|^pwn"
    r"|glu$"
    r"|^(qlinear)?(add|sum|sub|mul|div|pow|sqrt|rsqrt|erf|exp|neg|abs|clip|clamp|scale|subgraph)(tract|tiply|ide|ition)?$",
}
_QUANTISER_ENDING = re.compile(r"_quant(_scales_mul|_output_scale_mul|_bias_add)?$")


def plain_op(layer: LayerSummary) -> str:
    """Its operator's letters, without a namespace or a kernel's details: `aten::relu_` is `relu`."""
    return _letters(layer.op or layer.name)


def kind_of_op(op: str) -> Kind:
    return _kind_of(_letters(op))


def layer_kinds(layers: Sequence[LayerSummary], connections: Sequence[tuple[int, int]]) -> list[Kind]:
    kinds = [_kind(layer) for layer in layers]
    connections = [pair for pair in connections if 0 <= min(pair) <= max(pair) < len(layers)]
    # An integer product is turned back into real numbers by a cast and a multiplication.
    casts = {
        to for source, to in connections if kinds[to] == "cast" and "integer" in plain_op(layers[source])
    }
    for source, to in connections:
        if source in casts and plain_op(layers[to]) == "mul":
            kinds[to] = "rescale"
    return kinds


def unquantised_name(name: str) -> str:
    """The name that a node had before ONNX Runtime's quantiser split it into several."""
    return _QUANTISER_ENDING.sub("", name) or name


def _kind(layer: LayerSummary) -> Kind:
    kind = _kind_of(plain_op(layer))
    if kind == "elementwise" and layer.own_names[0].endswith(
        ("_quant_scales_mul", "_quant_output_scale_mul")
    ):
        return "rescale"
    return kind


@lru_cache(maxsize=4096)
def _letters(op: str) -> str:
    return re.sub(r"[^a-z]", "", op.rpartition("::")[2].partition(" (")[0].lower())


@lru_cache(maxsize=4096)
def _kind_of(letters: str) -> Kind:
    return next((kind for kind, pattern in _PATTERNS.items() if re.search(pattern, letters)), "other")
