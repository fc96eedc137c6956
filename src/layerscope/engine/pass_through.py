"""Hooks around calls that are the program's own work. Stack samples look through this file's frames."""

from collections.abc import Callable
from typing import TYPE_CHECKING, Any

from layerscope.platforms.clock import monotonic_ns
from layerscope.records.generation import Activity
from layerscope.runtime.generation import Request

if TYPE_CHECKING:
    from layerscope.engine.watching import Arguments, Function, Named, Watcher

EndRequest = Callable[[Request, "Arguments", "Named", Any], object]
"""Given a request, its call's arguments and its result, which is None if the call has raised an error."""


def as_activity(watcher: "Watcher", activity: Activity, original: "Function") -> "Function":
    def hook(*arguments: Any, **named: Any) -> Any:
        start = monotonic_ns()
        result = original(*arguments, **named)
        if watcher.is_watching:
            end, generating = monotonic_ns(), watcher.generating
            with watcher.guard:
                generating.spend(activity, start, end)
                if (request := generating.request) and request.sampling_began_ns:
                    request.sampling_began_ns = end
        return result

    return hook


def as_request(watcher: "Watcher", end: EndRequest, original: "Function") -> "Function":
    def hook(*arguments: Any, **named: Any) -> Any:
        if not watcher.is_watching:
            return original(*arguments, **named)
        request, result = Request(), None
        watcher.generating.enter(request)
        try:
            result = original(*arguments, **named)
            return result
        finally:
            watcher.generating.leave()
            watcher.attempt(lambda: end(request, arguments, named, result))

    return hook
