"""Other people's files against the facts that were worked out from them independently."""

import json

import pytest

from support.command import cli_json
from support.needs import real_profile


def report(relative):
    facts = json.loads(real_profile("expected.json").read_text())["files"][relative]
    summary = cli_json("report", real_profile(relative), "--warmup", "0")
    (network,) = summary["networks"]
    assert summary["complete"]
    assert network["inferences"] == facts["inferences"]
    assert len(network["layers"]) == facts["distinct_layers"]
    return facts, network, network["layers"]


def slowest(layers, field):
    layer = max(layers, key=lambda layer: layer[field] or 0)
    return layer["name"], pytest.approx(layer[field])


@pytest.mark.parametrize(
    ("relative", "field"),
    [
        ("armnn/gpuacc_opencl_executenetwork.txt", "total_us"),
        ("onnxruntime/mkldnn_unnamed_nodes.json", "total_us"),
        ("onnxruntime/table_decoder_2026.json", "total_us"),
        ("openvino/resnet_npu_average_counters.csv", "mean_us"),
        ("openvino/ssd_mobilenetv2_cpu_average_counters.csv", "mean_us"),
        ("trtexec/resnet_a100_fp16.json", "total_us"),
        ("trtexec/resnet_a100_qat.json", "total_us"),
    ],
)
def test_totals(relative, field):
    facts, _, layers = report(relative)
    assert slowest(layers, field) == (facts["slowest_layer"], facts["slowest_layer_total_us"])
    assert sum(layer[field] for layer in layers) == pytest.approx(facts["all_layers_total_us"])


@pytest.mark.parametrize("name", ["zedboard_mobilenetv1_quant_2019.txt", "mobileone_s0_xnnpack.csv"])
def test_tflite(name):
    facts, network, layers = report(f"tflite/{name}")
    assert slowest(layers, "total_us") == (facts["slowest_layer"], facts["slowest_layer_total_us"])
    assert sum(layer["mean_us"] for layer in layers) == pytest.approx(facts["all_layers_per_inference_us"])
    assert network["profiled_us"] == pytest.approx(facts["reported_mean_us"])


def test_a_gpu_is_ranked_by_its_kernels():
    facts, network, layers = report("armnn/gpuacc_opencl_executenetwork.txt")
    assert max(layers, key=lambda layer: layer["share"])["name"] == facts["slowest_layer_by_kernel_time"]
    assert sum(layer["device_us"] or 0 for layer in layers) == pytest.approx(facts["kernel_total_us"])
    assert network["profiled_us"] == pytest.approx(facts["inference_total_us"])
