"""Real inputs that hold many samples: a folder of files, a list of mappings, or stacked arrays."""

import os
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray

from layerscope.errors import UsageError
from layerscope.runtime.executable import Executable
from layerscope.runtime.given_inputs import given_arrays
from layerscope.runtime.inputs import InputRequest, InputSpec

_ARRAY_FILES = (".npz", ".npy")


def samples_of(executable: Executable, request: InputRequest) -> Iterator[InputRequest]:
    """A request for each sample, in order. There is at least one. A folder's files are read as needed."""
    for given in _parts(request.given):
        yield from _unstacked(executable, replace(request, given=given))


def _parts(given: Any) -> Sequence[Any]:
    if isinstance(given, str | os.PathLike) and Path(given).is_dir():
        # macOS puts a hidden `._NAME` file beside each file that it copies to another system.
        visible = (each for each in Path(given).iterdir() if not each.name.startswith("."))
        if files := sorted(each for each in visible if each.suffix.lower() in _ARRAY_FILES):
            return files
        raise UsageError(f"{given} holds no .npz or .npy file. Save each sample there with numpy.savez.")
    is_list = isinstance(given, list) and given and all(isinstance(each, Mapping) for each in given)
    return given if is_list else [given]


def _unstacked(executable: Executable, request: InputRequest) -> list[InputRequest]:
    """Arrays are split along their first axis only if, as they are, the model or `--dim` rules them out."""
    if request.given is None or (_is_accepted(executable, request) and not request.dims):
        return [request]
    try:
        arrays = given_arrays(executable.input_specs, request.given)
    except (UsageError, ValueError, TypeError, RuntimeError):  # A torch module takes more than arrays.
        return [request]
    specs = {spec.name: spec for spec in executable.input_specs}
    split = {
        name: rows
        for name, array in arrays.items()
        if name in specs and (rows := _rows(specs[name], array, request.dims)) is not None
    }
    if len(counts := {len(rows) for rows in split.values()}) > 1 or 0 in counts:
        found = ", ".join(f"{len(rows):,} of '{name}'" for name, rows in split.items())
        raise UsageError(f"The inputs hold these samples: {found}. Give the same number of each, 1 or more.")
    return [
        replace(request, given=arrays | {name: rows[at] for name, rows in split.items()})
        for at in range(max(counts, default=0))
    ] or [request]


def _is_accepted(executable: Executable, request: InputRequest) -> bool:
    try:
        next(executable.input_choices(request), None)
    except UsageError:
        return False
    return True


def _rows(spec: InputSpec, array: NDArray[Any], dims: Mapping[str, int]) -> NDArray[Any] | None:
    """The array with an axis of samples first, or None if it is one value for every sample."""
    if spec.shape is None:
        return None
    if array.ndim == len(spec.shape) + 1:
        return array
    if array.ndim != len(spec.shape) or not spec.shape:
        return None
    batch = dims.get(spec.shape[0]) if isinstance(spec.shape[0], str) else spec.shape[0]
    if not batch or len(array) <= batch or len(array) % batch:
        return None
    return np.reshape(array, (-1, batch, *array.shape[1:]))
