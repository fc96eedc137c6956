"""ONNX Runtime: our latency against a plain loop, and our shares against timing with and without a layer.

Name models, or `shares`, on the command line to measure only those.
"""

import sys
from functools import partial

import harness  # noqa: F401 - it must come before the engine and the tests' models
import numpy as np
import onnxruntime
from peer_loops import compare_latency, compare_shares, report_bias

from layerscope.runtime.inputs import InputRequest
from layerscope.runtime.runtime import Runtime

from support.models import ONNX_MODELS, onnx_model
from support.onnx_graphs import heavy_and_tiny

SECONDS = 15
# Piper draws each sound's length at random, so no two runs do the same work, unless its third scale is 0.
GIVEN_INPUTS = {"piper": {"scales": np.array([0.667, 1, 0], np.float32)}}
SHARE_CASES = [
    (1, {"heavy": "MatMul", "size": 192, "tiny": 400}),
    (1, {"heavy": "MatMul", "size": 128, "tiny": 800}),
    (1, {"heavy": "Conv", "size": 128, "tiny": 200, "tiny_shape": (4, 8, 8)}),
    (2, {"heavy": "MatMul", "size": 256, "tiny": 400}),
]


def plain_runner(path, threads, given=None):
    """What a user would write, on the inputs that `run` generates."""
    with Runtime() as runtime:
        feed = runtime.load(path).run_first(InputRequest(given=given))
    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads, options.log_severity_level = threads or 0, 3
    return partial(onnxruntime.InferenceSession(path, options).run, None, feed)


def share_model(shape, threads, path, heavy, tiny):
    sizes = {"size": shape["size"] if heavy else 4, "tiny": shape["tiny"] if tiny else 2}
    path = heavy_and_tiny(path.with_suffix(".onnx"), **shape | sizes)
    return path, None, plain_runner(path, threads)


def latency(name):
    path, given = onnx_model(name), GIVEN_INPUTS.get(name)
    run = plain_runner(path, None, given)
    return compare_latency(name, path, run, inputs=given, threads=None, seconds=SECONDS)


if __name__ == "__main__":
    wanted = sys.argv[1:] or ["shares", *ONNX_MODELS]
    if "shares" in wanted:
        for threads, shape in SHARE_CASES:
            title = f"{shape['heavy']} {shape['size']} and {shape['tiny']} tiny on {threads} threads"
            compare_shares(title, partial(share_model, shape, threads), threads)
    if ratios := [latency(name) for name in ONNX_MODELS if name in wanted]:
        report_bias(ratios)
