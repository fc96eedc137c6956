"""Describes a model's inputs: what it declares, what the user asked for, and what it was given."""

import shlex
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from functools import cache
from itertools import product
from math import prod
from numbers import Integral
from typing import Any

import numpy as np
from numpy.typing import NDArray

from layerscope.errors import ModelError, UsageError
from layerscope.records.network import Tensor, spell_shape

MOST_SHAPES = 8
"""In one measurement. A report shows this many shapes separately."""


Shape = tuple[int, ...]


@dataclass(frozen=True, kw_only=True)
class InputSpec:
    name: str
    dtype: np.dtype[Any]
    shape: tuple[int | str | None, ...] | None
    """A dynamic dimension is its name, or None if it has none. None for an unknown rank."""
    index_limit: int | None = None
    """For indices, the size of the table that they look up."""


@dataclass(frozen=True, kw_only=True)
class InputRequest:
    dims: Mapping[str, int] = field(default_factory=dict)
    shapes: Mapping[str, Sequence[int]] = field(default_factory=dict)
    given: Any = None
    """Arrays by name, the path of an .npz file of them, or whatever else the engine takes."""
    generates: bool = False
    """The model is to generate text, from a made-up prompt. The fields below are for that."""
    prompt_tokens: int | None = None
    new_tokens: int | None = None
    phase: str | None = None
    """`prefill` or `decode`, to repeat one pass of that phase instead of making whole requests."""

    def __post_init__(self) -> None:
        for count in (self.prompt_tokens, self.new_tokens):
            if count is not None and not (isinstance(count, Integral) and count > 0):
                raise UsageError(f"A number of tokens cannot be {count!r}. Give 1 or more.")
        for name, shape in self.shapes.items():
            if not isinstance(shape, Iterable) or not all(isinstance(size, Integral) for size in shape):
                raise UsageError(f"The shape of '{name}' cannot be {shape!r}. Give sizes: (1, 3, 224, 224).")
        for name, size in self.dims.items():
            if not isinstance(size, Integral):
                raise UsageError(f"The dimension '{name}' cannot be {size!r}. Give a whole number.")
        if any(size < 0 for sizes in (self.dims.values(), *self.shapes.values()) for size in sizes):
            raise UsageError("A size cannot be negative. Give each dimension its real size.")


def requests_for(
    dims: Mapping[str, int | Sequence[int]] | None, shapes: Mapping[str, Sequence[int]] | None, given: Any
) -> list[InputRequest]:
    """One request for each combination of sizes, where a dimension is given several."""
    sizes = {
        name: list(dict.fromkeys(size)) if isinstance(size, list | tuple | range) else [size]
        for name, size in (dims or {}).items()
    }
    if not 1 <= (count := prod(map(len, sizes.values()))) <= MOST_SHAPES:
        raise UsageError(f"Those sizes make {count:,} input shapes. Give sizes for 1 to {MOST_SHAPES}.")
    if count > 1 and given is not None:
        raise UsageError("Real inputs have one shape. Give each dimension one size, or leave out --inputs.")
    combinations: Iterable[Any] = product(*sizes.values())
    return [
        InputRequest(dims=dict(zip(sizes, chosen, strict=True)), shapes=shapes or {}, given=given)
        for chosen in combinations
    ]


@dataclass(frozen=True, kw_only=True)
class Inputs:
    values: Any
    tensors: tuple[Tensor, ...]
    notes: tuple[str, ...] = ()


def describe_arrays(arrays: Mapping[str, NDArray[Any]]) -> tuple[Tensor, ...]:
    return tuple(
        Tensor(name=name, dtype=_dtype_name(each.dtype), shape=each.shape) for name, each in arrays.items()
    )


@cache
def _dtype_name(dtype: np.dtype[Any]) -> str:
    """Cached, because NumPy takes several microseconds to format a type's name."""
    return str(dtype)


def refused_inputs(specs: Sequence[InputSpec], inputs: Inputs, reason: ModelError) -> ModelError:
    """Say what the model was given, and which flags give it something else."""
    tried = {tensor.name: tensor.shape or () for tensor in inputs.tensors}
    given = ", ".join(f"{name} {spell_shape(shape)}" for name, shape in tried.items())
    flags = [shape_flag(spec.name, tried[spec.name]) for spec in specs if _is_dynamic(spec)]
    resize = f"Change the sizes in {' '.join(flags)} to ones that it takes, or give" if flags else "Give"
    return ModelError(
        f"The model refused its inputs ({given}): {reason}\n{resize} real inputs with --inputs FILE.npz."
    )


def shape_flag(name: str, shape: Shape) -> str:
    return "--shape " + shlex.quote(f"{name}={spell_shape(shape)}")


def _is_dynamic(spec: InputSpec) -> bool:
    return spec.shape is None or not all(isinstance(size, int) for size in spec.shape)
