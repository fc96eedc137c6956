"""ONNX Runtime: our latency against a plain loop, and our shares against timing with and without a layer."""

import statistics
import sys
import tempfile
from pathlib import Path
from time import perf_counter, sleep

import harness
import numpy as np
import onnxruntime

import layerscope as ls
from layerscope.runtime.engine.inputs import InputRequest
from layerscope.runtime.runtime import Runtime

from support.models import ONNX_MODELS, onnx_model
from support.onnx_graphs import heavy_and_tiny

SPIN_SECONDS = 0.12
"""The workers of the session that ran last hold their cores for up to this long."""


def plain_runner(path, threads):
    """What a user would write, on the inputs that `run` generates."""
    with Runtime() as runtime:
        feed = runtime.load(path).run_first(InputRequest())
    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads, options.log_severity_level = threads or 0, 3
    session = onnxruntime.InferenceSession(path, options)
    return lambda: session.run(None, feed)


def plain_times_us(run, seconds):
    sleep(SPIN_SECONDS)
    times, until = [], perf_counter() + seconds
    while perf_counter() < until or len(times) < 3:
        start = perf_counter()
        run()
        times.append((perf_counter() - start) * 1e6)
    return times[max(len(times) // 8, 1) :]


def plain_loop_us(run, seconds):
    return statistics.median(plain_times_us(run, seconds))


def latency(name):
    """The loop takes its turns between our blocks, since the machine's speed keeps changing."""
    path = onnx_model(name)
    run, loop = plain_runner(path, None), []

    def take_a_turn(stage, done):
        if done is not None:
            loop.extend(plain_times_us(run, 0.1))

    ours = ls.run(path, seconds=8, progress=take_a_turn).summary().networks[0].latency
    harness.result(
        f"{name} latency over a plain loop's",
        ours.median_us / statistics.median(loop),
        at_least=0.95,
        at_most=1.05,
        detail=f"{ours.median_us:,.0f} us; the fastest runs' ratio is {ours.min_us / min(loop):.3f}",
    )


def share(folder, threads, **shape):
    whole = heavy_and_tiny(folder / "whole.onnx", **shape)
    parts = {
        "whole": whole,
        "tiny": heavy_and_tiny(folder / "tiny.onnx", **shape | {"heavy": None}),
        "heavy": heavy_and_tiny(folder / "heavy.onnx", **shape | {"tiny": 0}),
    }
    runners = [plain_runner(path, threads) for path in parts.values()]
    whole_us, tiny_us, heavy_us = np.median(
        [[plain_loop_us(run, 0.05) for run in runners] for _ in range(8)], axis=0
    )
    # Timed alone, and by what leaving it out saves: the truth lies between the two.
    truth = statistics.mean([heavy_us, whole_us - tiny_us]) / whole_us
    layers = ls.run(whole, threads=threads, seconds=1.5).summary().networks[0].layers
    heavy = next(layer for layer in layers if "heavy" in layer.sources)
    engines = heavy.mean_us / sum(layer.mean_us for layer in layers)
    harness.result(
        f"share error, {shape['heavy']} {shape['size']} and {shape['tiny']} tiny on {threads} threads",
        abs(heavy.share - truth) * 100,
        at_most=10,
        unit="points",
        detail=f"truth {truth:.0%}, ours {heavy.share:.0%}, the engine's {engines:.0%}",
    )


if __name__ == "__main__":
    wanted = sys.argv[1:] or ["shares", *ONNX_MODELS]
    if "shares" in wanted:
        with tempfile.TemporaryDirectory() as folder:
            share(Path(folder), 1, heavy="MatMul", size=192, tiny=400)
            share(Path(folder), 1, heavy="MatMul", size=128, tiny=800)
            share(Path(folder), 1, heavy="Conv", size=128, tiny=200, tiny_shape=(4, 8, 8))
            share(Path(folder), 2, heavy="MatMul", size=256, tiny=400)
    for name in ONNX_MODELS:
        if name in wanted:
            latency(name)
