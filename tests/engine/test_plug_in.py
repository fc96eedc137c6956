"""Installs the example of docs/backends.md as it stands there, and runs it."""

import json
import os
import re
import subprocess
import sys
import time
from pathlib import Path

import numpy as np
import pytest

import layerscope as ls
from layerscope import engine, graph
from layerscope.api.readers import read_profile

from support.backends import registry_of
from support.command import cli_process
from support.needs import ROOT

PAGE = (ROOT / "docs/backends.md").read_text()


def block(name):
    return re.search(rf"(?s)```\w+\n(# (?:Fragment: )?{re.escape(name)}\b.*?)```", PAGE)[1]


@pytest.fixture(scope="module")
def environment(tmp_path_factory):
    source, site = tmp_path_factory.mktemp("source"), tmp_path_factory.mktemp("site")
    for name in ("pyproject.toml", "dense_engine.py", "layerscope_dense.py"):
        (source / name).write_text(block(name))
    offline = ["--no-index", "--no-deps", "--no-build-isolation", "--disable-pip-version-check"]
    subprocess.run(
        [sys.executable, "-m", "pip", "install", "-q", *offline, "--target", site, source], check=True
    )
    return os.environ | {"PYTHONPATH": str(site)}


def test_the_example_gives_the_same_layers_and_work_under_record_and_run(environment):
    Path("app.py").write_text(block("app.py"))
    recorded = cli_process("record", "-o", "app.lsc", "--", sys.executable, "app.py", env=environment)
    ran = cli_process("run", "mlp.npz", "--dim", "batch=1,16", "--runs", 5, env=environment)
    assert (recorded.returncode, ran.returncode) == (0, 0), recorded.stderr + ran.stderr
    assert ls.load("app.lsc").summary().networks[0].inferences == 200
    for capture in ("app.lsc", "mlp.lsc"):
        summary = ls.load(capture).summary()
        [network] = summary.networks
        assert (network.name, network.engine, summary.notes) == ("mlp", "dense", [])
        assert [[(layer.name, layer.macs) for layer in group.layers] for group in network.shape_groups] == [
            [("hidden", batch * 401_408), ("out", batch * 5120)] for batch in (1, 16)
        ]
        assert network.shape_groups[0].layers[1].bytes == 4 * (512 + 5120 + 10)


def test_a_plug_in_for_release_1_0_runs_its_model_and_counts(tmp_path):
    (metadata := tmp_path / "old-1.dist-info").mkdir()
    (metadata / "METADATA").write_text("Name: old\nVersion: 1\n")
    (metadata / "entry_points.txt").write_text("[layerscope.backends]\ndense = plug_in_1_0:DenseBackend")
    environment = os.environ | {"PYTHONPATH": os.pathsep.join([str(tmp_path), str(ROOT / "tests/release")])}
    np.savez("mlp.npz", hidden=np.ones((784, 512), "float32"), out=np.ones((512, 10), "float32"))
    result = cli_process("run", "mlp.npz", "--runs", 20, "--format", "json", env=environment)
    assert result.returncode == 0, result.stderr
    report = json.loads(result.stdout)
    [network] = report["networks"]
    assert (network["engine"], network["profiled_inferences"]) == ("dense", 20)
    assert [(each["name"], each["macs"]) for each in network["layers"]] == [
        ("hidden", 401_408),
        ("out", 5120),
    ]
    # Medians, because on a busy machine one pause in the small layer can outweigh the large one.
    assert network["layers"][0]["median_us"] > network["layers"][1]["median_us"]
    counters = {each["name"]: each for each in report["counters"]}
    assert counters["Weights"]["max"] == 4 * (401_408 + 5120)
    assert counters["Products"]["total"] >= 2 * network["inferences"]


def test_broken_plug_ins_give_a_warning_each_and_the_rest_work(environment, tmp_path):
    (metadata := tmp_path / "broken-1.dist-info").mkdir()
    (metadata / "METADATA").write_text("Name: broken\nVersion: 1\n")
    entries = {
        "missing": "no_such_module:Backend",
        "exits": "exits:Backend",
        "no_backend": "builtins:object",
        "same_id": "layerscope_dense:DenseBackend",
    }
    lines = [f"{name} = {target}" for name, target in entries.items()]
    (metadata / "entry_points.txt").write_text("\n".join(["[layerscope.backends]", *lines]))
    (tmp_path / "exits.py").write_text("raise SystemExit('no driver')")
    path = os.pathsep.join([environment["PYTHONPATH"], str(tmp_path)])
    result = cli_process("counters", env=environment | {"PYTHONPATH": path})
    assert result.returncode == 0
    assert len(re.findall("is broken and was left out", result.stderr)) == len(entries)
    assert "CPU time" in result.stdout


class Scripted(ls.Backend, ls.BackendModel):
    """An engine whose layer calls are made by a function of its run's start."""

    id = "scripted"

    def __init__(self, calls):
        self.calls = calls

    def load(self, model, options):
        return self

    def run(self, inputs):
        self.began = time.perf_counter_ns()
        time.sleep(0.001)

    run_profiled = run

    def layer_calls(self):
        return self.calls(self.began)


def run_scripted(calls):
    with ls.Runtime("scripted.lsc", registry=registry_of(Scripted(calls)), timeline=True) as runtime:
        network = runtime.load(None, engine="scripted")
        network.run({})
        network.run({})
    return read_profile(Path("scripted.lsc"))


def test_a_plug_ins_calls_nest_and_those_of_one_name_are_one_layer():
    spans = [("loop", 0, 900), ("body", 100, 200), ("body", 400, 300)]
    recording = run_scripted(
        lambda began: [ls.LayerCall(name=n, start_ns=began + at, duration_ns=took) for n, at, took in spans]
    )
    [network] = recording.networks
    assert ([layer.name for layer in network.layers], network.laid_out) == (["loop", "body"], False)
    assert recording.executions[["inference", "layer", "self_time"]].tolist() == [
        (run, *call) for run in (0, 1) for call in ((0, 400), (1, 200), (1, 300))
    ]


def test_a_plug_ins_durations_are_laid_end_to_end():
    recording = run_scripted(lambda _: [ls.LayerCall(name=name, duration_ns=70) for name in "ab"])
    assert recording.networks[0].laid_out
    assert (recording.executions["start"][:2] - recording.inferences["start"][0]).tolist() == [0, 70]


def test_a_plug_in_with_no_layers_still_gives_its_inferences():
    recording = run_scripted(lambda _: [])
    assert (len(recording.inferences), len(recording.executions)) == (2, 0)


@pytest.mark.parametrize(
    ("calls", "message"),
    [
        (lambda _: [ls.LayerCall(name="a", start_ns=time.time_ns(), duration_ns=1)], "time.perf_counter_ns"),
        (lambda _: [ls.LayerCall(name="a", duration_ns=-1)], "does not fit"),
        (lambda _: 1 / 0, "'scripted' backend raised ZeroDivisionError"),
    ],
)
def test_a_plug_ins_faults_are_laid_at_its_door(calls, message):
    with pytest.raises(ls.LayerscopeError, match=message):
        run_scripted(calls)


def test_the_page_uses_public_names_only():
    code = block("layerscope_dense.py")
    assert not re.search(r"(from|import) layerscope\.", code)
    for name, module in (("engine", engine), ("graph", graph)):
        assert set(re.findall(rf"\b{name}\.(\w+)\(", code)) <= set(module.__all__)
