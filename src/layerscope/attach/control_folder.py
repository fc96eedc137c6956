"""The temporary folder through which a profile's processes learn its settings and its state."""

import json
import os
from contextlib import ExitStack, suppress
from os import stat
from pathlib import Path
from typing import Any, Literal, NamedTuple, Self

from layerscope.errors import OutputError
from layerscope.formats.scratch import remove_leftovers, scratch_folder, set_in_use
from layerscope.platforms.clock import monotonic
from layerscope.platforms.processes import is_alive
from layerscope.service.threads import pause

VARIABLE = "LAYERSCOPE_PROFILE"

State = Literal["recording", "paused", "ended"]
OwnPart = Literal["none", "open", "finished"]
"""Whether a process writes a part of the capture for itself, as a Python process does."""

_WRITER_PREFIX, _FINISHED_PREFIX = "writing-", "finished-"
_BOOT_FOLDER = str(Path(__file__).parent / "boot")
_LONGEST_WAIT_SECONDS = 10.0


class Settings(NamedTuple):
    path: str
    """Absolute, since a program may change its directory."""
    engine_modules: list[str]
    schedule: dict[str, Any]
    """The fields of a LayerSchedule."""
    connect: dict[str, Any] | None
    """The fields of the Connect with which each process reaches a host."""
    stack_rate: float = 0.0


class ControlFolder:
    def __init__(self, folder: str) -> None:
        self._folder = Path(folder)
        self._state = self._folder / "state"
        self._removal = ExitStack()
        self.replay_folder = self._folder / "replays"
        self.native_folder = self._folder / "native"

    @classmethod
    def create(cls, settings: Settings) -> Self:
        """Raises OutputError if TMPDIR cannot be used."""
        with ExitStack() as stack:
            control = cls(str(folder := stack.enter_context(scratch_folder())))
            try:
                (folder / "settings").write_text(json.dumps(settings, default=os.fspath))
                control._state.touch()
                control.native_folder.mkdir()
            except OSError as error:
                raise OutputError(
                    f"Cannot write in {folder.parent}: {error.strerror}. Set TMPDIR to a folder with room."
                ) from error
            control._removal = stack.pop_all()
        return control

    def environment(self) -> dict[str, str]:
        """The variables that make a new Python process join."""
        paths = filter(None, [_BOOT_FOLDER, os.environ.get("PYTHONPATH")])
        return {VARIABLE: str(self._folder), "PYTHONPATH": os.pathsep.join(paths)}

    def join(self) -> Settings:
        (self._folder / "joined").touch()
        return Settings(*json.loads((self._folder / "settings").read_text()))

    def state(self) -> State:
        try:
            return "paused" if stat(self._state).st_size else "recording"  # noqa: PTH116 - it may be mocked
        except FileNotFoundError:
            return "ended"
        except OSError:  # A process that has changed its user cannot look, and carries on.
            return "recording"

    def set_paused(self, paused: bool) -> None:
        with suppress(OSError):
            os.truncate(self._state, paused)

    def inherit(self) -> None:
        """In a forked child, which may outlive the folder's owner, as a daemon does."""
        set_in_use(self._folder, True)

    def begin_writing(self) -> None:
        """Say that this process has a part of the capture to finish."""
        set_in_use(self._folder, True)
        with suppress(OSError):
            (self._folder / f"{_WRITER_PREFIX}{os.getpid()}").touch()

    def leave(self) -> None:
        with suppress(OSError):
            mark = self._folder / f"{_WRITER_PREFIX}{os.getpid()}"
            mark.rename(self._folder / f"{_FINISHED_PREFIX}{os.getpid()}")
        set_in_use(self._folder, False)

    def own_part(self, pid: int) -> OwnPart:
        if (self._folder / f"{_WRITER_PREFIX}{pid}").exists():
            return "open"
        return "finished" if (self._folder / f"{_FINISHED_PREFIX}{pid}").exists() else "none"

    def anyone_joined(self) -> bool:
        return (self._folder / "joined").exists()

    def refusals(self) -> list[str]:
        """A sentence for each Python that could not join."""
        try:
            lines = (self._folder / "refusals").read_text(errors="replace").splitlines()
        except OSError:
            return []
        return [
            f"{line} was not recorded. Install layerscope for that Python." for line in sorted(set(lines))
        ]

    def end(self) -> None:
        """Ask the processes that are still running to finish their parts, and wait a while for them.

        Then measure the models that they have asked to have replayed.
        """
        deadline = monotonic() + _LONGEST_WAIT_SECONDS
        with self._removal, suppress(OSError):
            self._state.unlink()
            while self._anyone_writing() and monotonic() < deadline:
                pause(0.01)
            if self.replay_folder.exists():
                # Most profiles need no replay, and every recorded process imports this module.
                from layerscope.attach.replay import replay_models

                replay_models(self.replay_folder, Path(self.join().path))
        remove_leftovers()  # Remove the temporary files of the program's processes that were killed.

    def _anyone_writing(self) -> bool:
        marks = self._folder.glob(f"{_WRITER_PREFIX}*")
        return any(is_alive(int(mark.name.removeprefix(_WRITER_PREFIX))) for mark in marks)
