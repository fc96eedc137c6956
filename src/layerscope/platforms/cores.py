"""The cores that a process may use."""

import os
import sys

import psutil

from layerscope.platforms import LINUX, WINDOWS


def allowed_cores() -> set[int]:
    """Those of the main thread. Other cores say nothing about this process."""
    if sys.platform == "linux" and LINUX:
        return os.sched_getaffinity(os.getpid())
    return set(psutil.Process().cpu_affinity() if WINDOWS else range(os.cpu_count() or 1))
