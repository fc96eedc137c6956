"""Sorts a network's inferences into shape groups, and into warm-up, plain and profiled runs."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Literal

import numpy as np

from layerscope.analysis.generation.phases import assign_phases
from layerscope.analysis.generation.requests import Steps, recognise
from layerscope.analysis.shape_groups import ShapeGroup, assign_groups, shape_classes
from layerscope.errors import UsageError
from layerscope.records.capture_data import CaptureData
from layerscope.records.lookup import Column, group_rows
from layerscope.records.network import Network
from layerscope.records.steadiness import count_warmup
from layerscope.records.tables import Table

Warmup = int | Literal["auto"]

_WARMUP, _PLAIN, _PROFILED, _DISTURBED = range(4)
_FEWEST_TO_JUDGE = 3
_FEWEST_WITH_A_COLD_ONE = 3
_CLEARLY_COLD = 1.5


@dataclass(frozen=True, kw_only=True, eq=False)
class Runs:
    """The runs of a network, or of one of its shape groups. Tables are rows of INFERENCES, in time order."""

    every: Table
    kinds: Column
    """For each of `every`, which of the tables below it is in."""
    classes: Column
    """Within a shape group, these are equal for the runs whose times can be compared."""
    group: ShapeGroup | None = None
    """None for a whole network."""
    groups: tuple["Runs", ...] = ()
    """For a whole network, the runs of each shape group. Empty if the source has no shapes."""
    network_runs: int
    """How many runs the whole network has."""
    steps: Steps | None = None
    """The whole network's forward passes, if it generates text. Its groups are then its phases."""
    network_start: int
    """When the first of those began."""

    @property
    def has_first_run(self) -> bool:
        return bool(len(self.every) and self.every["start"][0] == self.network_start)

    @property
    def is_whole_network(self) -> bool:
        return len(self.every) == self.network_runs

    @property
    def is_warmup(self) -> Column:
        is_warmup: Column = self.kinds == _WARMUP
        return is_warmup

    @cached_property
    def warmup(self) -> int:
        return int(np.count_nonzero(self.is_warmup))

    @cached_property
    def plain(self) -> Table:
        return self.every[np.flatnonzero(self.kinds == _PLAIN)]

    @cached_property
    def profiled(self) -> Table:
        """Those whose layer times were stored. If none were, all that ran under a profiler."""
        return self.every[np.flatnonzero(self.kinds == _PROFILED)]

    @cached_property
    def disturbed(self) -> Table:
        """Those that profiling slowed down, but that have no layer times."""
        return self.every[np.flatnonzero(self.kinds == _DISTURBED)]

    def by_class(self) -> list["Runs"]:
        """A group's runs, split into sets that can be compared. One shape gives one set."""
        members = group_rows(self.classes)
        return [self._subset(rows, self.group) for rows in members] if len(members) > 1 else [self]

    def _subset(self, rows: Column, group: ShapeGroup | None) -> "Runs":
        return replace(
            self, every=self.every[rows], kinds=self.kinds[rows], classes=self.classes[rows], group=group
        )


def select_runs(capture: CaptureData, network: Network, warmup: Warmup = "auto") -> Runs:
    check_warmup(warmup)
    every = capture.inferences[capture.inferences["network"] == network.id]
    every = every[np.argsort(every["start"], kind="stable")]
    kinds, classes = _kinds(capture, network, every), np.zeros(len(every), np.int64)
    if steps := recognise(capture, network):
        groups, every["size"], classes = assign_phases(steps, every)
    else:
        groups = assign_groups(capture, network, every)
    is_warmup = np.zeros(len(every), bool)
    leading = network.warmup if warmup == "auto" else warmup
    is_warmup[: leading or 0] = True
    ungrouped: Sequence[tuple[ShapeGroup | None, Column]] = [(None, np.arange(len(every)))]
    for group, rows in groups or ungrouped:
        if group and not group.shape and not steps:
            classes[rows] = shape_classes(capture, network, every[rows])
        if group and group.shape and group.shape.warmup is not None:
            # `run` measures one shape after another, and warms each up.
            is_warmup[rows] = np.arange(len(rows)) < (group.shape.warmup if warmup == "auto" else warmup)
        elif leading is None:
            is_warmup[rows] = _detect_warmup(every["duration"][rows], kinds[rows], classes[rows])
    kinds[is_warmup] = _WARMUP
    start = int(every["start"][0]) if len(every) else 0
    runs = Runs(
        every=every, kinds=kinds, classes=classes, network_runs=len(every), network_start=start, steps=steps
    )
    return replace(runs, groups=tuple(runs._subset(rows, group) for group, rows in groups))


def rests_on_a_cold_run(network: Network, runs: Runs) -> bool:
    """Whether the layer times include the first run, with too few other runs to outweigh it."""
    is_first = len(runs.profiled) > 0 and runs.profiled["number"][0] == runs.every["number"][0]
    return bool(is_first and network.load_ns is not None and len(runs.profiled) < _FEWEST_WITH_A_COLD_ONE)


def check_warmup(warmup: object) -> None:
    if warmup != "auto" and not (isinstance(warmup, int) and warmup >= 0):
        raise UsageError(f"The warm-up cannot be {warmup!r}. Give 'auto' or a number of runs, 0 or more.")


def _kinds(capture: CaptureData, network: Network, every: Table) -> Column:
    kinds = np.where(every["profiled"], _PROFILED, _PLAIN).astype(np.int8)
    with_layers = capture.executions["inference"][capture.executions["network"] == network.id]
    if len(with_layers) or capture.was_replayed(network):
        profiled = np.flatnonzero(every["profiled"])
        kinds[profiled[~np.isin(every["number"][profiled], with_layers)]] = _DISTURBED
    return kinds


def _detect_warmup(durations: Column, kinds: Column, classes: Column) -> Column:
    """Marks a group's opening runs, up to the last slow one before the first that has the usual speed.

    A run is judged against those of its own kind and class, since a profiler or a larger input makes a run
    slower without its being cold. A run with too few like it neither extends the warm-up nor ends it.
    """
    is_cold, is_warm = np.zeros((2, len(durations)), bool)
    for kind in (_PLAIN, _PROFILED) if len(durations) >= _FEWEST_TO_JUDGE else ():
        of_kind = np.flatnonzero(kinds == kind)
        for rows in (of_kind[each] for each in group_rows(classes[of_kind])):
            if len(rows) >= _FEWEST_TO_JUDGE:
                cold = count_warmup(durations[rows])
                is_cold[rows[:cold]], is_warm[rows[cold:]] = True, True
            else:
                is_cold[rows[0]] = durations[rows[0]] > _CLEARLY_COLD * durations[rows[-1]]
    opening = np.flatnonzero(is_cold[: np.argmax(np.append(is_warm, True))])
    is_warmup: Column = np.arange(len(durations)) <= (opening[-1] if len(opening) else -1)
    # Layer times from a run that was not quite warm are better than none.
    if len(profiled := np.flatnonzero(kinds == _PROFILED)):
        is_warmup[profiled[-1]] = False
    return is_warmup
