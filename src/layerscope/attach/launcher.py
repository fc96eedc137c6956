"""Runs a program as it is, with every Python process in it recorded."""

from collections.abc import Sequence
from pathlib import Path
from typing import NamedTuple

from layerscope.armnn.client.connect import Connect
from layerscope.attach.command import check_command, start_command
from layerscope.attach.control_folder import ControlFolder
from layerscope.attach.in_process import make_settings
from layerscope.attach.signals import passing_on_signals
from layerscope.engine.schedule import LayerSchedule
from layerscope.errors import OutputError
from layerscope.runtime.machine import describe_machine
from layerscope.runtime.registry import BackendRegistry
from layerscope.service.sinks import CaptureFile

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
    command: Sequence[str], path: Path, schedule: LayerSchedule, connect: Connect | None
) -> Outcome:
    check_command(command, path)
    try:
        control = ControlFolder.create(make_settings(path, BackendRegistry.installed(), schedule, connect))
    except OSError as error:
        raise OutputError(f"Cannot make a temporary folder: {error}. Set TMPDIR to one with room.") from error
    try:
        if not _start_capture(path):
            return Outcome(_run(command, {}), False, [])
        status = _run(command, control.environment())
        return Outcome(status, True, control.refusals() or ([] if control.anyone_joined() else [_NO_PYTHON]))
    finally:
        control.end()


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
