"""Tests of outputs tune real engines. Tests of time tune an engine that only sleeps."""

import csv
import io
import json
from pathlib import Path

import numpy as np
import pytest

import layerscope as ls
from layerscope.analysis.tuning.result import Quantization, Settings
from layerscope.measure.tuning import search
from layerscope.measure.tuning.float_layers import Harm, next_count
from layerscope.measure.tuning.reproduce import running_code
from layerscope.measure.tuning.trials import Trials

from support.command import cli, refusal
from support.needs import need_module
from support.onnx_graphs import node, save_model, small_cnn, value, weights

SLEEPER = """
import json, os, time
import numpy as np
from layerscope import Backend
from layerscope.engine import Executable, InputSpec, Network

class Sleeping(Executable):
    def __init__(self, behaviour):
        self.behaviour, self.output_names = behaviour, ["y"]
        self.network = Network(name="sleeper", engine="sleeper", threads=1)
        self.input_specs = [InputSpec(name="x", dtype=np.dtype("float32"), shape=("batch", 4))]

    def run(self, bound):
        if self.behaviour == "crash":
            os._exit(9)
        if self.behaviour == "wrong":
            return [-bound["x"]]
        if self.behaviour == "busy":
            until = time.thread_time() + 0.01
            while time.thread_time() < until:
                pass
        else:
            time.sleep(1000 if self.behaviour == "hang" else self.behaviour)
        return [bound["x"]]

    run_profiled = collect = None

class Sleeper(Backend):
    id = "sleeper"

    def accepts(self, model):
        return str(model).endswith(".sleep")

    def load(self, model, options):
        return Sleeping(json.loads(model.read_text())[options.threads - 1])
"""


@pytest.fixture
def sleeper(tmp_path, monkeypatch):
    """Makes a model that has the first behaviour on one thread, the second on two, and so on."""
    (site := tmp_path / "site" / "sleeper-1.dist-info").mkdir(parents=True)
    (site / "METADATA").write_text("Name: sleeper\nVersion: 1\n")
    (site / "entry_points.txt").write_text("[layerscope.backends]\nsleeper = sleeping_engine:Sleeper\n")
    (site.parent / "sleeping_engine.py").write_text(SLEEPER)
    monkeypatch.syspath_prepend(site.parent)

    def make(*behaviours):
        Path("model.sleep").write_text(json.dumps(behaviours))
        return {"model": "model.sleep", "threads": range(1, len(behaviours) + 1)}

    return make


def by_threads(tuning):
    return {each.settings.threads: each for each in tuning.candidates}


def test_the_fastest_accurate_candidate_wins_and_bad_ones_are_skipped(sleeper):
    tuning = ls.tune(**sleeper(0.04, "crash", 0.005, "wrong", 0.06, "hang"), seconds=40)
    found = by_threads(tuning)
    assert {threads: each.status for threads, each in found.items()} == {
        2: "failed", 3: "measured", 4: "inaccurate", 5: "dropped", 6: "failed",
    }  # fmt: skip
    assert "exited with 9" in found[2].reason
    assert "hung" in found[6].reason
    assert found[4].cosine == pytest.approx(-1)
    assert found[5].latency.count < found[3].latency.count
    best = tuning.best
    assert best is found[3] is tuning.candidates[0]
    assert best.confirmed
    assert best.interval[0] <= best.ratio <= best.interval[1] < 1
    assert tuning.complete

    text = str(tuning)
    assert "* sleeper, 3 threads" in text
    assert "Skipped sleeper, 2 threads" in text
    assert "```python\nimport layerscope" in tuning.render("markdown")
    rows = list(csv.DictReader(io.StringIO(tuning.render("csv"))))
    assert [row["threads"] for row in rows if row["best"] == "True"] == ["3"]
    data = json.loads(tuning.render("json"))
    assert data == tuning.to_dict()
    for each in (data["baseline"], data["best"], *data["candidates"]):
        assert each.keys() >= {"settings", "latency", "ratio", "interval", "cosine"}


def test_it_says_when_nothing_beats_the_baseline(sleeper):
    tuning = ls.tune(**sleeper(0.002, 0.05))
    assert tuning.best is tuning.baseline
    assert not tuning.improved
    assert tuning.conclusion.startswith("Nothing beat the baseline")


def test_it_does_not_call_the_baseline_unbeaten_when_time_ran_out_first(sleeper):
    tuning = ls.tune(**sleeper(0.02, 0.002) | {"seconds": 0.001})
    assert (tuning.candidates, tuning.complete) == ([], False)
    assert tuning.conclusion.startswith("The search ended before it tried a candidate")


def test_a_gain_that_does_not_come_again_is_not_reported(sleeper):
    arguments = sleeper(0.02, 0.002)

    def end_the_luck(stage, done):
        if stage.startswith("Confirming"):
            sleeper(0.02, 0.04)

    tuning = ls.tune(**arguments, seconds=20, progress=end_the_luck)
    assert tuning.best is tuning.baseline
    assert by_threads(tuning)[2].ratio > 1


def test_ctrl_c_keeps_what_was_measured(sleeper):
    def interrupt(stage, done):
        if stage.endswith("3 threads"):
            raise KeyboardInterrupt

    tuning = ls.tune(**sleeper(0.04, 0.002, 0.001), progress=interrupt)
    assert list(by_threads(tuning)) == [2]
    assert tuning.best.settings.threads == 2
    assert not tuning.complete
    assert not tuning.best.confirmed
    assert any("not confirmed" in each for each in tuning.warnings)


def test_the_search_stops_when_its_time_is_up(sleeper):
    tuning = ls.tune(**sleeper(0.002, "hang", 0.001), seconds=1)
    assert not tuning.candidates
    assert not tuning.complete


def test_throughput_comes_from_batches(sleeper):
    tuning = ls.tune(**sleeper(0.02), goal="throughput", seconds=40)
    assert tuning.best.settings.batch >= 16
    assert tuning.best.confirmed
    assert tuning.best.samples_per_s > 4 * tuning.baseline.samples_per_s


def test_at_a_rate_the_least_cpu_time_wins_if_it_keeps_up(sleeper):
    tuning = ls.tune(**sleeper("busy", 0.002, 0.3), rate=8, seconds=20)
    assert tuning.goal == "cpu"
    assert tuning.best.settings.threads == 2
    assert tuning.best.cpu_us < tuning.baseline.cpu_us / 2
    assert by_threads(tuning)[3].status == "late"


def with_an_outlier():
    """The second layer's input has one huge value, which leaves 8 bits no room for the rest."""
    first, second = weights(64, 64), weights(64, 65)[:, :64].copy()
    first[:, 0], second[0] = 1000 * first[:, 0], 0
    nodes = [
        node("MatMul", "x w0", "a", "first"),
        node("Tanh", "a", "t", ""),
        node("MatMul", "t w1", "b", "widening"),
        node("MatMul", "b w2", "c", "delicate"),
        node("Tanh", "c", "d", ""),
        node("MatMul", "d w3", "y", "last"),
    ]
    constants = {"w0": weights(64, 66)[:, :64], "w1": first, "w2": second, "w3": weights(64, 67)[:, :64]}
    return save_model(nodes, [value("x", [1, 64])], [value("y", [1, 64])], constants, opset=11)


def cosine(a, b):
    return float(np.vdot(a, b) / np.linalg.norm(a) / np.linalg.norm(b))


@pytest.mark.parametrize("mode", ["dynamic", "static"])
def test_harmful_layers_are_kept_in_float_and_the_code_gives_that_model(monkeypatch, mode):
    ort = need_module("onnxruntime")
    # Speed is not the point of so small a model, so the search is told that quantising always pays.
    how = Quantization(mode=mode, per_channel=True, signed=mode == "dynamic")
    monkeypatch.setattr(search, "QUANTIZATIONS", (how,))
    monkeypatch.setattr(search, "neighbours", lambda *arguments, **named: ())
    monkeypatch.setattr(search, "_WORTH_REPAIRING", np.inf)
    monkeypatch.setattr(search, "_MOST_REPAIRS", 2)
    monkeypatch.setattr(Trials, "_is_hopeless", lambda self, trial: False)
    monkeypatch.setattr(Trials, "ranked", lambda self, trials: list(trials)[::-1])
    monkeypatch.setattr("layerscope.measure.tuning.tune.choose_winner", lambda trials, until: trials.leader)
    monkeypatch.setattr("layerscope.measure.tuning.tune.confirm", lambda *arguments: [])
    model = with_an_outlier()
    original, samples = model.read_bytes(), np.random.default_rng(0).normal(size=(12, 1, 64)).astype("f")
    saving = {"save_model": "best.onnx"} if mode == "dynamic" else {}

    tuning = ls.tune(model, engine="onnxruntime", threads=1, inputs={"x": samples}, quantize=True, **saving)

    (whole,) = (each for each in tuning.candidates if each.settings.quantization == how)
    assert whole.status == "inaccurate"
    kept = [name.rpartition("_")[0] for name in tuning.best.settings.quantization.float_layers]
    assert "delicate" in kept
    assert not {"first", "last"} <= set(kept)
    assert (tuning.checked_samples, tuning.calibration_samples, tuning.held_out) == (6, 6, True)
    assert model.read_bytes() == original
    assert {each.name for each in Path().iterdir()} == {model.name, *saving.values()}

    names = {"samples": [{"x": each} for each in samples[::2]], "inputs": {"x": samples[0]}}
    exec(tuning.code, names)
    plain = ort.InferenceSession(str(model))
    cosines = [
        cosine(*(each.run(None, {"x": x})[0] for each in (plain, names["session"]))) for x in samples[1::2]
    ]
    assert 0.99 <= min(cosines) == pytest.approx(tuning.best.cosine, abs=1e-5)
    assert min(cosines) < 1 - 1e-6


def test_more_layers_are_kept_in_float_for_a_larger_error():
    harms = [Harm((str(at),), error) for at, error in enumerate([100, 10, 1, 1, 1])]
    assert next_count(harms, 0, cosine=0.97, min_cosine=0.99) == 1
    assert next_count(harms, 0, cosine=0.8, min_cosine=0.99) == 2
    assert next_count(harms, 2, cosine=0.985, min_cosine=0.99) == 4


@pytest.mark.parametrize(
    "settings",
    [
        Settings(
            engine="onnxruntime",
            threads=2,
            options={"optimization": "basic", "session.intra_op.allow_spinning": "0"},
        ),
        Settings(engine="openvino", threads=1, options={"precision": "f32", "ENABLE_CPU_PINNING": "NO"}),
    ],
)
def test_the_code_runs_the_model_with_the_settings(settings):
    need_module(settings.engine)
    names = {"inputs": {"image": np.ones((1, 3, 48, 48), "f")}}
    exec("\n".join(running_code(settings, small_cnn('it\'s "a" model.onnx'))), names)
    assert names["outputs"][0].shape == (1, 10)
    if settings.engine == "openvino":
        assert names["compiled"].get_property("INFERENCE_NUM_THREADS") == 1
        assert names["compiled"].get_property("INFERENCE_PRECISION_HINT").get_type_name() == "f32"
    else:
        options = names["session"].get_session_options()
        assert (options.intra_op_num_threads, options.graph_optimization_level.name) == (
            2,
            "ORT_ENABLE_BASIC",
        )


def test_the_command_saves_a_whole_model_from_one_with_weights_beside_it():
    model = small_cnn(save_as_external_data=True, location="weights.data", size_threshold=0)
    size = sum(each.stat().st_size for each in Path().iterdir())
    Path("out").mkdir()
    fixed = "--engine", "onnxruntime", "--threads", 1, "--option", "optimization=all"
    result = cli("tune", model, *fixed, "--save-model", "out/best.onnx", "-o", "tuning.json")
    data = json.loads(Path("tuning.json").read_text())
    assert (data["candidates"], data["baseline"]["file_bytes"]) == ([], size)
    assert data["baseline"]["peak_resident_bytes"] > size
    assert "Nothing beat the baseline" in result.stderr
    need_module("onnxruntime").InferenceSession("out/best.onnx")


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        (["--save-model", "model.onnx"], "is an input"),
        (["--save-model", "best.bin"], "End its name with .onnx"),
        (["--save-model", "missing/best.onnx"], "folder does not exist"),
        (["--engine", "onnxruntime,nonesuch"], "no engine 'nonesuch'"),
        (["--threads", "1,0"], "not in the range"),
        (["--goal", "cpu"], "--rate 30"),
        (["--goal", "throughput", "--rate", "30"], "Leave out --rate"),
        (["--min-cosine", "99"], "from 0 to 1"),
        (["--dim", "batch=1,2"], "one size"),
    ],
)
def test_bad_usage_is_refused_before_anything_runs(arguments, message):
    assert message in refusal("tune", small_cnn(), *arguments)
