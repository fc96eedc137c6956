"""The sdist makes a wheel that works away from the checkout, with or without a C compiler."""

import os
import shutil
import subprocess
import sys
import zipfile

import pytest

from support.needs import ROOT, need_module, need_program
from support.onnx_graphs import small_cnn


def python(*arguments, **options):
    result = subprocess.run([sys.executable, *arguments], capture_output=True, text=True, **options)
    assert result.returncode == 0, result.stdout + result.stderr
    return result.stdout


@pytest.fixture(scope="module")
def sdist(tmp_path_factory):
    need_module("build")
    source = tmp_path_factory.mktemp("source")
    shutil.copytree(
        ROOT / "src", source / "src", ignore=shutil.ignore_patterns("*.so", "*.egg-info", "__pycache__")
    )
    for name in ("pyproject.toml", "setup.py", "README.md", "LICENSE"):
        shutil.copy(ROOT / name, source)
    python("-m", "build", "--sdist", "--no-isolation", cwd=source)
    return next(source.glob("dist/*.tar.gz"))


@pytest.mark.parametrize(("compiler", "recorder"), [("cc", "C"), ("false", "Python")])
def test_the_wheel_works(sdist, compiler, recorder, tmp_path):
    need_module("onnxruntime")
    building = os.environ | {"CC": need_program(compiler)}
    python("-m", "pip", "wheel", "--no-deps", "--no-build-isolation", "--no-cache-dir", sdist, env=building)
    with zipfile.ZipFile(next(tmp_path.glob("*.whl"))) as wheel:
        wheel.extractall("site")
    assert (tmp_path / "site/layerscope/py.typed").exists()
    has_shim = any(tmp_path.glob("site/layerscope/attach/native/shim/*.so"))
    assert has_shim == (recorder == "C" and sys.platform == "linux")
    installed = {"env": os.environ | {"PYTHONPATH": str(tmp_path / "site")}}
    assert python("-c", "import layerscope; print(layerscope.__file__)", **installed).startswith(
        str(tmp_path)
    )
    assert f"({recorder} recorder)" in python("-m", "layerscope", "--version", **installed)
    page = python("-m", "layerscope", "run", small_cnn(), "--runs=2", "--format=html", **installed)
    assert "/stem/conv" in page
