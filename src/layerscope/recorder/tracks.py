"""The track of the calling code: its asyncio task, or else its thread."""

import itertools
import sys
import threading
import weakref
from typing import Any, NamedTuple

from layerscope.platforms.processes import at_fork

FIRST_TASK_TRACK = 1 << 30
"""A thread's track is its native id, and Linux keeps those below this."""

MOST_REMEMBERED = 4096
"""A set of already described tracks is cleared when it reaches this size, to bound its memory."""


class TrackName(NamedTuple):
    id: int
    name: str
    tid: int


class _Thread(threading.local):
    def __init__(self) -> None:
        self.track = threading.get_native_id() % FIRST_TASK_TRACK
        self.tasks: dict[int, tuple[int, object]] = {}
        # A server makes millions of tasks. A new one takes over the track of one that has gone.
        self.free_tracks: list[int] = []


_thread = _Thread()
_task_tracks = itertools.count(FIRST_TASK_TRACK + 1)


def current_track() -> int:
    # A program that has not imported asyncio has no tasks, and importing it for the program is slow.
    if (asyncio := sys.modules.get("_asyncio")) is None or (loop := asyncio._get_running_loop()) is None:
        return _thread.track
    if (task := sys.modules["asyncio"].current_task(loop)) is None:
        return _thread.track
    return known[0] if (known := _thread.tasks.get(id(task))) else _assign_track(task)


def name_track(track: int) -> TrackName:
    """Call it on the thread that `current_track` gave `track` to."""
    name = threading.current_thread().name
    if track >= FIRST_TASK_TRACK:
        name = f"{name} task {track - FIRST_TASK_TRACK}"
    return TrackName(track, storable(name), threading.get_native_id())


def storable(text: str) -> str:
    """Return text that can be encoded as UTF-8. File names can contain lone surrogates, which cannot."""
    return text.encode("utf-8", "backslashreplace").decode()


def _assign_track(task: Any) -> int:
    tasks, free_tracks, key = _thread.tasks, _thread.free_tracks, id(task)
    track = free_tracks.pop() if free_tracks else next(_task_tracks)
    tasks[key] = track, weakref.ref(task, lambda _: free_tracks.append(tasks.pop(key)[0]))
    return track


def _forget_parent() -> None:
    global _thread
    _thread = _Thread()


at_fork(after_in_child=_forget_parent)
