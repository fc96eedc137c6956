"""What must work on every system. Emulated times mean nothing, so these check counts, names and order."""

import shutil
from pathlib import Path

import numpy as np
import pytest

import layerscope as ls

from support.engine_models import PLANTED_NODES, planted_model
from support.onnx_graphs import heavy_and_tiny
from support.programs import calls, write_program


def on(*names):
    return pytest.mark.parametrize("system", names, indirect=True)


_APP = """
import subprocess, sys
import numpy as np, onnxruntime, layerscope as ls

session = onnxruntime.InferenceSession("planted.onnx")
x = np.ones(session.get_inputs()[0].shape, np.float32)
for _ in range(20):
    with ls.scope("frame"):
        session.run(None, {"x": x})
print("done")
sys.exit(7)
"""


def assert_layers_lie_within_their_runs(path):
    """This fails if the engine's clock is taken for another."""
    data = ls.load(path)._data
    layers = data.executions[data.executions["inference"] >= 0]
    runs = np.sort(data.inferences, order="number")
    runs = runs[np.searchsorted(runs["number"], layers["inference"])]
    assert len(layers)
    assert (layers["start"] > runs["start"] - 200_000).all()
    assert (layers["start"] + layers["duration"] < runs["start"] + runs["duration"] + 200_000).all()


@on("windows", "macos", "arm")
def test_run_saves_a_capture_that_reads_the_same_here(system):
    (folder := Path("modèles 模型")).mkdir()
    model = shutil.move(planted_model("onnxruntime", "."), folder / "réseau 一.onnx")
    options = "--runs", 5, "--threads", 1, "--skip", "limits"
    there = system.cli_json("run", model, *options, "-o", folder / "a b.lsc")
    here = ls.load(folder / "a b.lsc").summary().to_dict()
    (network,) = there["networks"]
    assert there["complete"]
    assert (network["name"], network["profiled_inferences"]) == ("réseau 一", 5)
    assert {name for layer in network["layers"] for name in layer["sources"]} == set(PLANTED_NODES)
    assert network["latency"]["min_us"] > 0  # A coarse clock would read 0.
    assert network["memory"]["peak_resident_bytes"] > 10e6
    assert [each["total_us"] for each in here["networks"][0]["layers"]] == [
        each["total_us"] for each in network["layers"]
    ]
    assert {"CPU time", "Resident memory", "Core load"} <= {each["name"] for each in there["counters"]}
    assert_layers_lie_within_their_runs(folder / "a b.lsc")
    assert sorted(each.name for each in folder.iterdir()) == ["a b.lsc", "réseau 一.onnx"]


@on("windows", "macos", "arm")
def test_record_keeps_the_programs_output_and_status(system):
    planted_model("onnxruntime", ".")
    out, _ = system.cli("record", "--layer-runs", 5, "--", system.python, write_program(_APP), status=7)
    summary = ls.load("app.lsc").summary()
    assert out.strip() == b"done"
    assert summary.complete
    assert calls("app.lsc") == {"frame": 20}
    assert (summary.networks[0].inferences, len(summary.networks[0].layers)) == (20, len(PLANTED_NODES))
    assert_layers_lie_within_their_runs("app.lsc")


@on("windows", "macos")
def test_processes_share_one_capture_and_one_clock(system):
    program = """
    import multiprocessing, layerscope as ls

    def work():
        for _ in range(20_000):
            with ls.scope("work"):
                pass

    if __name__ == "__main__":
        with ls.profile("app.lsc"), ls.scope("all"):
            workers = [multiprocessing.get_context("spawn").Process(target=work) for _ in range(3)]
            for each in workers:
                each.start()
            for each in workers:
                each.join()
    """
    system.run(write_program(program))
    assert ls.load("app.lsc").summary().complete
    assert calls("app.lsc") == {"all": 1, "work": 60_000}
    scopes = np.sort(ls.load("app.lsc")._data.scopes, order="start")
    assert (scopes["start"] + scopes["duration"]).argmax() == 0
    assert len(np.unique(scopes["start"])) > 30_000


@on("windows", "macos")
def test_diff_finds_a_slower_model(system):
    heavy_and_tiny("a.onnx", size=64, tiny=2)
    heavy_and_tiny("b b.onnx", size=384, tiny=2)
    result = system.cli_json("diff", "a.onnx", "b b.onnx", "--threads", 1, "--seconds", 120)
    assert result["verdict"] == "slower"
    assert result["layers"]


@on("windows", "macos")
def test_tune(system):
    model = planted_model("onnxruntime", ".")
    result = system.cli_json("tune", model, "--engine", "onnxruntime", "--threads", "1,2", "--seconds", 100)
    assert result["baseline"]["latency"]["median_us"] > 0
    assert result["candidates"], result


@on("windows", "macos")
def test_counters_says_what_is_missing(system):
    available, missing = system.cli("counters")[0].decode().split("not available here")
    assert all(name in available for name in ("CPU time", "Resident memory", "Core load"))
    assert "Run on Linux" in " ".join(missing.split())
