"""Reporting a huge ONNX Runtime profile, against json.load with pandas.

Usage: bench_import.py [EVENTS]. The file is a real profile of SqueezeNet whose runs are repeated.
"""

import harness  # isort: skip

import json
import os
import re
import statistics
import subprocess
import sys
import tempfile
from pathlib import Path

import onnxruntime

from support.models import onnx_model

PEER = """
import json, sys, pandas
with open(sys.argv[1]) as file:
    events = pandas.DataFrame(json.load(file))
nodes = events[events.name.str.endswith("_kernel_time")]
print(nodes.groupby("name").dur.agg(["sum", "mean", "median"]).sort_values("sum")["sum"].sum())
"""
ROUNDS = 5


def real_events(folder):
    """The lines of a profile: those of loading, and those of ten runs."""
    options = onnxruntime.SessionOptions()
    options.enable_profiling, options.profile_file_prefix = True, str(folder / "real")
    options.intra_op_num_threads, options.log_severity_level = 4, 3
    session = onnxruntime.InferenceSession(onnx_model("squeezenet"), options)
    (image,) = session.get_inputs()
    for _ in range(10):
        session.run(
            None, {image.name: onnxruntime.OrtValue.ortvalue_from_shape_and_type(image.shape, "float32")}
        )
    lines = [line.rstrip(",") for line in Path(session.end_profiling()).read_text().splitlines()[1:-1]]
    return lines[:2], lines[2:]


def write_profile(path, loading, runs, events):
    pieces = [re.fullmatch(r'(.*"ts" :)(\d+)(.*)', line).groups() for line in runs]
    pieces = [(before, int(start), after) for before, start, after in pieces]
    period = max(event["ts"] + event["dur"] for event in map(json.loads, runs)) + 1
    with path.open("w") as file:
        file.write("[\n" + ",\n".join(loading))
        for repeat in range(-(-events // len(runs))):
            file.write("".join(f",\n{a}{start + repeat * period}{b}" for a, start, b in pieces))
        file.write("\n]\n")


def measure(*arguments):
    """A fresh process's CPU seconds, peak bytes and output. Both sides use one core and a cached file."""
    with subprocess.Popen([sys.executable, *arguments], stdout=subprocess.PIPE) as process:
        output = process.stdout.read()
        _, status, usage = os.wait4(process.pid, 0)
    assert status == 0
    return usage.ru_utime + usage.ru_stime, usage.ru_maxrss * 1024, output


def report(path):
    return measure("-m", "layerscope", "report", path, "--warmup", "0", "--format", "json")


def main(events):
    with tempfile.TemporaryDirectory() as name:
        folder = Path(name)
        loading, runs = real_events(folder)
        paths = {count: folder / f"{count}.json" for count in (1, events // 10, events)}
        for count, path in paths.items():
            write_profile(path, loading, runs, count)
        # Each size is timed alike and in turn: the ratio of two differences magnifies any drift.
        rounds = [[report(path) for path in paths.values()] for _ in range(ROUNDS)]
        start_up, tenth, seconds = (
            statistics.median(each[0] for each in size) for size in zip(*rounds, strict=True)
        )
        _, memory, output = rounds[-1][-1]
        peer_seconds, peer_memory, peer_output = measure("-c", PEER, paths[events])
        size = paths[events].stat().st_size
    assert sum(layer["total_us"] for layer in json.loads(output)["networks"][0]["layers"]) == int(peer_output)
    harness.result(
        f"report of {events:,} events ({size / 1e6:,.0f} MB), speed over json.load with pandas",
        peer_seconds / seconds,
        at_least=5,
        detail=f"{seconds:.2f} s against {peer_seconds:.1f} s",
    )
    harness.result(
        "its peak memory over theirs",
        memory / peer_memory,
        at_most=0.25,
        detail=f"{memory / 1e6:,.0f} MB against {peer_memory / 1e6:,.0f} MB",
    )
    harness.result(
        "time for ten times the events, after start-up",
        (seconds - start_up) / (tenth - start_up),
        at_most=13,
        detail=f"{seconds:.2f} s against {tenth:.2f} s, of which start-up is {start_up:.2f} s",
    )


if __name__ == "__main__":
    main(int(sys.argv[1]) if len(sys.argv) > 1 else 1_000_000)
