"""Small programs to record, and a stand-in engine for testing the hooks apart from any real one."""

import os
import subprocess
import sys
import textwrap
import time
from pathlib import Path

import layerscope as ls

from support.command import cli_process

_ENGINE = """
LOADER_SEEN = type(__loader__).__name__, type(__spec__.loader).__name__

class Model:
    def run(self, value):
        return value + 1
"""

_BACKEND = """
from layerscope.engine import EngineBackend, Layer, Network, ObjectMap, WatchedModel, make_executions

class Watched(WatchedModel):
    def start_profiler(self, call):
        return True

    def read_layers(self, call):
        return make_executions(start=[call.start_ns], duration=[1])

class ToyBackend(EngineBackend):
    id = "toy"
    engine_modules = ("toy_engine",)

    def watch(self, module, watcher):
        models = ObjectMap()

        def find(arguments, named):
            network = Network(name="toy", layers=(Layer(name="add"),), warmup=0)
            return models.get(id(arguments[0])) or models.put(arguments[0], Watched(watcher, network))

        watcher.time_runs(module.Model, "run", find)
"""


def install_toy_engine(monkeypatch):
    """For the Python processes started from now on: `toy_engine`, and a plug-in that watches it."""
    folder = Path("site").absolute()
    (info := folder / "toy-1.dist-info").mkdir(parents=True)
    (info / "METADATA").write_text("Name: toy\nVersion: 1\n")
    (info / "entry_points.txt").write_text("[layerscope.backends]\ntoy = toy_backend:ToyBackend\n")
    (folder / "toy_engine.py").write_text(_ENGINE)
    (folder / "toy_backend.py").write_text(_BACKEND)
    monkeypatch.setenv("PYTHONPATH", str(folder), prepend=os.pathsep)


def write_program(source, name="app.py"):
    Path(name).write_text(textwrap.dedent(source))
    return name


def run_program(source, status=0, **options):
    command = [sys.executable, write_program(source)]
    result = subprocess.run(command, capture_output=True, text=True, timeout=300, **options)
    assert result.returncode == status, result.stderr
    return result


def record_program(source, *options, status=0):
    """Leaves app.lsc."""
    result = cli_process("record", *options, "--", sys.executable, write_program(source))
    assert result.returncode == status, result.stderr
    return result


def earlier_capture(name):
    """Saves a capture under `name`, and returns its bytes."""
    with ls.profile(name), ls.scope("earlier"):
        pass
    return Path(name).read_bytes()


def calls(path):
    return {scope.name: scope.calls for scope in ls.load(path).summary().scopes}


def wait_until(condition, seconds=60):
    deadline = time.monotonic() + seconds
    while not condition():
        assert time.monotonic() < deadline, "it never happened"
        time.sleep(0.01)
