"""Tries risky use of an engine's C library in another process, where a crash does no harm."""

import os
import subprocess
import sys
from collections.abc import Callable
from functools import cache
from pathlib import Path

from layerscope.formats.cache import CacheEntry
from layerscope.runtime.helper_python import last_error_line, run_python

_SECONDS = 60


@cache
def try_in_subprocess(trial: Callable[[], None], library: Path) -> str | None:
    """Call a module's function in a new Python. Return why it failed, or None if it succeeded.

    The function fails by raising an error. A success is remembered until the file `library` changes.
    """
    status = library.stat()
    identity = f"{trial.__module__} {trial.__name__} {library} {status.st_size} {status.st_mtime_ns}"
    passed = CacheEntry("trial", os.fsencode(identity))
    if passed.read() is not None:
        return None
    # In a frozen or embedding program, this would start the program itself again.
    if not Path(sys.executable or "").name.lower().startswith("python"):
        return "there is no Python interpreter to try its C library in"
    code = f"from {trial.__module__} import {trial.__name__} as trial; trial()"
    path = os.pathsep.join(filter(None, map(str, sys.path)))
    try:
        result = run_python(["-c", code], timeout=_SECONDS, variables={"PYTHONPATH": path})
    except (OSError, subprocess.TimeoutExpired) as error:
        return f"a trial of its C library did not finish ({error})"
    if result.returncode == 1 and (line := last_error_line(result)):
        return line.split(": ", 1)[-1]
    if result.returncode:
        return "its C library crashed in a trial"
    passed.write(b"")
    return None
