"""The work of one call of an ONNX operator, from the shapes that it ran on."""

import math
import re
from collections.abc import Callable, Mapping, Sequence

from layerscope.backends.onnxruntime.graph import GraphNode
from layerscope.extras import require
from layerscope.records import work
from layerscope.records.network import Tensor

Shapes = Sequence[work.Shape]
Rule = Callable[[GraphNode, Shapes, Shapes], int | None]

BLOCKED_DOMAIN = "com.microsoft.nchwc"

# Standard operators whose arithmetic depends on the algorithm, so that no count would be right.
_UNCOUNTABLE = {"DFT", "Det", "STFT"}
_NO_PRODUCTS_IN_CONTRIB = re.compile(
    r"Reorder(In|Out)put|Memcpy\w+|\w*Gelu|\w*(Layer|Group)Norm(alization)?|\w*Pool|Upsample|BiasAdd|BiasSoftmax"
    r"|QLinear(Add|Mul|Sigmoid|LeakyRelu|Concat|Softmax|Where|ReduceMean)|(Deq|Q)uantizeLinear"
    r"|RotaryEmbedding|GatherBlockQuantized"
)
_CONTRIB_DOMAINS = {"", "com.microsoft", BLOCKED_DOMAIN, "com.ms.internal.nhwc"}
_TOUCHES_NOTHING = {
    "Flatten",
    "Identity",
    "If",
    "Loop",
    "Reshape",
    "Scan",
    "Shape",
    "Size",
    "Squeeze",
    "Unsqueeze",
}
_READS_ONLY_WHAT_IT_WRITES = {"Gather", "GatherBlockQuantized", "GatherElements", "GatherND", "Slice"}


def does_macs(node: GraphNode) -> bool:
    return node.op in _RULES


def all_inputs(node: GraphNode, constants: Mapping[str, Tensor], reported: Sequence[Tensor]) -> list[Tensor]:
    """The node's inputs by position. The profile leaves out absent ones, and weights that were repacked."""
    left = list(reported)
    variables = sum(name not in constants for name in node.inputs if name)
    inputs = []
    for name in node.inputs:
        if name in constants:
            inputs.append(constants[name])
            if len(left) > variables and left[0].shape == constants[name].shape:
                left.pop(0)
        else:
            inputs.append(left.pop(0) if name and left else Tensor())
            variables -= bool(name)
    return inputs


def count_macs(node: GraphNode, inputs: Sequence[Tensor], outputs: Sequence[Tensor]) -> float:
    """NaN for an unknown operator or unknown shapes, and 0 for an operator with no products to sum."""
    if not _is_known(node):
        return math.nan
    if node.op not in _RULES:
        return 0
    try:
        macs = _RULES[node.op](
            node, [each.shape or () for each in inputs], [each.shape or () for each in outputs]
        )
    except (IndexError, KeyError, ValueError):
        return math.nan
    return math.nan if macs is None else macs


def count_bytes(node: GraphNode, inputs: Sequence[Tensor], outputs: Sequence[Tensor]) -> float:
    """Each tensor that it reads or writes, counted once."""
    if not _is_known(node) or not outputs:
        return math.nan
    if node.op in _TOUCHES_NOTHING:
        return 0
    read = [*outputs, *inputs[1:]] if node.op in _READS_ONLY_WHAT_IT_WRITES else inputs
    sizes = [work.tensor_bytes(each) for each in (*read, *outputs) if each.shape is not None]
    return math.nan if None in sizes else sum(filter(None, sizes))


def _is_known(node: GraphNode) -> bool:
    if node.domain not in _CONTRIB_DOMAINS or node.op in _UNCOUNTABLE:
        return False
    is_standard: bool = require("onnx", "onnx").defs.has(node.op)
    return is_standard or node.op in _RULES or bool(_NO_PRODUCTS_IN_CONTRIB.fullmatch(node.op))


def _convolution(node: GraphNode, inputs: Shapes, outputs: Shapes) -> int:
    weights = inputs[3 if node.op.startswith("QLinear") else 1]
    swept = inputs[0] if "Transpose" in node.op else outputs[0]
    return work.convolution_macs(swept, weights[2:], weights[1])


def _matmul(node: GraphNode, inputs: Shapes, outputs: Shapes) -> int:
    transposed = node.attributes.get("transA") and len(inputs[0]) > 1
    axis = -1 if not transposed else 0 if node.attributes.get("transBatchA") else -2
    return work.matmul_macs(outputs[0], inputs[0][axis])


def _recurrent(node: GraphNode, inputs: Shapes, outputs: Shapes) -> int:
    gates = {"RNN": 1, "GRU": 3}.get(node.op, 4)
    *positions, input_size = inputs[0]
    steps = math.prod(positions) * inputs[1][0]
    return work.recurrent_macs(steps, input_size, node.attributes["hidden_size"], gates)


def _attention(node: GraphNode, inputs: Shapes, outputs: Shapes) -> int | None:
    """Given queries, keys and values. Only `Attention` in the standard domain has that form."""
    if node.op == "Attention" and node.domain:
        return _projecting_attention(node, inputs, outputs)
    query, key, present = inputs[0], inputs[1] if len(inputs) > 1 else (), outputs[1:2]
    if present and len(present[0]) == 4:
        keys = present[0][2]
    elif key:
        keys = key[2 if len(key) == 4 else 1]
    else:
        keys = query[1]
    # With no separate keys, the first input packs all three and is wider than the queries.
    return work.attention_macs(1, keys, math.prod(query if key else outputs[0]), math.prod(outputs[0]))


def _projecting_attention(node: GraphNode, inputs: Shapes, outputs: Shapes) -> int:
    (batch, length, width), projected = inputs[0], inputs[1][1]
    _, key_width, value_width = node.attributes.get("qkv_hidden_sizes", [projected // 3] * 3)
    keys = outputs[1][3] if len(outputs) > 1 else length
    projection = work.matmul_macs((batch, length, projected), width)
    return projection + work.attention_macs(batch * length, keys, key_width, value_width)


def _einsum(node: GraphNode, inputs: Shapes, outputs: Shapes) -> int | None:
    """With more than two operands, the count depends on the order of contraction."""
    if len(inputs) != 2:
        return 0 if len(inputs) == 1 else None
    terms, arrow, result = node.attributes["equation"].decode().replace(" ", "").partition("->")
    sizes: dict[str, int] = {}
    for term, shape in zip(terms.split(","), inputs, strict=True):
        head, _, tail = term.partition("...")
        sizes |= zip(head, shape, strict=False)
        sizes |= zip(reversed(tail), reversed(shape), strict=False)
    summed = [
        size for axis, size in sizes.items() if (axis not in result if arrow else terms.count(axis) > 1)
    ]
    return work.matmul_macs(outputs[0], math.prod(summed)) if summed else 0


_OPERATORS: dict[Rule, str] = {
    _convolution: "Conv ConvInteger ConvTranspose ConvTransposeWithDynamicPads DeformConv FusedConv NhwcConv "
    "NhwcFusedConv QLinearConv QLinearConvTranspose",
    _matmul: "DynamicQuantizeMatMul FusedGemm FusedMatMul FusedMatMulActivation Gemm GemmFastGelu "
    "GemmFloat8 MatMul MatMulBnb4 MatMulFpQ4 MatMulInteger MatMulInteger16 MatMulIntegerToFloat "
    "MatMulNBits QGemm QLinearMatMul TransposeMatMul",
    _recurrent: "DynamicQuantizeLSTM GRU LSTM RNN",
    _attention: "Attention GroupQueryAttention MultiHeadAttention",
    _projecting_attention: "QAttention",
    _einsum: "Einsum",
}
_RULES = {op: rule for rule, ops in _OPERATORS.items() for op in ops.split()}
