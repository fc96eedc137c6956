"""Inputs for a model: what the user gave, and seeded valid values for the rest."""

import os
import re
import shlex
import zipfile
from collections.abc import Iterable, Iterator, Mapping, Sequence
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

MAX_GENERATED_ELEMENTS = 1 << 30
MOST_SHAPES = 8
"""In one measurement. A report shows this many shapes separately."""

# (height, width, any other length). Models rarely say which sizes they accept, so these are tried in turn.
_DEFAULT_SIZES = [(224, 224, 128), (256, 256, 512), (48, 320, 256), (32, 320, 64), (640, 640, 16), (1, 1, 1)]
_SAMPLE_RATE = 16000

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


def generate_inputs(specs: Sequence[InputSpec], request: InputRequest) -> Iterator[Inputs]:
    """One set of inputs for each different choice of the dynamic sizes that the request leaves open."""
    given = given_arrays(specs, request.given)
    _check_names(specs, request, given)
    fixed = {name: tuple(shape) for name, shape in request.shapes.items()}
    fixed |= {name: array.shape for name, array in given.items()}
    dims = _dims_implied(specs, fixed, request.dims)
    given = {spec.name: _converted(spec, given[spec.name]) for spec in specs if spec.name in given}
    tried = []
    for sizes in _DEFAULT_SIZES:
        shapes, defaults = _choose_shapes(specs, fixed, dims, sizes)
        if shapes in tried:
            continue
        tried.append(shapes)
        values = {s.name: given[s.name] if s.name in given else _values(s, specs, shapes) for s in specs}
        notes = (f"Dynamic sizes took defaults: {' '.join(defaults)}",) if defaults else ()
        yield Inputs(values=values, tensors=describe_arrays(values), notes=notes)


def describe_arrays(arrays: Mapping[str, NDArray[Any]]) -> tuple[Tensor, ...]:
    return tuple(
        Tensor(name=name, dtype=_dtype_name(each.dtype), shape=each.shape) for name, each in arrays.items()
    )


@cache
def _dtype_name(dtype: np.dtype[Any]) -> str:
    """NumPy takes several microseconds to make it."""
    return str(dtype)


def refused_inputs(specs: Sequence[InputSpec], inputs: Inputs, reason: ModelError) -> ModelError:
    """Say what the model was given, and which flags give it something else."""
    tried = {tensor.name: tensor.shape or () for tensor in inputs.tensors}
    given = ", ".join(f"{name} {spell_shape(shape)}" for name, shape in tried.items())
    flags = [_shape_flag(spec.name, tried[spec.name]) for spec in specs if _is_dynamic(spec)]
    resize = f"Change the sizes in {' '.join(flags)} to ones that it takes, or give" if flags else "Give"
    return ModelError(
        f"The model refused its inputs ({given}): {reason}\n{resize} real inputs with --inputs FILE.npz."
    )


def _shape_flag(name: str, shape: Shape) -> str:
    return "--shape " + shlex.quote(f"{name}={spell_shape(shape)}")


def _is_dynamic(spec: InputSpec) -> bool:
    return spec.shape is None or not all(isinstance(size, int) for size in spec.shape)


def given_arrays(specs: Sequence[InputSpec], given: Any) -> dict[str, NDArray[Any]]:
    given = read_inputs(given)
    if given is None or isinstance(given, Mapping):
        return {name: np.asarray(value) for name, value in (given or {}).items()}
    in_order = list(given) if isinstance(given, list | tuple) else [given]
    if len(in_order) != len(specs):
        names = ", ".join(spec.name for spec in specs)
        raise UsageError(f"{len(in_order)} unnamed inputs were given. Name them: the model takes {names}.")
    return {spec.name: np.asarray(value) for spec, value in zip(specs, in_order, strict=True)}


def read_inputs(given: Any) -> Any:
    """What an InputRequest was given, with a path replaced by the arrays in that file."""
    if isinstance(given, str | os.PathLike):
        given = _read_arrays(given)
    # np.savez numbers the arrays that it is given without names. Those are a list.
    if isinstance(given, Mapping) and given and list(given) == [f"arr_{at}" for at in range(len(given))]:
        return list(given.values())
    return given


def _read_arrays(path: str | os.PathLike[str]) -> Any:
    try:
        loaded = np.load(path, allow_pickle=False)
        if isinstance(loaded, np.ndarray):
            return loaded
        with loaded:
            return dict(loaded)
    except OSError as error:
        raise UsageError(f"Cannot read the inputs {path}: {error.strerror}. Check the path.") from error
    except (ValueError, EOFError, zipfile.BadZipFile) as error:
        raise UsageError(
            f"{path} is not a whole .npz file of plain arrays. Save one with numpy.savez(path, NAME=array)."
        ) from error


def _check_names(specs: Sequence[InputSpec], request: InputRequest, given: Mapping[str, Any]) -> None:
    inputs = [spec.name for spec in specs]
    for name in (*request.shapes, *given):
        if name not in inputs:
            raise UsageError(f"The model has no input '{name}'. Use one of: {', '.join(inputs)}.")
    dims = list(dict.fromkeys(size for spec in specs for size in spec.shape or () if isinstance(size, str)))
    for name in request.dims:
        if name not in dims:
            fix = f"Use one of: {', '.join(dims)}." if dims else "It has no named ones: use --shape."
            raise UsageError(f"The model has no dynamic dimension '{name}'. {fix}")


def _dims_implied(
    specs: Sequence[InputSpec], fixed: Mapping[str, Shape], dims: Mapping[str, int]
) -> dict[str, int]:
    """Check the shapes that the user chose. Their named sizes carry over to the other inputs."""
    implied: dict[str, int] = {}
    for spec in specs:
        if spec.name not in fixed or spec.shape is None:
            continue
        pairs = list(zip(spec.shape, fixed[spec.name], strict=False))
        if len(spec.shape) != len(fixed[spec.name]) or any(isinstance(a, int) and a != b for a, b in pairs):
            raise UsageError(
                f"The input '{spec.name}' has the shape {spell_shape(spec.shape)}, so it cannot be "
                f"{spell_shape(fixed[spec.name])}. Keep its rank and its fixed sizes."
            )
        implied |= {declared: size for declared, size in pairs if isinstance(declared, str)}
    return implied | dict(dims)


def _converted(spec: InputSpec, array: NDArray[Any]) -> NDArray[Any]:
    if not np.can_cast(array.dtype, spec.dtype, "same_kind") and not _fits(array, spec.dtype):
        raise UsageError(f"The input '{spec.name}' takes {spec.dtype}, not {array.dtype}. Convert it.")
    return array.astype(spec.dtype, order="C", copy=False)


def _fits(array: NDArray[Any], dtype: np.dtype[Any]) -> bool:
    return array.dtype.kind in "iu" and bool((array.astype(dtype) == array).all())


def _choose_shapes(
    specs: Sequence[InputSpec], fixed: Mapping[str, Shape], dims: Mapping[str, int], sizes: Shape
) -> tuple[dict[str, Shape], list[str]]:
    """Every input's shape, and the flags that would ask for the defaults among them."""
    shapes, dims, flags = dict(fixed), dict(dims), []
    # A mask over a cache and new tokens is as long as both, so it is sized after them.
    for spec in sorted(specs, key=lambda spec: any(map(_is_total, spec.shape or ()))):
        if spec.name in shapes:
            continue
        if spec.shape is None:
            raise UsageError(
                f"The model does not give the shape of '{spec.name}'. "
                f"Set it, as in {_shape_flag(spec.name, (1, 3, 224, 224))}."
            )
        shape = []
        for axis, size in enumerate(spec.shape):
            if isinstance(size, str) and size not in dims:
                if _is_total(size) and (total := _total_length(dims)):
                    dims[size] = total
                else:
                    dims[size] = _default_size(spec.shape, axis, sizes)
                    flags.append("--dim " + shlex.quote(f"{size}={dims[size]}"))
            chosen = dims[size] if isinstance(size, str) else size
            shape.append(_default_size(spec.shape, axis, sizes) if chosen is None else chosen)
        shapes[spec.name] = tuple(shape)
        if None in spec.shape:
            flags.append(_shape_flag(spec.name, tuple(shape)))
    return shapes, flags


def _is_total(size: int | str | None) -> bool:
    """Exporters write `past_sequence_length + 1` however many tokens are new."""
    return bool(re.search(r"past.*\+|\+.*past|total.*(seq|len)", str(size).lower()))


def _total_length(dims: Mapping[str, int]) -> int | None:
    """The cached tokens and the new ones, where the model names one length for each."""
    lengths = {name.lower(): size for name, size in dims.items() if not _is_total(name)}
    lengths = {name: size for name, size in lengths.items() if re.search("seq|len", name)}
    return sum(lengths.values()) if sorted("past" in name for name in lengths) == [False, True] else None


def _default_size(shape: Sequence[int | str | None], axis: int, sizes: Shape) -> int:
    height, width, length = sizes
    name = str(shape[axis] or "").lower()
    if "past" in name and not _is_total(name):
        return 0  # An empty key-value cache fits a mask of any length.
    is_length = bool(re.search("seq|len|time|sample|frame|token", name))
    leading = all(isinstance(size, int) and size > 1 for size in shape[:axis])
    if "batch" in name or (not is_length and (axis == 0 or (len(shape) == 3 and leading))):
        return 1
    if len(shape) != 4 or is_length:
        return length
    channels_last = shape[3] in (1, 3, 4)
    return (height, width, 3)[axis - 1] if channels_last else (3, height, width)[axis - 1]


def _values(spec: InputSpec, specs: Sequence[InputSpec], shapes: Mapping[str, Shape]) -> NDArray[Any]:
    shape, words = shapes[spec.name], set(re.findall("[a-z]+", spec.name.lower()))
    if prod(shape) > MAX_GENERATED_ELEMENTS:
        raise UsageError(
            f"'{spec.name}' would be {spell_shape(shape)}, over the limit of {MAX_GENERATED_ELEMENTS:,} "
            "elements for a generated input. Choose a smaller shape."
        )
    random = np.random.default_rng([0, *spec.name.encode()])
    values: Any
    if spec.dtype.kind in "OSU":
        values = "text"
    elif "mask" in words or words & {"scale", "scales", "speed"}:
        values = 1
    elif spec.dtype.kind == "b":
        values = random.integers(2, size=shape) if prod(shape) > 1 else "cache" not in words
    elif spec.dtype.kind not in "iu":
        values = random.random(shape, np.float32)
    elif words & {"sr", "rate"}:
        values = _SAMPLE_RATE
    elif words & {"len", "lens", "length", "lengths"}:
        values = _sequence_length(specs, shapes)
    elif words & {"position", "positions"} and shape:
        values = np.arange(shape[-1])
    elif words & {"type", "segment"}:
        values = 0
    elif spec.index_limit or spec.dtype.itemsize > 1:
        values = random.integers(spec.index_limit or 2, size=shape)
    else:
        values = random.integers(np.iinfo(spec.dtype).min, np.iinfo(spec.dtype).max, shape, endpoint=True)
    return np.array(np.broadcast_to(values, shape), spec.dtype, order="C")


def _sequence_length(specs: Sequence[InputSpec], shapes: Mapping[str, Shape]) -> int:
    """The longest dynamic size of any input: what an input named as a length most likely measures."""
    dynamic = (
        size
        for spec in specs
        for declared, size in zip(spec.shape or (), shapes[spec.name], strict=False)
        if not isinstance(declared, int)
    )
    return max(dynamic, default=1)
