"""Chooses between the C hot path and its Python twin."""

import os
from contextlib import suppress
from typing import TYPE_CHECKING

from layerscope.recorder import _twin

__all__ = ["Level", "RunLog", "Tally", "core", "implementation"]

if TYPE_CHECKING:
    from layerscope.recorder import _twin as core
    from layerscope.recorder._twin import Level, RunLog, Tally
else:
    core = _twin
    if not os.environ.get("LAYERSCOPE_PURE_PYTHON"):
        with suppress(ImportError):
            from layerscope.recorder import _native as core
    Level, RunLog, Tally = core.Level, core.RunLog, core.Tally


def implementation() -> str:
    """Which is in use: C or Python."""
    return "Python" if core is _twin else "C"
