"""Reads the inputs that the user gave, as arrays or as a NumPy file."""

import os
import zipfile
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
from numpy.typing import NDArray

from layerscope.errors import UsageError
from layerscope.runtime.inputs import InputSpec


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
