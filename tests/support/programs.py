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
from time import monotonic_ns
from layerscope.engine.patches import Patches
from layerscope.engine.backend import EngineBackend
from layerscope.records.network import Layer, Network
from layerscope.records.tables import EXECUTIONS, make_table

class Watched:
    def __init__(self, watcher):
        self.recorder = watcher.add_network(Network(name="toy", layers=(Layer(name="add"),), warmup=0))
        self.runs = []
        self.window = watcher.add_window(stop=self.stop, forked=self.runs.clear)

    def stop(self):
        numbers, starts = zip(*self.runs)
        table = make_table(EXECUTIONS, start=starts, duration=1, inference=range(len(starts)))
        self.recorder.record_layers(table, numbers)
        self.runs.clear()

class ToyBackend(EngineBackend):
    id = "toy"
    engine_modules = ("toy_engine",)

    def watch(self, module, watcher):
        def hook(run):
            def timed(model, value):
                watched = model.watched = getattr(model, "watched", None) or Watched(watcher)
                profiled = watched.window.due and watched.window.enter()
                start, result, end = monotonic_ns(), run(model, value), monotonic_ns()
                number = watched.recorder.record_inference(start, end, profiled)
                if profiled:
                    watched.runs.append((number, start))
                    watched.window.leave()
                return result
            return timed

        patches = Patches()
        patches.wrap(module.Model, "run", hook)
        return patches.undo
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
