"""How near the corrected shares of real models are to a truth that needs no profiler.

The error is the largest gap, in points, between a profile and the truth in the cumulative share of the first
quarter, half and three quarters of the layers. `split_model.py` says how the truth is measured.
`ablate_correction.py` replays what --keep saves.
"""

import argparse
import json
import tempfile
from itertools import cycle
from pathlib import Path
from time import perf_counter

import harness
import numpy as np
import onnx
from onnx.helper import make_tensor_value_info as declare
from split_model import SplitModel, open_session, save_optimised

import layerscope as ls
from layerscope.runtime.unwatched import unwatched

from support.models import onnx_model

ROUNDS, PARTS, SECONDS, TURN_SECONDS, RECORDED_BURSTS = 3, 4, 2.5, 0.03, 8
RANDOM = np.random.default_rng(0)


def noise(*shape):
    return RANDOM.random(shape, np.float32)


def tokens(count):
    ones = np.ones((1, count), np.int64)
    return {
        "input_ids": RANDOM.integers(1000, 9000, ones.shape),
        "attention_mask": ones,
        "token_type_ids": ones,
    }


MODELS = {
    "ocr_classifier": {"x": noise(1, 3, 48, 192)},
    "ocr_detector": {"x": noise(1, 3, 96, 96)},
    "ocr_recogniser": {"x": noise(1, 3, 48, 64)},
    "shufflenet": {"gpu_0/data_0": noise(1, 3, 224, 224)},
    "magika": {"bytes": RANDOM.integers(0, 256, (1, 2048), np.int32)},
    "minilm": tokens(32),
    "minilm_int8": tokens(8),
    "ocr_classifier_in_if": {"x": noise(1, 3, 48, 192)},
    "silero": {"input": noise(1, 576), "state": noise(2, 1, 128)},
}


def crowded_every_fifth(boxes):
    """Five frames for a detector. The values change and the shapes do not."""
    corners = noise(1, boxes, 2)
    frame = {"x": noise(1, 3, 48, 192), "boxes": np.concatenate([corners, corners + 0.01], axis=2)}
    return [frame | {"scores": noise(1, 1, boxes) * most} for most in (0.501, 0.501, 0.501, 0.501, 1)]


DETECTORS = {"suppression_light": crowded_every_fifth(3000), "suppression_heavy": crowded_every_fifth(5500)}


def with_suppression(model):
    limits = {"most": np.array([10_000]), "overlap": np.float32([0.5]), "least": np.float32([0.5])}
    model.graph.initializer.extend(onnx.numpy_helper.from_array(x, name) for name, x in limits.items())
    model.graph.input.extend(declare(name, onnx.TensorProto.FLOAT, None) for name in ("boxes", "scores"))
    model.graph.node.append(
        onnx.helper.make_node("NonMaxSuppression", ["boxes", "scores", *limits], ["kept"])
    )
    model.graph.output.append(declare("kept", onnx.TensorProto.INT64, None))
    return model


def optimised(name, feed, folder):
    if name in DETECTORS:
        model = with_suppression(onnx.load(onnx_model("ocr_classifier")))
    else:
        model = onnx.load(onnx_model(name.removesuffix("_in_if")))
    if name == "silero":
        # The whole model is inside If nodes, which cannot be cut. With fixed inputs, the engine unwraps them.
        model.graph.ClearField("input")
        model.graph.input.extend(declare(key, onnx.TensorProto.FLOAT, x.shape) for key, x in feed.items())
        model.graph.initializer.append(onnx.numpy_helper.from_array(np.array(16000), "sr"))
    return save_optimised(model, feed, Path(folder, f"{name}.onnx"))


def put_in_an_if(path):
    """The layers and their times stay the same, but the profiler's work between them now lies in a layer."""
    model = onnx.load(path)
    inner, make = model.graph, onnx.helper
    branch = make.make_graph(inner.node, "branch", [], inner.output, inner.initializer)
    node = make.make_node("If", ["yes"], ["result"], "if", then_branch=branch, else_branch=branch)
    yes = onnx.numpy_helper.from_array(np.array(True), "yes")
    result = declare("result", onnx.TensorProto.FLOAT, None)
    model.graph.CopyFrom(make.make_graph([node], "outer", inner.input, [result], [yes]))
    onnx.save(model, path)


def under_run(path, feeds, take_turns, output):
    def between_bursts(stage, done):
        if done is not None:
            take_turns()

    setup = {"inputs": feeds[0], "threads": 1, "options": {"optimization": "none"}}
    ls.run(path, seconds=SECONDS, progress=between_bursts, **setup).save(output)


def under_record(path, feeds, take_turns, output):
    with ls.profile(output):
        session, frames = open_session(path), cycle(feeds)
        for _ in range(RECORDED_BURSTS):
            until = perf_counter() + SECONDS / RECORDED_BURSTS
            while perf_counter() < until:
                session.run(None, next(frames))
            with unwatched:
                take_turns()


def measure(name, under, stem):
    """Save a capture, and beside it the truth that was measured between its bursts of runs."""
    feeds = DETECTORS.get(name) or [MODELS[name]]
    with tempfile.TemporaryDirectory() as folder:
        path = optimised(name, feeds[0], folder)
        splits = [SplitModel(path, feed, PARTS) for feed in feeds]
        if name.endswith("_in_if"):
            put_in_an_if(path)
            splits[0].part_of["if"] = 0

        def take_turns():
            for split in splits:
                split.take_a_turn(TURN_SECONDS / len(splits))

        under(path, feeds, take_turns, stem.with_suffix(".lsc"))
    part_us = np.mean([split.part_us() for split in splits], axis=0)
    stem.with_suffix(".json").write_text(json.dumps({"part_of": splits[0].part_of, "part_us": list(part_us)}))


def error_in_points(layers, times, truth):
    ours = np.bincount([truth["part_of"][layer.name] for layer in layers], times)
    ours, true = (np.cumsum(each) / np.sum(each) for each in (ours, truth["part_us"]))
    return 100 * np.abs(ours - true).max()


def score(stem):
    network = ls.load(stem.with_suffix(".lsc")).summary().networks[0]
    latency = network.latency
    layers, truth = network.layers, json.loads(stem.with_suffix(".json").read_text())
    return (
        error_in_points(layers, [layer.share for layer in layers], truth),
        error_in_points(layers, [layer.mean_us for layer in layers], truth),
        sum(truth["part_us"]) / (latency.mean_us if network.name in DETECTORS else latency.median_us),
        network.overhead_ratio or np.nan,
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
    commands = {"run": (under_run, MODELS), "record": (under_record, MODELS | DETECTORS)}
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("models", nargs="*", help="measure only these")
    parser.add_argument("--only", choices=commands)
    parser.add_argument("--keep", type=Path, help="a folder for the measurements; any in it are used again")
    arguments = parser.parse_args()
    with tempfile.TemporaryDirectory() as scratch:
        (folder := arguments.keep or Path(scratch)).mkdir(parents=True, exist_ok=True)
        for command in [arguments.only] if arguments.only else commands:
            under, names = commands[command]
            for name in (name for name in arguments.models or names if name in names):
                # A layer's speed depends on where its weights lie, so each round loads the model anew.
                stems = [folder / f"{command}_{name}-{number}" for number in range(ROUNDS)]
                for stem in stems:
                    if not stem.with_suffix(".json").exists():
                        measure(name, under, stem)
                report(f"{command}, {name}", stems)


if __name__ == "__main__":
    main()
