"""Comparing two models' outputs. The expected figures are worked out here with NumPy."""

import csv
import io
import json
from pathlib import Path

import numpy as np
import pytest

import layerscope as ls
from layerscope.measure.outputs import NotComparableError, compare_outputs
from layerscope.measure.run import ModelSetup
from layerscope.runtime.inputs import InputRequest

from support.command import cli, refusal
from support.needs import need_module

onnx = need_module("onnx")
need_module("onnxruntime")

RANDOM = np.random.default_rng(0)
WEIGHTS = [RANDOM.standard_normal((16, 16), np.float32) for _ in range(3)]
DAMAGED = [WEIGHTS[0], WEIGHTS[1] + RANDOM.standard_normal((16, 16), np.float32), WEIGHTS[2]]
SAMPLES = RANDOM.standard_normal((12, 1, 16), np.float32)


def save(path, nodes, weights=None, shape=(1, 16), names=("x", "logits"), kind=onnx.TensorProto.FLOAT, **how):
    helper = onnx.helper
    graph = helper.make_graph(
        nodes,
        "net",
        [helper.make_tensor_value_info(names[0], onnx.TensorProto.FLOAT, shape)],
        [helper.make_tensor_value_info(names[1], kind, None)],
        [onnx.numpy_helper.from_array(value, name) for name, value in (weights or {}).items()],
    )
    onnx.save(
        helper.make_model(graph, opset_imports=[helper.make_opsetid("", 17)], ir_version=8), path, **how
    )
    return path


def dense(path, weights, last="Identity", names=("x", "logits"), **how):
    """Three products with a Relu after each but the last."""
    nodes, node, source = [], onnx.helper.make_node, names[0]
    for at, op in enumerate(("Relu", "Relu", last)):
        target = names[1] if at == 2 else f"active{at}/out"
        nodes += [node("Gemm", [source, f"w{at}", f"b{at}"], [f"sum{at}/out"], f"dense{at}")]
        nodes += [node(op, [f"sum{at}/out"], [target], f"active{at}")]
        source = target
    biases = {f"b{at}": np.zeros(16, np.float32) for at in range(3)}
    return save(path, nodes, {f"w{at}": each for at, each in enumerate(weights)} | biases, names=names, **how)


def one_node(path, op, **how):
    attributes = how.pop("attributes", {})
    return save(path, [onnx.helper.make_node(op, ["x"], ["logits"], op, **attributes)], **how)


def forward(weights, x):
    return np.maximum(np.maximum(x @ weights[0], 0) @ weights[1], 0) @ weights[2]


def compared(a, b, given=None, engines=(None, None), dims=None):
    inputs = [InputRequest(given=given, dims=dims or {})]
    sides = zip((a, b), engines, strict=True)
    return compare_outputs(*(ModelSetup(model=m, engine=e, threads=1, inputs=inputs) for m, e in sides))


@pytest.fixture(autouse=True)
def _models(_in_an_empty_folder):
    dense("good.onnx", WEIGHTS)
    dense("bad.onnx", DAMAGED)
    np.savez("samples.npz", x=SAMPLES)


def test_the_figures_are_those_of_numpy_and_the_changed_layer_is_named():
    outputs = compared("good.onnx", "bad.onnx", "samples.npz")
    a, b = (forward(each, SAMPLES[:, 0].astype(float)) for each in (WEIGHTS, DAMAGED))
    cosines = (a * b).sum(1) / np.linalg.norm(a, axis=1) / np.linalg.norm(b, axis=1)
    (output,) = outputs.outputs
    assert (outputs.samples, outputs.made_up, output.name) == (12, False, "logits")
    assert (output.cosine, output.mean_cosine) == pytest.approx((cosines.min(), cosines.mean()), abs=1e-5)
    assert output.max_error == pytest.approx(np.abs(a - b).max(), rel=1e-5)
    assert output.relative_error == pytest.approx(np.linalg.norm(a - b) / np.linalg.norm(a), rel=1e-5)
    assert output.top1_agreement == np.mean(a.argmax(1) == b.argmax(1)) < 1
    assert [each.name for each in outputs.layers if each.added_error] == ["dense1"]
    assert [each.error > 0.1 for each in outputs.layers] == [False, True, True, True]


def test_every_way_to_give_samples_gives_the_same_result():
    Path("folder").mkdir()
    Path("folder/._0.npz").write_text("macOS leaves these")
    for at, sample in enumerate(SAMPLES):
        np.savez(f"folder/{at}.npz", x=sample)
    np.save("rows.npy", SAMPLES[:, 0])
    expected = compared("good.onnx", "bad.onnx", "samples.npz").outputs[0]
    for given in ("folder", "rows.npy", [{"x": each} for each in SAMPLES], {"x": SAMPLES}):
        outputs = compared("good.onnx", "bad.onnx", given)
        assert (outputs.samples, outputs.outputs[0].cosine) == (12, expected.cosine)


def test_a_dynamic_batch_is_one_sample_unless_its_size_is_given():
    model = dense("batched.onnx", WEIGHTS, shape=("batch", 16))
    assert compared(model, model, {"x": SAMPLES[:, 0]}).samples == 1
    assert compared(model, model, {"x": SAMPLES[:, 0]}, dims={"batch": 4}).samples == 3


def test_run_times_the_first_of_many_samples():
    (network,) = ls.run("good.onnx", inputs="samples.npz", runs=1, warmup=1, threads=1).summary().networks
    assert network.inputs[0].shape == (1, 16)
    assert "Only the first was timed" in " ".join(network.notes)


def test_a_folder_with_no_samples_is_refused():
    Path("empty").mkdir()
    assert "holds no .npz" in refusal("run", "good.onnx", "--inputs", "empty")


@pytest.mark.parametrize("form", ["QDQ", "QOperator", "dynamic"])
def test_a_quantisers_error_is_traced_to_the_layer_that_it_suits_least(form):
    quantization = need_module("onnxruntime.quantization")
    # One huge weight, on an input that is always 0, leaves few steps for all the others.
    weights = [WEIGHTS[0].copy(), WEIGHTS[1].copy(), WEIGHTS[2]]
    weights[0][:, 0], weights[1][0, 0] = 0, 300
    dense("float.onnx", weights)

    class Reader(quantization.CalibrationDataReader):
        samples = iter([{"x": each} for each in SAMPLES])

        def get_next(self):
            return next(self.samples, None)

    if form == "dynamic":
        quantization.quantize_dynamic("float.onnx", "int8.onnx")
    else:
        quantization.quantize_static("float.onnx", "int8.onnx", Reader(), quantization.QuantFormat[form])
    for pair in (("float.onnx", "int8.onnx"), ("int8.onnx", "float.onnx")):
        first, second, *_ = sorted(compared(*pair, "samples.npz").layers, key=lambda each: -each.added_error)
        assert "dense1" in first.name
        assert first.added_error > 3 * second.added_error > 0


def test_weights_in_a_separate_file_are_found():
    Path("far").mkdir()
    dense("far/bad.onnx", DAMAGED, save_as_external_data=True, size_threshold=0)
    assert [each.name for each in compared("good.onnx", "far/bad.onnx").layers if each.added_error] == [
        "dense1"
    ]


def test_nans_are_counted_and_traced():
    outputs = compared("good.onnx", dense("root.onnx", WEIGHTS, last="Sqrt"), "samples.npz")
    negative = np.count_nonzero(forward(WEIGHTS, SAMPLES) < 0)
    assert (outputs.outputs[0].a_nans, outputs.outputs[0].b_nans) == (0, negative)
    assert [each.name for each in outputs.layers if each.added_broken] == ["active2"]


def test_inputs_and_outputs_with_other_names_get_the_same_values():
    outputs = compared("good.onnx", dense("renamed.onnx", WEIGHTS, names=("image", "scores")))
    assert (outputs.made_up, outputs.outputs[0].b_name, outputs.outputs[0].cosine) == (True, "scores", 1)


def test_an_image_is_given_in_each_models_own_axis_order():
    one_node("nchw.onnx", "Relu", shape=(1, 3, 4, 5))
    one_node("nhwc.onnx", "Relu", shape=(1, 4, 5, 3))
    assert compared("nchw.onnx", "nhwc.onnx").outputs[0].max_error == 0


def test_labels_are_equal_or_not():
    how = {"kind": onnx.TensorProto.INT64, "attributes": {"axis": 1}}
    largest, least = (one_node(f"{op}.onnx", op, **how) for op in ("ArgMax", "ArgMin"))
    results = [compared(largest, other, "samples.npz").outputs[0] for other in (largest, least)]
    assert [(each.cosine, each.top1_agreement) for each in results] == [(None, 1), (None, 0)]


def test_a_model_with_random_outputs_is_pointed_out():
    model = one_node("random.onnx", "RandomNormalLike")
    assert "change from run to run" in compared(model, "good.onnx").notes[0]


def test_openvino_agrees_with_onnx_runtime():
    need_module("openvino")
    (output,) = compared("good.onnx", "good.onnx", "samples.npz", (None, "openvino")).outputs
    assert (output.name, output.b_name, output.cosine) == ("logits", None, pytest.approx(1, abs=0.005))


def test_a_torch_module_agrees_with_the_same_onnx_model():
    torch = need_module("torch")
    layers = [torch.nn.Linear(16, 16, bias=False) for _ in WEIGHTS]
    for layer, weight in zip(layers, WEIGHTS, strict=True):
        layer.weight.data = torch.tensor(weight.T)
    module = torch.nn.Sequential(layers[0], torch.nn.ReLU(), layers[1], torch.nn.ReLU(), layers[2]).eval()
    assert compared(module, "good.onnx").outputs[0].relative_error < 1e-5
    assert compared("good.onnx", module, "samples.npz").outputs[0].relative_error < 1e-5
    assert compared(module, "bad.onnx").outputs[0].relative_error > 0.1


def test_other_inputs_or_outputs_cannot_be_compared():
    with pytest.raises(NotComparableError, match="B does not take A's inputs"):
        compared("good.onnx", one_node("wide.onnx", "Relu", shape=(1, 32)))
    message = refusal("diff", "good.onnx", one_node("sum.onnx", "ReduceSum"), "--min-cosine", 0.9)
    assert "'logits' is float32 1x16 in A, float32 1x1 in B" in message


def test_a_broken_model_fails_the_gate_however_fast_it_is():
    how = "--seconds", 0.1, "--threads", 1, "--fail-above", "1000000000%", "--budget", "10s"
    result = cli("diff", "good.onnx", "bad.onnx", "--min-cosine", 0.99, *how, "--format", "json", status=1)
    gate = json.loads(result.stdout)["gate"]
    assert [each["kind"] for each in gate["checks"] if each["outcome"] == "failed"] == ["cosine"]
    assert gate["message"].endswith("The most error enters at dense1.")
    assert gate["message"] in result.stderr


def test_without_the_gate_every_view_still_warns():
    diff = ls.diff("good.onnx", "bad.onnx", seconds=0.1, threads=1)
    assert diff.gate is None
    for view in ("table", "markdown", "html"):
        text = diff.render(view, width=200)
        assert all(each in text for each in ("the outputs differ", "Error enters at", "weak evidence"))
    rows = csv.DictReader(io.StringIO(diff.render("csv")))
    assert [row["name"] for row in rows if float(row["added_error"] or 0)] == ["dense1"]


@pytest.mark.parametrize("limit", ["99", "-0.5", "nan"])
def test_an_impossible_cosine_is_refused(limit):
    assert "from 0 to 1" in refusal("diff", "good.onnx", "bad.onnx", f"--min-cosine={limit}")
