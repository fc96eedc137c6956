"""What every engine backend must do, on one small network that each has in its own format."""

import itertools
import json
import os
import subprocess
import sys
import uuid
from collections.abc import Mapping

import numpy as np
import pytest

import layerscope as ls
from layerscope.runtime.inputs import InputRequest
from layerscope.runtime.runtime import Runtime

from support.command import cli_json, cli_process, command_line, refusal
from support.engine_models import (
    ENGINES,
    PLANTED_MACS,
    PLANTED_NODES,
    attributed_share,
    in_float32,
    is_corrected,
    network_of,
    plain_runner,
    planted_input,
    planted_model,
    planted_output,
)
from support.executorch_models import etrecord_of
from support.needs import ROOT

RUNS = 24
SUFFIXES = {
    "onnxruntime": ".onnx",
    "litert": ".tflite",
    "torch": ".pt2",
    "openvino": ".xml",
    "executorch": ".pte",
}
WITH_SINGLE_RUNS = ("onnxruntime", "litert", "torch", "executorch")
REPLAYED = ("litert", "openvino", "executorch")
UNCALIBRATED = NAMED_BY_A_SECOND_FILE = ("executorch",)

PROGRAM = """
import sys
from support.engine_models import plain_runner, planted_input
run = plain_runner(*sys.argv[1:3])
print(sum(float(run(planted_input()).sum()) for _ in range(12)))
"""


@pytest.fixture(scope="module", params=ENGINES)
def engine(request):
    return request.param


@pytest.fixture(scope="module")
def model(engine, tmp_path_factory):
    return planted_model(engine, tmp_path_factory.mktemp(engine))


def options_for(engine, model):
    return {"etrecord": str(etrecord_of(model))} if engine in NAMED_BY_A_SECOND_FILE else in_float32(engine)


def measure(engine, model, **how):
    return ls.run(model, runs=RUNS, warmup=3, threads=1, options=options_for(engine, model), **how)


@pytest.fixture(scope="module")
def saved(engine, model, tmp_path_factory):
    path = tmp_path_factory.mktemp("capture") / "planted.lsc"
    measure(engine, model, output=path)
    return path


@pytest.fixture(scope="module")
def network(saved):
    return network_of(ls.load(saved))


def only_array(outputs):
    while isinstance(outputs, Mapping | list | tuple):
        (outputs,) = outputs.values() if isinstance(outputs, Mapping) else outputs
    return np.asarray(outputs).copy()


def with_our_tests():
    return {**os.environ, "PYTHONPATH": str(ROOT / "tests")}


def stored_times(path):
    """Each layer's mean time and the mean profiled run, in ns, worked out from the rows in the file."""
    data = ls.load(path)._data
    if data.averages:
        (averages,) = data.averages[0].values()
        return [layer.mean_ns for layer in averages.layers], averages.inference_ns
    calls = data.executions
    runs = data.inferences[np.isin(data.inferences["number"], calls["inference"])]
    assert runs["profiled"].all()
    return np.bincount(calls["layer"], calls["self_time"]) / len(runs), runs["duration"].mean()


def assert_layer_times_are_the_stored_ones(path):
    layer_ns, run_ns = stored_times(path)
    (network,) = ls.load(path).summary(warmup=0).networks
    assert [layer.mean_us * 1000 for layer in network.layers] == pytest.approx(list(layer_ns))
    assert (network.profiled_us * 1000, network.overlap_us) == (pytest.approx(run_ns), 0)
    assert network.unattributed_us * 1000 == pytest.approx(run_ns - sum(layer_ns))
    # On one thread the layers fit inside their run. An engine may round each up by a microsecond.
    assert 0 < sum(layer_ns) <= run_ns + 1000 * len(layer_ns)


def test_the_engine_is_chosen_from_the_file(engine, network):
    assert network["engine"] == engine
    assert network["engine_version"][0].isdigit()
    assert network["threads"] == 1


def test_plain_and_profiled_runs_are_counted_apart_from_warm_up(network):
    assert (network["latency"]["count"], network["profiled_inferences"]) == (RUNS, RUNS)
    assert (network["warmup"], network["inferences"]) == (3, 2 * RUNS + 3)
    assert network["load_us"] > 0
    assert network["first_run_us"] > 0


def test_layer_times_are_the_stored_ones_and_fit_inside_their_run(saved):
    assert_layer_times_are_the_stored_ones(saved)


def test_shares_come_from_the_corrected_times_where_there_are_any(engine, network):
    if engine in UNCALIBRATED or not is_corrected(network["basis"], network["notes"]):
        means = np.array([layer["mean_us"] for layer in network["layers"]])
        assert network["basis"] == "measured"
        assert [layer["share"] for layer in network["layers"]] == pytest.approx(means / means.sum())
        return
    rows = [(layer["corrected_us"], layer["mean_us"], layer["share"]) for layer in network["layers"]]
    corrected, measured, shares = np.transpose(rows)
    assert shares == pytest.approx(corrected / corrected.sum())
    assert shares.min() >= 0
    assert shares != pytest.approx(measured / measured.sum())


def test_the_planted_layer_ranks_first(engine, model, network):
    # A mean on a busy machine can be upset by one long pause, but not three times running.
    again = (network_of(measure(engine, model)) for _ in range(2))
    tries = itertools.chain([network], again)
    assert any(
        max(each["layers"], key=lambda layer: layer["share"])["sources"][0] == "heavy" for each in tries
    )


def test_sources_are_the_nodes_of_the_model(network):
    named = {name for layer in network["layers"] for name in (*layer["sources"], *layer["serves"])}
    assert named == set(PLANTED_NODES)
    assert attributed_share(network) == pytest.approx(1)


def test_each_product_is_counted_once_under_its_own_name(network):
    counted = [(layer["sources"][0], layer["macs"]) for layer in network["layers"] if layer["macs"]]
    assert counted == list(PLANTED_MACS.items())
    assert network["macs"] == sum(PLANTED_MACS.values())


def test_bytes_cover_the_input_weights_and_output(network):
    (heavy,) = (layer for layer in network["layers"] if layer["macs"] == PLANTED_MACS["heavy"])
    assert heavy["bytes"] == 4 * (64 * 512 + 512 * 768 + 64 * 768)


def test_connections_lead_from_the_first_product_to_the_last(network):
    first, heavy, last = (at for at, layer in enumerate(network["layers"]) if layer["macs"])
    reached = {first}
    for producer, consumer in sorted(network["connections"]):
        assert producer != consumer
        if producer in reached:
            reached.add(consumer)
    assert {heavy, last} <= reached
    assert [first, last] not in map(list, network["connections"])


def test_percentiles_are_given_only_where_single_runs_are_known(engine, network):
    known = {layer["median_us"] is not None and layer["p95_us"] is not None for layer in network["layers"]}
    assert known == {engine in WITH_SINGLE_RUNS}


def test_profiled_outputs_equal_those_of_an_unprofiled_run(engine, model):
    unprofiled = plain_runner(engine, model)(planted_input())
    with Runtime() as runtime:
        loaded = runtime.load(model, threads=1, options=in_float32(engine))
        bound = loaded.run_first(InputRequest(given=planted_input()))
        outputs = [loaded.run_plain(bound)[0], loaded.run_profiled(bound), loaded.run_profiled(bound)]
    for each in outputs:
        np.testing.assert_array_equal(only_array(each), unprofiled)
    np.testing.assert_allclose(unprofiled, planted_output(), atol=1e-4)


def test_the_report_of_a_saved_capture_is_the_same(saved, network):
    assert cli_json("report", saved)["networks"][0]["layers"] == json.loads(json.dumps(network["layers"]))


def test_a_run_leaves_no_temporary_files(model, tmp_path, monkeypatch, uncalibrated):
    monkeypatch.setattr("tempfile.tempdir", str(tmp_path))
    assert network_of(ls.run(model, runs=2, warmup=1))["layers"]
    assert not list(tmp_path.iterdir())


def test_an_unknown_option_is_refused(model):
    assert "turbo" in refusal("run", model, "--option", "turbo=1")


def test_a_wrong_input_shape_is_refused(model):
    np.savez("inputs.npz", np.ones((3, 5), np.float32))
    assert "3x5" in refusal("run", model, "--inputs", "inputs.npz")


@pytest.mark.parametrize(
    ("content", "cause"),
    [
        (None, "no file"),
        (b"", "empty"),
        (b"version https://git-lfs.github.com/spec/v1\n", "git lfs pull"),
        (b"Not found. " * 20, "model"),
    ],
)
def test_a_file_that_is_no_model_is_refused(engine, model, tmp_path, content, cause):
    path = tmp_path / f"bad{SUFFIXES[engine]}"
    if content is not None:
        path.write_bytes(content)
    message = " ".join(refusal("run", path.name).split())
    assert cause in message
    assert path.name in message


def test_choosing_a_backend_loads_no_engine():
    code = (
        "import pathlib, sys, layerscope as ls\n"
        "print(sorted(b.id for b in ls.BackendRegistry.installed() if hasattr(b, 'watch') and "
        "not b.accepts(pathlib.Path('a.txt'))))\n"
        "print({'onnxruntime', 'ai_edge_litert', 'torch', 'openvino', 'executorch'} & set(sys.modules))"
    )
    printed = subprocess.run([sys.executable, "-c", code], capture_output=True, text=True).stdout
    assert printed.splitlines() == [str(sorted([*ENGINES, "huggingface"])), "set()"]


def left_out(network):
    return sum(each["count"] for each in network["left_out"] if each["reason"] == "disturbed")


def assert_recorded(engine, path, runs):
    network = network_of(ls.load(path))
    assert (network["engine"], network["inferences"]) == (engine, runs)
    if engine in REPLAYED:
        assert network["latency"]["count"] + network["warmup"] + left_out(network) == runs
    else:
        assert_layer_times_are_the_stored_ones(path)
    assert any("own runs of the model" in note for note in network["notes"]) == (engine in REPLAYED)
    if engine in NAMED_BY_A_SECOND_FILE:
        assert sum(layer["op"] == "Fully Connected" for layer in network["layers"]) == len(PLANTED_MACS)
        return
    assert attributed_share(network) == pytest.approx(1)
    assert {name for layer in network["layers"] for name in layer["sources"]} == set(PLANTED_NODES)
    assert network["macs"] == sum(PLANTED_MACS.values())


def test_profile_records_a_program_and_changes_no_output(engine, model):
    expected = plain_runner(engine, model)(planted_input())
    with ls.profile("app.lsc", layer_runs=8):
        run = plain_runner(engine, model)
        outputs = [run(planted_input()) for _ in range(20)]
    outputs.append(run(planted_input()))
    assert_recorded(engine, "app.lsc", 20)
    for each in outputs:
        np.testing.assert_array_equal(each, expected)


def test_profile_times_a_model_that_was_loaded_before_it(engine, model):
    run = plain_runner(engine, model)
    with ls.profile("app.lsc", layer_runs=0):
        for _ in range(5):
            run(planted_input())
    network = network_of(ls.load("app.lsc"))
    assert network["latency"]["count"] + network["warmup"] == network["inferences"] == 5


def test_record_profiles_an_unmodified_program(engine, model):
    program = [sys.executable, "-c", PROGRAM, engine, model]
    result = cli_process("record", "-o", "app.lsc", "--", *program, env=with_our_tests())
    assert result.returncode == 0, result.stderr
    assert float(result.stdout.split()[0]) == pytest.approx(12 * planted_output().sum(), rel=1e-3)
    assert_recorded(engine, "app.lsc", 12)


def test_connect_sends_each_inference_and_the_layers_that_have_a_timeline(engine, model):
    socket = f"layerscope-test-{uuid.uuid4().hex}"
    run = command_line(
        "run", model, "--runs", 5, "--warmup", 2, "-o", "own.lsc", "--connect", "--socket", socket
    )
    result = cli_process("listen", "--socket", socket, "-o", "heard.lsc", "--", *run, env=with_our_tests())
    assert result.returncode == 0, result.stderr
    own, heard = (network_of(ls.load(name)) for name in ("own.lsc", "heard.lsc"))
    assert heard["inferences"] == own["inferences"] == 12
    sent = own["layers"] if engine in WITH_SINGLE_RUNS else []
    timed = [layer for layer in heard["layers"] if layer["calls"]]
    assert len(timed) == len(sent)
    assert all(ours["name"] in theirs["name"] for ours, theirs in zip(sent, timed, strict=True))
