"""Each other system, with its own copy of layerscope. `.ci/other-platforms` installs their Pythons."""

import json
import os
import shutil
import subprocess
import sys
from dataclasses import dataclass
from importlib.metadata import distribution
from pathlib import Path

import pytest

from support.needs import ROOT, lacking

_CACHE = Path(os.environ.get("XDG_CACHE_HOME") or Path.home() / ".cache")
HOME = Path(os.environ.get("LAYERSCOPE_PLATFORMS") or _CACHE / "layerscope-tests/platforms")

_ARM_CORE = """processor\t: {}
Features\t: fp asimd evtstrm crc32 cpuid
CPU implementer\t: 0x41
CPU architecture: 8
CPU variant\t: 0x0
CPU part\t: 0xd08
CPU revision\t: 3

"""


@dataclass
class System:
    launch: list[str]
    """Starts its Python from here."""
    python: str
    """Starts its Python from one of its own processes."""
    variables: dict[str, str]

    def start(self, *arguments, **options):
        command = [*self.launch, *map(str, arguments)]
        return subprocess.Popen(command, env=os.environ | self.variables, stdin=subprocess.DEVNULL, **options)

    def run(self, *arguments, status=0):
        """Standard output and error, as bytes."""
        process = self.start(*arguments, stdout=subprocess.PIPE, stderr=subprocess.PIPE)
        try:
            streams = process.communicate(timeout=900)
        finally:
            process.kill()
        assert process.returncode == status, b"".join(streams).decode(errors="replace")
        return streams

    def cli(self, *arguments, status=0):
        return self.run("-m", "layerscope", *arguments, status=status)

    def cli_json(self, *arguments):
        return json.loads(self.cli(*arguments, "--format", "json")[0].decode("utf-8"))


def _installed(name):
    return HOME / name if (HOME / name).is_dir() else lacking(f"run .ci/other-platforms {name}")


def _copy_layerscope(folder):
    """Without this machine's C parts."""
    shutil.copytree(ROOT / "src/layerscope", folder / "layerscope", ignore=shutil.ignore_patterns("*.so"))
    (info := folder / "layerscope-0.dist-info").mkdir()
    ours = distribution("layerscope")
    (info / "METADATA").write_text(f"Name: layerscope\nVersion: {ours.version}\n")
    (info / "entry_points.txt").write_text(ours.read_text("entry_points.txt"))
    return folder


@pytest.fixture(scope="session")
def windows(tmp_path_factory):
    prefix, base = _installed("windows"), tmp_path_factory.mktemp("windows")
    variables = {
        "WINEPREFIX": str(HOME / "wine"),
        "WINEDEBUG": "-all",
        "WINEDLLOVERRIDES": "ucrtbase=n,b;mscoree=;mshtml=",
        "WINEPATH": f"Z:{prefix};Z:{prefix}/Library/bin",
        "ONEDNN_MAX_CPU_ISA": "AVX2",  # OpenVINO's AMX instructions crash under Wine.
        "LC_ALL": "C.UTF-8",
        "PYTHONPATH": f"Z:{_copy_layerscope(base / 'José García')}",
    }
    # Wine's services start here, or they would hold the first command's pipes open.
    quietly = {"env": os.environ | variables, "stdout": subprocess.DEVNULL, "stderr": subprocess.DEVNULL}
    subprocess.run(["wineserver", "--persistent"], **quietly)
    subprocess.run(["wineboot"], check=True, **quietly)
    yield System(["wine", str(prefix / "python.exe")], "python", variables)
    subprocess.run(["wineserver", "--kill"], **quietly)


@pytest.fixture(scope="session")
def macos(tmp_path_factory):
    site = _copy_layerscope(tmp_path_factory.mktemp("macos"))
    # Changing `sys.platform` itself would mislead every library, and come too late in a recorded program.
    names = site / "layerscope/platforms/__init__.py"
    names.write_text(names.read_text().replace("sys.platform ==", "'darwin' =="))
    variables = {"PYTHONPATH": f"{ROOT}/tests/support/without_linux:{site}"}
    return System([sys.executable], sys.executable, variables)


@pytest.fixture(scope="session")
def arm(tmp_path_factory):
    prefix, base = _installed("arm"), tmp_path_factory.mktemp("arm")
    package = _copy_layerscope(base / "site") / "layerscope"
    compile = ["aarch64-linux-gnu-gcc", "-shared", "-fPIC", "-O2", "-Wall", "-Werror"]
    for source in package.rglob("_native.c"):
        headers = f"-I{prefix}/include/python3.11"
        subprocess.run([*compile, headers, source, "-o", source.with_suffix(".abi3.so")], check=True)
    shim = package / "attach/native/shim"
    options = ["-std=gnu11", "-fvisibility=hidden", "-o", shim / "layerscope.abi3.so"]
    subprocess.run([*compile, *options, *shim.glob("*.c")], check=True)

    # QEMU looks for each file under this root first. ONNX Runtime crashes on an x86 machine's cpuinfo.
    (base / "root/proc").mkdir(parents=True)
    (base / "root/lib").symlink_to("/usr/aarch64-linux-gnu/lib")
    (base / "root/proc/cpuinfo").write_text("".join(map(_ARM_CORE.format, range(os.cpu_count()))))
    # Without binfmt_misc, an Arm process can start only an x86 program. So `sys.executable` is this script.
    python, qemu = base / "python", f"qemu-aarch64-static -cpu cortex-a72 -L {base}/root"
    python.write_text(f'#!/bin/sh\nexec {qemu} -0 "$0" {prefix}/bin/python "$@"\n')
    python.chmod(0o755)
    variables = {"PYTHONPATH": str(package.parent), "PYTHONHOME": str(prefix)}
    return System([str(python)], str(python), variables)


@pytest.fixture
def system(request):
    """For `parametrize("system", [...], indirect=True)`."""
    return request.getfixturevalue(request.param)
