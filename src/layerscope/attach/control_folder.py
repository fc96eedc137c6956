"""The temporary folder through which a profile's processes learn its settings and its state."""

import fcntl
import json
import os
import shutil
import tempfile
import time
from contextlib import closing, suppress
from pathlib import Path
from typing import Any, Literal, NamedTuple, Self

from layerscope.formats.descriptor import Descriptor

VARIABLE = "LAYERSCOPE_PROFILE"

State = Literal["recording", "paused", "ended"]

_PREFIX = "layerscope-profile-"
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


class ControlFolder:
    def __init__(self, folder: str) -> None:
        self._folder = Path(folder)
        self._state = self._folder / "state"
        self._hold: Descriptor | None = None

    @classmethod
    def create(cls, settings: Settings) -> Self:
        """It also removes the boards that killed programs have left."""
        for folder in Path(tempfile.gettempdir()).glob(f"{_PREFIX}*"):
            with suppress(OSError):
                cls(str(folder))._remove_if_deserted()
        control = cls(tempfile.mkdtemp(prefix=_PREFIX))
        try:
            with suppress(OSError):  # Where there are no locks, nothing is ever taken for deserted.
                control._hold = _lock(control._folder)
            (control._folder / f"owner-{os.getpid()}").touch()
            (control._folder / "settings").write_text(json.dumps(settings, default=os.fspath))
            control._state.touch()
        except OSError:
            shutil.rmtree(control._folder, ignore_errors=True)
            raise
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
            return "paused" if self._state.stat().st_size else "recording"
        except FileNotFoundError:
            return "ended"
        except OSError:  # A process that has changed its user cannot look, and carries on.
            return "recording"

    def set_paused(self, paused: bool) -> None:
        with suppress(OSError):
            os.truncate(self._state, paused)

    def set_writing(self, writing: bool) -> None:
        """Tell whether this process has a part of the capture to finish."""
        mark = self._folder / f"writing-{os.getpid()}"
        with suppress(OSError):
            mark.touch() if writing else mark.unlink()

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
        """Ask the processes that are still running to finish their parts, and wait a while for them."""
        deadline = time.monotonic() + _LONGEST_WAIT_SECONDS
        with suppress(OSError):
            self._state.unlink()
            while self._any_alive("writing-*") and time.monotonic() < deadline:
                time.sleep(0.01)
        shutil.rmtree(self._folder, ignore_errors=True)
        if self._hold:
            self._hold.close()

    def _remove_if_deserted(self) -> None:
        """Neither sign is enough: a daemon closes its lock, and a pid may be of another container."""
        if self._folder.lstat().st_uid == os.getuid() and self._state.exists():
            with closing(_lock(self._folder)):
                if not self._any_alive("*-*"):
                    shutil.rmtree(self._folder)

    def _any_alive(self, marks: str) -> bool:
        import psutil

        for mark in self._folder.glob(marks):
            with suppress(psutil.Error, ValueError):
                if psutil.Process(int(mark.name.partition("-")[2])).status() != psutil.STATUS_ZOMBIE:
                    return True
        return False


def _lock(folder: Path) -> Descriptor:
    """Raises OSError if another process holds it. Forked children inherit it."""
    descriptor = Descriptor(os.open(folder, os.O_RDONLY | os.O_DIRECTORY))
    fcntl.flock(descriptor.fileno(), fcntl.LOCK_EX | fcntl.LOCK_NB)
    return descriptor
