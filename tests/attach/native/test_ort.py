"""A C program that uses ONNX Runtime."""

import json
import os
import shutil
import signal
import subprocess
import sys
import time
from contextlib import suppress
from pathlib import Path

import numpy as np
import pytest

import layerscope as ls

from support import decoders
from support.command import cli_process, command_line
from support.native import build_ort_app, engine_file
from support.needs import ROOT, need_module

CONV_MACS = {"/stem/conv": 48 * 48 * 16 * 3 * 3 * 3, "/block/inner/conv": 48 * 48 * 16 * 16 * 5 * 5}


def conv_macs(network):
    return {each["sources"][0]: each["macs"] for each in network["layers"] if each["op"].endswith("Conv")}


@pytest.fixture(scope="module")
def opening_app(built):
    return build_ort_app(built / "opening_app", linked=False)


@pytest.fixture(scope="module")
def newer_library():
    """The one in the Python package, which can profile single runs. A copy is in no Python's hands."""
    return next(Path(need_module("onnxruntime").__file__).parent.glob("capi/libonnxruntime.so.*"))


def test_the_command_reports_a_c_program_and_passes_on_its_output_and_status(app, cnn):
    result = cli_process("record", "--layer-runs", 0, "--", app, cnn, "status=3")
    assert result.returncode == 3
    assert result.stdout.startswith("checksum")
    assert result.stdout.count("\n") == 1
    assert "cnn  onnxruntime 1." in result.stderr
    assert "Warning" not in result.stderr
    assert Path("app.lsc").exists()


@pytest.mark.parametrize("way", ["path", "memory", "binding", "run_options", "keep"])
def test_layers_have_the_users_names_and_work(record_unharmed, app, cnn, way):
    recorded = record_unharmed(app, cnn, way)
    network = recorded.network
    assert recorded.summary["complete"]
    assert network["inferences"] == 40
    assert 0 < recorded.capture._data.inferences["profiled"].sum() <= 25
    assert conv_macs(network) == CONV_MACS
    assert all(each["sources"] or each["serves"] for each in network["layers"])
    assert not any(each["inferred"] for each in network["layers"])
    assert [each["label"] for each in network["shape_groups"]] == ["1x3x48x48"]
    assert "first runs only" in recorded.text


def test_the_programs_optimisation_level_decides_the_layers(record, app, cnn):
    layers = record(app, cnn, "unoptimised").network["layers"]
    assert len(layers) == 10
    assert all(each["sources"] == [each["name"]] for each in layers)


@pytest.mark.parametrize("way", ["run", "binding"])
def test_every_run_has_its_shape_and_lies_within_the_programs_own_time(record, app, cnn, way):
    recorded = record(app, cnn, way, "batches=2", "times=times")
    groups = {each["label"]: each for each in recorded.network["shape_groups"]}
    assert {label: each["inferences"] for label, each in groups.items()} == {"1x3x48x48": 20, "2x3x48x48": 20}
    assert groups["2x3x48x48"]["macs"] == 2 * groups["1x3x48x48"]["macs"]
    ours, own = recorded.capture._data.inferences["duration"], np.fromfile("times", np.int64)
    assert np.all((ours > 0) & (ours <= own))


def test_threads_and_sessions(record_unharmed, app, cnn):
    recorded = record_unharmed(app, cnn, "sessions=2", "threads=4")
    assert [each["inferences"] for each in recorded.summary["networks"]] == [80, 80]
    assert [conv_macs(each) for each in recorded.summary["networks"]] == [CONV_MACS] * 2
    assert len(set(recorded.capture._data.inferences["track"])) == 4


def test_a_library_that_is_opened_with_dlopen(record_unharmed, opening_app, cnn):
    network = record_unharmed(opening_app, cnn, f"library={engine_file('lib/libonnxruntime.so')}").network
    assert (network["inferences"], conv_macs(network)) == (40, CONV_MACS)


def test_a_newer_engine_gives_layers_from_later_runs_too(record_unharmed, opening_app, newer_library, cnn):
    recorded = record_unharmed(opening_app, cnn, f"library={newer_library}", "runs=60")
    data = recorded.capture._data
    profiled = data.inferences["number"][data.inferences["profiled"]]
    assert profiled[:2].tolist() == [0, 2]
    assert set(data.executions["inference"]) == set(profiled)
    assert conv_macs(recorded.network) == CONV_MACS
    assert "first runs" not in recorded.text


@pytest.mark.parametrize("runs", [0, 3])
def test_layer_runs(record, app, cnn, runs):
    recorded = record(app, cnn, runs=runs)
    assert recorded.capture._data.inferences["profiled"].tolist() == [True] * runs + [False] * (40 - runs)
    assert bool(recorded.network["layers"]) == bool(runs)


@pytest.mark.parametrize("ending", ["end_profile", "release"])
def test_the_programs_own_profile_is_whole_and_gives_our_layers_too(record, app, cnn, ending):
    recorded = record(app, cnn, "profile=own", ending)
    (own,) = Path().glob("own_*.json")
    assert sum(each["name"] == "model_run" for each in json.loads(own.read_text())) == 40
    assert ("profile 'own'" in recorded.out) == (ending == "end_profile")
    assert conv_macs(recorded.network) == CONV_MACS
    assert len(set(recorded.capture._data.executions["inference"])) == 40


def test_a_program_that_has_no_profile_of_its_own_does_not_get_ours(record_unharmed, app, cnn):
    recorded = record_unharmed(app, cnn, "runs=3", "end_profile")
    assert "profile ''" in recorded.out
    assert conv_macs(recorded.network) == CONV_MACS
    assert [each.name for each in Path().iterdir()] == ["app.lsc"]


def test_our_profile_is_not_written_to_a_descriptor_that_the_program_has_reused(record_unharmed, app, cnn):
    assert conv_macs(record_unharmed(app, cnn, "reuse_descriptors").network) == CONV_MACS
    assert Path("own.txt").read_bytes() == b""


@pytest.mark.parametrize("model", ["bad.onnx", "missing.onnx"])
def test_a_model_that_fails_to_load_gives_the_engines_own_error(record_unharmed, app, model):
    Path("bad.onnx").write_text("not a model")
    recorded = record_unharmed(app, model)
    assert (recorded.status, recorded.summary["networks"]) == (70, [])


def test_a_model_that_is_removed_keeps_the_engines_names(record, app, cnn):
    shutil.copy(cnn, "gone.onnx")
    recorded = record("sh", "-c", f"{app} gone.onnx && rm gone.onnx")
    assert recorded.network["layers"]
    assert "removed or changed" in recorded.text


@pytest.mark.parametrize(
    ("how", "inferences"),
    [(["fork=serve"], [6, 12]), (["fork=exit"], [12]), (["exec"], [6, 7])],
    ids=["fork", "idle fork", "exec"],
)
def test_fork_and_exec(record_unharmed, app, cnn, how, inferences):
    recorded = record_unharmed(app, cnn, "runs=6", *how)
    assert sorted(each["inferences"] for each in recorded.summary["networks"]) == inferences
    assert conv_macs(max(recorded.summary["networks"], key=lambda each: each["inferences"])) == CONV_MACS


@pytest.mark.parametrize("number", [signal.SIGKILL, signal.SIGTERM])
def test_a_signal_ends_the_program_and_loses_no_inference(record_unharmed, app, cnn, number):
    recorded = record_unharmed(app, cnn, f"signal={number:d}")
    assert recorded.status == -number
    assert (recorded.network["inferences"], conv_macs(recorded.network)) == (40, CONV_MACS)


def test_a_kill_during_the_first_runs_says_why_there_are_no_layers(record, app, cnn):
    recorded = record(app, cnn, "runs=2", "signal=9")
    assert recorded.network["inferences"] == 2
    assert "profile was never written" in recorded.text


def test_python_and_native_programs_share_a_capture_with_nothing_counted_twice(record, app, cnn):
    Path("both.py").write_text(
        "import os, resource, subprocess, sys, numpy, onnxruntime\n"
        "session = onnxruntime.InferenceSession(sys.argv[2])\n"
        "for _ in range(5): session.run(None, {'image': numpy.zeros((1, 3, 48, 48), 'f')})\n"
        "before = resource.getrusage(resource.RUSAGE_CHILDREN)\n"
        "child = subprocess.Popen([*sys.argv[1:], 'runs=300'], stdout=subprocess.DEVNULL)\n"
        "child.wait()\n"
        "after = resource.getrusage(resource.RUSAGE_CHILDREN)\n"
        "print(os.getpid(), child.pid, sum(after[:2]) - sum(before[:2]))\n"
    )
    recorded = record(sys.executable, "both.py", app, cnn, runs=0)
    python, native, seconds = recorded.out.split()
    assert sorted(each["inferences"] for each in recorded.summary["networks"]) == [5, 300]
    used = [each for each in recorded.summary["counters"] if each["name"] == "CPU time"]
    assert sorted(each["pid"] for each in used) == sorted([int(python), int(native)])
    (ours,) = (each["total"] / 1e6 for each in used if each["pid"] == int(native))
    assert 0.8 * float(seconds) <= ours <= float(seconds) + 0.001


def test_onnxruntime_genai_in_python_is_not_recorded_twice(record, monkeypatch):
    need_module("onnxruntime_genai")
    folder = decoders.onnx_decoder(Path("tiny").absolute())
    code = f"from support.generation_loops import serve; serve('genai', {str(folder)!r}, 1, 5, 6)"
    monkeypatch.setenv("PYTHONPATH", str(ROOT / "tests"))
    recorded = record(sys.executable, "-c", code)
    assert recorded.network["inferences"] == 6


def test_counters_follow_a_child_that_uses_no_engine(record, app, cnn):
    # The child ends only when the capture has its counters, and the program only after the child.
    waiting = (
        "import layerscope as ls, os, time\n"
        "while os.getpid() not in [each.pid for each in ls.load('app.lsc').summary().counters]:\n"
        "    time.sleep(0.1)\n"
        "print(os.getpid())"
    )
    Path("child.py").write_text(waiting)
    recorded = record(app, cnn, f"system=exec timeout 60 {sys.executable} -E child.py", runs=0)
    used = {each["pid"]: each["total"] for each in recorded.summary["counters"] if each["name"] == "CPU time"}
    assert used[int(recorded.out.split()[-1])] > 0


def test_the_capture_is_written_as_the_program_runs_and_survives_a_kill_of_both(app, cnn):
    command = command_line("record", "--", app, cnn, "runs=100000", "pause_us=5000")
    with subprocess.Popen(command, process_group=0, env=os.environ | {"TMPDIR": str(Path.cwd())}) as process:
        try:
            while not (seen := inferences_so_far()):
                assert process.poll() is None
                time.sleep(0.05)
        finally:
            os.killpg(process.pid, signal.SIGKILL)
    assert inferences_so_far() >= seen
    assert not ls.load("app.lsc").summary().complete


def inferences_so_far():
    with suppress(ls.LayerscopeError):
        return len(ls.load("app.lsc")._data.inferences)
    return 0
