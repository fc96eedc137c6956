import json
from pathlib import Path

import pytest

import layerscope as ls
from layerscope.analysis.inference_range import keep_inferences
from layerscope.api.readers import read_profile
from layerscope.errors import UsageError

from support import profiles
from support.command import cli, cli_json, refusal
from support.needs import ROOT

PROFILE = ROOT / "tests/armnn/profiler_output" / "profiler.json"
EXPORT = ("export", PROFILE, "--format", "armnn-json", "-o", "out.json")
CONVOLUTION_US = [76.213, 71.043, 75.381]


@pytest.mark.parametrize(("text", "kept"), [("1", [1]), ("0-1", [0, 1]), ("1-", [1, 2]), ("2-99", [2])])
def test_a_range_of_inferences(text, kept):
    cli(*EXPORT, "--inferences", text)
    (network,) = cli_json("report", "out.json", "--warmup", "0")["networks"]
    assert network["inferences"] == len(kept)
    assert network["layers"][1]["total_us"] == pytest.approx(sum(CONVOLUTION_US[run] for run in kept))


def test_a_range_keeps_only_its_own_warm_up():
    capture = read_profile(PROFILE)
    assert [keep_inferences(capture, range(first, 3)).networks[0].warmup for first in (0, 1)] == [1, 0]


@pytest.mark.parametrize(
    ("text", "message"), [("7-9", "inferences 0-2"), ("2-1", "inferences 0-2"), ("a", "10-19")]
)
def test_a_bad_range_leaves_the_old_output(text, message):
    Path("out.json").write_text("old")
    assert message in refusal(*EXPORT, "--inferences", text)
    assert [(path.name, path.read_text()) for path in Path().iterdir()] == [("out.json", "old")]


@pytest.mark.parametrize("format", ["perfetto", "armnn", "armnn-json", "armnn-text"])
def test_averages_get_no_timeline(format):
    Path("p.json").write_text(profiles.trtexec([("a", 1)]))
    assert "averages" in refusal("export", "p.json", "--format", format, "-o", "out")
    assert not Path("out").exists()


def test_the_input_is_not_overwritten():
    Path("p.json").write_text(PROFILE.read_text())
    assert "is an input" in refusal("export", "p.json", "--format", "armnn-json", "-o", "p.json")


def test_a_cut_source_is_exported_with_a_warning():
    Path("p.json").write_text(PROFILE.read_text()[:6000])
    assert "incomplete" in cli("export", "p.json", "--format", "armnn-json", "-o", "out.json").stderr


def test_from_python():
    capture = ls.load(PROFILE)
    capture.export("out.txt", "armnn-text", inferences=range(1, 2))
    assert ls.load("out.txt").summary().networks[0].inferences == 1
    with pytest.raises(UsageError, match="Choose from: armnn"):
        capture.export("out", "pdf")


def node(name, op, start, took):
    return ("Node", took, start, f"{name}_kernel_time", {"op_name": op, "provider": "CPUExecutionProvider"})


@pytest.mark.parametrize("format", ["armnn-json", "armnn-text"])
def test_our_own_files_read_back_with_nested_and_skipped_layers(format):
    events = [node("first", "Add", 1001, 5), ("Session", 500, 1000, "model_run", {})]
    events += [
        node("first", "Add", 2001, 7),
        node("in_branch", "Mul", 2020, 30),
        node("branch", "If", 2010, 100),
    ]
    Path("p.json").write_text(profiles.onnxruntime_events([*events, ("Session", 400, 2000, "model_run", {})]))
    cli("export", "p.json", "--format", format, "-o", "out")
    (network,) = cli_json("report", "out", "--warmup", "1")["networks"]
    times = {(layer["sources"][0], layer["op"]): layer["total_us"] for layer in network["layers"]}
    assert times == {("first", "Add"): 7, ("branch", "If"): 70, ("in_branch", "Mul"): 30}
    assert (network["inferences"], network["profiled_us"]) == (2, 400)


@pytest.mark.parametrize("format", ["armnn-json", "armnn-text"])
def test_no_inference_is_made_up_on_the_way_back(format):
    event = {"ph": "X", "cat": "cpu_op", "name": "aten::add", "pid": 1, "tid": 1, "ts": 10, "dur": 50}
    Path("p.json").write_text(json.dumps({"traceEvents": [event]}))
    cli("export", "p.json", "--format", format, "-o", "out")
    (network,) = cli_json("report", "out")["networks"]
    assert (network["inferences"], network["layers"][0]["total_us"]) == (None, 50)


def test_details_are_for_arm_nn_json_alone():
    cli(*EXPORT, "--details")
    assert "Graph" in json.loads(Path("out.json").read_text())["ArmNN"]
    assert "armnn-json" in refusal("export", PROFILE, "--format", "armnn", "-o", "out", "--details")


@pytest.mark.parametrize("format", ["armnn-json", "armnn-text"])
def test_laid_out_times_stay_marked(format):
    old = {"raw": [9], "unit": "us", "x_Execute": {"raw": [5], "unit": "us"}}
    Path("p.json").write_text(json.dumps({"ArmNN": {"inference_measurements": old}}))
    cli("export", "p.json", "--format", format, "-o", "out")
    (network,) = cli_json("report", "out")["networks"]
    assert network["laid_out"]
    assert "laid" not in str(network["layers"][0]["backend"])
