"""What `record` costs native programs, and whether its figures agree with their own clocks.

    python benchmarks/bench_native.py [onnxruntime | 1 | 2]...

A number is llama-bench's thread count. It needs the engines that .ci/native-engines installs.
"""

import json
import os
import re
import shutil
import signal
import subprocess
import sys
import tempfile
from pathlib import Path
from statistics import median
from time import perf_counter

import numpy as np
from harness import result

import layerscope as ls

from support.command import command_line
from support.models import CACHE, onnx_model
from support.native import build_ort_app, engine_file, quantised, smollm_shaped_gguf
from support.onnx_graphs import node, save_model, value

PAIRS, REPETITIONS = 6, 30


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


def llama_model(folder):
    if not (model := CACHE / "smollm_shaped_q8_0.gguf").exists():
        shutil.move(quantised(smollm_shaped_gguf(folder / "f16.gguf"), "Q8_0"), model)
    return model


def repetitions(command):
    """Yields the test and the time of each of llama-bench's repetitions. Between them it is stopped."""
    streams = {"stdout": subprocess.DEVNULL, "stderr": subprocess.PIPE, "text": True}
    with subprocess.Popen([*map(str, command), "--progress"], process_group=0, **streams) as process:
        test, began = None, 0.0
        for line in process.stderr:
            if found := re.search(r"(prompt|generation) run \d+/", line):
                if test == found[1]:
                    seconds = perf_counter() - began
                    os.killpg(process.pid, signal.SIGSTOP)
                    try:
                        yield test, seconds
                    finally:
                        os.killpg(process.pid, signal.SIGCONT)
                test, began = found[1], perf_counter()


def llama_bench(folder, threads):
    command = [engine_file("bin/llama-bench"), "-m", llama_model(folder), "-t", threads, "-p", 8, "-n", 16]
    title, tests = f"llama-bench -t {threads}", {"prefill": "prompt", "decode": "generation"}

    # A plain and a recorded process take turns, since whole runs differ by far more than the target.
    plain = [*command, "-r", REPETITIONS + 1]
    recorded = command_line("record", "-o", folder / "turns.lsc", "--", *plain)
    turns = list(zip(repetitions(plain), repetitions(recorded), strict=True))
    for phase, test in tests.items():
        kept = np.sort([alone / ours for (each, alone), (_, ours) in turns if each == test])
        margin = round(len(kept) / 2 - len(kept) ** 0.5)
        interval = f"95% interval {kept[margin]:.3f} to {kept[-1 - margin]:.3f}"
        result(f"{title}, {phase} rate under record", median(kept), at_least=0.98, detail=interval)

    output, summary = run(folder, *command, "-r", 10, "-o", "json", recorded=True)
    # llama-bench leaves out one run of each test. We leave out more if the next ones are slow too.
    (same_runs,) = ls.load(folder / "app.lsc").summary(warmup=1).generation
    for phase, own in zip(tests, json.loads(output), strict=True):
        own_rate = (own["n_prompt"] + own["n_gen"]) / own["avg_ns"] * 1e9
        ratio = summary["generation"][0][f"{phase}_tokens_per_s"] / own_rate
        detail = f"{getattr(same_runs, f'{phase}_tokens_per_s') / own_rate:.3f} with --warmup 1"
        result(f"{title}, our {phase} rate over its own", ratio, at_least=0.97, at_most=1.03, detail=detail)
    (decode,) = (each for each in summary["networks"][0]["shape_groups"] if each["phase"] == "decode")
    covered = 1 - decode["unattributed_us"] / decode["profiled_us"]
    result(f"{title}, layers' part of a profiled decode step", covered, at_least=0.97)


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as name:
        for part in sys.argv[1:] or ["onnxruntime", "1", "2"]:
            onnxruntime(Path(name)) if part == "onnxruntime" else llama_bench(Path(name), int(part))
