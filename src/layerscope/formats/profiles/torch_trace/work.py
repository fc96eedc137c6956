"""What one call of a PyTorch operator computes and touches, from the arguments that the profiler kept."""

import re
from collections.abc import Callable, Sequence
from math import ceil, floor, nan
from typing import Any, NamedTuple

import numpy as np

from layerscope import graph
from layerscope.graph import Tensor

Shape = Sequence[int]

_TYPES = {
    "float": "float32", "double": "float64", "c10::Half": "float16", "c10::BFloat16": "bfloat16",
    "bool": "bool", "signed char": "int8", "unsigned char": "uint8", "short int": "int16", "short": "int16",
    "int": "int32", "long int": "int64", "long": "int64", "long long": "int64", "__int64": "int64",
    "c10::complex<float>": "complex64", "c10::complex<double>": "complex128", "c10::qint8": "qint8",
    "c10::quint8": "quint8", "c10::qint32": "qint32",
}  # fmt: skip
_NOT_TENSORS = ("", "Scalar", "ScalarList")


class Call(NamedTuple):
    """An operator and its arguments. Those are empty if the profiler did not record them."""

    name: str
    shapes: Sequence[Any] = ()
    types: Sequence[str] = ()
    values: Sequence[Any] = ()
    """Of the arguments that are not tensors. Only needed where `needs_values` says so."""

    def tensors(self) -> tuple[Tensor, ...]:
        return tuple(
            Tensor(dtype=_TYPES[kind], shape=tuple(shape))
            for shape, kind in zip(self.shapes, self.types, strict=False)
            if kind in _TYPES and all(isinstance(size, int) for size in shape)
        )


class Work(NamedTuple):
    macs: float
    bytes: float
    is_product: bool
    """By its name it is a convolution or a matrix product, or calls one."""
    is_counted: bool = False
    """It is a product, and these figures cover everything that it calls."""


def needs_values(name: str) -> bool:
    return _RULES.get(_kernel(name), (None, None))[1] in _FROM_VALUES


def work_of(call: Call) -> Work:
    """Return a call's MACs and bytes, NaN where unknown.

    An operator that only calls others has none of its own.
    """
    kernel = _kernel(call.name)
    is_product = bool(_PRODUCT_NAME.search(call.name))
    is_known = call.name.startswith(("aten::", "prim::", "quantized::")) or call.name in _BOOKKEEPING
    macs = 0.0 if is_known and not is_product else nan
    if kernel not in _RULES:
        return Work(macs, 0.0 if kernel in _NO_DATA or call.name in _BOOKKEEPING else nan, is_product)
    kind, output_shape = _RULES[kernel]
    try:
        counted = _count(call, kind, output_shape(call))
    except (LookupError, TypeError, ValueError, ArithmeticError):
        # Old releases keep no values, and nested tensors have no shape.
        return Work(macs, nan, is_product, kind.multiplies)
    macs, touched = (nan if each is None else float(each) for each in counted)
    return Work(macs, touched, kind.multiplies, kind.multiplies)


def _kernel(name: str) -> str:
    """The name that an ATen operator shares with its in-place form."""
    return name[len("aten::") :].removesuffix("_") if name.startswith("aten::") else ""


def _count(call: Call, kind: graph.Kind, output: Shape) -> graph.Work:
    """The profiler records no outputs. One has the type of the first input."""
    inputs = [
        None if dtype in _NOT_TENSORS else Tensor(dtype=_TYPES[dtype], shape=tuple(map(int, shape)))
        for shape, dtype in zip(call.shapes, call.types, strict=True)
    ]
    result = Tensor(dtype=next(filter(None, inputs), Tensor()).dtype, shape=tuple(output))
    if isinstance(kind, graph.Convolution):
        kind = graph.Convolution(transposed=bool(call.values[6]))
    elif _kernel(call.name) in _OVERWRITE:
        inputs[0] = None
    return graph.count_work(kind, inputs, [result])


def _per_axis(value: Sequence[int], axes: int) -> list[int]:
    return list(value) * axes if len(value) == 1 else list(value)


def _slid(sizes: Shape, *window: Sequence[int], rounded: Callable[[float], int] = floor) -> list[int]:
    """Count the positions of a sliding window, given its size, stride, padding and dilation."""
    axes = zip(sizes, *(_per_axis(each, len(sizes)) for each in window), strict=True)
    return [
        rounded((size + 2 * pad - gap * (span - 1) - 1) / step) + 1 for size, span, step, pad, gap in axes
    ]


def _convolved(call: Call) -> Shape:
    image, (filters, per_group, *kernel) = call.shapes[:2]
    stride, padding, dilation, transposed, extra, groups = call.values[3:9]
    if not transposed:
        return [image[0], filters, *_slid(image[2:], kernel, stride, padding, dilation)]
    window = (_per_axis(each, len(kernel)) for each in (kernel, stride, padding, dilation, extra))
    sizes = [
        (size - 1) * step - 2 * pad + gap * (span - 1) + more + 1
        for size, span, step, pad, gap, more in zip(image[2:], *window, strict=True)
    ]
    return [image[0], per_group * groups, *sizes]


def _multiplied(first: int) -> Callable[[Call], Shape]:
    return lambda call: [*call.shapes[first][:-1], *call.shapes[first + 1][1:][-1:]]


def _as_wide_as_third(call: Call) -> Shape:
    """The third input is attention's values, or a recurrent layer's weights for its state."""
    return [*call.shapes[0][:-1], call.shapes[2][-1]]


def _broadcast(call: Call) -> Shape:
    return np.broadcast_shapes(*map(tuple, call.shapes))


def _same(call: Call) -> Shape:
    return tuple(call.shapes[0])


def _pooled(call: Call) -> Shape:
    image, (kernel, stride, padding, *rest) = call.shapes[0], call.values[1:]
    dilation, round_up = rest[:2] if "max" in call.name else ([1], rest[0])
    sizes = _slid(
        image[-2:], kernel, stride or kernel, padding, dilation, rounded=ceil if round_up else floor
    )
    return [*image[:-2], *sizes]


def _resized(call: Call) -> Shape:
    return [*call.shapes[0][:-2], *_per_axis(call.values[1], 2)]


def _reduced(call: Call) -> Shape:
    shape, axes = call.shapes[0], call.values[1]
    if not axes or not isinstance(axes, list):
        return ()
    return [size for axis, size in enumerate(shape) if axis not in axes and axis - len(shape) not in axes]


def _each(
    names: str, output_shape: Callable[[Call], Shape], kind: graph.Kind | None = None
) -> dict[str, tuple[graph.Kind, Callable[[Call], Shape]]]:
    return dict.fromkeys(names.split(), (kind or graph.Kind(), output_shape))


_PRODUCT_NAME = re.compile(
    r"conv(olution|_transpose|_tbc|_depthwise|[123]d|\b)|(?<![a-z])(add|baddb|addb|b|ge|s|sspadd)?m[mv](?![a-z])"
    r"|matmul|(?<![a-z])(linear|v?dot|tensordot|einsum|inner|rnn|lstm|gru|cdist)(?![a-z0-9])"
    r"|::_?(bi|tri)linear|attention|transformer|linalg_(?!vector_norm|norm)|addr\b"
)
_RULES = {
    **_each("convolution _convolution", _convolved, graph.Convolution()),
    **_each("mm bmm mv dot vdot _int_mm _scaled_mm", _multiplied(0), graph.MatMul()),
    **_each("addmm baddbmm addbmm addmv _addmm_activation", _multiplied(1), graph.MatMul(operand=1)),
    **_each("mkldnn_rnn_layer", _as_wide_as_third, graph.Recurrent()),
    **_each(
        "_scaled_dot_product_flash_attention _scaled_dot_product_flash_attention_for_cpu "
        "_scaled_dot_product_efficient_attention _scaled_dot_product_cudnn_attention",
        _as_wide_as_third,
        graph.Attention(),
    ),
    **_each("gather", lambda call: call.shapes[2], graph.Selection()),
    **_each("copy fill", _same),
    **_each("add sub mul div pow maximum minimum addcmul addcdiv lerp masked_fill", _broadcast),
    **_each(
        "abs neg exp log sqrt rsqrt reciprocal sin cos erf tanh sigmoid clamp clamp_min clamp_max threshold "
        "gelu silu mish elu leaky_relu _prelu_kernel softplus hardtanh hardswish hardsigmoid cumsum _softmax "
        "_log_softmax native_batch_norm cudnn_batch_norm miopen_batch_norm "
        "native_layer_norm native_group_norm",
        _same,
    ),
    **_each("max_pool2d_with_indices avg_pool2d", _pooled),
    **_each("_adaptive_avg_pool2d adaptive_max_pool2d", _resized),
    **_each("sum amax amin", _reduced),
}
_FROM_VALUES = (_convolved, _pooled, _resized, _reduced)
# They write their first argument without reading it.
_OVERWRITE = ("copy", "fill")
# Views, allocations, and operators that only call others.
_NO_DATA_NAMES = """
    alias as_strided chunk detach expand expand_as flatten narrow permute reshape _reshape_alias
    split split_with_sizes squeeze t transpose unbind unflatten unsafe_chunk unsafe_split unsqueeze
    view_as _unsafe_view resolve_conj resolve_neg lift_fresh result_type is_nonzero
    select slice view item _local_scalar_dense
    empty empty_like empty_strided new_empty resize _nnpack_available ones ones_like zeros zeros_like
    to _to_copy type_as clone contiguous dropout relu relu6 softmax log_softmax pad embedding mean
    batch_norm _batch_norm_impl_index layer_norm group_norm instance_norm max_pool2d adaptive_avg_pool2d
"""
_NO_DATA = frozenset(_NO_DATA_NAMES.split())
_BOOKKEEPING = ("forward", "detach", "detach_", "TorchDynamo Cache Lookup")
