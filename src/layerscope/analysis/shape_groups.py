"""Decides which of a network's runs belong together, from their input shapes."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Literal, get_args

import numpy as np

from layerscope.records.capture_data import CaptureData
from layerscope.records.lookup import Column, group_rows
from layerscope.records.network import UNKNOWN_SHAPE, InputShape, Network, Tensor, spell_shape
from layerscope.records.tables import Table

Phase = Literal["prefill", "decode"]
PHASES: tuple[Phase, ...] = get_args(Phase)

MOST_GROUPS = 8

_COMMON = 0.2
"""Among too many shapes, one that has this fraction of the runs still gets a group of its own."""
_FEWEST_FOR_A_CLASS = 5
_CLASSES_PER_DOUBLING = 8


@dataclass(frozen=True, kw_only=True)
class ShapeGroup:
    """Runs on one input shape, or on a range of shapes."""

    label: str
    phase: Phase | None = None
    shape: InputShape | None
    """None for a range."""
    inputs: tuple[Tensor, ...]
    """An input whose shape varies within the group has none."""
    min_size: int | None = None
    median_size: int | None = None
    max_size: int | None = None
    """Sizes are the number of elements in all of a run's inputs."""


def assign_groups(capture: CaptureData, network: Network, every: Table) -> list[tuple[ShapeGroup, Column]]:
    """Each group, smallest inputs first, with its positions in `every`. Empty if no run has a shape."""
    if not np.any(every["shape"] != UNKNOWN_SHAPE):
        return []
    shapes = capture.shapes.get(network.id, {})
    members = sorted(_members(every, shapes), key=lambda rows: int(every["size"][rows].min()))
    groups = [_describe(every[rows], shapes) for rows in members]
    return list(zip(_with_distinct_labels(groups), members, strict=True))


def shape_classes(capture: CaptureData, network: Network, rows: Table) -> Column:
    """Numbers that are equal for those runs of a range whose times can be compared.

    A shape that ran often is a class of its own. Rarer shapes share a class if their sizes are within 9%.
    """
    ids, shape, counts = np.unique(rows["shape"], return_inverse=True, return_counts=True)
    is_listed = np.isin(ids, list(capture.shapes.get(network.id, ())))
    has_averages = np.isin(ids, list(capture.averages.get(network.id, ())))
    own_class = is_listed & (has_averages | (counts >= _FEWEST_FOR_A_CLASS))
    by_size = -1 - size_classes(rows["size"])
    return np.where(own_class[shape], rows["shape"], by_size)


def size_classes(sizes: Column, per_doubling: int = _CLASSES_PER_DOUBLING) -> Column:
    """Bin sizes on a logarithmic scale."""
    classes: Column = (per_doubling * np.log2(np.maximum(sizes, 1))).astype(np.int64)
    return classes


def common_inputs(alternatives: Sequence[tuple[Tensor, ...]]) -> tuple[Tensor, ...]:
    """The inputs that all have, with no shape where theirs differ."""
    if len({tuple(each.name for each in inputs) for inputs in alternatives}) != 1:
        return ()
    return tuple(
        same[0] if len(set(same)) == 1 else Tensor(name=same[0].name, dtype=same[0].dtype)
        for same in zip(*alternatives, strict=True)
    )


def _members(every: Table, shapes: Mapping[int, InputShape]) -> Iterator[Column]:
    by_shape = {int(every["shape"][rows[0]]): rows for rows in group_rows(every["shape"])}
    if UNKNOWN_SHAPE in by_shape:
        yield by_shape.pop(UNKNOWN_SHAPE)
    all_listed = by_shape.keys() <= shapes.keys()
    # Only `run` records a warm-up, and there the user asked for each shape.
    if all_listed and (len(by_shape) <= MOST_GROUPS or all(shapes[id].warmup is not None for id in by_shape)):
        yield from by_shape.values()
        return
    common = [id for id, rows in by_shape.items() if id in shapes and len(rows) >= _COMMON * len(every)]
    yield from map(by_shape.pop, common)
    rest = np.sort(np.concatenate(list(by_shape.values())))
    ranges = _ranges(every["size"][rest], MOST_GROUPS - len(common))
    yield from (rest[rows] for rows in group_rows(ranges))


def _ranges(sizes: Column, count: int) -> Column:
    """Each size's range. Ranges are a compromise between equal ratios of size and equal numbers of runs."""
    distinct, which, runs = np.unique(sizes, return_inverse=True, return_counts=True)
    logs = np.log(np.maximum(distinct, 1))
    by_ratio = (logs - logs[0]) / (logs[-1] - logs[0] or 1.0)
    by_runs = (np.cumsum(runs) - runs / 2) / len(sizes)
    ranges: Column = ((by_ratio + by_runs) / 2 * count).astype(np.int64)[which]
    return ranges


def _describe(rows: Table, shapes: Mapping[int, InputShape]) -> ShapeGroup:
    ids = np.unique(rows["shape"]).tolist()
    if ids == [UNKNOWN_SHAPE]:
        return ShapeGroup(label="unknown shape", shape=None, inputs=())
    least, most = int(rows["size"].min()), int(rows["size"].max())
    all_listed = all(id in shapes for id in ids)
    alternatives = [shapes[id].inputs for id in ids] if all_listed else []
    return ShapeGroup(
        label=_spell_shapes(alternatives) or _spell_sizes(least, most),
        shape=shapes[ids[0]] if all_listed and len(ids) == 1 else None,
        inputs=common_inputs(alternatives),
        min_size=least,
        median_size=int(np.median(rows["size"])),
        max_size=most,
    )


def _spell_shapes(alternatives: list[tuple[Tensor, ...]]) -> str:
    """Such as `1x3x224x224`, or `1x5..64` for a range. A shape that several inputs have is given once."""
    known = [[each.shape for each in inputs if each.shape is not None] for inputs in alternatives]
    if len({tuple(map(len, shapes)) for shapes in known}) != 1:
        return ""
    spelled = [
        spell_shape([_spell_range(min(sizes), max(sizes)) for sizes in zip(*of_an_input, strict=True)])
        for of_an_input in zip(*known, strict=True)
    ]
    return ", ".join(dict.fromkeys(spelled))


def _spell_range(least: int, most: int) -> str:
    return str(least) if least == most else f"{least}..{most}"


def _spell_sizes(least: int, most: int) -> str:
    return f"{_spell_range(least, most)} elements"


def _with_distinct_labels(groups: list[ShapeGroup]) -> list[ShapeGroup]:
    """Short labels can be equal, as when only an input's type differs. Those are spelled out in full."""
    labels = [group.label for group in groups]
    return [
        replace(group, label=_full_label(group)) if labels.count(group.label) > 1 else group
        for group in groups
    ]


def _full_label(group: ShapeGroup) -> str:
    if group.shape:
        return ", ".join(map(str, group.inputs))
    return f"{group.label} ({_spell_sizes(group.min_size or 0, group.max_size or 0)})"
