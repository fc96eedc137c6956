"""How near the share of one heavy layer among 400 tiny ones is to the truth, on LiteRT, OpenVINO and PyTorch.

The truth comes from no profiler: it is the time that the model gains when each part is added.
Name engines on the command line to measure only those.
"""

import sys
from functools import partial

import harness  # noqa: F401 - it must come before the engines and the tests' models
import numpy as np
from peer_loops import compare_shares

from layerscope.backends.litert.builder import ModelBuilder
from layerscope.formats.models.tflite import schema

from support.engine_models import in_float32, plain_runner
from support.needs import need_module

TINY_LAYERS = 400
WIDTH = 256
X = np.ones((1, WIDTH), np.float32)

# Each builder gives a model, its inputs, and a function that runs it with no profiler.


def litert_model(path, rows, tiny):
    builder = ModelBuilder()
    x = builder.tensor("x", [1, WIDTH])
    inputs = [x, builder.constant("weights", np.ones((rows, WIDTH), np.float32)), -1]
    options = schema().FullyConnectedOptionsT()
    heavy = builder.operator("FULLY_CONNECTED", inputs, builder.tensor("heavy", [1, rows]), options=options)
    last = x
    for index in range(tiny):
        last = builder.operator(("ABS", "NEG")[index % 2], [last], builder.tensor(f"t{index}", [1, WIDTH]))
    builder.connect([x], [heavy, last])
    (path := path.with_suffix(".tflite")).write_bytes(builder.content())
    return path, X, partial(plain_runner("litert", path), X)


def openvino_model(path, rows, tiny):
    openvino = need_module("openvino")
    ops = openvino.opset13
    last = x = ops.parameter([1, WIDTH], np.float32, name="x")
    heavy = ops.matmul(x, np.ones((WIDTH, rows), np.float32), False, False, name="heavy")
    for _ in range(tiny):
        last = ops.softmax(last, 1)
    path = path.with_suffix(".xml")
    openvino.save_model(openvino.Model([heavy, last], [x]), path, compress_to_fp16=False)
    return path, X, partial(plain_runner("openvino", path), X)


def torch_model(form, path, rows, tiny):
    torch = need_module("torch")
    torch.set_num_threads(1)
    torch.set_grad_enabled(False)
    functions = tiny if form == "functions" else 0

    class Mixed(torch.nn.Module):
        def __init__(self):
            super().__init__()
            self.heavy = torch.nn.Linear(2 * WIDTH, rows)
            self.tiny = torch.nn.Sequential(*(torch.nn.ReLU() for _ in range(tiny - functions)))

        def forward(self, x, y):
            y = self.tiny(y)
            for _ in range(functions):
                y = torch.tanh(y)
            return self.heavy(x), y

    module, inputs = Mixed().eval(), (torch.rand(128, 2 * WIDTH), torch.rand(4))
    if form == "TorchScript":
        module = torch.jit.trace(module, inputs)
    return module, inputs, partial(module, *inputs)


CASES = {
    "litert": {"operators": (litert_model, 1024)},
    "openvino": {"nodes": (openvino_model, 4096)},
    "torch": {form: (partial(torch_model, form), 512) for form in ("functions", "modules", "TorchScript")},
}


def sized(build, rows, path, heavy, tiny):
    return build(path, rows if heavy else 1, TINY_LAYERS if tiny else 2)


if __name__ == "__main__":
    for engine in sys.argv[1:] or CASES:
        for name, case in CASES[engine].items():
            compare_shares(f"{engine}, tiny {name}", partial(sized, *case), options=in_float32(engine))
