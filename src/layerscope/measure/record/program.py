"""Runs a program as it is, with every Python process in it recorded."""

import os
import re
import shutil
import subprocess
from collections.abc import Sequence
from pathlib import Path
from typing import NamedTuple

from layerscope.errors import OutputError, UsageError
from layerscope.formats.output import refuse_to_overwrite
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


def program_name(command: Sequence[str]) -> str:
    """`app`, of `python -u app.py`, `python -m tools.app` or `app`."""
    name = Path(command[0]).stem
    if name.startswith("python"):
        arguments = iter(command[1:])
        for argument in arguments:
            if module := re.fullmatch(r"-[^-WXc]*?m(.*)", argument):
                return (module[1] or next(arguments, name)).rpartition(".")[2] or name
            if re.fullmatch(r"-|-[^-WX]*c.*", argument):
                break
            if argument in ("-W", "-X"):
                next(arguments, None)
            elif not argument.startswith("-"):
                return Path(argument).stem or name
    return name


def record_program(
    command: Sequence[str], path: Path, window: LayerWindow, connect: Connect | None
) -> Outcome:
    check_command(command)
    refuse_to_overwrite(path, *(Path(each) for each in command if os.path.isfile(each)))  # noqa: PTH113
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


def check_command(command: Sequence[str]) -> None:
    if shutil.which(command[0]):
        return
    if command[0].endswith(".py"):
        raise UsageError(f"{command[0]} cannot be run by itself. Put python before it.")
    raise UsageError(f"There is no program {command[0]!r} to run. Check its name, and that it is executable.")


def _start_capture(path: Path) -> bool:
    """False if the disk is full, which has been warned of."""
    file = CaptureFile(path)
    file.write([describe_machine()])
    file.close()
    return file.error is None


def _run(command: Sequence[str], variables: dict[str, str]) -> int:
    with passing_on_signals() as pass_to:
        try:
            program = subprocess.Popen(command, env=os.environ | variables, close_fds=False)
        except OSError as error:
            raise UsageError(f"Cannot run {command[0]}: {error.strerror}. Check its #! line.") from error
        pass_to(program.pid)
        return program.wait()
