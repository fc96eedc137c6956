"""Sorts a network's inferences into warm-up, plain and profiled runs."""

from dataclasses import dataclass
from typing import Literal

import numpy as np

from layerscope.errors import UsageError
from layerscope.records.capture_data import CaptureData
from layerscope.records.network import Network
from layerscope.records.steadiness import count_warmup
from layerscope.records.tables import Table

Warmup = int | Literal["auto"]

_FEWEST_WITH_A_COLD_ONE = 3


@dataclass(frozen=True, kw_only=True, eq=False)
class Runs:
    """Rows of INFERENCES, each in time order."""

    every: Table
    warmup: int
    """The first so many of `every` are in neither of the tables below."""
    plain: Table
    profiled: Table
    """Those whose layer times were stored. If none were, all that ran under a profiler."""


def select_runs(capture: CaptureData, network: Network, warmup: Warmup = "auto") -> Runs:
    check_warmup(warmup)
    every = capture.inferences[capture.inferences["network"] == network.id]
    every = every[np.argsort(every["start"], kind="stable")]
    left_out = min(_automatic_warmup(network, every) if warmup == "auto" else warmup, len(every))
    kept = every[left_out:]
    profiled = kept[kept["profiled"]]
    with_layers = capture.executions["inference"][capture.executions["network"] == network.id]
    if len(with_layers):
        profiled = profiled[np.isin(profiled["number"], with_layers)]
    return Runs(every=every, warmup=left_out, plain=kept[~kept["profiled"]], profiled=profiled)


def rests_on_a_cold_run(network: Network, runs: Runs) -> bool:
    """Whether the first run since loading is behind the layer times, with too few others to outweigh it."""
    is_first = len(runs.profiled) > 0 and runs.profiled["number"][0] == runs.every["number"][0]
    return bool(is_first and network.load_ns is not None and len(runs.profiled) < _FEWEST_WITH_A_COLD_ONE)


def check_warmup(warmup: object) -> None:
    if warmup != "auto" and not (isinstance(warmup, int) and warmup >= 0):
        raise UsageError(f"The warm-up cannot be {warmup!r}. Give 'auto' or a number of runs, 0 or more.")


def _automatic_warmup(network: Network, every: Table) -> int:
    if network.warmup is not None:
        return network.warmup
    # A profiled run is slower than a plain one without being cold, so only the opening kind is judged.
    opening_kind = every["profiled"] == every["profiled"][:1] if len(every) else []
    opening = every[: int(np.argmin(np.append(opening_kind, False)))]
    return count_warmup(opening["duration"])
