"""What is particular to OpenVINO: lifetime means, precision, fused names, telemetry and async calls."""

import os
import subprocess
import sys
import time
from pathlib import Path

import numpy as np
import pytest

import layerscope as ls
from layerscope.backends.openvino.engine import shared_core
from layerscope.runtime.runtime import Runtime

from support.command import refusal
from support.engine_models import (
    PLANTED_MACS,
    in_float32,
    network_of,
    planted_input,
    planted_model,
    planted_onnx,
)
from support.needs import need_module

openvino = need_module("openvino")
onnx = need_module("onnx")
ops = openvino.opset13

COUNTERS = {"PERF_COUNT": True}

pytestmark = pytest.mark.usefixtures("uncalibrated")


def measure(model, options=(), **how):
    options = in_float32("openvino") | dict(options)
    return network_of(ls.run(model, engine="openvino", runs=3, warmup=1, threads=1, options=options, **how))


def onnx_file(nodes, shape, **constants):
    make = onnx.helper
    graph = make.make_graph(
        nodes,
        "test",
        [make.make_tensor_value_info("x", onnx.TensorProto.FLOAT, shape)],
        [make.make_tensor_value_info(nodes[-1].output[0], onnx.TensorProto.FLOAT, None)],
        [onnx.numpy_helper.from_array(values, name) for name, values in constants.items()],
    )
    onnx.save(make.make_model(graph, opset_imports=[make.make_opsetid("", 17)], ir_version=8), "model.onnx")
    return "model.onnx"


def random(*shape):
    return np.random.default_rng(0).random(shape, np.float32) + 0.5


@pytest.fixture
def planted(tmp_path):
    return planted_model("openvino", tmp_path)


def test_fused_and_removed_nodes_go_by_their_onnx_names():
    node = onnx.helper.make_node
    nodes = [
        node("Conv", ["x", "w"], ["a"], name="conv,1"),
        node("BatchNormalization", ["a", "s", "s", "s", "s"], ["b"], name="norm,1"),
        node("Relu", ["b"], ["unnamed"]),
        node("Dropout", ["unnamed"], ["c"], name="dropout"),
        node("GlobalAveragePool", ["c"], ["y"], name="pool"),
    ]
    network = measure(onnx_file(nodes, [1, 8, 10, 10], w=random(16, 8, 3, 3), s=random(16)))
    named = [list(layer["sources"]) for layer in network["layers"] if layer["sources"]]
    assert named == [["conv,1", "norm,1", "unnamed"], ["pool"]]
    assert list(network["removed"]) == ["dropout"]
    assert network["macs"] == 8 * 8 * 16 * 8 * 9
    assert all(layer["serves"] for layer in network["layers"] if not layer["sources"])


@pytest.mark.parametrize(
    ("op", "attributes", "shape", "weights", "macs"),
    [
        ("Conv", {"group": 4}, [2, 8, 6, 6], [(12, 2, 3, 3)], 2 * 12 * 4 * 4 * 2 * 9),
        ("ConvTranspose", {"strides": [2, 2]}, [1, 8, 5, 5], [(8, 3, 2, 2)], 8 * 25 * 3 * 4),
        ("Gemm", {"transA": 1}, [7, 5], [(7, 3)], 5 * 7 * 3),
        ("MatMul", {}, [2, 6, 5, 7], [(2, 6, 7, 3)], 2 * 6 * 5 * 7 * 3),
        ("MatMul", {}, [5, 7], [(7,)], 5 * 7),
        ("LSTM", {"hidden_size": 4}, [5, 2, 3], [(1, 16, 3), (1, 16, 4)], 5 * 2 * 16 * (3 + 4)),
        ("GRU", {"hidden_size": 4}, [5, 2, 3], [(1, 12, 3), (1, 12, 4)], 5 * 2 * 12 * (3 + 4)),
    ],
)
def test_macs(op, attributes, shape, weights, macs):
    constants = {f"w{at}": random(*each) for at, each in enumerate(weights)}
    nodes = [onnx.helper.make_node(op, ["x", *constants], ["y"], name="product", **attributes)]
    network = measure(onnx_file(nodes, shape, **constants))
    assert [(list(each["sources"]), each["macs"]) for each in network["layers"] if each["macs"]] == [
        (["product"], macs)
    ]


def test_onnx_dimension_names_can_be_set(tmp_path):
    network = measure(planted_onnx(tmp_path, rows="rows"), dims={"rows": 128})
    assert network["macs"] == 2 * sum(PLANTED_MACS.values())


def test_warm_up_is_taken_out_of_the_lifetime_means(tmp_path):
    with Runtime() as runtime:
        model = runtime.load(planted_onnx(tmp_path, rows="rows"), engine="openvino", threads=1).executable
        large, small = (model.bind({"x": random(rows, 16)}) for rows in (4000, 1))
        for _ in range(3):
            model.rehearse_profiled(large)
        for _ in range(5):
            model.run_profiled(small)
            model.rehearse_profiled(large)
        averages = model.collect(force=True)
    assert averages.inferences == 5
    # With even one large run left in, the layers would take far longer than the runs that hold them.
    assert 0 < sum(layer.mean_ns for layer in averages.layers) < averages.inference_ns + 10_000


def test_there_is_no_layer_timeline(planted):
    recording = ls.run(planted, runs=3, warmup=1)._data
    assert len(recording.inferences) == 7
    assert not len(recording.executions)


def test_layers_have_their_kernel_and_precision(planted):
    (network,) = ls.run(planted, runs=1, warmup=1, options={"precision": "F32"})._data.networks
    heavy = next(layer for layer in network.layers if "heavy" in layer.sources)
    assert network.settings == {"device": "CPU", "precision": "f32"}
    assert heavy.parameters["precision"] == "f32"
    assert heavy.parameters["kernel"].endswith("_f32")
    assert any(note.startswith("Kernels") and heavy.parameters["kernel"] in note for note in network.notes)


@pytest.mark.parametrize("asked", [None, "bf16", "f16"])
def test_the_precision_shown_is_the_one_that_ran_and_any_surprise_is_told(planted, asked):
    options = {"precision": asked} if asked else {}
    (network,) = ls.run(planted, runs=1, warmup=1, options=options)._data.networks
    ran = next(layer for layer in network.layers if "heavy" in layer.sources).parameters["precision"]
    assert network.settings["precision"] == ran
    assert any(f" {ran}" in note for note in network.notes) == (ran != (asked or "f32"))


def test_bytes_follow_the_precision_that_ran(planted):
    network = measure(planted, options={"precision": "bf16"})
    (heavy,) = (layer for layer in network["layers"] if "heavy" in layer["sources"])
    # A processor that cannot run bf16 falls back to f32.
    element_bytes = {"bf16": 2, "f32": 4}[network["settings"]["precision"]]
    assert heavy["bytes"] == element_bytes * (64 * 512 + 512 * 768 + 64 * 768)


def test_the_devices_own_properties_are_passed_on_and_shown(planted):
    assert measure(planted, options={"num_streams": "1"})["settings"]["NUM_STREAMS"] == "1"


@pytest.mark.parametrize(
    ("option", "hint"),
    [
        ("device=TPU", "CPU"),
        ("precision=f8", "bf16"),
        ("PERFORMANCE_HINT=fast", "PERFORMANCE_HINT"),
    ],
)
def test_a_bad_option_is_never_a_silent_default(planted, option, hint):
    assert hint in refusal("run", planted, "--option", option)


def need_several_streams(model, config):
    if int(shared_core().compile_model(model, "CPU", config).get_property("NUM_STREAMS")) < 2:
        pytest.skip("OpenVINO makes only one stream on so few cores")


def test_several_streams_are_refused(planted):
    need_several_streams(planted, {"NUM_STREAMS": "2"})
    assert "streams" in refusal("run", planted, "--option", "NUM_STREAMS=2")


def test_missing_and_unfetched_weights_are_named(planted):
    planted.with_suffix(".bin").write_text("version https://git-lfs.github.com/spec/v1\n")
    assert "git lfs pull" in refusal("run", planted.name)
    planted.with_suffix(".bin").unlink()
    assert "planted.bin" in refusal("run", planted.name)


@pytest.mark.parametrize(
    ("suffix", "hint"), [(".bin", "planted.bin is cut short"), (".xml", "whole OpenVINO IR")]
)
def test_the_file_that_is_cut_short_is_named(planted, suffix, hint):
    path = planted.with_suffix(suffix)
    path.write_bytes(path.read_bytes()[:500])
    assert hint in " ".join(refusal("run", planted.name).split())


def test_dimensions_that_are_all_called_a_question_mark_are_not_tied_together():
    model = onnx_file([onnx.helper.make_node("Relu", ["x"], ["y"])], ["?", "?"])
    with pytest.raises(ls.LayerscopeError, match="no dynamic dimension"):
        measure(model, dims={"?": 4})


def test_a_model_object_runs_and_is_left_as_it_was():
    x = ops.parameter([-1, 8], np.float32, name="x")
    model = openvino.Model([ops.matmul(x, random(8, 4), False, False, name="product")], [x], "mine")
    network = network_of(ls.run(model, runs=2, warmup=1, shapes={"x": (5, 8)}))
    assert (network["name"], network["macs"]) == ("mine", 5 * 8 * 4)
    assert model.is_dynamic()


def test_telemetry_is_off_without_the_user_asking(planted, tmp_path):
    # Any network use ends the child at once, so nothing can leave this machine even if the test fails.
    code = f"""
import os, sys
sys.addaudithook(lambda event, _: event.startswith(("urllib.", "socket.get", "socket.conn")) and os._exit(9))
import layerscope as ls
ls.run({str(planted)!r}, runs=1, warmup=1)
import openvino_telemetry
print(openvino_telemetry.Telemetry().consent)
"""
    (home := tmp_path / "home").mkdir()
    switches = ("OPENVINO_TELEMETRY_OPTOUT", "CI")
    environment = {key: value for key, value in os.environ.items() if key not in switches} | {
        "HOME": str(home)
    }
    result = subprocess.run([sys.executable, "-c", code], env=environment, capture_output=True, text=True)
    assert (result.returncode, result.stdout) == (0, "False\n"), result.stderr
    assert not list(home.iterdir())


def test_a_signal_is_safe_after_models_are_unloaded_in_load_order(tmp_path):
    code = (
        "import gc, signal, sys, layerscope as ls\n"
        "with ls.Runtime() as runtime:\n"
        "    networks = [runtime.load(sys.argv[1], engine='openvino') for _ in range(2)]\n"
        "    while networks:\n"
        "        networks.pop(0).unload()\n"
        "        gc.collect()\n"
        "del runtime\n"
        "gc.collect()\n"
        "signal.signal(signal.SIGUSR1, lambda *_: print('handled'))\n"
        "signal.raise_signal(signal.SIGUSR1)\n"
    )
    result = subprocess.run(
        [sys.executable, "-c", code, planted_onnx(tmp_path)], capture_output=True, text=True
    )
    assert (result.returncode, result.stdout) == (0, "handled\n"), result.stderr


def recorded(program, **limits):
    with ls.profile("app.lsc", **limits):
        program(shared_core())
    summary = ls.load("app.lsc").summary().to_dict()
    assert not summary["notes"]
    return network_of(ls.load("app.lsc"))


def test_every_way_of_calling_one_compiled_model_is_one_network(tmp_path):
    def program(core):
        compiled = openvino.compile_model(core.read_model(planted_onnx(tmp_path)), "CPU", COUNTERS)
        request = compiled.create_infer_request()
        for run in (compiled, compiled.infer_new_request, request.infer, request.get_compiled_model()):
            run(planted_input())
            run(planted_input())

    network = recorded(program, layer_runs=8)
    assert (network["name"], network["inferences"], network["profiled_inferences"]) == ("planted", 8, 6)
    assert network["macs"] == sum(PLANTED_MACS.values())
    assert "precision" in network["settings"]


def test_a_tflite_file_compiled_by_path_keeps_its_names(tmp_path):
    def program(core):
        compiled = core.compile_model(planted_model("litert", tmp_path), "CPU")
        for _ in range(4):
            compiled(planted_input())

    layers = recorded(program)["layers"]
    assert [(each["sources"][0], each["macs"]) for each in layers if each["macs"]] == list(
        PLANTED_MACS.items()
    )


def test_a_model_from_a_file_has_its_latency_and_layers_for_each_shape(tmp_path):
    def program(core):
        compiled = core.compile_model(core.read_model(planted_onnx(tmp_path, rows="rows")), "CPU")
        assert compiled.get_property("PERF_COUNT") in (False, "NO")
        for rows in [8] * 20 + [64] * 20:
            compiled(random(rows, 16))

    network = recorded(program)
    macs = sum(PLANTED_MACS.values())
    assert sorted(group["macs"] for group in network["shape_groups"]) == [macs / 8, macs]
    assert all(group["latency"]["median_us"] > 0 for group in network["shape_groups"])


def add_preprocessing(model):
    steps = openvino.preprocess.PrePostProcessor(model)
    steps.input().preprocess().scale(2.0)
    steps.build()


@pytest.mark.parametrize("change", [lambda model: model.reshape([64, 16]), add_preprocessing])
def test_a_model_that_the_program_has_changed_is_not_replayed_from_its_file(tmp_path, change):
    def program(core):
        change(model := core.read_model(planted_onnx(tmp_path, rows="rows")))
        compiled = core.compile_model(model, "CPU")
        for _ in range(4):
            compiled(planted_input())

    network = recorded(program)
    assert network["macs"] == sum(PLANTED_MACS.values())
    assert any("every run is profiled" in note for note in network["notes"])


def test_work_is_unknown_when_shapes_vary_under_the_programs_counters(tmp_path):
    def program(core):
        compiled = core.compile_model(planted_onnx(tmp_path, rows="rows"), "CPU", COUNTERS)
        for rows in range(1, 7):
            compiled(random(rows, 16))

    network = recorded(program)
    assert network["layers"]
    assert network["macs"] is None


def test_runs_after_the_profiled_ones_are_only_timed(tmp_path):
    def program(core):
        compiled = core.compile_model(planted_onnx(tmp_path, rows="rows"), "CPU", COUNTERS)
        for _ in range(5):
            compiled(planted_input())
        request = compiled.create_infer_request()
        request.infer(planted_input())
        request.start_async(planted_input())
        request.wait()

    network = recorded(program, layer_runs=3)
    assert (network["inferences"], network["profiled_inferences"]) == (7, 3)
    assert network["macs"] == sum(PLANTED_MACS.values())
    assert not any(note.startswith("No layer times") for note in network["notes"])


@pytest.mark.parametrize(
    "config",
    [
        {"PERF_COUNT": False, "NUM_STREAMS": "2"},
        {"PERFORMANCE_HINT": "THROUGHPUT"},
        {openvino.properties.hint.performance_mode: openvino.properties.hint.PerformanceMode.THROUGHPUT},
        {"NUM_STREAMS": "2"},
    ],
)
def test_a_program_whose_layers_cannot_be_read_keeps_its_plain_latency(planted, config):
    need_several_streams(planted, config)

    def program(core):
        given = dict(config)
        core.compile_model(planted, "CPU", given)(planted_input())
        assert given == config

    network = recorded(program)
    assert network["latency"]["count"] == 1
    assert any(note.startswith("No layer times") for note in network["notes"])


def test_an_asynchronous_run_ends_when_it_is_done_and_not_when_it_is_waited_for(planted):
    waited_us = []

    def program(core):
        request = core.compile_model(planted, "CPU").create_infer_request()
        began, done = time.monotonic(), []
        request.set_callback(lambda _: done.append(time.monotonic()), None)
        request.start_async(planted_input())
        while not done:
            time.sleep(0.01)
        time.sleep(0.05)
        request.wait()
        request.wait()
        waited_us.append((done[0] - began) * 1e6)

    network = recorded(program, layer_runs=0)
    assert network["inferences"] == 1
    assert 0 < network["first_run_us"] <= waited_us[0]


def test_each_job_of_a_queue_is_an_inference(planted):
    done = []

    def program(core):
        queue = openvino.AsyncInferQueue(core.compile_model(planted, "CPU"), 3)
        queue.set_callback(lambda request, job: done.append(job))
        for job in range(10):
            queue.start_async(planted_input(), job)
        queue.wait_all()

    network = recorded(program)
    assert (network["inferences"], sorted(done)) == (10, list(range(10)))
    assert not network["layers"]


def test_a_programs_own_errors_reach_it_unchanged():
    Path("bad.tflite").write_text("Not a model.")
    with pytest.raises(RuntimeError) as alone:
        shared_core().compile_model("bad.tflite", "CPU")
    with ls.profile("app.lsc"), pytest.raises(RuntimeError) as watched:
        shared_core().compile_model("bad.tflite", "CPU")
    assert str(watched.value) == str(alone.value)
