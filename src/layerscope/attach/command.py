"""The command line that a user gives to `record` or `listen`."""

import os
import re
import shutil
import subprocess
from collections.abc import Mapping, Sequence
from pathlib import Path

from layerscope.errors import UsageError
from layerscope.formats.output import refuse_to_overwrite
from layerscope.platforms.processes import as_typed

Child = subprocess.Popen[bytes]


def program_name(command: Sequence[str]) -> str:
    """`app`, of `python -u app.py`, `python -m tools.app` or `app`."""
    name = Path(command[0]).stem
    if name.startswith("python") or name == "py":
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


def check_command(command: Sequence[str], output: Path) -> None:
    if not shutil.which(command[0]):
        if command[0].endswith(".py"):
            raise UsageError(f"{command[0]} cannot be run by itself. Put python before it.")
        raise UsageError(
            f"There is no program {command[0]!r} to run. Check its name, and that it is executable."
        )
    # Path.is_file raises for an argument that is too long to be a name.
    files = [Path(each) for each in command if os.path.isfile(each)]  # noqa: PTH113
    refuse_to_overwrite(output, *files, capture=True)


def start_command(command: Sequence[str], variables: Mapping[str, str]) -> Child:
    """It inherits every descriptor, as it would from a shell."""
    try:
        return subprocess.Popen(as_typed(command), env={**os.environ, **variables}, close_fds=False)
    except OSError as error:
        raise UsageError(f"Cannot run {command[0]}: {error.strerror}. Check its #! line.") from error
