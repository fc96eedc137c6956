"""Reported latency over that of a plain timing loop, on LiteRT, OpenVINO and PyTorch.

Name engines on the command line to measure only those.
"""

import statistics
import sys
from time import perf_counter

import harness
import numpy as np

import layerscope as ls

from support.engine_models import mediapipe_model, network_of, plain_runner
from support.models import onnx_model

SECONDS = 6
LOOP_SECONDS = 0.05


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


def compare(engine, name, model, inputs, run):
    loop_times = []

    def plain_loop(stage, done):
        """It takes its turn after each block of the measurement, so that drift hits both alike."""
        run()
        until = perf_counter() + LOOP_SECONDS
        while stage == "Measuring" and (start := perf_counter()) < until:
            run()
            loop_times.append(perf_counter() - start)

    capture = ls.run(model, engine=engine, inputs=inputs, threads=1, seconds=SECONDS, progress=plain_loop)
    network, loop_us = network_of(capture), statistics.median(loop_times) * 1e6
    harness.result(
        f"{engine}, {name}: latency over a plain loop's",
        network["latency"]["median_us"] / loop_us,
        at_least=0.95,
        at_most=1.05,
        detail=f"loop {loop_us / 1000:.2f} ms, profiler overhead {network['overhead_ratio']:.2f}x",
    )


if __name__ == "__main__":
    for engine in sys.argv[1:] or CASES:
        for name, case in CASES[engine].items():
            compare(engine, name, *case())
