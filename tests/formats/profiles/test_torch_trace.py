"""Importing torch.profiler's traces."""

import json
from pathlib import Path

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from layerscope.api.readers import read_profile
from layerscope.formats.profiles.torch_trace.operators import enclosing

from support.command import cli_json, refusal
from support.needs import need_module, real_profile


def span(cat, name, ts, dur, pid=10, tid=11, **args):
    args = {key.replace("_", " "): value for key, value in args.items()}
    return {"ph": "X", "cat": cat, "name": name, "pid": pid, "tid": tid, "ts": ts, "dur": dur, "args": args}


def write(events):
    Path("t.json").write_text(json.dumps({"schemaVersion": 1, "traceEvents": events}, indent=1))
    return "t.json"


def report(path):
    summary = cli_json("report", path, "--warmup", 0)
    (network,) = summary["networks"]
    return summary, network, {layer["name"]: layer for layer in network["layers"]}


def column(layers, name):
    return {key: layer[name] for key, layer in layers.items()}


@pytest.mark.parametrize("name", ["torch/resnet_cpu_memory.json", "torch/alexnet_a100.json.gz"])
def test_real_traces(name):
    expected = json.loads(real_profile("expected.json").read_text())["files"][name]
    _, network, layers = report(real_profile(name))
    slowest = max(layers.values(), key=lambda layer: layer["total_us"])
    assert network["inferences"] == expected["inferences"]
    assert len(layers) == expected["distinct_layers"]
    assert slowest["name"] == expected["slowest_layer"]
    assert slowest["total_us"] == expected["slowest_layer_total_us"]
    assert sum(column(layers, "calls").values()) == expected["layer_executions"]
    recording = read_profile(real_profile(name))
    on_device = recording.kernels
    kernels = on_device[[not recording.labels[label].text.startswith("Mem") for label in on_device["label"]]]
    assert len(kernels) == expected["gpu_kernels"]
    assert kernels["duration"].sum() / 1000 == expected["gpu_kernel_total_us"]
    assert sum(filter(None, column(layers, "device_us").values())) == on_device["duration"].sum() / 1000
    calls = recording.executions
    outermost = calls[enclosing(calls["start"], calls["duration"], calls["track"]) < 0]
    totals = np.bincount(outermost["layer"], outermost["duration"]) / 1000
    assert recording.networks[0].layers[totals.argmax()].name == expected["slowest_outermost_op"]
    assert totals.max() == expected["slowest_outermost_op_total_us"]


def test_a_fresh_trace_agrees_with_pytorchs_own_table():
    torch = need_module("torch")
    module = torch.nn.Sequential(torch.nn.Conv2d(3, 4, 3, 2), torch.nn.Flatten(), torch.nn.Linear(36, 2))
    x, schedule = torch.rand(1, 3, 8, 8), torch.profiler.schedule(wait=0, warmup=1, active=3, repeat=1)
    with torch.profiler.profile(record_shapes=True, profile_memory=True, schedule=schedule) as profile:
        for _ in range(4):
            with torch.profiler.record_function('the "forward" pass'):
                module(x)
            profile.step()
    profile.export_chrome_trace("t.json")
    summary, network, layers = report("t.json")
    theirs = {row.key: row for row in profile.key_averages() if row.key.startswith("aten::")}
    assert column(layers, "total_us") == pytest.approx(
        {key: row.self_cpu_time_total for key, row in theirs.items()}, abs=0.1
    )
    assert [(scope["name"], scope["calls"]) for scope in summary["scopes"]] == [('the "forward" pass', 3)]
    assert (network["inferences"], network["macs"]) == (3, 36 * 27 + 72)
    assert [counter["name"] for counter in summary["counters"]] == ["CPU memory allocated"]


@pytest.mark.parametrize(
    ("step", "operator", "runtime", "kernel", "stream"),
    [
        ("user_annotation", "cpu_op", "cuda_runtime", "kernel", 7),
        ("user_annotation", "cpu_op", "cuda_driver", "kernel", 7),
        ("cpu_op", "cpu_op", "Runtime", "Kernel", 7),
        ("Operator", "Operator", "Runtime", "Kernel", "stream 7"),
    ],
)
def test_a_late_kernel_belongs_to_the_operator_and_step_that_launched_it(
    step, operator, runtime, kernel, stream
):
    events = [
        span(step, "ProfilerStep#4", 0, 100),
        span("gpu_user_annotation", "ProfilerStep#4", 150, 30, pid=0, tid=stream),
        span(operator, "aten::linear", 10, 50),
        span(operator, "aten::addmm", 20, 30),
        span(runtime, "hipLaunchKernel", 25, 5, correlation=77),
        span(step, "ProfilerStep#5", 100, 100),
        span(operator, "aten::relu", 110, 8, External_id=77),
        span(operator, "MmBackward0", 111, 4, tid=12),
        span(kernel, "gemm", 150, 30, pid=0, tid=stream, correlation=77, External_id=77),
    ]
    _, network, layers = report(write(events))
    assert (network["inferences"], network["basis"]) == (2, "device")
    assert column(layers, "total_us") == {
        "aten::linear": 20,
        "aten::addmm": 30,
        "aten::relu": 8,
        "MmBackward0": 4,
    }
    assert (layers["aten::addmm"]["device_us"], layers["aten::addmm"]["share"]) == (15, 1)
    assert network["macs"] is None
    assert read_profile(Path("t.json")).kernels["inference"].tolist() == [0]


def test_kernels_without_a_launch_go_by_external_id_or_by_their_own_name():
    events = [
        span("Operator", "aten::mm", 0, 10, External_id=3),
        span("Runtime", "cudaLaunchKernel", 2, 1, tid="139872", correlation=9),
        span("Kernel", "gemm", 5, 4, pid=0, correlation=9, external_id=3),
        span("Kernel", "triton_add", 9, 2, pid=0, correlation=10),
    ]
    assert column(report(write(events))[2], "device_us") == {"aten::mm": 4, "triton_add": 2}
    assert column(report(write(events[2:]))[2], "device_us") == {"gemm": 4, "triton_add": 2}


def test_the_profiler_before_kineto():
    rows = [("conv2d", 0, 9.5, "CPU"), ("convolution", 1, 8, "CPU"), ("convolution", 3, 20, "CUDA")]
    events = [
        {"name": name, "ph": "X", "ts": ts, "dur": dur, "tid": 1, "pid": f"{side} functions", "args": {}}
        for name, ts, dur, side in rows
    ]
    Path("t.json").write_text(json.dumps(events))
    layers = report("t.json")[2]
    assert column(layers, "total_us") == {"conv2d": 1.5, "convolution": 8}
    assert column(layers, "device_us") == {"conv2d": None, "convolution": 20}


def test_nanoseconds_of_a_date_are_kept_and_a_child_may_outlast_its_parent():
    text = Path(write([span("cpu_op", "outer", "A", 0.5), span("cpu_op", "inner", "B", 0.401)])).read_text()
    Path("t.json").write_text(
        text.replace('"A"', "1712345678901234.001").replace('"B"', "1712345678901234.101")
    )
    assert column(report("t.json")[2], "total_us") == {"outer": 0.099, "inner": 0.401}


def test_old_memory_events_give_only_changes():
    changes = [
        {"ph": "i", "name": "[memory]", "ts": ts, "args": {"Device Type": 1, "Device Id": 0, "Bytes": size}}
        for ts, size in ((3, -100), (1, 100), (2, 50))
    ]
    (counter,) = report(write([span("cpu_op", "aten::empty", 0, 5), *changes]))[0]["counters"]
    assert (counter["name"], counter["min"], counter["max"]) == (
        "GPU 0 memory allocated since the start",
        50,
        150,
    )


def test_damage_is_told():
    events = [span("cpu_op", "aten::add", 10 * at, 5) for at in range(10)]
    text = Path(write([span("cpu_op", "aten::add", 1e300, 5), *events])).read_text()
    Path("t.json").write_text(text[:-40])
    summary, _, layers = report("t.json")
    assert (summary["complete"], summary["lost_events"], layers["aten::add"]["calls"]) == (False, 1, 9)
    assert "no operator or kernel" in refusal("report", write([]))


@given(st.lists(st.tuples(st.integers(0, 30), st.integers(0, 20), st.integers(0, 1)), max_size=30))
def test_nesting_is_that_of_a_stack(spans):
    expected, stacks = [-1] * len(spans), ([], [])
    for index in sorted(range(len(spans)), key=lambda index: (spans[index][0], -spans[index][1])):
        stack = stacks[spans[index][2]]
        while stack and sum(spans[stack[-1]][:2]) <= spans[index][0]:
            stack.pop()
        expected[index] = stack[-1] if stack else -1
        stack.append(index)
    assert enclosing(*np.array(spans, np.int64).reshape(-1, 3).T).tolist() == expected
