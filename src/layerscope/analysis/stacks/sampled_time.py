"""Works out what each stack sample was spent on: a function, a model, waiting or start-up."""

from collections.abc import Iterator
from dataclasses import dataclass, replace
from enum import Enum, auto
from typing import NamedTuple, Self

import numpy as np
from msgspec import structs

from layerscope.analysis.stacks.summary import bare_name
from layerscope.records.capture_data import CaptureData
from layerscope.records.lookup import NOT_FOUND, Column, group_rows, span_at
from layerscope.records.stacks import Function, Origin
from layerscope.records.tables import Table

_DEEPEST = 2048
"""More than a sampler stores. The stacks of a damaged file could form a loop."""
_LOADERS = ("__init__", "compile_model", "read_model")
_CALL_FROM_C = "<interpreter trampoline>"
"""Python 3.12 has a frame of this name wherever C code calls a Python function."""
_COMPREHENSIONS = ("<genexpr>", "<listcomp>", "<setcomp>", "<dictcomp>")
_PASS_THROUGH_FILES = ("decorating.py", "pass_through.py")
"""Our wrappers in these files only call the program's function, so the time under them is the program's."""


class Activity(Enum):
    RUNNING = auto()
    WAITING = auto()
    MODEL = auto()
    IMPORTS = auto()
    PROFILER = auto()
    """Under one of our hooks, but in no inference: loading a model, or our own work."""


class Place(NamedTuple):
    calls: tuple[Function, ...]
    """Outermost first, without our frames and the import system's. Equal functions compare equal."""
    activity: Activity
    network: int | None = None


@dataclass(frozen=True, eq=False)
class SampledTime:
    """The stack samples of the program's own threads, in time order within each thread."""

    rows: Table
    places: list[Place]
    place: Column
    """Each row's index into `places`."""
    thread_ns: Column
    """The time that each row stands for."""
    process_ns: Column
    """The same, except that a wait counts only while no thread of the process has anything to do."""

    def by_place(self, weights: Column) -> Iterator[tuple[Place, float]]:
        """The microseconds at each place that has any. `weights` is `thread_ns` or `process_ns`."""
        totals = np.bincount(self.place, weights, len(self.places)) / 1000
        return (
            (place, total) for place, total in zip(self.places, totals.tolist(), strict=True) if total > 0
        )

    def during(self, begin: Column, end: Column) -> Self:
        """Only the time between each `begin` and its `end`. The stretches are in order and do not overlap."""
        start, finish = self.rows["start"], self.rows["start"] + self.rows["duration"]
        inside = span_at(finish, begin, end - begin) != NOT_FOUND
        # A waiting sample applies to its whole row, which can be long. Other samples apply only at the row's
        # end.
        overlap = _covered(begin, end, start, finish) / np.maximum(finish - start, 1)
        part = np.where(self.rows["running"], inside, overlap)
        return replace(self, thread_ns=self.thread_ns * part, process_ns=self.process_ns * part)


def sampled_time(capture: CaptureData) -> SampledTime:
    rows = capture.stack_samples[capture.stack_samples["duration"] > 0]
    calls = _calls_of(capture, np.unique(rows["stack"]).tolist())
    theirs = [stack for stack, each in calls.items() if each and each[0].origin is not Origin.LAYERSCOPE]
    rows = rows[np.isin(rows["stack"], theirs)]
    rows = rows[np.lexsort((rows["start"], rows["track"]))]

    network = _networks_at(capture, rows)
    keys = (rows["stack"].astype(np.int64) * (len(capture.networks) + 1) + network + 1) * 2 + rows["running"]
    _, examples, key = np.unique(keys, return_index=True, return_inverse=True)
    indices: dict[Place, int] = {}
    of_key = [
        indices.setdefault(_place(calls[stack], running, network), len(indices))
        for stack, running, network in zip(
            *(column[examples].tolist() for column in (rows["stack"], rows["running"], network)), strict=True
        )
    ]
    places, place = list(indices), np.array(of_key, np.intp)[key]
    waiting = np.array([each.activity is Activity.WAITING for each in places], bool)[place]
    thread_ns = rows["duration"].astype(float)
    return SampledTime(rows, places, place, thread_ns, _process_time(capture, rows, waiting))


def _calls_of(capture: CaptureData, stacks: list[int]) -> dict[int, tuple[Function, ...]]:
    functions = [structs.replace(each, id=0) for each in capture.functions]  # Each process has its own ids.
    result = {}
    for first in stacks:
        calls: list[Function] = []
        stack = capture.stacks[first]
        while stack.function is not None and len(calls) < _DEEPEST:
            calls.append(functions[stack.function])
            if stack.parent is None:
                break
            stack = capture.stacks[stack.parent]
        else:
            calls.append(Function(id=0, name="<stack lost>"))
        result[first] = tuple(each for each in reversed(calls) if each.name != _CALL_FROM_C)
    return result


def _networks_at(capture: CaptureData, rows: Table) -> Column:
    """The network that each sample's thread was running at that moment, or NOT_FOUND."""
    result = np.full(len(rows), NOT_FOUND)
    if not len(rows) or not len(capture.inferences):
        return result
    # An asyncio task has a track of its own, but runs on a thread.
    numbers: dict[tuple[int | None, int | None], int] = {}
    thread = np.array([numbers.setdefault((each.pid, each.tid), len(numbers)) for each in capture.tracks])
    sampled = {int(thread[rows["track"][group[0]]]): group for group in group_rows(thread[rows["track"]])}
    for group in group_rows(thread[capture.inferences["track"]]):
        if (samples := sampled.get(int(thread[capture.inferences["track"][group[0]]]))) is not None:
            runs = capture.inferences[group[np.argsort(capture.inferences["start"][group], kind="stable")]]
            at = span_at(rows["start"][samples] + rows["duration"][samples], runs["start"], runs["duration"])
            result[samples[at != NOT_FOUND]] = runs["network"][at[at != NOT_FOUND]]
    return result


def _place(calls: tuple[Function, ...], running: bool, network: int) -> Place:
    hooks = [depth for depth, each in enumerate(calls) if _is_hook(each)]
    # A thread that has started an asynchronous inference and runs on is not in the model.
    if network != NOT_FOUND and (hooks or not running):
        return Place(_visible(calls[: hooks[0]] if hooks else calls), Activity.MODEL, network)
    own = max((depth for depth, each in enumerate(calls) if each.origin is Origin.PROGRAM), default=-1)
    for depth, each in enumerate(calls[own + 1 :], own + 1):
        if _is_import(each):
            return Place(_visible(calls[:depth]), Activity.IMPORTS)
        if _is_hook(each) and not _only_forwards(calls[depth : depth + 2], running):
            # Our decorators put the standard library's frames between the program's and our own.
            callers = list(calls[:depth])
            while len(callers) > 1 and callers[-1].package == "contextlib":
                callers.pop()
            return Place(_visible(tuple(callers)), Activity.PROFILER)
    return Place(_visible(calls), Activity.RUNNING if running else Activity.WAITING)


def _is_hook(function: Function) -> bool:
    return function.origin is Origin.LAYERSCOPE and not function.file.endswith(_PASS_THROUGH_FILES)


def _only_forwards(ours_and_callee: tuple[Function, ...], running: bool) -> bool:
    """Whether a frame of ours is passing on one of the program's calls, other than to load a model."""
    ours, *callee = ours_and_callee
    if ours.name != "Call.make":
        return bare_name(ours) == "hook"
    # C code has no frame to name it. If it is blocked, it is waiting for an asynchronous inference.
    return bare_name(callee[0]) not in _LOADERS if callee else not running


def _is_import(function: Function) -> bool:
    return function.file.startswith("<frozen importlib.")


def _visible(calls: tuple[Function, ...]) -> tuple[Function, ...]:
    shown = [each for each in calls if each.origin is not Origin.LAYERSCOPE and not _is_import(each)]
    return tuple(
        each for depth, each in enumerate(shown) if not (depth and _is_inline(each, shown[depth - 1]))
    )


def _is_inline(function: Function, caller: Function) -> bool:
    """A comprehension has a frame of its own, but to its author it is part of the function around it."""
    outer, _, name = function.name.rpartition(".")
    outer = outer.removesuffix(".<locals>") or "<module>"
    return name in _COMPREHENSIONS and (outer, function.file) == (caller.name, caller.file)


def _process_time(capture: CaptureData, rows: Table, waiting: Column) -> Column:
    """A stretch in which a whole process waits is charged to the thread that was the last to stop."""
    result = np.where(waiting, 0.0, rows["duration"])
    process = np.array([each.pid or 0 for each in capture.tracks], np.int64)[rows["track"]]
    for group in group_rows(process):
        start, track = rows["start"][group], rows["track"][group]
        end, busy = start + rows["duration"][group], np.flatnonzero(~waiting[group])
        busy = busy[np.argsort(end[busy], kind="stable")]
        # After each busy row, the process is idle until the earliest start among the rows that end later.
        idle_from = np.append(start.min(), end[busy])
        idle_until = np.minimum.accumulate(np.append(start[busy], end.max())[::-1])[::-1]
        last_to_stop = np.append(track[busy[:1]] if len(busy) else track[np.argmin(start)], track[busy])
        gaps = np.flatnonzero(idle_until > idle_from)
        for own in (gaps[each] for each in group_rows(last_to_stop[gaps])):
            thread = slice(*np.searchsorted(track, [last_to_stop[own[0]], last_to_stop[own[0]] + 1]))
            result[group[thread]] += _covered(idle_from[own], idle_until[own], start[thread], end[thread])
    return result


def _covered(begin: Column, end: Column, start: Column, finish: Column) -> Column:
    """How much of the time from each `start` to its `finish` lies in the stretches from `begin` to `end`."""
    if not len(begin):
        return np.zeros(len(start), np.int64)
    before = np.cumsum(end - begin) - (end - begin)

    def up_to(time: Column) -> Column:
        stretch = np.maximum(np.searchsorted(begin, time, "right") - 1, 0)
        covered: Column = before[stretch] + np.clip(time, begin[stretch], end[stretch]) - begin[stretch]
        return covered

    return up_to(finish) - up_to(start)
