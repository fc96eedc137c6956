"""Finds which operator each XNNPACK kernel runs, from their order and kinds alone.

XNNPACK keeps the operators' order, but fuses or drops some and adds kernels of its own. A minimum-cost
alignment of the two lists matches them. If several alignments tie, all their matches are kept.
"""

import re
from collections.abc import Sequence

import numpy as np
from numpy.typing import NDArray

from layerscope.graph import Node

MOST_PAIRS = 40_000_000
"""Kernels times operators, in one delegated stretch. The table of costs takes four bytes for each."""

LITERT_OP = "litert_op"
"""The attribute in which another format's node gives LiteRT's name for its operator, as these tables use."""

ACTIVATIONS = {"RELU", "RELU6", "RELU_N1_TO_1", "RELU_0_TO_1"}
VIEWS = {"RESHAPE", "SQUEEZE", "EXPAND_DIMS"}
PADS = {"PAD", "PADV2"}
EPILOGUES = ACTIVATIONS | {"BATCH_NORM", "QUANTIZE"}
"""Operators that are fused into the one before them."""

_PRODUCTS = {"CONV_2D", "FULLY_CONNECTED", "BATCH_MATMUL"}
_COPIES = {"CONCATENATION", "SPLIT", "SPLIT_V", "PACK", "UNPACK"}
# By kernel name, in capitals and without spaces. Any other kernel runs the operator of its own name.
_OPERATORS_OF = {
    "APPROXGELU": {"GELU"},
    "ARGMAXPOOLING": {"MaxPoolingWithArgmax2D"},
    "AVERAGEPOOLING": {"AVERAGE_POOL_2D", "MEAN"},
    "BANKDERSROUNDING": {"ROUND"},  # XNNPACK's own spelling
    "BANKERSROUNDING": {"ROUND"},
    "BATCHMATRIXMULTIPLY": {"BATCH_MATMUL", "FULLY_CONNECTED"},
    "CEILING": {"CEIL"},
    "CLAMP": ACTIVATIONS,
    "CONSTANTPAD": PADS,
    "CONVERT": {"QUANTIZE", "DEQUANTIZE", "CAST"},
    "CONVOLUTION": {"CONV_2D", "DEPTHWISE_CONV_2D", "BATCH_NORM"},
    "COPY": _COPIES | VIEWS,
    "COSINE": {"COS"},
    "DECONVOLUTION": {"TRANSPOSE_CONV", "Convolution2DTransposeBias"},
    "DIVIDE": {"DIV"},
    "DYNAMICFULLYCONNECTED": _PRODUCTS,
    "FULLYCONNECTED": _PRODUCTS,
    "FUSEDIMS": VIEWS,
    "MAXPOOLING": {"MAX_POOL_2D"},
    "MEAN": {"MEAN", "AVERAGE_POOL_2D"},
    "MEANSQUARED": {"MEAN"},
    "MULTIPLY": {"MUL"},
    "NEGATE": {"NEG"},
    "POWER": {"POW"},
    "RECIPROCALSQUAREROOT": {"RSQRT"},
    "SIGMOID": {"LOGISTIC"},
    "SINE": {"SIN"},
    "SLICE": {"SLICE", "STRIDED_SLICE"},
    "SPLITDIMS": VIEWS,
    "SQUARE": {"SQUARE", "MUL", "POW"},
    "SQUAREROOT": {"SQRT"},
    "STATICEXPANDDIMS": VIEWS,
    "STATICRESHAPE": VIEWS,
    "SUBTRACT": {"SUB"},
    "UNPOOLING": {"MaxUnpooling2D"},
}
# Kernels that XNNPACK adds around an operator: to quantise its input, flatten it or clamp its output.
_HELPERS = {
    "CLAMP",
    "CONVERT",
    "COPY",
    "PACKLH",
    "STATICRESHAPE",
    "STATICEXPANDDIMS",
    "FUSEDIMS",
    "SPLITDIMS",
}
# Kernels that name no one operator, as for a quantised function that runs from a look-up table.
_GENERIC = {"UNARYELEMENTWISE", "BINARYELEMENTWISE", "NORMALIZE"}

_USUAL, _LESS_USUAL, _RARE, _UNHEARD_OF, _NEVER = 1, 2, 4, 40, 1 << 20

Costs = NDArray[np.int32]


def op_of(operator: Node) -> str:
    return str(operator.attributes.get(LITERT_OP, operator.op))


def kernel_kind(tag: str) -> str:
    """'Convolution (NHWC, F32) IGEMM' is a 'Convolution'."""
    return tag.partition(" (")[0]


def follows_its_operator(tag: str) -> bool:
    """Whether a kernel that XNNPACK added works for the operator before it, and not the one after."""
    return _key(kernel_kind(tag)) not in (
        "CONVERT",
        "PACKLH",
        "STATICRESHAPE",
        "STATICEXPANDDIMS",
        "FUSEDIMS",
    )


def may_multiply(kind: str) -> bool:
    return bool(_OPERATORS_OF.get(_key(kind), set()) & (_PRODUCTS | {"TRANSPOSE_CONV"}))


def align(tags: Sequence[str], operators: Sequence[Node]) -> list[list[Node]]:
    """For each kernel, the operators that it may be running: none for one that XNNPACK added."""
    keys = [_key(kernel_kind(tag)) for tag in tags]
    matching = {key: np.array([_match_cost(key, each) for each in operators], np.int32) for key in set(keys)}
    dropping = np.array([_drop_cost(each) for each in operators], np.int32)
    # before[i, j] is the cost of explaining the first i kernels by the first j operators.
    dropped = _running_sum(dropping)
    before = np.empty((len(keys) + 1, len(operators) + 1), np.int32)
    before[0] = dropped
    for row, key in enumerate(keys):
        before[row + 1] = _next_row(before[row], matching[key], _addition_cost(key), dropped)
    # Compute the same costs backwards, a row at a time. A match is in an optimal alignment if its forward and
    # backward costs add up to the minimum.
    after = dropped = _running_sum(dropping[::-1])
    found = []
    for row, key in reversed(list(enumerate(keys))):
        through = before[row, :-1] + matching[key] + after[-2::-1]
        found.append([operators[each] for each in np.flatnonzero(through == before[-1, -1]).tolist()])
        after = _next_row(after, matching[key][::-1], _addition_cost(key), dropped)
    return found[::-1]


def _running_sum(costs: Costs) -> Costs:
    return np.cumsum(np.append(0, costs), dtype=np.int32)


def _next_row(row: Costs, matching: Costs, addition: int, dropped: Costs) -> Costs:
    best = row + np.int32(addition)
    np.minimum(best[1:], row[:-1] + matching, out=best[1:])
    result: Costs = np.minimum.accumulate(best - dropped) + dropped
    return result


def _key(name: str) -> str:
    return re.sub("[ _]", "", name).upper()


def _match_cost(key: str, operator: Node) -> int:
    if op_of(operator) in _OPERATORS_OF.get(key, ()) or _key(op_of(operator)) == key:
        return 0
    return _RARE if key in _GENERIC and _drop_cost(operator) == _RARE else _NEVER


def _drop_cost(operator: Node) -> int:
    if operator.kind.multiplies:
        return _UNHEARD_OF
    return _USUAL if op_of(operator) in ACTIVATIONS | VIEWS | PADS | {"BATCH_NORM"} else _RARE


def _addition_cost(key: str) -> int:
    if may_multiply(key):
        return _UNHEARD_OF
    return _LESS_USUAL if key in _HELPERS else _RARE
