"""Turns what happens to one network into the items of a capture."""

import math
import os
import threading
from collections import deque
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import numpy as np
from msgspec.structs import replace

from layerscope.platforms.clock import monotonic_ns
from layerscope.recorder.core import RunLog
from layerscope.recorder.tracks import (
    FIRST_TASK_TRACK,
    MOST_REMEMBERED,
    TrackName,
    current_track,
    name_track,
    storable,
)
from layerscope.records.capture_data import Item
from layerscope.records.definitions import Loss, Track
from layerscope.records.network import UNKNOWN_SHAPE, UNLISTED_SHAPE, Averages, InputShape, Network, Tensor
from layerscope.records.tables import INFERENCES, NO_INFERENCE, Table

MOST_WAITING_ROWS = 1 << 18

MOST_LISTED_SHAPES = 1024
"""Beyond this many in one network, only the size of a new input shape is recorded."""
_NO_TRACK = -1
_MOST_OWN_WORK = 64
_NOTICEABLE_DELAY = 0.05
"""A run is not plain if our own work overlaps this much of it."""


class ShapeTag(NamedTuple):
    """What a row of INFERENCES holds about the run's inputs."""

    id: int
    size: int


NO_SHAPE = ShapeTag(UNKNOWN_SHAPE, 0)


def define_track(name: TrackName) -> Track:
    return Track(id=name.id, name=name.name, pid=os.getpid(), tid=name.tid)


class NetworkLog(RunLog):
    """Used alike for the networks that a Runtime loads and for those that a program loads itself.

    Any thread may call it. A run only appends a row, which the service takes with `poll`.
    """

    def __init__(self, network: Network, emit: Callable[[Item], None]) -> None:
        self._paused = False
        self._slowed_until_ns = 0.0
        self._own_work: deque[list[float]] = deque(maxlen=_MOST_OWN_WORK)
        self.closed = False
        self._lock = threading.RLock()
        self._shapes: dict[tuple[Tensor, ...], InputShape] = {}
        self._move: Callable[[NetworkLog], None] | None = None
        self.start(network, emit)

    def start(self, network: Network, emit: Callable[[Item], None]) -> None:
        """Forget all that is waiting, and record from now on as `network`."""
        self.network, self._emit = network, emit
        self._layers: list[tuple[Table | Averages, Sequence[int]]] = []
        self._layer_rows = 0
        self._generation_rows: deque[tuple[np.dtype[np.void], tuple[Any, ...]]] = deque()
        self._tracks: set[int] = set()
        self._made_in_tasks: dict[int, tuple[int, int]] = {}
        self._plain_track = _NO_TRACK
        self._restart(network.id, MOST_WAITING_ROWS)
        emit(network)
        for shape in self._shapes.values():
            emit(replace(shape, network=network.id))

    @property
    def paused(self) -> bool:
        return self._paused

    @paused.setter
    def paused(self, paused: bool) -> None:
        self._paused, self._plain_track = paused, _NO_TRACK

    def mark_own_work(self, is_under_way: bool) -> None:
        """Work of ours that holds the GIL has begun or ended. Runs that it delays count as profiled."""
        if is_under_way == (self._slowed_until_ns == math.inf):
            return
        if is_under_way:
            self._own_work.append([monotonic_ns(), math.inf])
        else:
            self._own_work[-1][1] = monotonic_ns()
        self._slowed_until_ns, self._plain_track = self._own_work[-1][1], _NO_TRACK

    def describe(self, **changes: Any) -> None:
        """Change fields of the network's definition. Layers may only be appended."""
        self._move_if_asked()
        with self._lock:
            changed = replace(self.network, **changes)
            if changed != self.network:
                self.network = changed
                self._emit(changed)

    def add_note(self, text: str) -> None:
        """Add a sentence to the network's notes, unless it is there already."""
        if (text := storable(text)) not in self.network.notes:
            self.describe(notes=(*self.network.notes, text))

    def tag_shape(self, inputs: tuple[Tensor, ...], warmup: int | None = None) -> ShapeTag:
        """The tag for runs on these inputs. A new shape is defined in the capture, as is a `warmup`."""
        size = sum(math.prod(each.shape) for each in inputs if each.shape is not None)
        self._move_if_asked()
        with self._lock:
            known = self._shapes.get(inputs)
            if not known and len(self._shapes) >= MOST_LISTED_SHAPES:
                return ShapeTag(UNLISTED_SHAPE, size)
            if not known or warmup is not None:
                id = known.id if known else len(self._shapes) + 1
                known = InputShape(network=self.network.id, id=id, inputs=inputs, warmup=warmup)
                self._shapes[inputs] = known
                self._emit(known)
            return ShapeTag(known.id, size)

    def record_inference(self, start_ns: int, end_ns: int, profiled: bool, shape: ShapeTag = NO_SHAPE) -> int:
        """Record a run that the calling thread made. Return its number, or NO_INFERENCE if it is not kept."""
        track = current_track()
        if track not in self._tracks:
            self._meet(track)
        if self._paused:
            return NO_INFERENCE
        is_slowed = profiled or (start_ns < self._slowed_until_ns and self._is_delayed(start_ns, end_ns))
        number = self._keep(start_ns, end_ns, track, is_slowed, shape.id, shape.size)
        in_task = profiled and track >= FIRST_TASK_TRACK and number != NO_INFERENCE
        if in_task and len(self._made_in_tasks) < MOST_WAITING_ROWS:
            self._made_in_tasks[number] = threading.get_native_id(), track
        return number

    def record_layers(self, times: Table | Averages, numbers: Sequence[int]) -> None:
        """Take over what `Executable.collect` gives. `numbers` are those of the runs that it counts."""
        self._move_if_asked()
        with self._lock:
            self._layers.append((times, tuple(numbers)))
            self._layer_rows += 1 if isinstance(times, Averages) else len(times)
        # A closed log is no longer polled, so emit directly. The service's queue counts any overflow.
        if self.closed or self._layer_rows > MOST_WAITING_ROWS:
            for item in self.poll():
                self._emit(item)

    def record_row(self, dtype: np.dtype[np.void], row: tuple[Any, ...]) -> None:
        """Add a row to one of the generation tables. A finaliser may call this."""
        if not self._paused:
            self._generation_rows.append((dtype, row))
        if self.closed or len(self._generation_rows) > MOST_WAITING_ROWS:
            for item in self.poll():
                self._emit(item)

    def poll(self) -> list[Item]:
        """Take the rows that are waiting: runs first, since a live peer needs them before their layers."""
        with self._lock:
            layers, self._layers, self._layer_rows = self._layers, [], 0
            others: dict[np.dtype[np.void], list[tuple[Any, ...]]] = {}
            for _ in range(len(self._generation_rows)):
                dtype, row = self._generation_rows.popleft()
                others.setdefault(dtype, []).append(row)
            rows, lost = self._take()
        items: list[Item] = [np.frombuffer(rows, INFERENCES)] if rows else []
        items += [np.array(each, dtype) for dtype, each in others.items()]
        if lost:
            items.append(Loss(events=lost, reason="inferences came faster than they could be written"))
        return items + [self._numbered(times, numbers) for times, numbers in layers]

    def close(self) -> None:
        """The network is unloaded. This takes no lock, so a finaliser may call it."""
        self.closed = True

    def move_on_next_use(self, move: Callable[["NetworkLog"], None]) -> None:
        """In a forked child: if it ever uses the model, that is a new network in its part of the file."""
        self._lock, self._tracks, self._move = threading.RLock(), set(), move
        self._plain_track = _NO_TRACK

    def _record_timed(self, start_ns: int, end_ns: int, shape: int, size: int) -> None:
        """Record a run that `time_run` could not store itself, and enable its fast path for later runs on
        this track.
        """
        self.record_inference(start_ns, end_ns, False, ShapeTag(shape, size))
        self._plain_track = current_track()
        # Checked afterwards, since another thread may be changing them.
        if self._paused or start_ns < self._slowed_until_ns:
            self._plain_track = _NO_TRACK

    def _is_delayed(self, start_ns: int, end_ns: int) -> bool:
        overlap = sum(max(min(end, end_ns) - max(start, start_ns), 0) for start, end in list(self._own_work))
        return overlap > _NOTICEABLE_DELAY * (end_ns - start_ns)

    def _move_if_asked(self) -> None:
        with self._lock:
            move, self._move = self._move, None
            if move:
                move(self)

    def _meet(self, track: int) -> None:
        self._move_if_asked()
        if len(self._tracks) >= MOST_REMEMBERED:
            self._tracks.clear()
        self._tracks.add(track)
        self._emit(define_track(name_track(track)))

    def _numbered(self, times: Table | Averages, numbers: Sequence[int]) -> Item:
        if isinstance(times, Averages):
            return replace(times, network=self.network.id)
        try:
            self._move_to_tasks(times, numbers)
            times["inference"] = np.asarray(numbers, np.int64)[times["inference"]]
        except IndexError:  # Raised here, it would stop the polling of every network.
            return Loss(events=len(times), reason="a backend gave layers of runs that it had not recorded")
        times["network"] = self.network.id
        return times[times["inference"] != NO_INFERENCE] if NO_INFERENCE in numbers else times

    def _move_to_tasks(self, times: Table, numbers: Sequence[int]) -> None:
        """Engines know only threads. Layers belong under their run, on the track of the task that made it."""
        if self._made_in_tasks and len(numbers):
            moves = np.array([self._made_in_tasks.pop(number, (-1, -1)) for number in numbers])
            thread, task = moves[times["inference"]].T
            times["track"] = np.where(times["track"] == thread, task, times["track"])
