"""The models on which the machine's limits are measured."""

from itertools import pairwise
from math import prod
from typing import Any

import numpy as np

from layerscope.engine import Probe
from layerscope.extras import require


def probe_model(probe: Probe) -> bytes:
    onnx = require("onnx", "onnx")
    make, is_int8 = onnx.helper, probe.dtype == "int8"
    op = ("QLinear" if is_int8 else "") + ("Conv" if probe.side else "MatMul")
    attributes = {"pads": [1] * 4} if probe.side else {}
    # The engine fills the weights in as it loads, which is far quicker than reading a large matrix.
    one = np.array([1 if is_int8 else 1 / prod(probe.weight_shape[1:])], probe.dtype)
    nodes = [make.make_node("ConstantOfShape", ["shape"], ["w"], value=onnx.numpy_helper.from_array(one))]
    constants: dict[str, Any] = {"shape": np.array(probe.weight_shape, np.int64)}
    if is_int8:
        constants |= {"scale": np.float32(0.01), "middle": np.uint8(128), "zero": np.int8(0)}
    names = ["x", *(f"t{at}" for at in range(probe.depth))]
    for before, after in pairwise(names):
        quantised = [before, "scale", "middle", "w", "scale", "zero", "scale", "middle"]
        nodes.append(make.make_node(op, quantised if is_int8 else [before, "w"], [after], **attributes))
    element = make.np_dtype_to_tensor_dtype(np.dtype("uint8" if is_int8 else probe.dtype))
    first, last = (make.make_tensor_value_info(name, element, probe.input_shape) for name in ("x", names[-1]))
    stored = [onnx.numpy_helper.from_array(np.asarray(value), name) for name, value in constants.items()]
    graph = make.make_graph(nodes, "probe", [first], [last], stored)
    model = make.make_model(graph, opset_imports=[make.make_opsetid("", 13)], ir_version=8)
    return bytes(model.SerializeToString())
