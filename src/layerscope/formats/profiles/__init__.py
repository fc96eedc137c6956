"""The files that `report` opens. Each module or package here defines one `FORMAT`."""

import importlib
import pkgutil
from collections.abc import Callable
from dataclasses import dataclass

from layerscope.formats.source import Source
from layerscope.records.capture_data import CaptureData
from layerscope.records.definitions import Note

CUT_SHORT = Note(text="The file is cut short. What it holds was read.", incomplete=True)
FRAGMENT = Note(text="The file holds only part of a profile. That part was read.", incomplete=True)


@dataclass(frozen=True, kw_only=True)
class ProfileFormat:
    title: str
    recognises: Callable[[Source], bool]
    """Looks at `head` or `text_head` alone."""
    read: Callable[[Source], CaptureData]


def engine_formats() -> list[ProfileFormat]:
    names = [module.name for module in pkgutil.iter_modules(__path__)]
    return [importlib.import_module(f"{__name__}.{name}").FORMAT for name in names]
