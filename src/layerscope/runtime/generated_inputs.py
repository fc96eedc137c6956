"""Completes a model's inputs: chooses sizes for dynamic dimensions, and generates seeded valid values."""

import re
import shlex
from collections.abc import Iterator, Mapping, Sequence
from math import prod
from typing import Any

import numpy as np
from numpy.typing import NDArray

from layerscope.errors import UsageError
from layerscope.records.network import spell_shape
from layerscope.runtime.given_inputs import given_arrays
from layerscope.runtime.inputs import InputRequest, Inputs, InputSpec, Shape, describe_arrays, shape_flag

MAX_GENERATED_ELEMENTS = 1 << 30
# (height, width, any other length). Models rarely say which sizes they accept, so these are tried in turn.
_DEFAULT_SIZES = [(224, 224, 128), (256, 256, 512), (48, 320, 256), (32, 320, 64), (640, 640, 16), (1, 1, 1)]
_SAMPLE_RATE = 16000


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
                f"Set it, as in {shape_flag(spec.name, (1, 3, 224, 224))}."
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
            flags.append(shape_flag(spec.name, tuple(shape)))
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
