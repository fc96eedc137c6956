"""In a recorded program, a stall is left out of a layer's time, and more work is kept in it."""

import numpy as np
import pytest

import layerscope as ls
from layerscope.records.network import Layer, ProfilerCost

from support.needs import need_module
from support.onnx_graphs import node, save_model, value, weights
from support.timed_runs import timed_runs

COST = ProfilerCost(event_ns=3000, dispatch_ns=400, run_ns=0)
CALM = np.array([50_000] * 20 + [10_000])
"""The true times of twenty convolutions and a last layer."""


def recorded(true_ns, op="Custom", plain_ns=(), work=1):
    layers = [*(Layer(name=f"conv{index}", op="Conv") for index in range(20)), Layer(name="last", op=op)]
    capture = timed_runs(layers, true_ns + 3000, plain_ns, profiler_cost=COST, warmup=0)
    capture.executions["bytes"] = np.broadcast_to(work, true_ns.shape).ravel()
    return ls.Capture(capture).summary().networks[0]


def frames(count, crowded, extra_ns):
    times = np.tile(CALM, (count, 1))
    times[crowded, -1] += extra_ns
    return times


def true_share(times):
    return times[:, -1].sum() / times.sum()


@pytest.mark.parametrize("op", ["NonMaxSuppression", "Custom"])
@pytest.mark.parametrize(("extra_ns", "share"), [(28_300_000, 0.85), (8_460_000, 0.63)])
def test_a_layer_that_is_slow_on_every_fifth_frame_keeps_its_share(op, extra_ns, share):
    network = recorded(frames(50, slice(4, None, 5), extra_ns), op)
    assert network.layers[-1].share == pytest.approx(share, abs=0.001)
    assert network.notes == ()


def test_stalls_elsewhere_are_still_left_out():
    times = frames(50, slice(4, None, 5), 8_460_000)
    share = true_share(times)
    times[[3, 9, 17, 30], [0, 5, 5, 12]] += 20_000_000
    assert recorded(times).layers[-1].share == pytest.approx(share, abs=0.001)


def test_a_crowded_frame_on_a_busy_machine_loses_the_stalls_inside_it():
    times = frames(50, slice(4, None, 5), 8_460_000)
    share = true_share(times)
    times[4::5, -1] *= 3
    times[np.arange(50), np.arange(50) % 20] += 2 * (CALM[:20] + 3000).sum()
    assert recorded(times).layers[-1].share == pytest.approx(share, abs=0.005)


@pytest.mark.parametrize("crowded", [[5], [1, 2, 5, 7, 11]])
def test_the_plain_runs_say_how_often_frames_are_crowded(crowded):
    program = frames(1000, slice(4, None, 5), 8_460_000)
    network = recorded(frames(12, crowded, 8_460_000), "NonMaxSuppression", program.sum(axis=1))
    assert network.layers[-1].share == pytest.approx(true_share(program), abs=0.001)


def test_slow_runs_that_were_never_profiled_are_pointed_out():
    program = frames(1000, slice(4, None, 5), 8_460_000)
    (note,) = recorded(frames(12, [], 0), "NonMaxSuppression", program.sum(axis=1)).notes
    assert note.startswith("200 runs, with 70.1% of the time, took over twice as long as any profiled run.")


def test_one_stall_is_left_out_and_reported():
    network = recorded(frames(20, [7], 40_000_000))
    assert (network.layers[-1].corrected_us, network.layers[-1].mean_us) == (10, 2013)
    assert "Stalls, as on a busy machine, took over 15%" in network.notes[0]


def test_runs_in_which_every_layer_has_more_data_are_not_stalls():
    work = np.ones((20, 21))
    work[3] = 21
    network = recorded(CALM * work, work=work * 1e9)
    assert [layer.corrected_us for layer in network.layers] == pytest.approx(2 * CALM / 1000, rel=1e-4)


def test_stalls_are_seldom_taken_for_work():
    random, mistakes = np.random.default_rng(0), 0
    for _ in range(40):
        times = frames(30, [], 0)
        stalled = random.integers(30, size=12), random.choice(21, 12, p=CALM / CALM.sum())
        times[stalled] += 4_000_000
        mistakes += [layer.corrected_us for layer in recorded(times).layers] != pytest.approx(CALM / 1000)
    assert mistakes <= 2


def test_a_real_detectors_crowded_frames_are_in_its_corrected_time(tmp_path):
    count, random = 3000, np.random.default_rng(0)
    nodes = [
        node("MatMul", "x w", "y", "backbone"),
        node("NonMaxSuppression", "boxes scores most overlap least", "kept", "suppress"),
    ]
    inputs = [value("x", [64, 64]), value("boxes", [1, count, 4]), value("scores", [1, 1, count])]
    half = np.float32([0.5])
    constants = {"w": weights(64, 64), "most": np.array([count]), "overlap": half, "least": half}
    path = save_model(nodes, inputs, ["y"], constants, tmp_path / "detector.onnx")
    corners = random.random((1, count, 2), np.float32)
    frame = {"x": weights(64, 64), "boxes": np.concatenate([corners, corners + 0.001], axis=2)}
    engine = need_module("onnxruntime")
    options = engine.SessionOptions()
    options.intra_op_num_threads = 1
    with ls.profile(tmp_path / "detector.lsc", layer_runs=30):
        session = engine.InferenceSession(path, options)
        for call in range(30):
            session.run(None, frame | {"scores": np.full((1, 1, count), call % 5 == 4, np.float32)})
    network = ls.load(tmp_path / "detector.lsc").summary().networks[0]
    suppress = next(layer for layer in network.layers if layer.name == "suppress")
    # A crowded frame compares 4.5 million pairs of boxes, and a calm one none.
    assert network.basis == "corrected"
    assert suppress.corrected_us > 10 * suppress.median_us
    assert suppress.share > 0.9
