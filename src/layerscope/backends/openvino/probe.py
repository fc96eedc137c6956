"""The models on which the machine's limits are measured."""

from typing import Any

import numpy as np

from layerscope.engine import Probe
from layerscope.extras import require

PRECISIONS = {"float32": "f32", "float16": "f16", "bfloat16": "bf16", "int8": "f32"}
"""The hint that gives each type. OpenVINO multiplies in int8 wherever both operands are quantised."""


def probe_model(probe: Probe) -> Any:
    openvino = require("openvino", "openvino")
    ops, is_int8 = openvino.opset13, probe.dtype == "int8"
    last = first = ops.parameter(probe.input_shape, np.float32, name="x")
    weights = ops.constant(probe.weights("int8" if is_int8 else "float32"), shared_memory=True)
    if is_int8:
        weights = ops.multiply(ops.convert(weights, np.float32), np.float32(0.01))
    for _ in range(probe.depth):
        if is_int8:
            last = ops.fake_quantize(last, *map(np.float32, (0, 2.55, 0, 2.55)), 256)
        if probe.side:
            last = ops.convolution(last, weights, *[[1, 1]] * 4)
        else:
            last = ops.matmul(last, weights, False, True)
    return openvino.Model([last], [first])
