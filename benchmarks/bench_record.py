"""What `layerscope record` costs a program, how right its function times are, and what a kill loses.

Name parts as arguments to run only those.
"""

import harness  # isort: skip

import io
import json
import os
import random
import shutil
import signal
import socket
import statistics
import subprocess
import sys
import tempfile
import time
from collections import Counter
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing
from http.client import HTTPConnection
from pathlib import Path

import numpy as np
import onnx
import psutil
from PIL import Image

import layerscope as ls
from layerscope.api.readers import read_profile

from support.command import command_line
from support.models import onnx_model

PROGRAMS = Path(__file__).parent / "programs"
PIPES = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "stderr": subprocess.DEVNULL, "text": True}

KILLS = 8

BUSY = """
import layerscope as ls
ticks = ls.counter("Ticks")
while True:
    with ls.scope("work"):
        ticks.add(sum(range(100)))
"""


def one_turn(program, calls):
    print(calls, file=program.stdin, flush=True)
    return next(float(line.split()[1]) for line in program.stdout if line.startswith("took"))


def take_turns(model, capture, calls, turns):
    """The seconds of a call in each turn: plain, and recorded."""
    plain = [sys.executable, PROGRAMS / "turns.py", model]
    commands = plain, command_line("record", "-o", capture, "--layer-seconds", 1000, "--", *plain)
    programs, times = [subprocess.Popen(each, **PIPES) for each in commands], ([], [])
    for _ in range(turns):
        for program, seconds in zip(programs, times, strict=True):
            seconds.append(one_turn(program, calls))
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
        harness.result(f"record adds to a ResNet-50 loop, {what}", (ratio - 1) * 100, at_most=2, unit="%")


def under_each_profiler(capture, script):
    """The command that runs `script` under each. The peers keep their default rates."""
    python, py_spy = sys.executable, shutil.which("py-spy") or Path(sys.executable).with_name("py-spy")
    raw, tree = capture.with_suffix(".txt"), capture.with_suffix(".json")
    return {
        "record": command_line("record", "-o", capture, "--", python, *script),
        "py-spy": [py_spy, "record", "--idle", "-f", "raw", "-o", raw, "--", python, *script],
        "pyinstrument": [python, "-m", "pyinstrument", "-r", "json", "-o", tree, *script],
    }


def move_to(cores, processes):
    for thread in (thread for process in processes for thread in process.threads()):
        os.sched_setaffinity(thread.id, cores)


def steady_cost(capture, what, script, seconds):
    """With no spare core, a program and its profiler share one core while the other programs wait."""
    commands = {"plain": [sys.executable, *script], **under_each_profiler(capture, script)}
    programs = {name: psutil.Popen(command, **PIPES) for name, command in commands.items()}
    for program in programs.values():
        one_turn(program, 5)
    families = {name: [each, *each.children(recursive=True)] for name, each in programs.items()}
    first, *others = cores = sorted(os.sched_getaffinity(0))
    for case, working, waiting in (("a spare core", cores, cores), ("no spare core", [first], others)):
        times, until = {name: [] for name in programs}, time.monotonic() + seconds
        for family in families.values():
            move_to(waiting, family)
        while time.monotonic() < until:
            for name in random.sample(list(programs), len(programs)):
                move_to(working, families[name])
                times[name].append(one_turn(programs[name], 1))
                move_to(waiting, families[name])
        plain = np.array(times.pop("plain"))
        for name, theirs in times.items():
            added = 100 * (theirs - plain) / plain.mean()  # A median would leave out occasional work.
            detail = f"± {2 * added.std() / len(added) ** 0.5:.1f} over {len(added)} turns"
            target = 2 if name == "record" else None
            title = f"{name} adds to {what}, with {case}"
            harness.result(title, added.mean(), at_most=target, unit="%", detail=detail)
    for program in programs.values():
        program.communicate()
    assert len(read_profile(capture).stack_samples)


def resnet_beside_peers(capture):
    steady_cost(capture, "a ResNet-50 loop", [PROGRAMS / "turns.py", onnx_model("resnet50")], 28)


def python_beside_peers(capture):
    steady_cost(capture, "a Python loop", [PROGRAMS / "turns.py", onnx_model("squeezenet"), "python"], 15)


def cpu_beside_the_program(capture):
    """The profiler's own threads and processes. Unlike elapsed time, this is steady on a noisy machine."""
    for what, script, calls in (
        ("a ResNet-50 loop", [PROGRAMS / "turns.py", onnx_model("resnet50")], 80),
        ("a Python loop", [PROGRAMS / "turns.py", onnx_model("squeezenet"), "python"], 400),
    ):
        for name in ("record", "py-spy"):
            program = psutil.Popen(under_each_profiler(capture, script)[name], **PIPES)
            one_turn(program, 20)
            before, elapsed, after = cpu_ns(program), calls * one_turn(program, calls), cpu_ns(program)
            *others, _ = sorted(after[thread] - before.get(thread, 0) for thread in after)
            shares = [100 * each / 1e9 / elapsed for each in reversed(others) if each]
            title, target = f"{name}'s own threads use, beside {what}", 2 if name == "record" else None
            detail = " + ".join(f"{share:.2f}" for share in shares)
            harness.result(title, sum(shares), at_most=target, unit="% of a core", detail=detail)
            program.communicate()


def cpu_ns(program):
    family = program, *program.children(recursive=True)
    files = (file for each in family for file in Path(f"/proc/{each.pid}/task").glob("*/schedstat"))
    return {file: int(file.read_text().split()[0]) for file in files}


def times_by_function(profiler, capture):
    """Each function's time with its callees and its waits, in any unit."""
    times = Counter()
    if profiler == "py-spy":
        for line in capture.with_suffix(".txt").read_text().splitlines():
            stack, _, count = line.rpartition(" ")
            times.update(dict.fromkeys((frame.split(" ")[0] for frame in stack.split(";")), int(count)))
    elif profiler == "pyinstrument":
        frames = [json.loads(capture.with_suffix(".json").read_text())["root_frame"]]
        for frame in frames:
            frames += frame["children"]
            if Path(frame["file_path"]).parent == PROGRAMS:
                times[frame["function"]] += frame["time"]
    else:
        for each in ls.load(capture).summary().functions:
            times[each.name] += each.total_us + each.waiting_us if each.origin == "program" else 0
    return times


def report_error(profiler, what, capture, clock):
    times = times_by_function(profiler, capture)
    whole, own_whole = sum(times[stage] for stage in clock), sum(clock.values())
    errors = {stage: 100 * abs(times[stage] / whole - own / own_whole) for stage, own in clock.items()}
    worst, target = max(errors, key=errors.get), 5 if profiler == "record" else None
    title = f"{profiler} against the clock of {what}"
    harness.result(title, errors[worst], at_most=target, unit="points", detail=f"worst in {worst}")


def function_times(capture):
    for what, script in (
        ("a camera loop", [PROGRAMS / "camera.py", onnx_model("squeezenet"), "8"]),
        ("1 ms stretches", [PROGRAMS / "alternating.py", "8"]),
    ):
        commands = under_each_profiler(capture, script)
        commands["record without C"] = ["env", "LAYERSCOPE_PURE_PYTHON=1", *commands["record"]]
        for profiler, command in commands.items():
            lines = subprocess.run(command, capture_output=True, text=True).stdout.splitlines()
            report_error(profiler, what, capture, json.loads(next(each for each in lines if "{" in each)))


def server(capture):
    """Two clients post frames to FastAPI under uvicorn, which SIGTERM then stops."""
    Image.effect_noise((1280, 720), 64).convert("RGB").save(jpeg := io.BytesIO(), "JPEG")
    with socket.create_server(("127.0.0.1", 0)) as probe:
        port = probe.getsockname()[1]
    uvicorn = [sys.executable, "-m", "uvicorn", "--app-dir", PROGRAMS, "--port", port, "server:app"]
    command = command_line("record", "-o", capture, "--", *uvicorn, "--no-access-log")
    environment = os.environ | {"MODEL": str(onnx_model("squeezenet"))}
    with subprocess.Popen(command, stderr=subprocess.PIPE, text=True, env=environment) as program:
        next(line for line in program.stderr if "Uvicorn running" in line)

        def ask(path, body=None):
            with closing(HTTPConnection("127.0.0.1", port)) as connection:
                connection.request("POST" if body else "GET", path, body, {"Content-Type": "image/jpeg"})
                response = connection.getresponse()
                assert response.status == 200
                return json.load(response)

        with ThreadPoolExecutor(2) as clients:
            list(clients.map(lambda _: ask("/detect", jpeg.getvalue()), range(200)))
        clock = ask("/clock")
        program.terminate()
        program.communicate()
    report_error("record", "a FastAPI server", capture, clock)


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


PARTS = (
    resnet,
    resnet_beside_peers,
    python_beside_peers,
    cpu_beside_the_program,
    function_times,
    server,
    tiny_calls,
    busy_then_killed,
)

if __name__ == "__main__":
    parts = {each.__name__: each for each in PARTS}
    with tempfile.TemporaryDirectory() as folder:
        for name in sys.argv[1:] or parts:
            parts[name](Path(folder) / "loop.lsc")
