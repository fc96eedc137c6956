"""MediaPipe's models on LiteRT, and ResNet-50 and MiniLM on OpenVINO."""

from collections import Counter
from functools import cache

import pytest

import layerscope as ls

from support.command import refusal
from support.engine_models import MEDIAPIPE, attributed_share, in_float32, mediapipe_model, network_of
from support.models import onnx_model
from support.needs import need_module

PRODUCTS = {"CONV_2D", "DEPTHWISE_CONV_2D", "FULLY_CONNECTED", "Convolution2DTransposeBias"}

pytestmark = pytest.mark.usefixtures("uncalibrated")


@cache
def measure(model, engine, **options):
    options |= in_float32(engine)
    return network_of(ls.run(model, engine=engine, runs=2, warmup=1, threads=1, options=options))


def operators_in(model):
    """Each operator's kind by its name, as LiteRT's own Interpreter reads them."""
    interpreter = need_module("ai_edge_litert.interpreter").Interpreter(str(model))
    names = {each["index"]: each["name"] for each in interpreter.get_tensor_details()}
    return {names[each["outputs"][0]]: each["op_name"] for each in interpreter._get_ops_details()}


def products(network):
    return {layer["sources"][0]: layer["macs"] for layer in network["layers"] if layer["macs"]}


def assert_covers(network, nodes, heavy_ops):
    covered = Counter(name for layer in network["layers"] for name in layer["sources"])
    assert attributed_share(network) >= 0.95
    assert set(covered) <= set(nodes)
    assert set(covered) | set(network["removed"]) == set(nodes)
    assert {covered[name] for name, op in nodes.items() if op in heavy_ops} == {1}


@pytest.mark.parametrize("name", MEDIAPIPE)
def test_mediapipe_on_litert(name):
    nodes = operators_in(model := mediapipe_model(name))
    network = measure(model, "litert")
    assert_covers(network, nodes, PRODUCTS)
    assert set(products(network)) == {name for name, op in nodes.items() if op in PRODUCTS}
    assert {nodes[name] for name in network["removed"]} <= {"DEQUANTIZE", "DENSIFY"}


@pytest.mark.parametrize(
    ("name", "engine"),
    [
        ("hand_landmark_lite", "litert"),
        ("hand_landmark_lite", "openvino"),
        ("pose_landmark_full", "litert"),
        ("face_detection_full_range_sparse", "litert"),
    ],
)
def test_a_joined_name_is_shown_as_the_keras_layer_that_does_the_work(name, engine):
    need_module("openvino" if engine == "openvino" else "ai_edge_litert")
    nodes = operators_in(model := mediapipe_model(name))
    layers = [layer for layer in measure(model, engine)["layers"] if layer["label"] and layer["macs"]]
    # Keras numbers its layers, so a stranger's name would turn up twice.
    assert len({layer["module"] for layer in layers}) == len(layers) > 30
    for layer in layers:
        assert layer["label"] in layer["sources"][0].split(";")
        assert ("depthwise" in layer["module"]) == (nodes[layer["sources"][0]] == "DEPTHWISE_CONV_2D")


def test_the_model_with_a_custom_operator_is_told_its_name():
    need_module("ai_edge_litert")
    assert "Landmarks2TransformMatrix" in refusal("run", mediapipe_model("face_landmark_with_attention"))


def test_an_operator_that_only_xnnpack_has_is_named_with_the_fix():
    need_module("ai_edge_litert")
    message = refusal("run", mediapipe_model("selfie_segmentation"), "--option", "kernels=builtin")
    assert "Convolution2DTransposeBias" in message
    assert "leave out --option kernels=builtin" in " ".join(message.split())


@pytest.mark.parametrize("name", ["face_detection_short_range", "hand_recrop", "iris_landmark"])
def test_each_convolution_has_the_same_name_and_macs_on_every_kind_of_kernel(name):
    need_module("ai_edge_litert"), need_module("openvino")
    model = mediapipe_model(name)
    exact = products(measure(model, "litert", kernels="builtin"))
    assert products(measure(model, "litert")) == exact
    assert products(measure(model, "openvino")) == exact
    assert attributed_share(measure(model, "openvino")) >= 0.95


@pytest.mark.parametrize("name", ["resnet50", "minilm"])
def test_onnx_on_openvino(name):
    need_module("openvino")
    graph = need_module("onnx").load(model := onnx_model(name)).graph
    nodes = {each.name or each.output[0]: each.op_type for each in graph.node if each.op_type != "Constant"}
    network = measure(model, "openvino")
    assert_covers(network, nodes, {"Conv", "Gemm", "MatMul"})
    assert {nodes[name] for name in products(network)} <= {"Conv", "Gemm", "MatMul"}


def test_minilms_macs_on_openvino_include_its_fused_attention():
    need_module("openvino")
    tokens, width = 128, 384
    layer = tokens * width * (4 * width + 2 * 4 * width + 2 * tokens)
    assert measure(onnx_model("minilm"), "openvino")["macs"] == 6 * layer


def test_resnet50s_macs_agree_between_onnx_runtime_and_openvino():
    need_module("openvino"), need_module("onnxruntime")
    ours, theirs = (measure(onnx_model("resnet50"), engine) for engine in ("openvino", "onnxruntime"))
    assert ours["macs"] == pytest.approx(theirs["macs"], rel=0.01)
    assert products(ours) == products(theirs)
