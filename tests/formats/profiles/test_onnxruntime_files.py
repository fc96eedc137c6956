import json
from pathlib import Path

import pytest

import layerscope as ls
from layerscope.api.readers import read_profile
from layerscope.errors import FormatError
from layerscope.formats.profiles import onnxruntime

from support.profiles import column, network_of, onnxruntime_events, summary_of

ORDERS = {"by end": lambda event: event[2] + event[1], "by start": lambda event: event[2]}


def node(name, op, start, took, provider="CPU", **args):
    return (
        "Node",
        took,
        start,
        f"{name}_kernel_time",
        {"op_name": op, "provider": f"{provider}ExecutionProvider", **args},
    )


def fence(name, side, start):
    return ("Node", 1, start, f"{name}_fence_{side}", {"op_name": "Conv"})


def run(start, took):
    return ("Session", took, start, "model_run", {})


def kernel(name, start, took, **args):
    return ("Kernel", took, start, name, {"stream": "7", **args})


def test_unnamed_nodes_of_2019_are_told_apart_by_their_place():
    events = [("Session", 30, 0, "model_loading_uri", {}), ("Session", 12, 30, "session_initialization", {})]
    for begin in (1000, 2000):
        for place, took in enumerate([100, 7]):
            start = begin + 200 * place + 5
            events += [
                fence("", "before", start - 2),
                node("", "Conv", start, took),
                fence("", "after", start + took),
            ]
        events.append(run(begin, 500))
    network = network_of(onnxruntime_events(events))
    assert column(network, "total_us") == [200, 14]
    assert (network["inferences"], network["load_us"]) == (2, 42)


@pytest.mark.parametrize("order", ORDERS)
def test_a_body_is_apart_from_its_owner_and_from_its_namesake(order):
    events = [node("add", "Add", 10, 5), node("add", "Add", 30, 20), node("add", "Add", 60, 20)]
    events += [node("loop", "Loop", 20, 80), node("shape", "Shape", 100, 0), run(0, 120)]
    network = network_of(onnxruntime_events(sorted(events, key=ORDERS[order])))
    assert [(layer["name"], layer["calls"], layer["total_us"]) for layer in network["layers"]] == [
        ("add", 1, 5), ("loop", 1, 40), ("add", 2, 40), ("shape", 1, 0),
    ]  # fmt: skip


def on_threads(events):
    """Pairs of a thread and an event."""
    listed = json.loads(onnxruntime_events([event for _, event in events]))
    return json.dumps([each | {"tid": tid} for each, (tid, _) in zip(listed, events, strict=True)])


def test_runs_that_overlap_each_get_their_own_calls_from_a_worker_thread():
    events = [(1, run(0, 900)), (2, run(10, 300)), (3, run(20, 580))]
    for at in (100, 400, 700):
        events += [(9, node("a", "Add", at, 10)), (9, node("loop", "Loop", at + 20, 100))]
        events += [(9, node("body", "Mul", at + start, 30)) for start in (25, 60)]
    network = network_of(on_threads(events))
    assert (network["profiled_inferences"], column(network, "mean_us")) == (3, [10, 40, 60])
    assert read_profile(Path("profile.txt")).executions["inference"].tolist() == [1] * 4 + [2] * 4 + [0] * 4


def test_runs_on_several_threads_keep_their_own_nodes():
    events = [
        (1, run(0, 100)),
        (-5, run(10, 100)),
        (1, node("a", "Add", 20, 50)),
        (-5, node("a", "Add", 30, 10)),
    ]
    assert column(network_of(on_threads(events)), "total_us") == [60]
    assert read_profile(Path("profile.txt")).executions["inference"].tolist() == [0, 1]


def gpu_events(layout):
    conv, relu = node("conv", "Conv", 110, 10, "CUDA"), node("relu", "Relu", 130, 20, "CUDA")
    named = [{"parent_name": f"{name}_kernel_time"} if layout == "named" else {} for name in ("conv", "relu")]
    of_conv = [
        kernel(name, start, 150, op_name="Conv", **named[0]) for name, start in (("a", 115), ("b", 265))
    ]
    of_relu = [kernel("c", 415, 30, op_name="Relu", **named[1])]
    if layout == "before":
        return [fence("conv", "before", 108), *of_conv, conv, fence("relu", "before", 128), *of_relu, relu]
    return [fence("conv", "before", 108), conv, *of_conv, fence("relu", "before", 128), relu, *of_relu]


@pytest.mark.parametrize("layout", ["named", "after", "before"])
def test_kernels_go_to_the_node_that_launched_them(layout):
    events = [
        kernel("MemcpyHostToDevice", 5, 50),
        *gpu_events(layout),
        node("nms", "NonMaxSuppression", 450, 40),
    ]
    network = network_of(onnxruntime_events([*events, kernel("MemcpyDeviceToHost", 495, 9), run(100, 410)]))
    assert column(network, "name") == ["conv", "relu", "nms", "MemcpyDeviceToHost"]
    assert (network["basis"], column(network, "device_us")) == ("device", [300, 30, None, 9])
    assert column(network, "share") == pytest.approx([each / 379 for each in (300, 30, 40, 9)])


def test_a_gpu_profile_without_kernels_says_what_its_times_are():
    network = network_of(onnxruntime_events([node("conv", "Conv", 110, 10, "CUDA"), run(100, 400)]))
    assert "time to queue" in network["notes"][0]


@pytest.mark.parametrize("order", ORDERS)
def test_a_run_that_is_cut_off_does_not_lower_the_means(order):
    events = [
        each
        for at in (0, 100)
        for each in (node("a", "Add", at + 5, 10), node("b", "Mul", at + 20, 30), run(at, 60))
    ]
    text = onnxruntime_events(sorted(events, key=ORDERS[order]))
    summary = summary_of(text[: text.rindex("b_kernel_time")])
    assert column(summary["networks"][0], "mean_us") == [10, 30]
    assert not summary["complete"]


def test_the_engines_event_limit_is_told(monkeypatch):
    monkeypatch.setattr(onnxruntime, "_MOST_EVENTS", 3)
    summary = summary_of(onnxruntime_events([node("a", "Add", 5, 10), run(0, 60), node("a", "Add", 105, 99)]))
    assert "million events" in summary["notes"][0]
    assert column(summary["networks"][0], "total_us") == [10]


def test_saved_again_by_a_viewer_or_a_formatter():
    text = onnxruntime_events(
        [node("a", "Add", 5, 10, input_type_shape=[{"float": [1]}, {"float": [2]}]), run(0, 60)]
    )
    for events in (json.loads(text), {"traceEvents": json.loads(text)}):
        assert summary_of(json.dumps(events, indent=2, sort_keys=True)) == summary_of(text)


def test_a_session_that_never_ran():
    with pytest.raises(FormatError, match="before end_profiling"):
        summary_of(onnxruntime_events([("Session", 30, 0, "model_loading_uri", {})]))


def test_a_profile_that_went_through_a_logger_gives_the_same_figures():
    text = onnxruntime_events([node("a", "Add", 5, 10, input_type_shape=[{"float": [1]}]), run(0, 60)])
    assert network_of("".join(f"[12:00:01] {line}\n" for line in text.splitlines())) == network_of(text)


def test_kernels_survive_a_capture():
    network = network_of(onnxruntime_events([*gpu_events("named"), run(100, 410)]))
    ls.load("profile.txt").save("gpu.lsc")
    assert ls.load("gpu.lsc").summary(warmup=0).to_dict()["networks"] == [network]
