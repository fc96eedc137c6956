"""Runs a short Python process for layerscope's own work, such as a trial, a replay or a measurement."""

import os
import subprocess
import sys
from collections.abc import Mapping, Sequence
from pathlib import Path

_RECORDING_VARIABLES = ("LAYERSCOPE_PROFILE", "LAYERSCOPE_NATIVE")
"""Either would make the process join a profile that is running."""


def run_python(
    arguments: Sequence[str | Path],
    *,
    python: str | None = None,
    input: bytes = b"",
    timeout: float | None = None,
    variables: Mapping[str, str] = {},
) -> subprocess.CompletedProcess[bytes]:
    """Run `python`, by default this one, and capture its output. `variables` add to its environment."""
    inherited = {name: value for name, value in os.environ.items() if name not in _RECORDING_VARIABLES}
    return subprocess.run(
        [python or sys.executable, "-P", *arguments],
        input=input,
        capture_output=True,
        timeout=timeout,
        env={**inherited, **variables},
    )


def last_error_line(process: subprocess.CompletedProcess[bytes]) -> str:
    """The last line of its standard error, which names the exception if there was one."""
    return process.stderr.decode(errors="replace").strip().rpartition("\n")[2]


def same_import_path() -> dict[str, str]:
    """The variable with which a new Python finds the same modules as this one."""
    return {"PYTHONPATH": os.pathsep.join(map(os.path.abspath, sys.path))}
