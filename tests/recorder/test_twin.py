import os
import shutil
import subprocess
import sys
from pathlib import Path

from layerscope.recorder import implementation

from support.needs import ROOT, lacking, need_module

HERE = Path(__file__).parent
PRINT_WHICH = "from layerscope.recorder import implementation; print(implementation())"


def python(*arguments, **variables):
    result = subprocess.run(
        [sys.executable, *arguments], env=os.environ | variables, capture_output=True, text=True
    )
    assert result.returncode == 0, result.stdout + result.stderr
    return result.stdout


def test_the_twin_passes_the_tests_of_the_c_file():
    if implementation() != "C":
        lacking("the C file is not built, so the other tests have run on its twin alone")
    assert python("-c", PRINT_WHICH, LAYERSCOPE_PURE_PYTHON="1") == "Python\n"
    files = HERE / "test_scopes.py", HERE / "test_app_counters.py", ROOT / "tests/service/test_network_log.py"
    python("-m", "pytest", "-q", "-p", "no:cacheprovider", *files, LAYERSCOPE_PURE_PYTHON="1")


def test_the_package_builds_with_no_compiler():
    need_module("setuptools")
    for name in ("setup.py", "pyproject.toml", "README.md", "LICENSE"):
        shutil.copy(ROOT / name, name)
    shutil.copytree(ROOT / "src", "src", ignore=shutil.ignore_patterns("*.so", "__pycache__", "*.egg-info"))
    python("setup.py", "build", "--build-lib", "built", CC="no-such-compiler")
    assert python("-S", "-c", PRINT_WHICH, PYTHONPATH="built") == "Python\n"
    assert Path("built/layerscope/attach/boot/sitecustomize.py").exists()
