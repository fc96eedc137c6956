"""Replacing an engine's functions for a while, and keeping facts about its objects without changing them."""

import functools
import inspect
import weakref
from collections.abc import Callable
from typing import Any, TypeVar

_INHERITED = object()
_Value = TypeVar("_Value")


class Patches:
    def __init__(self) -> None:
        self._made: list[tuple[Any, str, Any, Any]] = []

    def wrap(self, owner: Any, name: str, make: Callable[[Any], Any]) -> None:
        """Replace a function of a class or module with `make(original)`, under its name and signature."""
        stored = inspect.getattr_static(owner, name)
        original = stored.__func__ if isinstance(stored, classmethod) else getattr(owner, name)
        wrapper: Any = functools.wraps(original)(make(original))
        self.set(
            owner, name, type(stored)(wrapper) if isinstance(stored, classmethod | staticmethod) else wrapper
        )

    def set(self, owner: Any, name: str, value: Any) -> None:
        before = vars(owner).get(name, _INHERITED)
        setattr(owner, name, value)
        self._made.append((owner, name, before, value))

    def undo(self) -> None:
        while self._made:
            owner, name, before, value = self._made.pop()
            if vars(owner).get(name) is not value:
                continue  # Someone has wrapped ours since, and removing it would remove theirs too.
            if before is _INHERITED:
                delattr(owner, name)
            else:
                setattr(owner, name, before)


class ObjectMap(dict[int, _Value]):
    """Values by the `id` of a program's object, for as long as that object lives.

    Unlike a WeakKeyDictionary, it never calls the object's own `__hash__` or `__eq__`.
    """

    def put(self, key: object, value: _Value) -> _Value:
        if id(key) not in self:
            weakref.finalize(key, self.pop, id(key), None).atexit = False
        self[id(key)] = value
        return value
