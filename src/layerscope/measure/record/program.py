"""Runs a program as it is, with every Python process in it recorded."""

from collections.abc import Sequence
from pathlib import Path
from typing import NamedTuple

from layerscope.errors import OutputError
from layerscope.measure.command import check_command, start_command
from layerscope.measure.record.block import make_settings
from layerscope.measure.record.board import Board
from layerscope.measure.record.signals import passing_on_signals
from layerscope.runtime.engine.windows import LayerWindow
from layerscope.runtime.machine import describe_machine
from layerscope.runtime.registry import BackendRegistry
from layerscope.runtime.service.sinks import CaptureFile
from layerscope.runtime.wire.connect import Connect

_NO_PYTHON = (
    "No Python process took part. Python's options -E, -I and -S keep layerscope out, and so does a "
    "launcher that clears the environment. For a program that is built on Arm NN, use: layerscope listen"
)


class Outcome(NamedTuple):
    status: int
    """The exit status or, if negative, the signal that ended the program."""
    recorded: bool
    warnings: list[str]


def record_program(
    command: Sequence[str], path: Path, window: LayerWindow, connect: Connect | None
) -> Outcome:
    check_command(command, path)
    try:
        board = Board.create(make_settings(path, BackendRegistry.installed(), window, connect))
    except OSError as error:
        raise OutputError(f"Cannot make a temporary folder: {error}. Set TMPDIR to one with room.") from error
    try:
        if not _start_capture(path):
            return Outcome(_run(command, {}), False, [])
        status = _run(command, board.environment())
        return Outcome(status, True, board.refusals() or ([] if board.anyone_joined() else [_NO_PYTHON]))
    finally:
        board.end()


def _start_capture(path: Path) -> bool:
    """False if the disk is full, which has been warned of."""
    file = CaptureFile(path)
    file.write([describe_machine()])
    file.close()
    return file.error is None


def _run(command: Sequence[str], variables: dict[str, str]) -> int:
    with passing_on_signals() as pass_to:
        program = start_command(command, variables)
        pass_to(program.pid)
        return program.wait()
