"""What `record` costs native programs, and whether its figures agree with their own clocks.

    python benchmarks/bench_native.py [onnxruntime | 1 | 2]...

A number is llama-bench's thread count. It needs the engines that .ci/native-engines installs.
"""

import json
import subprocess
import sys
import tempfile
from pathlib import Path
from statistics import median

import numpy as np
from harness import result

import layerscope as ls

from support.command import command_line
from support.models import onnx_model
from support.native import build_ort_app, engine_file, quantised, smollm_shaped_gguf
from support.onnx_graphs import node, save_model, value

PAIRS = 6


def run(folder, *command, recorded):
    """Returns the program's output and, if it was recorded, the summary."""
    capture = folder / "app.lsc"
    prefix = command_line("record", "-o", capture, "--") if recorded else []
    output = subprocess.run([*prefix, *map(str, command)], capture_output=True, check=True).stdout
    return output, ls.load(capture).summary().to_dict() if recorded else None


def in_turn(measure):
    """Pairs of a plain result and a recorded one. Their order alternates, since a machine's speed drifts."""
    for pair in range(PAIRS):
        order = (False, True) if pair % 2 else (True, False)
        results = {recorded: measure(recorded) for recorded in order}
        yield results[False], results[True]


def onnxruntime(folder):
    app, times = build_ort_app(folder / "app", "-O2"), folder / "times"

    def own_median_us(model, runs, recorded):
        times.unlink(missing_ok=True)
        _, summary = run(folder, app, model, f"runs={runs}", f"times={times}", recorded=recorded)
        return np.median(np.fromfile(times, np.int64)[25:]) / 1000, summary

    own_us, summary = own_median_us(onnx_model("squeezenet"), 300, True)
    ratio = summary["networks"][0]["latency"]["median_us"] / own_us
    result("SqueezeNet's latency over the C program's own", ratio, at_least=0.97, at_most=1.03)
    tiny = save_model([node("Neg", "x", "y")], [value("x", [1, 4])], ["y"], path=folder / "tiny.onnx")
    pairs = list(in_turn(lambda recorded: own_median_us(tiny, 200_000, recorded)[0]))
    plain_us, added_us = median(each[0] for each in pairs), median(ours - plain for plain, ours in pairs)
    result("Added to an unprofiled call", added_us, at_most=1, unit="µs", detail=f"to {plain_us:.2f} µs")


def llama_bench(folder, threads):
    if not (model := folder / "q8_0.gguf").exists():
        quantised(smollm_shaped_gguf(folder / "f16.gguf"), "Q8_0")
    command = [
        engine_file("bin/llama-bench"),
        "-m",
        model,
        "-t",
        threads,
        "-p",
        16,
        "-n",
        32,
        "-r",
        5,
        "-o",
        "json",
    ]

    def measure(recorded):
        output, summary = run(folder, *command, recorded=recorded)
        return dict(zip(("prefill", "decode"), json.loads(output), strict=True)), summary

    pairs, title = list(in_turn(measure)), f"llama-bench -t {threads}"
    for phase in ("prefill", "decode"):
        kept = [ours[phase]["avg_ts"] / plain[phase]["avg_ts"] for (plain, _), (ours, _) in pairs]
        spread = f"pairs from {min(kept):.3f} to {max(kept):.3f}"
        result(f"{title}, {phase} rate under record", median(kept), at_least=0.98, detail=spread)
        ratios = [
            ours["generation"][0][f"{phase}_tokens_per_s"] / own[phase]["avg_ts"] for _, (own, ours) in pairs
        ]
        result(f"{title}, our {phase} rate over its own", median(ratios), at_least=0.97, at_most=1.03)
    capture = ls.load(folder / "app.lsc")._data
    steps = capture.inferences[capture.inferences["profiled"] & (capture.inferences["size"] == 1)]
    in_layers = np.bincount(capture.executions["inference"], capture.executions["duration"])[steps["number"]]
    result(f"{title}, layers' part of a decode step", np.median(in_layers / steps["duration"]), at_least=0.97)


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as name:
        for part in sys.argv[1:] or ["onnxruntime", "1", "2"]:
            onnxruntime(Path(name)) if part == "onnxruntime" else llama_bench(Path(name), int(part))
