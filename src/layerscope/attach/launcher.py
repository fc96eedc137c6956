"""Runs a program as it is, and records its Python processes and its native engines."""

import os
from collections.abc import Sequence
from contextlib import ExitStack, closing
from itertools import count
from pathlib import Path
from typing import NamedTuple

from layerscope.armnn.client.connect import Connect
from layerscope.attach.command import check_command, start_command
from layerscope.attach.control_folder import ControlFolder
from layerscope.attach.in_process import make_settings
from layerscope.attach.native.preload import why_nothing_was_recorded
from layerscope.attach.native.recording import recording_native
from layerscope.engine.schedule import LayerSchedule
from layerscope.errors import FormatError
from layerscope.formats.capture import read_capture
from layerscope.formats.output import setting_aside
from layerscope.platforms.signals import passing_on_signals
from layerscope.runtime.machine import describe_machine
from layerscope.runtime.registry import BackendRegistry
from layerscope.service.sinks import CaptureFile

_LARGEST_IDLE_CAPTURE_BYTES = 1 << 20


class Outcome(NamedTuple):
    status: int
    """The exit status or, if negative, the signal that ended the program."""
    capture: Path | None
    """Where the capture is, if there is one."""
    warnings: list[str]


def record_program(
    command: Sequence[str], path: Path, schedule: LayerSchedule, connect: Connect | None, stack_rate: float
) -> Outcome:
    check_command(command, path)
    settings = make_settings(path, BackendRegistry.installed(), schedule, connect, stack_rate)
    with ExitStack() as stack:
        control = ControlFolder.create(settings)
        stack.callback(control.end)
        with setting_aside(path) as put_back:
            file = stack.enter_context(closing(CaptureFile(path)))
            # The file is closed after every process's part, so that a cut anywhere reads as incomplete.
            stack.callback(control.end)
            file.write([describe_machine()])
            if file.error:  # The disk is full. A warning has been logged already.
                if put_back:
                    put_back()
                return Outcome(_run(command, {}), None, [])
            with recording_native(control, path, schedule, connect) as native:
                status = _run(command, control.environment() | native.variables)
            warnings = control.refusals()
            if not (warnings or control.anyone_joined() or native.met_an_engine):
                warnings.append(why_nothing_was_recorded(command))
            if put_back and status > 0 and _did_no_work(path):
                warnings.append(f"The program failed before its first inference or scope, so {path} is kept.")
                path = _move_to_numbered_name(path)
                put_back()
            return Outcome(status, path, warnings)


def _did_no_work(path: Path) -> bool:
    try:
        if path.stat().st_size > _LARGEST_IDLE_CAPTURE_BYTES:
            return False
        capture = read_capture(path.read_bytes(), path.name)
    except (OSError, FormatError):
        return False
    return not (len(capture.inferences) or len(capture.scopes))


def _move_to_numbered_name(path: Path) -> Path:
    target = path.resolve() if path.is_symlink() else path
    names = (target.with_stem(f"{target.stem}-{number}") for number in count(2))
    return target.rename(next(name for name in names if not os.path.lexists(name)))


def _run(command: Sequence[str], variables: dict[str, str]) -> int:
    with passing_on_signals() as pass_to:
        program = start_command(command, variables)
        pass_to(program.pid)
        return program.wait()
