"""Detects the warm-up in a series of run times, and finds their typical value."""

import numpy as np
from numpy.typing import ArrayLike, NDArray

_FEWEST_RUNS = 3
_TOLERANCE = 0.1
_MAD_TO_SIGMA = 1.4826


def count_warmup(durations: ArrayLike) -> int:
    """How many leading runs are clearly slower than those of the second half. At most half of all."""
    times = np.asarray(durations, np.float64)
    if len(times) < _FEWEST_RUNS:
        return 0
    half = len(times) // 2
    settled = np.median(times[half:])
    spread = _MAD_TO_SIGMA * np.median(np.abs(times[half:] - settled))
    slow = times[:half] > settled + max(3 * spread, _TOLERANCE * settled)
    return int(np.argmin(np.append(slow, False)))


def middle_half(durations: ArrayLike) -> NDArray[np.intp]:
    """The positions of the runs between the quartiles."""
    order = np.argsort(durations)
    return order[len(order) // 4 : len(order) - len(order) // 4]


def usual(durations: ArrayLike) -> float:
    """The mean of the middle half. Unlike the median, it does not jump between a machine's two speeds."""
    return float(np.asarray(durations)[middle_half(durations)].mean())
