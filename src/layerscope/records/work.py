"""Multiply-accumulates and bytes from shapes: the formulas that every engine's cost model shares.

Only the products of convolutions and matrix multiplications count, so that engines can be compared.
"""

import re
from collections.abc import Sequence
from math import prod

from layerscope.records.network import Tensor

Shape = Sequence[int]


def convolution_macs(output: Shape, kernel: Shape, channels_per_group: int) -> int:
    """For a transposed convolution, pass its input and its output channels per group."""
    return prod(output) * prod(kernel) * channels_per_group


def matmul_macs(output: Shape, inner: int) -> int:
    return prod(output) * inner


def recurrent_macs(steps: int, input_size: int, hidden_size: int, gates: int) -> int:
    """`steps` counts every time step of every sequence in every direction."""
    return steps * gates * hidden_size * (input_size + hidden_size)


def attention_macs(queries: int, keys: int, key_width: int, value_width: int) -> int:
    """Scores and the weighted sum. `queries` counts the whole batch; widths count all heads."""
    return queries * keys * (key_width + value_width)


def tensor_bytes(tensor: Tensor) -> float | None:
    """A type's name gives its width in bits. None for text, and for an unknown type or shape."""
    bits = re.search(r"\d+", "8" if tensor.dtype == "bool" else tensor.dtype or "")
    return None if bits is None or tensor.shape is None else prod(tensor.shape) * int(bits[0]) / 8
