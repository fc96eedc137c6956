"""What a backend is given when it records a program's own use of an engine."""

import logging
from collections.abc import Callable
from contextlib import suppress
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from types import TracebackType
from typing import TYPE_CHECKING, Any, Protocol

from layerscope.engine.pass_through import EndRequest, as_activity, as_request
from layerscope.engine.patches import Patches
from layerscope.platforms.clock import monotonic_ns
from layerscope.records.generation import Activity
from layerscope.runtime.generation import Generating, Step
from layerscope.runtime.unwatched import unwatched
from layerscope.unmocked import unmocked

if TYPE_CHECKING:
    from layerscope.engine.watched_process import WatchedProcess

Action = Callable[[], object]
Function = Callable[..., Any]
Arguments = tuple[Any, ...]
Named = dict[str, Any]

_MOST_WARNINGS = 20

log = logging.getLogger(__name__)


@dataclass(eq=False)
class Call:
    """One of the program's calls of its engine. For a method, the first argument is the object."""

    function: Function
    arguments: Arguments
    named: Named
    start_ns: int = 0
    end_ns: int = 0
    """0 until the call has returned, and so also if it has raised an error."""
    result: Any = None
    data: Any = None
    """For the backend to keep what it needs from one step of profiling to the next."""
    step: Step | None = None
    """If the call is a forward pass of a language model."""

    def argument(self, position: int, name: str) -> Any:
        """None if it was not given."""
        return self.arguments[position] if position < len(self.arguments) else self.named.get(name)

    def set_argument(self, position: int, name: str, value: Any) -> None:
        if position < len(self.arguments):
            self.arguments = (*self.arguments[:position], value, *self.arguments[position + 1 :])
        else:
            self.named = self.named | {name: value}

    def make(self) -> Any:
        """Call the function and time it."""
        self.start_ns = monotonic_ns()
        self.result = self.function(*self.arguments, **self.named)
        self.end_ns = monotonic_ns()
        return self.result


class Runner(Protocol):
    def run(self, function: Function, arguments: Arguments, named: Named) -> Any: ...


class Guard:
    """A `with` block whose errors never reach the program. Each is reported once."""

    def __init__(self, note: Callable[[str], None]) -> None:
        self._note = note
        self._told: set[str] = set()

    def __enter__(self) -> None:
        pass

    def __exit__(self, kind: object, error: BaseException | None, trace: TracebackType | None) -> bool:
        if not isinstance(error, Exception):
            return False
        with suppress(Exception):
            text = f"Part of the profile is missing, because recording failed: {error!r}"
            if text not in self._told and len(self._told) < _MOST_WARNINGS:
                self._told.add(text)
                log.warning("%s", text)
                log.debug("The failure:", exc_info=error)
                self._note(text)
        return True


class Watcher:
    """Its hooks pass layerscope's own calls straight through, and are removed when the profile ends."""

    def __init__(self, process: "WatchedProcess") -> None:
        self._process, self._patches = process, Patches()
        self.guard = Guard(process.note)
        """Put a hook's work inside `with watcher.guard:`, so that an error costs only the profile."""
        self.generating = Generating()
        self.at_close(self._patches.undo)
        self.after_fork(self.generating._forget_model)

    @property
    def is_watching(self) -> bool:
        """False inside layerscope's own use of an engine, and once the profile has ended."""
        return self._process.active and not unwatched.depth

    @property
    def wants_layers(self) -> bool:
        """False if the user has asked for latency alone."""
        return self._process.schedule.runs != 0

    @property
    def temporary_folder(self) -> Path | None:
        """The profile's own, if it has one. It is removed when the profile ends."""
        return self._process.replay_folder.parent if self._process.replay_folder else None

    def time_runs(self, owner: Any, name: str, find: Callable[[Arguments, Named], Runner | None]) -> None:
        """Record each call of a function as an inference of the WatchedModel that `find` returns, if any."""
        process, guard = self._process, self.guard

        def hooked(original: Function) -> Function:
            def hook(*arguments: Any, **named: Any) -> Any:
                model = None
                if process.active and not unwatched.depth:
                    try:  # Entering the guard would take longer than all the rest.
                        model = find(arguments, named)
                    except Exception:
                        with guard:
                            raise
                return model.run(original, arguments, named) if model else original(*arguments, **named)

            return hook

        self._patches.wrap(owner, name, hooked)

    def time_requests(self, owner: Any, name: str, end: EndRequest) -> None:
        """Make each call of a function a Request, to which the passes inside it belong. `end` must end it."""
        self._patches.wrap(owner, name, partial(as_request, self, end))

    def time_activity(self, owner: Any, name: str, activity: Activity) -> None:
        """Record each call of a function as work between a language model's passes."""
        self._patches.wrap(owner, name, partial(as_activity, self, activity))

    def hook(
        self,
        owner: Any,
        name: str,
        *,
        before: Callable[[Call], object] | None = None,
        after: Callable[[Call], object] | None = None,
        uses_files: bool = False,
    ) -> None:
        """Call `before` ahead of each call of a function, and `after` once it returns. Both are guarded.

        With `uses_files`, they also bypass a test suite's mocks, which is too slow to do for every run.
        """
        attempt = self.attempt if uses_files else self._attempt_quickly

        def hooked(original: Function) -> Function:
            def hook(*arguments: Any, **named: Any) -> Any:
                if not self.is_watching:
                    return original(*arguments, **named)
                call = Call(original, arguments, named)
                if before:
                    attempt(lambda: before(call))
                call.make()
                if after:
                    attempt(lambda: after(call))
                return call.result

            return hook

        self._patches.wrap(owner, name, hooked)

    def note(self, text: str) -> None:
        """Put a sentence at the head of the report."""
        self._process.note(text)

    def attempt(self, action: Action) -> bool:
        """Do some work of ours, guarded and unseen by hooks and mocks. Return whether it succeeded."""
        with self.guard, unmocked():
            return self._attempt_quickly(action)
        return False

    def _attempt_quickly(self, action: Action) -> bool:
        with self.guard, unwatched:
            action()
            return True
        return False

    def later(self, action: Action) -> None:
        """Attempt slow work off the program's threads, and before the capture ends."""
        self._process.later(action)

    def at_close(self, action: Action) -> None:
        """Attempt `action` when the profile ends. The last that was given goes first."""
        self._process.closing_actions.append(action)

    def after_fork(self, action: Action) -> None:
        """Attempt `action` in each forked child."""
        self._process.forking_actions.append(action)
