"""The models on which the machine's limits are measured."""

import numpy as np

from layerscope.backends.litert.builder import ModelBuilder
from layerscope.engine import Probe
from layerscope.formats.models.tflite import schema

_SCALE = 0.02


def probe_model(probe: Probe) -> bytes:
    builder, is_int8 = ModelBuilder(), probe.dtype == "int8"
    shape, weights = probe.input_shape, probe.weights(probe.dtype)
    if probe.side:
        shape, weights = (shape[0], *shape[2:], shape[1]), np.moveaxis(weights, 1, -1)
        options = schema().Conv2DOptionsT()
        options.strideH = options.strideW = 1
    else:
        options = schema().FullyConnectedOptionsT()
    stored = builder.constant("w", weights)
    bias = builder.constant("b", np.zeros(probe.channels, np.int32 if is_int8 else probe.dtype))
    last = first = builder.tensor("x", shape, probe.dtype)
    for at in range(probe.depth):
        op, output = (
            "CONV_2D" if probe.side else "FULLY_CONNECTED",
            builder.tensor(f"t{at}", shape, probe.dtype),
        )
        last = builder.operator(op, [last, stored, bias], output, options=options)
    builder.connect([first], [last])
    for index, tensor in enumerate(builder.subgraph.tensors if is_int8 else ()):
        tensor.quantization = schema().QuantizationParametersT()
        tensor.quantization.scale = [_SCALE**2 if index == bias else _SCALE]
        tensor.quantization.zeroPoint = [0]
    return builder.content()
