"""A profile around a block of this program."""

import dataclasses
import logging
import os
from pathlib import Path
from typing import Any

import numpy as np

from layerscope.armnn.client.connect import Connect
from layerscope.armnn.sockets import is_path, socket_name
from layerscope.attach.agent import Agent, current_agent
from layerscope.attach.control_folder import ControlFolder, Settings
from layerscope.engine.backend import engines_among
from layerscope.engine.schedule import LayerSchedule
from layerscope.errors import FormatError, OutputError, UsageError
from layerscope.formats.capture import CaptureWriter, read_capture, write_capture
from layerscope.formats.capture.reader import UNFINISHED
from layerscope.formats.output import cannot_write
from layerscope.formats.replaceable import check_replaceable
from layerscope.platforms.clock import monotonic_ns
from layerscope.records.capture_data import CaptureData
from layerscope.records.definitions import Note
from layerscope.records.tables import TABLES, start_times
from layerscope.runtime.registry import BackendRegistry

log = logging.getLogger(__name__)


def make_settings(
    path: Path, registry: BackendRegistry, schedule: LayerSchedule, connect: Connect | None, stack_rate: float
) -> Settings:
    modules = [name for backend in engines_among(registry) for name in backend.engine_modules]
    host = None
    if connect:
        name = socket_name(connect.socket)
        socket = str(Path(name).absolute()) if is_path(name) else name
        host = dataclasses.asdict(connect) | {"socket": socket}
    return Settings(str(path.absolute()), modules, dataclasses.asdict(schedule), host, stack_rate)


def begin_profile(
    path: Path, schedule: LayerSchedule, connect: Connect | None, stack_rate: float
) -> "OwnProfile | NestedProfile":
    outer = current_agent()
    return NestedProfile(path, outer) if outer else OwnProfile(path, schedule, connect, stack_rate)


class OwnProfile:
    """Records this process, and those that it starts."""

    def __init__(
        self, path: Path, schedule: LayerSchedule, connect: Connect | None, stack_rate: float
    ) -> None:
        registry = BackendRegistry.installed()
        settings = make_settings(path, registry, schedule, connect, stack_rate)
        self._control: ControlFolder | None = None
        try:
            self._control = ControlFolder.create(settings)
        except OutputError as error:
            log.warning("Child processes will not be recorded. %s", error)
        self._agent = Agent(settings, self._control, leads=True, registry=registry)
        try:
            self._agent.attach()
        except BaseException:
            if self._control:
                self._control.end()
            raise
        self._variables = self._control.environment() if self._control else {}
        self._before = {name: os.environ.get(name) for name in self._variables}
        os.environ.update(self._variables)

    def set_paused(self, paused: bool) -> None:
        if self._control and self._agent.leads:
            self._control.set_paused(paused)
        self._agent.set_paused(paused)

    def end(self) -> None:
        self._restore_environment()
        try:
            if self._control and self._agent.leads and self._agent.part:
                for refusal in self._control.refusals():
                    self._agent.part.note(refusal)
        finally:
            self._agent.close()

    def _restore_environment(self) -> None:
        for name, before in self._before.items():
            if os.environ.get(name) != self._variables[name]:
                continue  # The program has set it since.
            if before is None:
                del os.environ[name]
            else:
                os.environ[name] = before


class NestedProfile:
    """An engine has one profiler, so a profile inside another is cut from the outer one as it ends."""

    def __init__(self, path: Path, outer: Agent) -> None:
        self._path, self._outer, self._pid = path.absolute(), outer, os.getpid()
        source = Path(outer.settings.path)
        if path.resolve() == source.resolve():
            raise UsageError(f"{path} is being written by a profile that is running. Choose another path.")
        check_replaceable(path, capture=True)
        try:
            CaptureWriter(path).abandon()
        except OSError as error:
            raise cannot_write(path, error) from error
        outer.wake()
        if outer.part:
            outer.part.flush()  # Otherwise the first samples would include counts from before the block.
        self._was_paused, self._began = outer.paused, monotonic_ns()
        outer.set_paused(False)

    def set_paused(self, paused: bool) -> None:
        self._outer.set_paused(paused)

    def end(self) -> None:
        self._outer.flush()
        self._outer.set_paused(self._was_paused)
        if os.getpid() == self._pid:
            try:
                source = Path(self._outer.settings.path)
                write_capture(self._cut(read_capture(source.read_bytes(), source.name)), self._path)
            except (OSError, FormatError) as error:
                log.warning("Cannot write %s: %s", self._path, error)

    def _cut(self, whole: CaptureData) -> CaptureData:
        changes: dict[str, Any] = {}
        for kind in TABLES:
            table = getattr(whole, kind)
            if kind == "stack_samples":
                # A row covers all the time since the stack last changed, which may reach into the block.
                early = np.clip(self._began - table["start"], 0, table["duration"])
                table["start"] += early
                table["duration"] -= early
            changes[kind] = table[start_times(table) >= self._began]
        # Drop the notes that say that the outer capture is unfinished. They do not apply to this one.
        notes = [note for note in whole.notes if note != UNFINISHED and not note.unfinished_pids]
        notes.append(
            Note(text=f"This was cut from the profile that was running: {self._outer.settings.path}")
        )
        return dataclasses.replace(whole, notes=notes, **changes)
