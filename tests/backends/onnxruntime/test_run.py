"""`run` and `demo`, as a user meets them."""

import hashlib
import json
import os
import re
import shlex
import signal
import subprocess
import sys
import tempfile
import time
from pathlib import Path

import numpy as np
import pytest

import layerscope as ls
from layerscope.backends.onnxruntime import executable

from support.command import cli, cli_json, cli_process, command_line, refusal
from support.needs import need_module
from support.onnx_graphs import heavy_and_tiny, node, save_model, small_cnn, value, weights

onnxruntime = need_module("onnxruntime")

QUICK = ("--runs", 2, "--warmup", 1, "--threads", 1)


def test_counts_and_provenance():
    model = small_cnn()
    summary = cli_json("run", model, "--runs", 7, "--warmup", 3, "--threads", 1)
    (network,) = summary["networks"]
    assert (network["inferences"], network["warmup"]) == (17, 3)
    assert network["profiled_inferences"] == network["latency"]["count"] == 7
    assert {layer["calls"] for layer in network["layers"]} == {7}
    assert network["model_sha256"] == hashlib.sha256(model.read_bytes()).hexdigest()
    assert network["inputs"] == [{"name": "image", "dtype": "float32", "shape": [1, 3, 48, 48]}]
    assert (network["threads"], network["engine_version"]) == (1, onnxruntime.__version__)
    assert network["load_us"] > 0 < network["first_run_us"]
    assert summary["machine"]["cores"] == len(os.sched_getaffinity(0))
    runs = next(each for each in summary["counters"] if each["name"] == "Inferences run")
    assert runs["total"] == 17
    assert cli_json("report", "model.lsc") == summary


def test_plain_and_profiled_runs_alternate():
    rows = ls.run(small_cnn(), runs=8, warmup=1, threads=1)._data.inferences
    kinds = rows["profiled"][np.argsort(rows["start"])]
    assert np.count_nonzero(np.diff(kinds)) >= 8


def test_correction_raises_the_heavy_layers_share_and_marks_the_tiny_ones():
    # A busy machine can spoil one calibration, but not three in a row.
    model = heavy_and_tiny("model.onnx", 192)
    tries = (ls.run(model, runs=30, threads=1).summary().networks[0] for _ in range(3))
    network = next(each for each in tries if each.basis == "corrected")
    heavy = next(layer for layer in network.layers if layer.name == "heavy")
    assert heavy.share == max(layer.share for layer in network.layers)
    assert heavy.share > heavy.median_us / sum(layer.median_us for layer in network.layers)
    assert not heavy.too_short
    assert sum(layer.too_short for layer in network.layers) > 300


def test_long_runs_use_many_profiles_and_leave_no_files(monkeypatch, tmp_path):
    (scratch := tmp_path / "scratch").mkdir()
    monkeypatch.setattr(tempfile, "tempdir", str(scratch))
    monkeypatch.setattr(executable, "_EVENTS_IN_A_PROFILE", 150)
    recording = (capture := ls.run(small_cnn(), runs=60, warmup=1, threads=1))._data
    assert {layer.calls for layer in capture.summary().networks[0].layers} == {60}
    runs = recording.inferences[np.argsort(recording.inferences["number"])][recording.executions["inference"]]
    assert np.all(
        np.abs(recording.executions["start"] - runs["start"] - runs["duration"] / 2)
        < runs["duration"] / 2 + 50_000
    )
    assert sorted(path.name for path in tmp_path.rglob("*")) == ["model.onnx", "scratch"]


def test_ctrl_c_keeps_and_reports_what_was_measured():
    arguments = command_line("run", small_cnn(), "--seconds", 600, "--threads", 1, "--format", "json")
    with subprocess.Popen(arguments, stdout=subprocess.PIPE, stderr=subprocess.PIPE, text=True) as process:
        try:
            while process.poll() is None and not any(map(has_profiled_runs, Path().glob("*.part"))):
                time.sleep(0.1)
            process.send_signal(signal.SIGINT)
            output, _ = process.communicate(timeout=60)
        finally:
            process.kill()
    summary = json.loads(output)
    assert process.returncode == 0
    assert "Interrupted" in summary["notes"][0]
    assert summary["networks"][0]["layers"][0]["calls"] > 0
    assert cli_json("report", "model.lsc") == summary


def test_being_terminated_leaves_no_file():
    with subprocess.Popen(command_line("run", small_cnn(), "--seconds", 600, "--threads", 1)) as process:
        try:
            while process.poll() is None and not any(map(has_profiled_runs, Path().glob("*.part"))):
                time.sleep(0.1)
            process.terminate()
            assert process.wait(60) == -signal.SIGTERM
        finally:
            process.kill()
    assert not list(Path().glob("model.lsc*"))


@pytest.mark.parametrize(
    "sizes", [{"shapes": {"image": "1x3x48x48"}}, {"shapes": {"image": 3}}, {"dims": {"N": "2"}}]
)
def test_sizes_that_are_no_numbers_are_refused(sizes):
    with pytest.raises(ls.LayerscopeError, match="cannot be"):
        ls.run(small_cnn(batch="N"), **sizes)


def has_profiled_runs(path):
    return path.stat().st_size and ls.load(path)._data.inferences["profiled"].any()


def test_the_default_capture_is_numbered_and_a_failure_keeps_the_old_one():
    model = small_cnn()
    cli("run", model, *QUICK)
    kept = Path("model.lsc").read_bytes()
    assert "model-2.lsc" in cli("run", model, *QUICK).stderr
    refusal("run", model, "-o", "model.lsc", "--shape", "image=1x1")
    assert Path("model.lsc").read_bytes() == kept
    assert sorted(os.listdir()) == ["model-2.lsc", "model.lsc", "model.onnx"]  # noqa: PTH208


def test_external_data():
    Path("elsewhere").mkdir()
    model = small_cnn("elsewhere/model.onnx", save_as_external_data=True, location="weights.bin")
    assert cli_json("run", model, *QUICK)["networks"][0]["macs"] == 48 * 48 * 16 * (27 + 400) + 160
    Path("elsewhere/weights.bin").unlink()
    assert "separate file" in refusal("run", model)


def test_dynamic_sizes_are_printed_and_can_be_set():
    model = small_cnn(batch="N")
    assert "--dim N=1" in cli("run", model, *QUICK).stdout
    np.savez("inputs.npz", image=np.zeros((4, 3, 48, 48)))
    for flags, batch in (
        (("--dim", "N=2"), 2),
        (("--shape", "image=3X3X48X48"), 3),
        (("--inputs", "inputs.npz"), 4),
    ):
        (network,) = cli_json("run", model, *QUICK, *flags)["networks"]
        assert network["inputs"][0]["shape"][0] == batch
        assert "took defaults" not in " ".join(network["notes"])


def test_token_ids_stay_inside_their_table():
    nodes = [node("Cast", "ids", "wide", to=7), node("Gather", "table wide", "y")]
    model = save_model(nodes, [value("ids", [500], np.uint8)], ["y"], {"table": weights(3, 4)})
    assert cli_json("run", model, *QUICK)["networks"][0]["inferences"] == 5


def test_the_flags_that_a_refusal_suggests_work():
    model = save_model(
        [node("Reshape", "x to", "y")], [value("x", [1, None])], ["y"], {"to": np.array([7, 11])}
    )
    flag = re.search(r"--shape (\S+)", refusal("run", model))[1]
    cli("run", model, *QUICK, "--shape", shlex.split(flag)[0].replace("128", "77"))


@pytest.mark.parametrize(
    ("content", "cause"),
    [
        (None, "There is no file"),
        (b"", "is empty"),
        (b"hello, world\n" * 9, "not an ONNX model"),
        (b"version https://git-lfs.github.com/spec/v1\n", "git lfs pull"),
        ("half", "cut short"),
    ],
)
def test_bad_model_files(content, cause):
    if content is not None:
        Path("bad.onnx").write_bytes(small_cnn().read_bytes()[:9000] if content == "half" else content)
    result = cli_process("run", "bad.onnx")
    assert (result.returncode, result.stdout, len(result.stderr.splitlines())) == (2, "", 1)
    assert cause in result.stderr
    assert not list(Path().glob("*.lsc*"))


@pytest.mark.parametrize(
    ("flags", "cause"),
    [
        ("--shape picture=1x3", "no input 'picture'. Use one of: image"),
        ("--shape image=1x3x8x8", "has the shape 1x3x48x48"),
        ("--shape image=big", "not of the form"),
        ("--dim N=2", "no dynamic dimension 'N'"),
        ("--inputs absent.npz", "Cannot read the inputs"),
        ("--inputs model.onnx", "numpy.savez"),
        ("--option provider=Abacus", "no provider 'Abacus'"),
        ("--option provider=CUDA", "lacks the provider 'CUDA'"),
        ("--option optimization=most", "none, basic, extended, all"),
        ("--option colour=red", "no option 'colour'"),
        ("--engine abacus", "no engine 'abacus'. Choose from: executorch, litert, onnxruntime,"),
        ("--engine ONNXRuntime --dim a=1,b=2", "no dynamic dimension 'a'"),
        ("-o absent/out.lsc", "folder does not exist"),
        ("-o .", "is a folder"),
        ("-o model.onnx", "is an input"),
    ],
)
def test_bad_flags(flags, cause):
    assert cause in refusal("run", small_cnn(), "--seconds", 600, *flags.split())


def test_a_missing_engine_names_its_extra(monkeypatch):
    monkeypatch.setitem(sys.modules, "onnxruntime", None)
    assert "'onnx' extra" in refusal("run", small_cnn())


def test_help_loads_no_engine():
    imports = subprocess.run(
        [sys.executable, "-X", "importtime", "-m", "layerscope", "--help"], capture_output=True, text=True
    )
    loaded = {line.rpartition("|")[2].strip() for line in imports.stderr.splitlines()}
    assert "demo" in imports.stdout
    assert "click" in loaded
    assert not loaded & {"onnx", "onnxruntime", "torch", "openvino", "ai_edge_litert"}


def test_demo():
    result = cli("demo", "--runs", 1)
    assert "4.09 GMAC" in result.stdout
    assert str(Path("resnet50.html").resolve()) in result.stderr
    assert Path("resnet50.html").stat().st_size > 100_000


@pytest.mark.parametrize("level", ["ORT_ENABLE_ALL", "ORT_ENABLE_BASIC"])
def test_a_model_adds_its_names_to_a_profile_made_elsewhere(level):
    options = onnxruntime.SessionOptions()
    options.enable_profiling = True
    options.graph_optimization_level = getattr(onnxruntime.GraphOptimizationLevel, level)
    session = onnxruntime.InferenceSession(small_cnn(batch="N"), options)
    session.run(None, {"image": np.zeros((2, 3, 48, 48), np.float32)})
    profile = session.end_profiling()
    (network,) = cli_json("report", profile, "--model", "model.onnx")["networks"]
    assert network["macs"] == 2 * (48 * 48 * 16 * (27 + 400) + 160)
    assert all((layer["sources"] or layer["serves"]) and not layer["inferred"] for layer in network["layers"])
    assert network["connections"]
    assert "that was profiled" in refusal("report", profile, "--model", heavy_and_tiny("other.onnx", 4, 3))


def test_a_second_ctrl_c_while_saving_loses_nothing():
    code = (
        "import signal\n"
        "from layerscope.cli import main\n"
        "from layerscope.runtime.loaded_network import LoadedNetwork\n"
        "from layerscope.runtime.runtime import Runtime\n"
        "def pressing(method):\n"
        "    return lambda *given: (print('pressed'), signal.raise_signal(2), method(*given))\n"
        "LoadedNetwork.run_profiled = pressing(LoadedNetwork.run_profiled)\n"
        "Runtime.close = pressing(Runtime.close)\n"
        "main()\n"
    )
    result = subprocess.run([sys.executable, "-c", code, "run", small_cnn()], capture_output=True, text=True)
    assert (result.returncode, result.stdout.count("pressed")) == (0, 2), result.stderr
    assert ls.load("model.lsc").summary().complete
