"""Tries risky use of an engine's C library in another process, where a crash does no harm."""

import hashlib
import os
import subprocess
import sys
from collections.abc import Callable
from contextlib import suppress
from functools import cache
from pathlib import Path

from layerscope.formats.scratch import cache_folder

_SECONDS = 60


@cache
def try_in_subprocess(trial: Callable[[], None], library: Path) -> str | None:
    """Call a module's function in a new Python. Return why it failed, or None if it succeeded.

    The function fails by raising an error. A success is remembered until the file `library` changes.
    """
    status = library.stat()
    identity = f"{trial.__module__} {trial.__name__} {library} {status.st_size} {status.st_mtime_ns}"
    passed = cache_folder() / f"trial-{hashlib.sha256(os.fsencode(identity)).hexdigest()[:32]}"
    with suppress(OSError):
        if passed.exists():
            return None
    # In a frozen or embedding program, this would start the program itself again.
    if not Path(sys.executable or "").name.lower().startswith("python"):
        return "there is no Python interpreter to try its C library in"
    code = f"from {trial.__module__} import {trial.__name__} as trial; trial()"
    environment = {name: value for name, value in os.environ.items() if name != "LAYERSCOPE_PROFILE"}
    try:
        result = subprocess.run(
            [sys.executable, "-P", "-c", code],
            stdin=subprocess.DEVNULL,
            capture_output=True,
            text=True,
            errors="replace",
            timeout=_SECONDS,
            env=environment | {"PYTHONPATH": os.pathsep.join(filter(None, map(str, sys.path)))},
        )
    except (OSError, subprocess.TimeoutExpired) as error:
        return f"a trial of its C library did not finish ({error})"
    if result.returncode == 1 and result.stderr.strip():
        return result.stderr.splitlines()[-1].split(": ", 1)[-1]
    if result.returncode:
        return "its C library crashed in a trial"
    with suppress(OSError):
        passed.parent.mkdir(parents=True, exist_ok=True)
        passed.touch()
    return None
