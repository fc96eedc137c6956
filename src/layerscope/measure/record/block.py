"""A profile around a block of this program."""

import dataclasses
import logging
import os
from pathlib import Path
from time import monotonic_ns
from typing import Any

from layerscope.errors import FormatError, UsageError
from layerscope.formats.capture import CaptureWriter, write_capture
from layerscope.formats.capture.reader import UNFINISHED
from layerscope.formats.output import cannot_write
from layerscope.formats.profiles import read_profile
from layerscope.measure.record.board import Board, Settings
from layerscope.measure.record.process import ProcessProfile, current_profile
from layerscope.records.definitions import Note
from layerscope.records.recording import Recording
from layerscope.records.tables import TABLES
from layerscope.runtime.engine.windows import LayerWindow
from layerscope.runtime.engine_backend import engines_among
from layerscope.runtime.registry import BackendRegistry
from layerscope.runtime.wire.connect import Connect
from layerscope.runtime.wire.sockets import is_path, socket_name

log = logging.getLogger(__name__)


def make_settings(
    path: Path, registry: BackendRegistry, window: LayerWindow, connect: Connect | None
) -> Settings:
    modules = [name for backend in engines_among(registry) for name in backend.engine_modules]
    host = None
    if connect:
        name = socket_name(connect.socket)
        socket = str(Path(name).absolute()) if is_path(name) else name
        host = dataclasses.asdict(connect) | {"socket": socket}
    return Settings(str(path.absolute()), modules, dataclasses.asdict(window), host)


def begin_block(path: Path, window: LayerWindow, connect: Connect | None) -> "Whole | Excerpt":
    outer = current_profile()
    return Excerpt(path, outer) if outer else Whole(path, window, connect)


class Whole:
    """Records this process, and those that it starts."""

    def __init__(self, path: Path, window: LayerWindow, connect: Connect | None) -> None:
        registry = BackendRegistry.installed()
        settings = make_settings(path, registry, window, connect)
        self._board: Board | None = None
        try:
            self._board = Board.create(settings)
        except OSError as error:
            log.warning("Child processes will not be recorded: %s. Set TMPDIR to a folder with room.", error)
        self._process = ProcessProfile(settings, self._board, leads=True, registry=registry)
        try:
            self._process.attach()
        except BaseException:
            if self._board:
                self._board.end()
            raise
        self._variables = self._board.environment() if self._board else {}
        self._before = {name: os.environ.get(name) for name in self._variables}
        os.environ.update(self._variables)

    def set_paused(self, paused: bool) -> None:
        if self._board and self._process.leads:
            self._board.set_paused(paused)
        self._process.set_paused(paused)

    def end(self) -> None:
        self._restore_environment()
        board = self._board if self._process.leads else None
        try:
            if board and self._process.part:
                for refusal in board.refusals():
                    self._process.part.note(refusal)
            self._process.close()
        finally:
            if board:
                board.end()

    def _restore_environment(self) -> None:
        for name, before in self._before.items():
            if os.environ.get(name) != self._variables[name]:
                continue  # The program has set it since.
            if before is None:
                del os.environ[name]
            else:
                os.environ[name] = before


class Excerpt:
    """An engine has one profiler, so a profile inside another is cut from the outer one as it ends."""

    def __init__(self, path: Path, outer: ProcessProfile) -> None:
        self._path, self._outer, self._pid = path.absolute(), outer, os.getpid()
        source = Path(outer.settings.path)
        if path.resolve() == source.resolve():
            raise UsageError(f"{path} is being written by a profile that is running. Choose another path.")
        try:
            CaptureWriter(path).abandon()
        except OSError as error:
            raise cannot_write(path, error) from error
        outer.wake()
        if outer.part:
            outer.part.flush()  # Or the first samples would hold what was counted before the block.
        self._was_paused, self._began = outer.paused, monotonic_ns()
        outer.set_paused(False)

    def set_paused(self, paused: bool) -> None:
        self._outer.set_paused(paused)

    def end(self) -> None:
        self._outer.flush()
        self._outer.set_paused(self._was_paused)
        if os.getpid() == self._pid:
            try:
                write_capture(self._cut(read_profile(Path(self._outer.settings.path))), self._path)
            except (OSError, FormatError) as error:
                log.warning("Cannot write %s: %s", self._path, error)

    def _cut(self, whole: Recording) -> Recording:
        changes: dict[str, Any] = {}
        for kind in TABLES:
            table = getattr(whole, kind)
            changes[kind] = table[table["time" if kind == "samples" else "start"] >= self._began]
        # The outer capture has no end yet, which is no fault of this one.
        notes = [note for note in whole.notes if note != UNFINISHED]
        notes.append(
            Note(text=f"This was cut from the profile that was running: {self._outer.settings.path}")
        )
        return dataclasses.replace(whole, notes=notes, **changes)
