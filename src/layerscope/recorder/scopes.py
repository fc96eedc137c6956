"""Assigns ids to scope names and tracks, so that each name is written to the capture only once."""

import copyreg
from collections import deque
from typing import Any

from layerscope.errors import UsageError
from layerscope.recorder.core import core
from layerscope.recorder.decorating import decorate
from layerscope.recorder.tracks import MOST_REMEMBERED, TrackName, current_track, name_track, storable

MOST_NAMES = 50_000
MOST_NAME_LENGTH = 1000
OTHER_NAMES = f"<names after the first {MOST_NAMES:,}>"

by_name: dict[str, Any] = {}
labels: list[str] = []
"""A row's label is a position here."""

_new_tracks: deque[TrackName] = deque(maxlen=1 << 16)
_seen_tracks: set[int] = set()


def find_scope(name: Any) -> Any:
    """The scope of a name that is new or not a plain str, or the result of a bare `@scope`."""
    if not isinstance(name, str):
        if callable(name) or isinstance(name, classmethod):
            return decorate(getattr(name, "__qualname__", type(name).__qualname__), name)
        raise UsageError(f"A scope's name cannot be {name!r}. Give a string.")
    name = str.__str__(name[:MOST_NAME_LENGTH])
    if name not in by_name and len(by_name) >= MOST_NAMES:
        name = OTHER_NAMES
    if name not in by_name:
        # With no lock, another thread may append too. Either position serves: labels are merged by text.
        text, earliest = storable(name), len(labels)
        labels.append(text)
        by_name.setdefault(name, core.make_scope(name, labels.index(text, earliest)))
    return by_name[name]


def _scope_named(name: str) -> Any:
    return core.scope(name)


def find_track() -> int:
    track = current_track()
    if track not in _seen_tracks:
        if len(_seen_tracks) >= MOST_REMEMBERED:
            _seen_tracks.clear()
        _seen_tracks.add(track)
        _new_tracks.append(name_track(track))
    return track


def take_new_tracks() -> list[TrackName]:
    return [_new_tracks.popleft() for _ in range(len(_new_tracks))]


def forget_tracks() -> None:
    _new_tracks.clear()
    _seen_tracks.clear()


# An object that holds a scope can be copied or sent to a worker, where a label would mean another name.
copyreg.pickle(core.Scope, lambda scope: (_scope_named, (scope._name,)))
