"""One method of a program, and the kind of each of PyTorch's core operators."""

import re
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any

from layerscope import graph
from layerscope.formats.xnnpack.alignment import LITERT_OP
from layerscope.graph import Graph, Node


@dataclass(eq=False, kw_only=True)
class Method:
    name: str
    graph: Graph
    nodes_of: Mapping[int, Sequence[Node]] = field(default_factory=dict)
    """For each instruction, the nodes that it may be running, in order."""
    delegates: Mapping[int, str] = field(default_factory=dict)
    """For each instruction that calls a delegate, the name of its backend."""


def _each(ops: str, value: Any) -> dict[str, Any]:
    return dict.fromkeys(ops.split(), value)


_KINDS: dict[str, graph.Kind] = {
    **_each("linear mm bmm matmul mixed_mm mixed_linear", graph.MatMul()),
    **_each("addmm baddbmm", graph.MatMul(operand=1)),
    **_each("embedding", graph.Lookup()),
    **_each("embedding_byte embedding_4bit", graph.Lookup(tables=(0, 1, 2), indices=5)),
    **_each("scaled_dot_product_attention", graph.Attention()),
    **_each("et_view", graph.View()),
    **_each("view_copy squeeze_copy unsqueeze_copy alias_copy permute_copy transpose_copy", graph.Copy()),
    **_each("expand_copy clone _to_copy _to_dim_order_copy _clone_dim_order", graph.Copy()),
    **_each("slice_copy select_copy index index_select gather", graph.Selection()),
}
_MAY_MULTIPLY = re.compile("conv|mm|matmul|linear$|attention|sdpa|lstm|gru|einsum|fft")
_ORDINARY_NAMESPACES = ("aten", "dim_order_ops", "executorch_prim", "quantized_decomposed")
_TRANSPOSED_ARGUMENT = 6

# Any other operator has LiteRT's name, in small letters.
_LITERT_OPS: dict[str, str] = {
    **_each("linear addmm mm", "FULLY_CONNECTED"),
    **_each("bmm matmul", "BATCH_MATMUL"),
    **_each("relu hardtanh clamp", "RELU"),
    **_each("view_copy squeeze_copy unsqueeze_copy clone _clone_dim_order", "RESHAPE"),
    **_each("_native_batch_norm_legit_no_training native_batch_norm", "BATCH_NORM"),
    **_each("max_pool2d max_pool2d_with_indices", "MAX_POOL_2D"),
    **_each("quantize_per_tensor quantize_per_channel quantize_affine", "QUANTIZE"),
    **_each("dequantize_per_tensor dequantize_per_channel dequantize_affine", "DEQUANTIZE"),
    "avg_pool2d": "AVERAGE_POOL_2D",
    "cat": "CONCATENATION",
    "constant_pad_nd": "PAD",
    "permute_copy": "TRANSPOSE",
    "sigmoid": "LOGISTIC",
    "slice_copy": "SLICE",
    "upsample_bilinear2d": "RESIZE_BILINEAR",
}


def make_node(
    namespace: str, op: str, arguments: Sequence[Any], outputs: Sequence[str], module: str | None = None
) -> Node:
    """In `arguments`, a tensor is its key, and a list of tensors is a tuple of keys."""
    litert_op = _LITERT_OPS.get(op, op.strip("_").upper())
    if op == "convolution":
        transposed = len(arguments) > _TRANSPOSED_ARGUMENT and arguments[_TRANSPOSED_ARGUMENT] is True
        kind: graph.Kind = graph.Convolution(transposed=transposed)
        litert_op = "TRANSPOSE_CONV" if transposed else "CONV_2D"
    elif namespace in _ORDINARY_NAMESPACES and op in _KINDS:
        kind = _KINDS[op]
    else:
        is_ordinary = namespace in _ORDINARY_NAMESPACES and not _MAY_MULTIPLY.search(op)
        kind = graph.Kind() if is_ordinary else graph.Unknown()
    inputs = [key for each in arguments for key in (each if isinstance(each, tuple) else (each,))]
    return Node(
        name=module or "",
        op=op,
        kind=kind,
        inputs=tuple(each if isinstance(each, str) else "" for each in inputs),
        outputs=tuple(outputs),
        attributes={LITERT_OP: litert_op},
    )
