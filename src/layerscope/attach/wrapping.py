"""Running a step of ours before one of the program's library functions."""

import functools
from collections.abc import Callable
from types import ModuleType
from typing import Any

Undo = Callable[[], None]


def call_before(module: ModuleType, name: str, step: Callable[..., None]) -> Undo:
    """`step` gets the function's positional arguments. The function is called even if `step` raises."""
    function = getattr(module, name)

    @functools.wraps(function)
    def wrapper(*arguments: Any, **keywords: Any) -> Any:
        try:
            step(*arguments)
        finally:
            result = function(*arguments, **keywords)
        return result

    def undo() -> None:
        if getattr(module, name) is wrapper:
            setattr(module, name, function)

    # So that pickle finds the wrapper: `os.kill` has the module name `posix`.
    wrapper.__module__ = module.__name__
    setattr(module, name, wrapper)
    return undo
