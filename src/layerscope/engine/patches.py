"""Replacing an engine's functions for a while."""

import functools
from collections.abc import Callable
from typing import Any

_INHERITED = object()


class Patches:
    def __init__(self) -> None:
        self._made: list[tuple[Any, str, Any, Any]] = []

    def wrap(self, owner: Any, name: str, make: Callable[[Any], Any]) -> None:
        """Replace a function of a class or module with `make(original)`, under its name and signature."""
        original = getattr(owner, name)
        self.set(owner, name, functools.wraps(original)(make(original)))

    def set(self, owner: Any, name: str, value: Any) -> None:
        before = vars(owner).get(name, _INHERITED)
        setattr(owner, name, value)
        self._made.append((owner, name, before, value))

    def undo(self) -> None:
        while self._made:
            owner, name, before, value = self._made.pop()
            if vars(owner).get(name) is not value:
                continue  # Someone has wrapped ours since. Taking it away would take theirs too.
            if before is _INHERITED:
                delattr(owner, name)
            else:
                setattr(owner, name, before)
