"""The nodes that ONNX Runtime's dynamic quantiser adds are charged to the layer that they came from."""

import numpy as np
import pytest

import layerscope as ls

from support.needs import need_module


@pytest.mark.parametrize("optimization", ["none", "all"])
def test_biases_stay_with_their_layers(optimization):
    onnx, quantization = need_module("onnx"), need_module("onnxruntime.quantization")
    helper, random = onnx.helper, np.random.default_rng(0)
    shapes = {"w1": (8, 3, 3, 3), "b1": (8,), "w2": (8, 8, 3, 3), "b2": (8,), "w3": (128, 4), "b3": (4,)}
    nodes = [
        helper.make_node("Conv", ["x", "w1", "b1"], ["t1"], "first"),
        helper.make_node("Conv", ["t1", "w2", "b2"], ["t2"], "second"),
        helper.make_node("Flatten", ["t2"], ["t3"], "flatten"),
        helper.make_node("Gemm", ["t3", "w3", "b3"], ["y"], "head"),
    ]
    x, y = (helper.make_tensor_value_info(*each) for each in (("x", 1, [1, 3, 8, 8]), ("y", 1, [1, 4])))
    weights = [
        onnx.numpy_helper.from_array(random.random(each, np.float32), key) for key, each in shapes.items()
    ]
    graph = helper.make_graph(nodes, "net", [x], [y], weights)
    onnx.save(helper.make_model(graph, opset_imports=[helper.make_opsetid("", 17)], ir_version=8), "a.onnx")
    quantization.quantize_dynamic("a.onnx", "b.onnx", weight_type=quantization.QuantType.QUInt8)
    how = {"runs": 2, "warmup": 1, "threads": 1, "options": {"optimization": optimization}}
    changes = {each.name: each for each in ls.diff(*(ls.run(f"{side}.onnx", **how) for side in "ab")).layers}
    assert {name: (each.status, each.inferred) for name, each in changes.items()} == dict.fromkeys(
        ("first", "second", "flatten", "head"), ("matched", False)
    )
    assert "t1_bias_add" in changes["first"].b
    assert "t2_bias_add" in changes["second"].b
