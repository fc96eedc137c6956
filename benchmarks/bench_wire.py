"""Both ends of Arm NN's protocol, beside real Arm NN. Needs g++, libarmnn-dev and its CpuRef backend."""

import json
import signal
import statistics
import subprocess
import tempfile
import time
from contextlib import contextmanager
from pathlib import Path

import harness

from layerscope.api.readers import read_profile
from layerscope.armnn.client.connect import Connect, connector_for
from layerscope.armnn.stream.reader import StreamReader
from layerscope.records.tables import EXECUTIONS
from layerscope.runtime.runtime import Runtime

from support.command import cli_process
from support.wire import STREAMS, chain, layer_calls, listening, unique_socket

LAYERS = 52
"""The driver's chain of 50, with its input and output."""
RUNS, PAUSE_US = 400, 2000
CHUNK = 1 << 20
OFFERED_RATE, STREAM_SECONDS = 250_000, 4


def armnn(folder, *arguments):
    """Run the driver under our host, which binds gatord's socket first. None if the driver fails."""
    result = cli_process("listen", "-o", folder / "armnn.lsc", "--", folder / "driver", *arguments)
    if "Saved" not in result.stderr and "No program was recorded" not in result.stderr:
        raise SystemExit(result.stderr)
    return None if result.returncode else json.loads(result.stdout.splitlines()[0])


def armnn_cost_ns(folder):
    paced = ("--chain", LAYERS - 2, "--inferences", RUNS, "--pause", PAUSE_US)
    off, on = (armnn(folder, mode, *paced)["median_inference_ns"] for mode in ("off", "timeline"))
    heard = read_profile(folder / "armnn.lsc")
    harness.result(
        "Arm NN's executions that our host lost", RUNS * LAYERS - len(heard.executions), at_most=0, unit=""
    )
    return (on - off) / LAYERS


@contextmanager
def streaming(path):
    name = unique_socket()
    with listening("--socket", name, "-o", path) as host:
        with Runtime(connector=connector_for(Connect(name, wait=10))) as runtime:
            yield runtime.service.add_network(chain(LAYERS))
        host.send_signal(signal.SIGINT)
        host.communicate()


def record_run(recorder, template):
    """What is left to do once an engine's profiler has given one run's layer times. Returns its cost."""
    start, calls = time.monotonic_ns(), template.copy()
    calls["start"] += start
    began = time.perf_counter_ns()
    recorder.record_layers(calls, [recorder.record_inference(start, start + 1000 * LAYERS, True)])
    return time.perf_counter_ns() - began


def our_cost_ns(folder):
    template, costs = layer_calls(LAYERS, [0]), []
    with streaming(folder / "paced.lsc") as recorder:
        for _ in range(RUNS):
            costs.append(record_run(recorder, template))
            time.sleep(PAUSE_US / 1e6)
    return statistics.median(costs) / LAYERS


def stream(folder):
    template, runs = layer_calls(LAYERS, [0]), OFFERED_RATE * STREAM_SECONDS // LAYERS
    with streaming(folder / "fast.lsc") as recorder:
        began = time.monotonic()
        for run in range(runs):
            record_run(recorder, template)
            if (ahead := began + run * LAYERS / OFFERED_RATE - time.monotonic()) > 0.001:
                time.sleep(ahead)
        seconds = time.monotonic() - began
    arrived = len(read_profile(folder / "fast.lsc").executions)
    unpaced = armnn(folder, "timeline", "--chain", LAYERS - 2, "--inferences", runs)
    detail = f"unpaced Arm NN {'completes' if unpaced else 'fails'}"
    harness.result("executions streamed", arrived / seconds, at_least=200_000, unit="a second", detail=detail)
    harness.result(
        "executions lost", runs * LAYERS - arrived, at_most=0, unit="", detail=f"of {runs * LAYERS:,}"
    )


def decode(folder, what, *arguments):
    armnn(folder, "timeline", *arguments, "--out", folder / "real")
    data, times = (folder / "real.app.bin").read_bytes(), []
    for _ in range(5):
        reader, began = StreamReader(), time.perf_counter()
        items = [item for at in range(0, len(data), CHUNK) for item in reader.feed(data[at : at + CHUNK])]
        items += reader.finish()
        times.append(time.perf_counter() - began)
    seconds = statistics.median(times)
    count = sum(len(item) for item in items if getattr(item, "dtype", None) == EXECUTIONS)
    harness.result(
        f"executions decoded, {what}",
        count / seconds,
        at_least=100_000,
        unit="a second",
        detail=f"of {count:,}",
    )


def main(folder):
    build = [
        "g++",
        "-std=c++17",
        "-O1",
        STREAMS / "driver.cpp",
        "-o",
        folder / "driver",
        "-larmnn",
        "-pthread",
    ]
    subprocess.run(build, check=True)
    theirs, ours = armnn_cost_ns(folder), our_cost_ns(folder)
    detail = f"{ours:,.0f} ns against {theirs:,.0f} ns"
    harness.result(
        "an execution's cost to the calling thread, over Arm NN's", ours / theirs, at_most=0.2, detail=detail
    )
    stream(folder)
    decode(folder, "52 layers", "--chain", LAYERS - 2, "--inferences", 1000, "--pause", 2000)
    decode(folder, "7 layers", "--inferences", 2000, "--pause", 1000)


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as temporary:
        main(Path(temporary))
