"""Pairs the shape groups of two captures, so that only runs on similar inputs are compared."""

from collections.abc import Sequence
from dataclasses import dataclass, replace

import numpy as np

from layerscope.analysis.layer_times import Floats
from layerscope.analysis.runs import Runs
from layerscope.analysis.shape_groups import ShapeGroup
from layerscope.records.tables import Table

_MOST_DEGREE = 2
_RUNS_FOR_A_COEFFICIENT = 10


@dataclass(frozen=True, eq=False)
class Match:
    group: ShapeGroup
    """The shape group on side A."""
    a: Runs
    b: Runs


def match_groups(a: Runs, b: Runs) -> list[Match]:
    """Equal shapes are paired first. Each other group of A gets B's runs of the same phase and sizes.

    Sizes are used because two captures draw their ranges differently, and engines order axes differently.
    """
    exact = {_key(each.group): each for each in b.groups if each.group and _is_one_shape(each.group)}
    groups = [(each.group, each) for each in a.groups if each.group]
    twins = [exact.pop(_key(group), None) if _is_one_shape(group) else None for group, _ in groups]
    spare = [each for each in b.groups if each not in twins]
    matches = []
    for (group, runs), twin in zip(groups, twins, strict=True):
        if twin:
            matches.append(Match(group, runs, twin))
        elif theirs := _within(spare, group, runs.every["size"]):
            ours = _within([runs], group, theirs.every["size"])
            matches += [Match(group, ours, theirs)] if ours else []
    return matches


def _is_one_shape(group: ShapeGroup) -> bool:
    """Runs of unknown shape can only be compared with each other, so they count as one."""
    return group.shape is not None or group.min_size is None


def _key(group: ShapeGroup) -> object:
    return group.phase, tuple(sorted(each.shape for each in group.inputs if each.shape is not None))


def _within(candidates: Sequence[Runs], like: ShapeGroup, sizes: Table) -> Runs | None:
    """The candidates' runs that have the phase of `like`, and a size in the range of `sizes`."""
    parts = [
        (each, each.group)
        for each in candidates
        if each.group and each.group.phase == like.phase and each.group.min_size is not None
    ]
    if not parts or like.min_size is None:
        return None
    every = np.concatenate([runs.every for runs, _ in parts])
    kinds = np.concatenate([runs.kinds for runs, _ in parts])
    classes = np.concatenate([runs.every["shape"] if group.shape else runs.classes for runs, group in parts])
    rows = np.flatnonzero((every["size"] >= sizes.min()) & (every["size"] <= sizes.max()))
    rows = rows[np.argsort(every["start"][rows], kind="stable")]
    found = replace(parts[0][0], every=every[rows], kinds=kinds[rows], classes=classes[rows], group=like)
    return found if len(rows) else None


def size_factors(a: Table, b: Table) -> tuple[Floats, Floats]:
    """For each run of two sides, how much longer than the average run its input size alone makes it.

    Dividing by these removes the effect of the sides' different mixes of sizes. One smooth curve is fitted
    to both sides, with an offset for B.
    """
    both = np.concatenate([a, b])
    sizes = np.log(np.maximum(both["size"], 1))
    distinct = min(len(np.unique(each["size"])) for each in (a, b))
    degree = min(distinct - 1, _MOST_DEGREE, max(len(both) // _RUNS_FOR_A_COEFFICIENT, 1))
    factors = np.ones(len(both))
    if degree > 0:
        powers = np.vander(sizes - sizes.mean(), degree + 1)
        terms = np.column_stack([powers, np.arange(len(both)) >= len(a)])
        fit = np.linalg.lstsq(terms, np.log(np.maximum(both["duration"], 1)), rcond=None)[0]
        factors = np.exp(powers @ fit[:-1])
        factors /= factors.mean()
    return factors[: len(a)], factors[len(a) :]
