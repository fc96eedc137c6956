"""The work of one call of an operator, from the tensors that it ran on."""

import re
from collections.abc import Callable, Sequence
from math import prod
from typing import NamedTuple, TypeVar

from layerscope.graph.kinds import Kind, NoData, Shapes
from layerscope.records.network import Tensor

Tensors = Sequence[Tensor | None]
"""By position, with None for an optional one that is left out."""

_Result = TypeVar("_Result")


class Work(NamedTuple):
    """None is unknown."""

    macs: int | None
    bytes: float | None
    """What it reads and writes, with each tensor counted once."""


def count_work(kind: Kind, inputs: Tensors, outputs: Tensors) -> Work:
    shapes = _shapes(inputs), _shapes(outputs)
    # The rules cannot tell a tensor of unknown shape from an omitted one.
    is_vague = kind.multiplies and any(each and each.shape is None for each in inputs)
    macs = None if is_vague else _apply(kind.macs, *shapes)
    if isinstance(kind, NoData):
        return Work(macs, 0)
    if (fractions := _apply(kind.fractions_read, *shapes)) is None or not any(outputs):
        return Work(macs, None)
    touched = [(each, fractions.get(at, 1)) for at, each in enumerate(inputs)] + [
        (each, 1) for each in outputs
    ]
    sizes = [(tensor_bytes(tensor), fraction) for tensor, fraction in touched if tensor]
    known = [size * fraction for size, fraction in sizes if size is not None]
    return Work(macs, round(sum(known), 3) if len(known) == len(sizes) else None)


def tensor_bytes(tensor: Tensor) -> float | None:
    """A type's name gives its width in bits. None for text, and for an unknown type or shape."""
    if tensor.shape is None or 0 in tensor.shape:
        return None if tensor.shape is None else 0
    bits = re.search(r"\d+", "8" if tensor.dtype == "bool" else tensor.dtype or "")
    return prod(tensor.shape) * int(bits[0]) / 8 if bits else None


def _shapes(tensors: Tensors) -> Shapes:
    return {at: each.shape for at, each in enumerate(tensors) if each and each.shape is not None}


def _apply(rule: Callable[[Shapes, Shapes], _Result], inputs: Shapes, outputs: Shapes) -> _Result | None:
    try:
        return rule(inputs, outputs)
    except (LookupError, ValueError, ZeroDivisionError):
        return None
