"""The kind of each operator of ONNX, and of ONNX Runtime's own domains."""

import re
from collections.abc import Mapping
from typing import Any

from layerscope import graph
from layerscope.extras import require

BLOCKED_DOMAIN = "com.microsoft.nchwc"
_CHANNELS_LAST_DOMAIN = "com.ms.internal.nhwc"
_KNOWN_DOMAINS = {"", "com.microsoft", BLOCKED_DOMAIN, _CHANNELS_LAST_DOMAIN}

_CONVOLUTION = re.compile(r"(Deform|Nhwc)?(Fused|QLinear)?Conv(Integer|Transpose|TransposeWithDynamicPads)?")
_MATMUL = re.compile(
    r"(DynamicQuantize|Fused|QLinear|Transpose)?MatMul(Activation|Bnb4|FpQ4|Integer|Integer16|IntegerToFloat|NBits)?"
    r"|(Fused|Q)?Gemm(FastGelu|Float8)?"
)
_ORDINARY_IN_CONTRIB = re.compile(
    r"Reorder(In|Out)put|Memcpy\w+|\w*Gelu|\w*(Layer|Group)Norm(alization)?|\w*Pool|Upsample|BiasAdd|BiasSoftmax"
    r"|QLinear(Add|Mul|Sigmoid|LeakyRelu|Concat|Softmax|Where|ReduceMean)|(Deq|Q)uantizeLinear"
)
_FIXED = {
    op: kind
    for ops, kind in {
        "Flatten Identity Reshape Squeeze Unsqueeze": graph.View(),
        "If Loop Scan Shape Size": graph.NoData(),
        "Cast Expand Transpose": graph.Copy(),
        "GatherElements GatherND Slice": graph.Selection(),
        "DynamicQuantizeLSTM GRU LSTM RNN": graph.Recurrent(),
        "GroupQueryAttention": graph.Attention(cache=3, rotary_tables=(7, 8)),
        "MultiHeadAttention": graph.Attention(cache=6),
        # Their arithmetic depends on the algorithm, so no count would be right.
        "DFT Det STFT": graph.Unknown(),
    }.items()
    for op in ops.split()
}


def kind_of(op: str, domain: str, attributes: Mapping[str, Any]) -> graph.Kind:
    if domain not in _KNOWN_DOMAINS:
        return graph.Unknown()
    if _CONVOLUTION.fullmatch(op):
        channels_last = domain == _CHANNELS_LAST_DOMAIN or "Nhwc" in op or attributes.get("channels_last")
        return graph.Convolution(
            weights=3 if "QLinear" in op else 1,
            channel_axis=-1 if channels_last else 1,
            transposed="Transpose" in op,
        )
    if _MATMUL.fullmatch(op):
        transposed = attributes.get("transA")
        return graph.MatMul(axis=-1 if not transposed else 0 if attributes.get("transBatchA") else -2)
    match op:
        case "Attention" if not domain:
            return graph.Attention(cache=4)
        case "Attention" | "QAttention":
            return graph.ProjectedAttention(widths=tuple(attributes.get("qkv_hidden_sizes", ())))
        case "Einsum":
            return graph.Einsum(equation=attributes.get("equation", b",,").decode(errors="replace"))
        case "Gather":
            return graph.Lookup(axis=attributes.get("axis", 0))
        case "GatherBlockQuantized":
            return graph.Lookup(tables=(0, 2, 3), axis=attributes.get("gather_axis", 0))
        case "RotaryEmbedding":
            return graph.Rotary(tables=(2, 3) if domain else (1, 2))
    is_ordinary = require("onnx", "onnx").defs.has(op) or _ORDINARY_IN_CONTRIB.fullmatch(op)
    return _FIXED.get(op, graph.Kind() if is_ordinary else graph.Unknown())
