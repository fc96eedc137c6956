"""What `run` and `diff` measure after the timed runs: resident memory, and the machine's limits."""

import subprocess
import sys

import numpy as np
import pytest

import layerscope as ls
from layerscope.formats.cache import cache_folder
from layerscope.measure import limits
from layerscope.measure.resident import measure_resident, measure_script
from layerscope.measure.run import ModelSetup
from layerscope.platforms import LINUX

from support.command import cli, refusal
from support.engine_models import in_float32, network_of, planted_model
from support.needs import slow
from support.onnx_graphs import node, save_model, value

slow("starts another Python")

PLAIN_SCRIPT = """
import numpy, onnxruntime
options = onnxruntime.SessionOptions()
options.intra_op_num_threads = 1
session = onnxruntime.InferenceSession("wide.onnx", options)
for _ in range(5):
    session.run(None, {"x": numpy.ones((1, 1024), "float32")})
print(open("/proc/self/status").read().split("VmHWM:")[1].split()[0])
"""


def table_model(path, columns):
    weights = {"w": np.ones((1024, columns), np.float32)}
    return save_model([node("MatMul", "x w", "y")], [value("x", [1, 1024])], ["y"], weights, path)


@pytest.fixture
def own_cache(monkeypatch, tmp_path):
    """The probes are also made brief, and the machine counts as idle: no test here asserts a speed."""
    monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path))
    for name, setting in {
        "_MOST_STREAMED_BYTES": 1 << 20,
        "_PROBE_SECONDS": 0,
        "_BUSY": 9e9,
        "MOST_SECONDS": 600,
    }.items():
        monkeypatch.setattr(limits, name, setting)


def limits_of(model, **how):
    return network_of(ls.run(model, runs=1, warmup=0, skip="memory", **{"threads": 1} | how))["limits"]


@pytest.mark.skipif(not LINUX, reason="the plain script reads /proc")
def test_resident_memory_is_a_plain_scripts_and_replaces_the_profilers():
    table_model("wide.onnx", 4096)
    plain = 1024 * int(subprocess.check_output([sys.executable, "-c", PLAIN_SCRIPT]))
    report = cli("run", "wide.onnx", "--runs", 1, "--threads", 1, "--skip", "limits").stdout
    assert "peak resident (measured" in report
    assert "Resident memory" not in report
    memory = network_of(ls.load("wide.lsc"))["memory"]
    assert memory["peak_resident_bytes"] == pytest.approx(plain, rel=0.1)


@pytest.mark.parametrize("engine", ["litert", "openvino"])
def test_each_engines_plain_script_runs(engine, tmp_path):
    capture = ls.run(planted_model(engine, tmp_path), runs=1, warmup=0, skip="limits")
    memory = network_of(capture)["memory"]
    assert memory["basis"].get("peak_resident_bytes") == "measured", memory["unknown"]


def test_a_failure_is_a_reason_and_no_error():
    assert measure_script("raise MemoryError('no room')", []).unknown.endswith("(MemoryError: no room)")
    assert "missing.onnx" in measure_resident(ModelSetup(model="missing.onnx")).unknown
    assert "not a file" in measure_resident(ModelSetup(model=object())).unknown


def test_diff_shows_the_change_in_memory():
    diff = ls.diff(table_model("a.onnx", 8), table_model("b.onnx", 8192), threads=1, seconds=0.1, skip=())
    grown = 4 * 1024 * (8192 - 8)
    assert diff.memory.weight_bytes.delta == grown
    assert diff.memory.peak_tensor_bytes.delta == 4 * (8192 - 8)
    assert 0.9 * grown < diff.memory.peak_resident_bytes.delta < 5 * grown
    assert "weights 32.8 kB to 33.6 MB" in diff.render(width=200)


@pytest.mark.parametrize("engine", ["onnxruntime", "litert", "openvino", "torch"])
def test_every_engine_measures_its_limits(engine, tmp_path, own_cache):
    found = limits_of(planted_model(engine, tmp_path), options=in_float32(engine))
    assert list(found["gmacs_per_s"]) == ["float32"]
    assert found["gmacs_per_s"]["float32"] > 0
    assert found["gbytes_per_s"] > 0


def test_a_quantised_model_gets_the_integer_limit(own_cache):
    nodes, weights = [node("MatMulInteger", "x w", "y")], {"w": np.ones((64, 64), np.int8)}
    model = save_model(nodes, [value("x", [8, 64], np.uint8)], ["y"], weights)
    assert list(limits_of(model)["gmacs_per_s"]) == ["int8"]


def test_limits_are_kept_for_one_machine_and_thread_count(own_cache, monkeypatch):
    model = table_model("a.onnx", 8)
    first = limits_of(model)
    assert limits_of(model) == first
    assert limits_of(model, threads=2)["gmacs_per_s"] != first["gmacs_per_s"]
    with monkeypatch.context() as patch:
        patch.setattr("platform.node", lambda: "another-board")
        assert limits_of(model)["gmacs_per_s"] != first["gmacs_per_s"]
    for path in cache_folder().glob("limit-*"):
        path.write_text("{cut")
    assert limits_of(model)["gmacs_per_s"] != first["gmacs_per_s"]


def test_a_busy_machines_limits_are_marked_and_not_kept(own_cache, monkeypatch):
    monkeypatch.setattr(limits, "_BUSY", -1)
    assert limits_of(table_model("a.onnx", 8))["busy"]
    assert not list(cache_folder().glob("limit-*"))


def test_a_mistyped_skip_is_refused():
    assert "Cannot skip 'limit'" in refusal("run", table_model("a.onnx", 8), "--skip", "Memory, limit")
