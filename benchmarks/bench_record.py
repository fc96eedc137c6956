"""What `layerscope record` costs a program, how soon events reach the file, and whether memory stays flat."""

import harness  # isort: skip

import os
import signal
import statistics
import subprocess
import sys
import tempfile
import time
from pathlib import Path

import numpy as np
import onnx
import psutil

from layerscope.api.readers import read_profile

from support.command import command_line
from support.models import onnx_model

# It times a batch of calls whenever it is asked, so that two copies can take turns on a drifting machine.
LOOP = """
import sys, time, numpy as np, onnxruntime as ort
options = ort.SessionOptions()
options.intra_op_num_threads, options.log_severity_level = 1, 3
session = ort.InferenceSession(sys.argv[1], options, providers=["CPUExecutionProvider"])
feed = {each.name: np.ones(each.shape, np.float32) for each in session.get_inputs()}
for calls in map(int, sys.stdin):
    began = time.perf_counter()
    for _ in range(calls):
        session.run(None, feed)
    print((time.perf_counter() - began) / calls, flush=True)
"""

KILLS = 8

BUSY = """
import layerscope as ls
ticks = ls.counter("Ticks")
while True:
    with ls.scope("work"):
        ticks.add(sum(range(100)))
"""


def take_turns(model, capture, calls, turns):
    """The seconds of a call in each turn: plain, and recorded."""
    plain = [sys.executable, "-c", LOOP, model]
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "stderr": subprocess.DEVNULL, "text": True}
    commands = plain, command_line("record", "-o", capture, "--layer-seconds", 1000, "--", *plain)
    programs, times = [subprocess.Popen(each, **pipes) for each in commands], ([], [])
    for _ in range(turns):
        for program, seconds in zip(programs, times, strict=True):
            print(calls, file=program.stdin, flush=True)
            seconds.append(float(program.stdout.readline()))
    for program in programs:
        program.communicate()
    data = read_profile(capture)
    assert len(data.inferences) == calls * turns
    assert len(data.executions)
    return times


def resnet(capture):
    """The window is 100 runs, so this covers it, its closing, and the time after."""
    plain, recorded = take_turns(onnx_model("resnet50"), capture, 1, 160)
    ratios = [ours / theirs for ours, theirs in zip(recorded, plain, strict=True)]
    for what, ratio in (
        ("in all", sum(recorded[1:]) / sum(plain[1:])),
        ("the median run with layer detail", statistics.median(ratios[:100])),
        ("the median run after it", statistics.median(ratios[100:])),
    ):
        harness.result(f"record adds to a ResNet-50 loop, {what}", (ratio - 1) * 100, at_most=3, unit="%")


def tiny_calls(capture):
    tensor, model = onnx.helper.make_tensor_value_info, capture.with_suffix(".onnx")
    node = onnx.helper.make_node("Relu", ["x"], ["y"])
    graph = onnx.helper.make_graph([node], "tiny", [tensor("x", 1, [1])], [tensor("y", 1, [1])])
    onnx.save(
        onnx.helper.make_model(graph, ir_version=8, opset_imports=[onnx.helper.make_opsetid("", 17)]), model
    )
    # A turn spans several of the writer's, so that their cost is in it.
    plain, recorded = (np.array(times[1:]) * 1e6 for times in take_turns(model, capture, 10_000, 60))
    added, detail = np.median(recorded - plain), f"a plain call takes {np.median(plain):.1f} µs"
    harness.result("record adds to a call after layer detail", added, at_most=3, unit="µs", detail=detail)


def kill_busy_program(capture, seconds):
    """How old the newest event in the file is at the kill, and how memory grew after the start."""
    command = command_line("record", "-o", capture, "--", sys.executable, "-c", BUSY)
    with subprocess.Popen(command, stderr=subprocess.DEVNULL) as launcher:
        time.sleep(2.5)
        (program,) = (each for each in psutil.Process(launcher.pid).children() if BUSY in each.cmdline())
        early = program.memory_info().rss
        time.sleep(seconds)
        growth = program.memory_info().rss - early
        killed_at = time.monotonic_ns()
        os.kill(program.pid, signal.SIGKILL)
    data = read_profile(capture)
    return killed_at - min(data.scopes["start"].max(), data.samples["time"].max()), growth


def busy_then_killed(capture):
    """The program never gives up the GIL by itself, which is the writer's worst case."""
    waits = (4, *np.linspace(0, 0.1, KILLS - 1))
    ages, growths = zip(*(kill_busy_program(capture, seconds) for seconds in waits), strict=True)
    detail = f"the worst of {KILLS} kills; the median is {np.median(ages) / 1e6:.0f} ms"
    harness.result("unwritten at a SIGKILL", max(ages) / 1e6, at_most=250, unit="ms", detail=detail)
    harness.result("growth of resident memory", growths[0] / 1e6, at_most=10, unit="MB", detail="in 4 s")


if __name__ == "__main__":
    parts = {each.__name__: each for each in (resnet, tiny_calls, busy_then_killed)}
    with tempfile.TemporaryDirectory() as folder:
        for name in sys.argv[1:] or parts:
            parts[name](Path(folder) / "loop.lsc")
