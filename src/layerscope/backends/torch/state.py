"""Puts back what a run changes, such as a key-value cache, so that every run does the same work."""

import re
from collections.abc import Iterable, Iterator
from types import FunctionType, ModuleType
from typing import Any, NamedTuple

import torch
from torch.utils._pytree import tree_leaves

_MOST_OBJECTS = 500_000
_LARGEST_COUNTER = 4096
"""Elements. A static cache keeps its length in a small integer tensor, and changes that in place."""
_MODULE_PARTS = ("_parameters", "_modules", *(name for name in vars(torch.nn.Module()) if "hook" in name))
_POSITION = re.compile("pos|len|offset|index|idx|past|cache|cursor", re.IGNORECASE)
_ABSENT = object()


class _Copy(NamedTuple):
    value: Any
    """A list, a dictionary or a small integer tensor."""
    before: Any
    is_cache: bool = False
    """All its entries are state. Elsewhere only tensors and positions are, so that logs and counts go on."""

    def changes(self) -> Iterator[Any]:
        """The keys of the entries that have changed, or None for a whole list or tensor."""
        value, before = self.value, self.before
        if isinstance(value, torch.Tensor):
            yield from () if torch.equal(value, before) else (None,)
        elif isinstance(value, list):
            if list(map(id, value)) != list(map(id, before)) and (self.is_cache or _holds_state(value)):
                yield None
        else:
            for key in value.keys() | before.keys():
                now, then = value.get(key, _ABSENT), before.get(key, _ABSENT)
                is_position = type(now) is int and _POSITION.search(str(key))
                if now is not then and (self.is_cache or is_position or _holds_state([now, then])):
                    yield key

    def restore(self, key: Any) -> None:
        if isinstance(self.value, torch.Tensor):
            with torch.inference_mode(self.value.is_inference()):
                self.value.resize_as_(self.before).copy_(self.before)
        elif isinstance(self.value, list):
            self.value[:] = self.before
        elif key in self.before:
            self.value[key] = self.before[key]
        else:
            self.value.pop(key, None)


def _snapshot(roots: Iterable[Any]) -> dict[int, _Copy]:
    """Shallow copies of the containers that can be reached from some objects. No weight is copied."""
    copies: dict[int, _Copy] = {}
    pending, seen = [(each, False) for each in roots], set[int]()
    while pending and len(seen) < _MOST_OBJECTS:
        value, in_cache = pending.pop()
        if id(value) in seen or isinstance(value, str | int | float | None):
            continue
        seen.add(id(value))
        inside: Iterable[Any] = ()
        if isinstance(value, torch.Tensor):
            if _is_counter(value):
                copies[id(value)] = _Copy(value, value.clone())
        elif isinstance(value, list | tuple):
            inside = value
            if type(value) is list:
                copies[id(value)] = _Copy(value, value.copy(), in_cache)
        elif isinstance(value, torch.nn.Module):
            fields, in_cache = vars(value), False
            copies[id(fields)] = _Copy(fields, fields.copy())
            inside = [*value.children(), *(fields[name] for name in fields.keys() - _MODULE_PARTS)]
        elif type(value) is dict or _is_cache(value):
            # Other objects, such as a logger or a queue, may be shared with the rest of the program.
            fields, in_cache = (value, in_cache) if type(value) is dict else (vars(value), True)
            copies[id(fields)], inside = _Copy(fields, fields.copy(), in_cache), fields.values()
        pending += [(each, in_cache) for each in inside]
    return copies


def _is_counter(tensor: Any) -> bool:
    is_plain = type(tensor) is torch.Tensor and tensor.layout == torch.strided and not tensor.is_meta
    return is_plain and tensor.dtype in (torch.int32, torch.int64) and tensor.numel() <= _LARGEST_COUNTER


def _is_cache(value: Any) -> bool:
    if isinstance(value, type | ModuleType | FunctionType | torch.nn.Module) or not hasattr(
        value, "__dict__"
    ):
        return False
    is_named_so = any("cache" in each.__name__.lower() for each in type(value).__mro__)
    return is_named_so or any(isinstance(each, torch.Tensor) for each in vars(value).values())


def _holds_state(values: list[Any]) -> bool:
    return any(isinstance(each, torch.Tensor) or _is_cache(each) for each in tree_leaves(values))


class SameWork:
    """Call `prepare` before each run of a module, and set `has_run` after it.

    Arguments go back to how they were given. The module keeps what only its first run changes, such as a
    table that it makes on first use. What its second run changes too goes back to how it was at the start.
    """

    def __init__(self, module: Any) -> None:
        self.arguments: Any = None
        """Those that `prepare` was last given."""
        self.has_run = False
        self.module_state: list[tuple[_Copy, Any]] = []
        self._module, self._runs = module, 0
        self._of_arguments: dict[int, _Copy] = {}
        self._of_module: list[dict[int, _Copy]] = []

    def prepare(self, arguments: Any) -> None:
        if self.arguments is None or self.has_run:
            self._runs += self.arguments is not None
            self._prepare_module()
        if arguments is not self.arguments:
            self.arguments, self._of_arguments = arguments, _snapshot(arguments)
        elif self.has_run:
            for copy in self._of_arguments.values():
                for key in list(copy.changes()):
                    copy.restore(key)
        self.has_run = False

    def close(self) -> None:
        if self.arguments is not None:
            self.prepare(self.arguments)
        self._module = self.arguments = None
        self._of_arguments, self._of_module, self.module_state = {}, [], []

    def _prepare_module(self) -> None:
        if self._runs < 2:
            self._of_module.append(_snapshot([self._module]))
        elif self._runs == 2:
            (at_start, after_one), self._of_module = self._of_module, []
            self.module_state = [
                (at_start.get(id, copy), key) for id, copy in after_one.items() for key in copy.changes()
            ]
        for copy, key in self.module_state:
            copy.restore(key)
