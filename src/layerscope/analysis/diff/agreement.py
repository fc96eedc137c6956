"""How far B's outputs are from A's, added up over samples."""

import math
import re
from collections import defaultdict
from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import NDArray

from layerscope.analysis.diff.result import OutputAgreement
from layerscope.records.network import spell_shape

Array = NDArray[Any]
Arrays = Mapping[str, Array]

_SCORES = re.compile("logit|prob|score|softmax", re.IGNORECASE)
_FEATURES = re.compile("embed|hidden|pool|feat|state|box|audio|wav", re.IGNORECASE)
_CHANNEL_MOVES = ((0, 2, 3, 1), (0, 3, 1, 2))


@dataclass
class Distance:
    """Sums over the elements that are finite on both sides, from which the measures follow."""

    a_squared: float = 0.0
    b_squared: float = 0.0
    product: float = 0.0
    error_squared: float = 0.0
    max_error: float = 0.0
    finite: int = 0
    broken: int = 0
    """Elements that are NaN or infinite on one side, and something else on the other."""

    def add(self, a: Array, b: Array) -> "Distance":
        a, b = (np.asarray(each, np.float64).ravel() for each in (a, b))
        if not (finite := np.isfinite(a) & np.isfinite(b)).all():
            self.broken += int(np.count_nonzero(~finite & (a != b) & ~(np.isnan(a) & np.isnan(b))))
            a, b = a[finite], b[finite]
        error = b - a
        # `einsum` starts no BLAS threads, which would go on spinning beside the models.
        self.a_squared += float(np.einsum("i,i", a, a))
        self.b_squared += float(np.einsum("i,i", b, b))
        self.product += float(np.einsum("i,i", a, b))
        self.error_squared += float(np.einsum("i,i", error, error))
        self.max_error = max(self.max_error, float(np.abs(error).max(initial=0)))
        self.finite += len(a)
        return self

    @property
    def cosine(self) -> float | None:
        if not self.finite:
            return None
        if not self.error_squared:
            return 1.0
        lengths = math.sqrt(self.a_squared) * math.sqrt(self.b_squared)
        return min(max(self.product / lengths, -1.0), 1.0) if lengths else 0.0

    @property
    def relative_error(self) -> float | None:
        """The norm of B - A divided by that of A, or by that of B if A is all zeros."""
        if not self.finite:
            return None
        return math.sqrt(self.error_squared / (self.a_squared or self.b_squared or 1.0))


class OutputTally:
    """Give it both models' outputs for each sample. It keeps no arrays."""

    def __init__(self) -> None:
        self.samples = 0
        self._outputs: dict[tuple[str, str], _Output] = defaultdict(_Output)
        self.only_in: tuple[dict[str, None], dict[str, None]] = {}, {}
        """The names of each side's outputs that have no counterpart."""

    def add(self, a: Arrays, b: Arrays) -> None:
        self.samples += 1
        pairs = list(self._outputs) or list(paired_names(a, b))
        pairs = [(old, new) for old, new in pairs if old in a and new in b]
        for old, new in pairs:
            self._outputs[old, new].add(old, a[old], b[new])
        for side, arrays in enumerate((a, b)):
            paired = {pair[side] for pair in pairs}
            self.only_in[side].update((name, None) for name in arrays if name not in paired)

    def agreements(self) -> list[OutputAgreement]:
        return [output.agreement(*names) for names, output in self._outputs.items()]


def paired_names(a: Arrays, b: Arrays) -> Iterator[tuple[str, str]]:
    """Equal names are paired. Each other array of A gets the first of B's that has its shape."""
    spare = [name for name in b if name not in a]
    for name, array in a.items():
        fitting = (each for each in spare if laid_out_as(b[each], array.shape) is not None)
        if name in b:
            yield name, name
        elif (twin := next(fitting, None)) is not None:
            spare.remove(twin)
            yield name, twin
        elif len(a) == len(b) == 1:
            yield name, spare[0]


def laid_out_as(array: Array, shape: tuple[int, ...]) -> Array | None:
    """The array in `shape`, if they differ only by axes of size 1, or as NCHW does from NHWC."""
    for each in (array, *(array.transpose(axes) for axes in _CHANNEL_MOVES if array.ndim == 4)):
        if [size for size in each.shape if size != 1] == [size for size in shape if size != 1]:
            return each.reshape(shape)
    return None


class _Output:
    def __init__(self) -> None:
        self._distance = Distance()
        self._cosines: list[float] = []
        self._nans = [0, 0]
        self._choices = self._equal_choices = 0
        self._mismatch: str | None = None

    def add(self, name: str, a: Array, b: Array) -> None:
        new = laid_out_as(b, a.shape)
        if new is None or (a.dtype.kind == "f") != (b.dtype.kind == "f") or _is_label(a) != _is_label(b):
            old, other = (f"{each.dtype} {spell_shape(each.shape)}" for each in (a, b))
            self._mismatch = self._mismatch or f"{old} in A, {other} in B"
        elif _is_label(a):
            self._count_choices(a, new)
        else:
            self._add_numbers(name, a, new)

    def _add_numbers(self, name: str, a: Array, b: Array) -> None:
        self._distance.add(a, b)
        if (cosine := Distance().add(a, b).cosine) is not None:
            self._cosines.append(cosine)
        for side, each in enumerate((a, b)):
            self._nans[side] += int(np.count_nonzero(np.isnan(each)))
        if (axis := _class_axis(name, a)) is not None:
            self._count_choices(a.argmax(axis), np.where(np.isnan(b).any(axis), -1, b.argmax(axis)))

    def _count_choices(self, a: Array, b: Array) -> None:
        self._choices += np.size(a)
        self._equal_choices += int(np.count_nonzero(a == b))

    def agreement(self, name: str, b_name: str) -> OutputAgreement:
        return OutputAgreement(
            name=name,
            b_name=None if b_name == name else b_name,
            cosine=min(self._cosines, default=None),
            mean_cosine=float(np.mean(self._cosines)) if self._cosines else None,
            max_error=self._distance.max_error if self._cosines else None,
            relative_error=self._distance.relative_error,
            a_nans=self._nans[0],
            b_nans=self._nans[1],
            broken=self._distance.broken,
            top1_agreement=self._equal_choices / self._choices if self._choices else None,
            mismatch=self._mismatch,
        )


def _is_label(array: Array) -> bool:
    """Whether values are compared only for equality: class numbers, token ids, flags and text.

    Narrow integers count as quantised values instead.
    """
    return array.dtype.kind != "f" and not (array.dtype.kind in "iu" and array.itemsize <= 2)


def _class_axis(name: str, array: Array) -> int | None:
    """The axis along which an output seems to score classes, if it has one."""
    if not array.size or _FEATURES.search(name):
        return None
    if array.ndim == 4 and array.shape[2:] == (1, 1) and array.shape[1] > 1:
        return 1
    if not array.ndim or array.shape[-1] < 2:
        return None
    is_scores = array.ndim <= 2 or _SCORES.search(name) or np.allclose(array.sum(axis=-1), 1, atol=0.01)
    return -1 if is_scores else None
