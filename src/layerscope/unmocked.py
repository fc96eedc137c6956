"""Keeps our calls away from the mocks of a test suite that is being profiled.

A test that patches `time.sleep` or `open` must not count our calls, and we must not get its answers.

- Work on the program's own thread, such as starting up, goes inside `with unmocked():`. That also covers
  the libraries that we call, and the modules that we import there.
- Our background threads call only functions bound at import, as in `from os import write`.
"""

import builtins
import io
import json
import os
import pathlib
import platform
import shutil
import sys
import tempfile
import threading
import time
from collections.abc import Iterator
from contextlib import contextmanager
from operator import getitem, is_not
from types import BuiltinFunctionType, FunctionType
from typing import Any

from layerscope.platforms.processes import at_fork

_OFTEN_MOCKED = (builtins, io, json, os, os.path, pathlib.Path, platform, shutil, tempfile, time)

_ORIGINALS = [
    (owner, name, value)
    for owner in _OFTEN_MOCKED
    for name, value in list(vars(owner).items())
    if isinstance(value, BuiltinFunctionType | FunctionType)
    and not name.startswith("_")
    and name != "kill"  # We wrap it ourselves, and never call it in a profiled program.
    and str(value.__module__).partition(".")[0] in sys.stdlib_module_names - {"unittest"}
]

_NAMESPACES = [vars(owner) for owner, _, _ in _ORIGINALS]
_NAMES, _FUNCTIONS = [name for _, name, _ in _ORIGINALS], [function for _, _, function in _ORIGINALS]

unmocked_threads: set[int] = set()
"""The idents of our background threads, and of the program's threads while they do our work."""


class _Bypass:
    """Takes a mock's place for a moment. The program's other threads still reach the mock through it."""

    def __init__(self, original: Any, mock: Any) -> None:
        self._original, self._mock, self._retired = original, mock, False

    def _chosen(self) -> Any:
        # A module that we imported meanwhile may have kept a reference.
        ours = self._retired or threading.get_ident() in unmocked_threads
        return self._original if ours else self._mock

    def __call__(self, *arguments: Any, **keywords: Any) -> Any:
        return self._chosen()(*arguments, **keywords)

    def __get__(self, instance: object, owner: type | None = None) -> Any:
        chosen = self._chosen()
        return chosen.__get__(instance, owner) if hasattr(type(chosen), "__get__") else chosen

    def __getattr__(self, name: str) -> Any:
        return getattr(self._chosen(), name)


@contextmanager
def unmocked() -> Iterator[None]:
    """Give this thread the standard library's own functions. It takes about 20 µs, so not for each run."""
    thread = threading.get_ident()
    nested = thread in unmocked_threads
    unmocked_threads.add(thread)
    bypasses = []
    try:
        for owner, name, original in _ORIGINALS if _is_any_replaced() else ():
            current = owner.__dict__.get(name, original)
            if current is not original and type(current) is not _Bypass:
                bypasses.append((owner, name, bypass := _Bypass(original, current)))
                setattr(owner, name, bypass)
        yield
    finally:
        for owner, name, bypass in bypasses:
            if owner.__dict__.get(name) is bypass:
                setattr(owner, name, bypass._mock)
            bypass._retired = True
        if not nested:
            unmocked_threads.discard(thread)


def _is_any_replaced() -> bool:
    """The usual answer is no, and this finds it without a loop in Python."""
    try:
        return any(map(is_not, map(getitem, _NAMESPACES, _NAMES), _FUNCTIONS))
    except KeyError:
        return True


# The child's new threads reuse the idents of the parent's.
at_fork(after_in_child=unmocked_threads.clear)
