"""How near the corrected shares of real models are to a truth that needs no profiler.

The error is the largest gap, in points, between a profile and the truth in the cumulative share of the first
quarter, half and three quarters of the layers. `split_model.py` says how the truth is measured.
"""

import argparse
import json
import tempfile
from pathlib import Path

import harness
import numpy as np
import onnx
from split_model import SplitModel, save_optimised

import layerscope as ls

from support.models import onnx_model

ROUNDS, PARTS, SECONDS = 3, 4, 2.5
RANDOM = np.random.default_rng(0)


def noise(*shape):
    return RANDOM.random(shape, np.float32)


def tokens(count):
    ones = np.ones((1, count), np.int64)
    return {"input_ids": RANDOM.integers(1000, 9000, ones.shape), "attention_mask": ones, "token_type_ids": ones}


MODELS = {
    "ocr_classifier": {"x": noise(1, 3, 48, 192)},
    "ocr_detector": {"x": noise(1, 3, 96, 96)},
    "ocr_recogniser": {"x": noise(1, 3, 48, 64)},
    "shufflenet": {"gpu_0/data_0": noise(1, 3, 224, 224)},
    "magika": {"bytes": RANDOM.integers(0, 256, (1, 2048), np.int32)},
    "minilm": tokens(32),
    "minilm_int8": tokens(8),
    "silero": {"input": noise(1, 576), "state": noise(2, 1, 128)},
}


def optimised(name, folder):
    model = onnx.load(onnx_model(name))
    if name == "silero":
        # The whole model is inside If nodes, which cannot be cut. With fixed inputs, the engine unwraps them.
        fixed = [onnx.helper.make_tensor_value_info(key, 1, x.shape) for key, x in MODELS[name].items()]
        model.graph.ClearField("input")
        model.graph.input.extend(fixed)
        model.graph.initializer.append(onnx.numpy_helper.from_array(np.array(16000), "sr"))
    return save_optimised(model, MODELS[name], Path(folder, f"{name}.onnx"))


def measure(name, stem):
    """Save a capture, and beside it the truth that was measured between its bursts of runs."""
    with tempfile.TemporaryDirectory() as folder:
        path = optimised(name, folder)
        split = SplitModel(path, MODELS[name], PARTS)

        def between_bursts(stage, done):
            if done is not None:
                split.take_a_turn()

        setup = {"inputs": MODELS[name], "threads": 1, "options": {"optimization": "none"}}
        capture = ls.run(path, seconds=SECONDS, progress=between_bursts, **setup)
    capture.save(stem.with_suffix(".lsc"))
    truth = {"part_of": split.part_of, "part_us": split.part_us().tolist()}
    stem.with_suffix(".json").write_text(json.dumps(truth))


def error_in_points(layers, times, truth):
    ours = np.bincount([truth["part_of"][layer.name] for layer in layers], times)
    ours, true = (np.cumsum(each) / np.sum(each) for each in (ours, truth["part_us"]))
    return 100 * np.abs(ours - true).max()


def score(stem):
    network = ls.load(stem.with_suffix(".lsc")).summary().networks[0]
    layers, truth = network.layers, json.loads(stem.with_suffix(".json").read_text())
    return (
        error_in_points(layers, [layer.share for layer in layers], truth),
        error_in_points(layers, [layer.mean_us for layer in layers], truth),
        sum(truth["part_us"]) / network.latency.median_us,
        network.overhead_ratio,
        len(layers),
    )


def report(name, stems):
    rounds = np.array([score(stem) for stem in stems])
    ours, engines, control, overhead, layers = np.median(rounds, axis=0)
    harness.result(
        f"{name}: median error in cumulative share",
        ours,
        at_most=round(min(3, engines + 1), 1),
        unit="points",
        detail=f"worst {rounds[:, 0].max():.1f}; the engine's own {engines:.1f}; {layers:.0f} layers; "
        f"profiled over plain {overhead:.2f}; the parts' sum over plain {control:.2f}",
    )


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("models", nargs="*", default=MODELS)
    parser.add_argument("--keep", type=Path, help="a folder for the measurements; any in it are used again")
    arguments = parser.parse_args()
    with tempfile.TemporaryDirectory() as scratch:
        (folder := arguments.keep or Path(scratch)).mkdir(parents=True, exist_ok=True)
        for name in arguments.models:
            # A layer's speed depends on where its weights happen to lie, so each round loads the model anew.
            stems = [folder / f"{name}-{number}" for number in range(ROUNDS)]
            for stem in stems:
                if not stem.with_suffix(".json").exists():
                    measure(name, stem)
            report(name, stems)


if __name__ == "__main__":
    main()
