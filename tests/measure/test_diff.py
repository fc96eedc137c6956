"""Comparing real models in real processes. Load can widen any interval, so no verdict is asserted."""

import json
import os
import signal
import subprocess
import sys
import threading
import time
from contextlib import ExitStack, closing
from functools import partial
from pathlib import Path

import numpy as np
import psutil
import pytest

import layerscope as ls
from layerscope.analysis.diff.rounds import Turn, evidence_of_shapes
from layerscope.measure.contender import Contender
from layerscope.measure.core_waits import CoreWaits
from layerscope.measure.fork_server import ForkServer
from layerscope.measure.run import ModelSetup
from layerscope.measure.workers import ProcessWorker
from layerscope.service.service import ProfilingService

from support.command import cli_json, command_line, refusal
from support.models import onnx_model
from support.needs import need_module
from support.staged import branches_model, layer, staged

need_module("onnxruntime")


@pytest.fixture(autouse=True)
def _models_and_no_process_left(_in_an_empty_folder):
    before = set(psutil.Process().children())
    branches_model("small.onnx", [32, 32, 32], rows=32)
    branches_model("large.onnx", [32, 2048, 32], rows=32)
    yield
    assert set(psutil.Process().children()) <= before


def test_a_script_with_no_main_guard_finds_the_slower_layer():
    Path("script.py").write_text(
        "import layerscope as ls\n"
        "open('started', 'x').close()\n"
        "print(ls.diff('small.onnx', 'large.onnx', threads=1, seconds=0.1, fail_above='5%').render('json'))\n"
    )
    diff = json.loads(subprocess.run([sys.executable, "script.py"], capture_output=True, check=True).stdout)
    assert (diff["basis"], diff["layers"][0]["name"]) == ("latency", "dense_1")
    assert diff["interval"][0] < diff["ratio"] < diff["interval"][1]
    assert diff["ratio"] > 2
    assert diff["rounds"] == len(diff["a"]["samples_us"]) == 3
    assert diff["gate"]["outcome"] != "passed"
    assert diff["b"]["time_us"] / diff["a"]["time_us"] == pytest.approx(diff["ratio"])


def test_one_model_with_a_pair_of_settings():
    diff = cli_json(
        "diff", "small.onnx", "--threads", "1, 2", "--option", "b:optimization=basic", "--seconds", 0.1
    )
    assert (diff["a"]["threads"], diff["b"]["threads"]) == (1, 2)
    assert diff["b"]["label"] == "small.onnx, 2 threads, optimization=basic"
    assert diff["a"]["aligned_share"] == pytest.approx(1)
    assert all("waited for a core" in each for each in diff["warnings"])  # It may have, on a busy machine.


def test_each_size_of_a_dimension_is_compared_and_gated():
    for name, width in (("narrow", 8), ("wide", 2048)):
        branches_model(f"{name}.onnx", [8, width], rows="rows")
    how = "--dim", "rows=2,64", "--threads", 1, "--seconds", 0.2, "--fail-above", "1000000%"
    diff = cli_json("diff", "narrow.onnx", "wide.onnx", *how)
    small, large = diff["shape_groups"]
    assert (small["label"], large["label"]) == ("2x256", "64x256")
    assert small["layers"][0]["name"] == large["layers"][0]["name"] == "dense_1"
    assert small["gate"]["threshold"] == large["gate"]["threshold"] == 10000
    assert diff["b"]["time_us"] == pytest.approx((small["b_us"] + large["b_us"]) / 2)


def test_timing_a_model_starts_no_profiling_service(monkeypatch):
    monkeypatch.delattr(ProfilingService, "__init__")
    with closing(Contender()) as contender:
        contender.load(ModelSetup(model="small.onnx", threads=1))
        threads = set(threading.enumerate())
        contender.warm_up(0, 2)
        contender.run_plain(4, True)
        assert set(threading.enumerate()) <= threads
        assert [len(burst) for burst in contender.finish().bursts] == [4]


def test_engines_that_choose_different_threads_are_warned_of():
    need_module("openvino")
    if len(os.sched_getaffinity(0)) < 2:
        pytest.skip("OpenVINO uses no more threads than there are cores")
    options = tuple({"INFERENCE_NUM_THREADS": count, "ENABLE_HYPER_THREADING": "YES"} for count in "12")
    diff = ls.diff("small.onnx", engine="openvino", options=options, seconds=0.1)
    assert (diff.a.threads, diff.b.threads) == (1, 2)
    assert sum("different threads: 1 in A, 2 in B" in each for each in diff.warnings) == 1


def test_a_note_says_which_side_it_is_about():
    def turn(*notes):
        network = staged([layer("conv")], [1], notes=notes).summary().networks[0]
        return Turn(network, None, [np.ones(3)])

    assert evidence_of_shapes([[(turn("Both."), turn("Both.", "One."))] * 3], 1).notes == ["Both.", "B: One."]


def test_a_model_against_a_saved_baseline():
    staged([layer(f"dense_{i}", "MatMul") for i in range(3)], [1, 1, 1]).save("base.lsc")
    diff = cli_json("diff", "base.lsc", "large.onnx", "--threads", 1, "--seconds", 0.1)
    assert (diff["a"]["time_us"], diff["rounds"], diff["layers"][0]["name"]) == (3, None, "dense_1")
    assert diff["ratio"] > 2
    assert "drift" in diff["notes"][0]


def test_a_model_that_cannot_load_is_bad_input():
    Path("broken.onnx").write_text("version https://git-lfs.github.com/spec/v1")
    assert "broken.onnx is a Git LFS pointer" in refusal("diff", "small.onnx", "broken.onnx")


@pytest.mark.parametrize(
    ("victim", "message"), [("worker", "was ended by a signal"), ("fork server", "was lost")]
)
def test_a_process_that_dies_is_reported(victim, message):
    before = set(psutil.Process().children())
    with closing(ForkServer([])) as fork_server:
        (process,) = set(psutil.Process().children()) - before
        if victim == "fork server":
            process.kill()
        with closing(ProcessWorker(fork_server, "small.onnx", set())) as worker:
            if victim == "worker":
                process.children()[0].kill()
            worker.ask("load", ModelSetup(model="small.onnx"))
            with pytest.raises(ls.LayerscopeError, match=f"ran small.onnx {message}"):
                worker.answer()


def wait_for(condition):
    deadline = time.monotonic() + 60
    while not (result := condition()):
        assert time.monotonic() < deadline
        time.sleep(0.05)
    return result


def status_of(process):
    try:
        return process.status()
    except psutil.NoSuchProcess:
        return psutil.STATUS_ZOMBIE


@pytest.mark.parametrize("ending", [signal.SIGKILL, signal.SIGINT])
def test_no_process_or_file_outlives_the_command(ending, tmp_path):
    line = command_line("diff", "small.onnx", "small.onnx", "--seconds", 600, "--fail-above", "0%")
    environment = os.environ | {"TMPDIR": str(tmp_path)}
    with subprocess.Popen(line, stderr=subprocess.PIPE, env=environment) as command:
        children = partial(psutil.Process(command.pid).children, recursive=True)
        processes = wait_for(lambda: psutil.STATUS_STOPPED in map(status_of, children()) and children())
        assert list(tmp_path.glob("layerscope-*"))
        command.send_signal(ending)
        assert b"Traceback" not in command.stderr.read()
    wait_for(lambda: set(map(status_of, processes)) == {psutil.STATUS_ZOMBIE})
    assert not list(tmp_path.glob("layerscope-*"))


def test_a_torch_module_that_cannot_be_pickled_runs_here():
    torch = need_module("torch")

    class Local(torch.nn.Sequential):
        pass

    a, b = (Local(torch.nn.Linear(256, width), torch.nn.ReLU()).eval() for width in (8, 512))
    diff = ls.diff(a, b, inputs=torch.ones(16, 256), threads=1, seconds=0.1, warmup=2)
    assert diff.rounds == 3
    assert "0" in [each.name for each in diff.layers if each.status == "matched"]
    assert "all rounds ran in this one" in diff.warnings[-1]


def aligned(a, b):
    diff = ls.diff(a, b)
    assert min(diff.a.aligned_share, diff.b.aligned_share) >= 0.9
    return diff


def test_minilm_aligns_with_its_int8_twin():
    diff = aligned(
        *(ls.run(onnx_model(name), runs=1, warmup=1, threads=1) for name in ("minilm", "minilm_int8"))
    )
    products = [each for each in diff.layers if each.name.endswith("dense/MatMul")]
    assert len(products) == 18
    assert all(each.status == "matched" and not each.inferred for each in products)


def test_resnet_aligns_across_engines():
    need_module("openvino")
    model = onnx_model("resnet50")
    diff = aligned(*(ls.run(model, engine=name, runs=1, warmup=1) for name in ("onnxruntime", "openvino")))
    assert sum(each.op == "Conv" for each in diff.layers) >= 49


def test_waiting_for_a_core_is_measured_and_warned_of():
    cores, waits = os.sched_getaffinity(0), CoreWaits()
    os.sched_setaffinity(0, [min(cores)])
    try:
        with subprocess.Popen(["sh", "-c", "while :; do :; done"]) as rival, ExitStack() as stack:
            stack.callback(rival.kill)
            with waits.watching():
                until = time.thread_time() + 0.1
                while time.thread_time() < until:
                    pass
    finally:
        os.sched_setaffinity(0, cores)
    network = staged([layer("a")], [[100]] * 5).summary().networks[0]
    calm, crowded = (Turn(network, None, [np.ones(3)], waited=each) for each in (0, waits.share))
    assert evidence_of_shapes([[(calm, calm)] * 3], 1).warnings == []
    assert "A waited for a core for 0%" in evidence_of_shapes([[(calm, crowded)] * 3], 1).warnings[0]
