"""Reported latency over that of a plain timing loop, on LiteRT, OpenVINO and PyTorch.

Name engines on the command line to measure only those.
"""

import sys

import harness  # noqa: F401 - it must come before the engines and the tests' models
import numpy as np
from peer_loops import compare_latency, report_bias

from support.engine_models import in_float32, mediapipe_model, plain_runner
from support.models import onnx_model

SECONDS = 15


def from_file(engine, path, *shape):
    image = np.random.default_rng(0).random(shape, np.float32)
    run = plain_runner(engine, path)
    return path, image, lambda: run(image)


def minilm_on_openvino():
    ids = np.arange(1000, 1032)[None]
    inputs = {"input_ids": ids, "attention_mask": np.ones_like(ids), "token_type_ids": np.zeros_like(ids)}
    run = plain_runner("openvino", path := onnx_model("minilm"))
    return path, inputs, lambda: run(inputs)


def on_torch(name):
    from support import torch_models

    torch, (module, inputs) = torch_models.torch, getattr(torch_models, name)()
    torch.set_num_threads(1)
    module.eval()

    @torch.no_grad()
    def run():
        return module(**inputs) if isinstance(inputs, dict) else module(inputs)

    return module, inputs, run


CASES = {
    "litert": {
        "face detection": lambda: from_file(
            "litert", mediapipe_model("face_detection_short_range"), 1, 128, 128, 3
        ),
        "hand landmark": lambda: from_file("litert", mediapipe_model("hand_landmark_full"), 1, 224, 224, 3),
    },
    "openvino": {
        "ResNet-50": lambda: from_file("openvino", onnx_model("resnet50"), 1, 3, 224, 224),
        "MiniLM": minilm_on_openvino,
    },
    "torch": {"ResNet-18": lambda: on_torch("resnet18"), "MiniLM": lambda: on_torch("minilm")},
}


def latency(engine, name):
    model, inputs, run = CASES[engine][name]()
    options = {"engine": engine, "inputs": inputs, "threads": 1, "seconds": SECONDS}
    return compare_latency(f"{engine}, {name}", model, run, options=in_float32(engine), **options)


if __name__ == "__main__":
    report_bias([latency(engine, name) for engine in sys.argv[1:] or CASES for name in CASES[engine]])
