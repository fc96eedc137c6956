"""What tests need from the machine.

A test that lacks something skips with the reason. Under CI=true it fails instead.
Under `make check`, a test skips as soon as it asks for something slow, so no list of slow tests is kept.
"""

import importlib
import os
import shutil
from pathlib import Path

import pytest

ROOT = Path(__file__).parents[2]
QUICK = os.environ.get("LAYERSCOPE_QUICK_TESTS") == "1"

_SLOW_MODULES = ("torch", "transformers", "playwright")


def slow(reason):
    if QUICK:
        pytest.skip(f"only `make test` runs it, because it {reason}", allow_module_level=True)


def lacking(reason):
    if os.environ.get("CI") == "true":
        pytest.fail(f"CI must not skip: {reason}", pytrace=False)
    pytest.skip(reason, allow_module_level=True)


def need_module(name):
    if (package := name.partition(".")[0]) in _SLOW_MODULES:
        slow(f"imports {package}")
    try:
        return importlib.import_module(name)
    except ImportError as error:
        lacking(f"{name} is not installed: {error}")


def need_program(name):
    slow(f"runs {name}")
    return shutil.which(name) or lacking(f"{name} is not on the PATH")


def real_profile(relative):
    """Other people's profiles are not ours to ship, so their absence is a skip even in CI."""
    slow("reads a real profile")
    path = Path(os.environ.get("LAYERSCOPE_PROFILES", ROOT.parent / "shared" / "profiles")) / relative
    if not path.exists():
        pytest.skip(f"{relative} is not in the folder that LAYERSCOPE_PROFILES names")
    return path
