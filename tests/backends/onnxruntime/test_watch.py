"""A program's own sessions, under `profile` and `record`."""

import gc
import json
import os
import sys
import threading
import weakref
from pathlib import Path

import numpy as np
import pytest

import layerscope as ls
from layerscope.api.readers import read_profile
from layerscope.backends.onnxruntime import per_run, profiling
from layerscope.formats.capture import read_capture

from support.command import cli_process
from support.engine_models import is_corrected
from support.needs import need_module
from support.onnx_graphs import node, save_model, small_cnn, value, weights
from support.programs import wait_until

ort = need_module("onnxruntime")

FEED = {"image": np.random.default_rng(0).random((1, 3, 48, 48), np.float32)}


@pytest.fixture
def expected():
    return ort.InferenceSession(small_cnn()).run(None, FEED)[0]


def only_network(path="app.lsc"):
    (network,) = ls.load(path).summary(warmup=0).networks
    return network


def unprofiled(network):
    """A run beside the reading of a profile is counted, but is no part of the latency."""
    disturbed = sum(each.count for each in network.left_out if each.reason == "disturbed")
    return disturbed + (network.latency.count if network.latency else 0)


def test_profiled_runs_then_plain_runs_with_identical_results(expected):
    methods = dict(vars(ort.InferenceSession))
    with ls.profile("app.lsc", layer_runs=3):
        session = ort.InferenceSession("model.onnx")
        results = [session.run(None, FEED)[0] for _ in range(8)]
        assert session.end_profiling() == ""
    assert all(result.tobytes() == expected.tobytes() for result in results)
    network = only_network()
    assert (network.inferences, network.profiled_inferences, unprofiled(network)) == (8, 3, 5)
    assert {layer.calls for layer in network.layers} == {3}
    assert network.layers[0].sources[0] == "/stem/conv"
    assert str(network.inputs[0]) == "image 1x3x48x48 float32"
    assert (network.layers[0].corrected_us is not None) == is_corrected(network.basis, network.notes)
    assert dict(vars(ort.InferenceSession)) == methods
    assert sorted(path.name for path in Path().iterdir()) == ["app.lsc", "model.onnx"]


def test_io_binding_and_the_programs_options(expected):
    options = ort.SessionOptions()
    options.intra_op_num_threads, options.profile_file_prefix = 1, "mine"
    with ls.profile("app.lsc"):
        session = ort.InferenceSession(Path("model.onnx").read_bytes(), sess_options=options)
        binding = session.io_binding()
        binding.bind_cpu_input("image", FEED["image"])
        binding.bind_output("scores")
        session.run_with_iobinding(binding)
        for seen in (options, session.get_session_options()):
            assert (seen.enable_profiling, seen.profile_file_prefix) == (False, "mine")
    assert binding.copy_outputs_to_cpu()[0].tobytes() == expected.tobytes()
    assert (only_network().profiled_inferences, only_network().threads) == (1, 1)


def test_the_programs_own_profile_is_left_whole(expected):
    options = ort.SessionOptions()
    options.enable_profiling = True
    with ls.profile("app.lsc", layer_runs=1):
        session = ort.InferenceSession("model.onnx", options)
        for _ in range(4):
            session.run(None, FEED)
        path = session.end_profiling()
        session.run(None, FEED)
        unfinished = ort.InferenceSession("model.onnx", options)
    unfinished.run(None, FEED)
    for profile, runs in ((path, 4), (unfinished.end_profiling(), 1)):
        assert sum(event["name"] == "model_run" for event in json.loads(Path(profile).read_text())) == runs
    network = ls.load("app.lsc").summary(warmup=0).networks[0]
    # The last run is the one that was asked for, since the program's profiler had ended by then.
    assert (network.profiled_inferences, network.layers[0].calls) == (5, 5)


def test_a_model_that_was_loaded_earlier_has_layers_too(expected):
    session = ort.InferenceSession("model.onnx")
    with ls.profile("app.lsc"):
        session.run(None, FEED)
    assert (only_network().name, only_network().layers[0].sources[0]) == ("model", "/stem/conv")


def test_a_dropped_session_is_freed_at_once_and_keeps_its_layers(expected):
    with ls.profile("app.lsc"):
        session = ort.InferenceSession("model.onnx")
        session.run(None, FEED)
        watched = weakref.ref(session)
        del session
        gc.collect()
        assert watched() is None
    assert only_network().layers[0].calls == 1


def test_errors_are_the_engines_own_and_failed_runs_are_not_counted(expected, capfd):
    with ls.profile("app.lsc"):
        with pytest.raises(Exception, match="NO_SUCHFILE"):
            ort.InferenceSession("absent.onnx")
        gc.collect()
        assert capfd.readouterr().err == ""
        session = ort.InferenceSession("model.onnx")
        with pytest.raises(Exception, match="INVALID_ARGUMENT"):
            session.run(None, {"image": np.zeros(3, np.float32)})
        session.run(None, FEED)
    assert (only_network().inferences, only_network().layers[0].calls) == (1, 1)


def test_the_weights_are_never_in_memory_twice(expected, monkeypatch):
    alive, others, load = weakref.WeakSet(), [], ort.InferenceSession.__init__

    def counted(session, model, *more, **named):
        if str(model).endswith("model.onnx"):
            others.append(len(alive))
            alive.add(session)
        load(session, model, *more, **named)

    monkeypatch.setattr(ort.InferenceSession, "__init__", counted)
    with ls.profile("app.lsc"):
        ort.InferenceSession("model.onnx").run(None, FEED)
    assert others == [0, 0]


def test_runs_beside_the_reading_of_a_profile_are_no_part_of_the_latency(expected, monkeypatch):
    reading, go_on, read = threading.Event(), threading.Event(), profiling.ProfileReader.read

    def read_slowly(*arguments):
        reading.set()
        go_on.wait(60)
        return read(*arguments)

    monkeypatch.setattr(profiling, "_CHUNK_BYTES", 500)
    monkeypatch.setattr("layerscope.engine.watched_model._MOST_ROWS_READ_AT_ONCE", -1)
    with ls.profile("app.lsc", layer_runs=1):
        session = ort.InferenceSession("model.onnx")
        monkeypatch.setattr(profiling.ProfileReader, "read", read_slowly)
        for run in range(6):
            assert run < 1 or reading.wait(60)
            session.run(None, FEED)
        go_on.set()
    network = only_network()
    assert (network.profiled_inferences, unprofiled(network), network.latency) == (1, 5, None)
    assert {layer.calls for layer in network.layers} == {1}


def test_sessions_that_take_turns_keep_their_own_runs(expected):
    with ls.profile("app.lsc", layer_runs=0):
        first, second = (ort.InferenceSession("model.onnx") for _ in range(2))
        for session in (first, first, second, second, second, first, second, first, second):
            session.run(None, FEED)
    assert [each.inferences for each in ls.load("app.lsc").summary().networks] == [4, 5]


def test_threads_share_a_session(expected):
    with ls.profile("app.lsc", layer_runs=20):
        session = ort.InferenceSession("model.onnx")
        threads = [
            threading.Thread(target=lambda: [session.run(None, FEED) for _ in range(15)]) for _ in range(3)
        ]
        for thread in threads:
            thread.start()
        for thread in threads:
            thread.join()
    network = only_network()
    assert network.inferences == 45 == network.profiled_inferences + unprofiled(network)
    assert {layer.calls for layer in network.layers} == {network.profiled_inferences}


def test_asynchronous_runs_are_timed(expected):
    options, results, done = ort.SessionOptions(), [], threading.Event()
    options.intra_op_num_threads = 2
    with ls.profile("app.lsc"):
        session = ort.InferenceSession("model.onnx", options)
        session.run_async(["scores"], FEED, lambda outputs, *_: (results.extend(outputs), done.set()), None)
        assert done.wait(60)
    assert results[0].tobytes() == expected.tobytes()
    assert only_network().latency.count == 1


def test_layers_are_sampled_again_after_each_period(expected):
    with ls.profile("app.lsc", layer_runs=2, layer_period=0.05):
        session, results = ort.InferenceSession("model.onnx"), []

        def run_and_see_more_layers():
            results.append(session.run(None, FEED)[0].tobytes())
            so_far = ls.load("app.lsc").summary(warmup=0).networks
            return any((each.profiled_inferences or 0) > 2 for each in so_far)

        wait_until(run_and_see_more_layers)
    network = only_network()
    assert results == [expected.tobytes()] * network.inferences
    assert network.profiled_inferences > 2
    assert {layer.calls for layer in network.layers} == {network.profiled_inferences}


def test_a_forked_child_and_its_parent_each_keep_their_own_layers(expected):
    Path("app.py").write_text(
        "import os, sys, numpy as np, onnxruntime as ort\n"
        "options = ort.SessionOptions(); options.intra_op_num_threads = 1\n"
        "session = ort.InferenceSession('model.onnx', options)\n"
        "feed = {'image': np.ones((1, 3, 48, 48), 'f')}\n"
        "run = lambda times: [session.run(None, feed) for _ in range(times)]\n"
        "run(2)\n"
        "if os.fork() == 0:\n"
        "    run(5); sys.exit()\n"
        "os.wait(); run(1); print('done')\n"
    )
    result = cli_process("record", "-o", "app.lsc", "--layer-runs", 9, "--", sys.executable, "app.py")
    assert (result.returncode, result.stdout) == (0, "done\n")
    summary = ls.load("app.lsc").summary(warmup=0)
    assert summary.complete
    assert sorted((each.inferences, each.layers[0].calls) for each in summary.networks) == [(3, 3), (5, 5)]
    pids = {each.pid for each in summary.networks}
    assert len(pids) == 2
    assert all(f"process {pid}," in str(summary) for pid in pids)


def test_each_shape_has_its_own_latency_work_and_layers():
    model = save_model(
        [node("Conv", "x w", "y")], [value("x", [1, 3, "H", "W"])], ["y"], {"w": weights(8, 3, 1, 1)}
    )
    with ls.profile("app.lsc"):
        session = ort.InferenceSession(model)
        for size in [16] * 300 + [96] * 300:
            session.run(None, {"x": np.zeros((1, 3, size, size), "f")})
    groups = only_network().shape_groups
    assert [(each.inferences, each.macs) for each in groups] == [(300, 24 * 16**2), (300, 24 * 96**2)]
    assert all(each.profiled_inferences >= 2 and each.latency for each in groups)


def test_config_entries_keep_the_models_names(expected):
    with ls.profile("app.lsc"):
        options = ort.SessionOptions()
        options.add_session_config_entry("session.disable_prepacking", "1")
        options.add_session_config_entry("optimization.disable_specified_optimizers", "ConvBNFusion")
        ort.InferenceSession("model.onnx", options).run(None, FEED)
    layers = only_network().layers
    assert all((layer.sources or layer.serves) and not layer.inferred for layer in layers)
    assert {name for layer in layers for name in layer.sources} >= {"/stem/conv", "/stem/norm", "/head/bias"}


@pytest.mark.parametrize("threads", [1, 3])
def test_the_thread_count_is_the_one_that_the_engine_uses(expected, monkeypatch, threads):
    monkeypatch.setenv("ORT_INTRA_OP_NUM_THREADS", str(threads))
    with ls.profile("app.lsc"):
        ort.InferenceSession("model.onnx").run(None, FEED)
    assert only_network().threads == threads


def test_an_engine_without_per_run_profiling_is_replayed_afterwards(expected, monkeypatch):
    monkeypatch.setattr(per_run, "_FIRST_RELEASE", (99, 0))
    with ls.profile("app.lsc"):
        session = ort.InferenceSession("model.onnx")
        results = [session.run(None, FEED)[0].tobytes() for _ in range(4)]
    network = only_network()
    assert (results, network.latency.count) == ([expected.tobytes()] * 4, 4)
    assert network.layers[0].sources[0] == "/stem/conv"
    assert network.macs == 48 * 48 * 16 * (27 + 400) + 160
    assert "layerscope's own runs" in " ".join(network.notes)


def test_a_replay_spends_no_time_on_memory_or_the_machines_limits(expected, monkeypatch):
    monkeypatch.setattr(per_run, "_FIRST_RELEASE", (99, 0))
    monkeypatch.delenv("LAYERSCOPE_SKIP")
    replayed = []
    monkeypatch.setattr(
        "layerscope.attach.replay.read_capture",
        lambda *file: replayed.append(read_capture(*file)) or replayed[-1],
    )
    with ls.profile("app.lsc"):
        ort.InferenceSession("model.onnx").run(None, FEED)
    (network,) = replayed[0].networks
    assert network.layers
    assert (network.limits, network.resident.peak_bytes) == (None, None)


def test_layers_are_profiled_again_after_the_temporary_files_are_cleaned():
    with ls.profile("app.lsc", layer_runs=6):
        session = ort.InferenceSession(small_cnn())
        session.run(None, FEED)
        (folder,) = Path(os.environ["LAYERSCOPE_PROFILE"]).glob("layerscope-*")
        folder.rmdir()
        for _ in range(5):
            session.run(None, FEED)
    assert len(set(read_profile(Path("app.lsc")).executions["inference"])) == 5
