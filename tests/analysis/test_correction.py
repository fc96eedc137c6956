"""Corrected times, on recordings whose true layer times are known."""

import numpy as np
import pytest

import layerscope as ls
from layerscope.records.capture_data import build_capture
from layerscope.records.network import Layer, Network, ProfilerCost
from layerscope.records.tables import EXECUTIONS, INFERENCES, make_table

from support.timed_runs import timed_runs


def network_of(recording):
    return ls.Capture(recording).summary().networks[0]


@pytest.mark.parametrize(("calibrated_ns", "error"), [(1800, 0.05), (2600, 0.015), (3800, 0.015)])
@pytest.mark.parametrize("stalls", [0, 2])
def test_correction_finds_the_true_share_from_a_rough_calibration(calibrated_ns, error, stalls):
    """Measured, the share is 12%. Too low a cost looks partly like cold caches, so not all of it is found."""
    random, true = np.random.default_rng(1), np.array([160_000] + [400] * 400)
    measured = (true + 2600 + random.uniform(0, 1000, (80, 401))) // 1000 * 1000
    for run in measured:
        run[random.integers(401, size=stalls)] += 3_000_000
    recording = timed_runs(
        map(str, range(401)),
        measured,
        plain_ns=random.normal(true.sum() + 10_000, 3000, 80),
        profiler_cost=ProfilerCost(event_ns=calibrated_ns, dispatch_ns=400, run_ns=10_000),
        interleaved=True,
        warmup=0,
    )
    assert network_of(recording).layers[0].share == pytest.approx(0.5, abs=error)


def test_noise_in_a_slow_models_latency_is_not_taken_for_the_profilers_cost():
    cost = ProfilerCost(event_ns=3000, dispatch_ns=400, run_ns=10_000)
    recording = timed_runs(
        "ab", [[50_003_000, 23_000]] * 9, plain_ns=[49_000_000] * 9, profiler_cost=cost, interleaved=True
    )
    assert network_of(recording).layers[1].share == pytest.approx(20 / 50_020, rel=0.005)


def test_the_profilers_time_between_a_bodys_calls_is_not_charged_to_its_owner():
    starts = 5000 + 20_000 * np.arange(10)
    items = [
        Network(
            name="net",
            layers=(Layer(name="loop"), Layer(name="body")),
            profiler_cost=ProfilerCost(event_ns=0, dispatch_ns=400, run_ns=0),
        ),
        make_table(INFERENCES, duration=210_000, profiled=True),
        make_table(
            EXECUTIONS,
            start=[0, *starts],
            duration=[202_000] + [10_000] * 10,
            layer=[0] + [1] * 10,
            inference=0,
        ),
    ]
    loop, body = network_of(build_capture("x", items)).layers
    assert (loop.mean_us, loop.corrected_us, body.corrected_us) == (102, 2, 100)


def test_a_layers_own_work_between_its_inner_calls_stays_with_it():
    """PyTorch's convolution allocates its output, computes, and then reshapes."""
    starts = np.array([1000, 4000, 507_000, 510_000])
    items = [
        Network(
            name="net",
            layers=(Layer(name="convolution"), Layer(name="helper")),
            profiler_cost=ProfilerCost(event_ns=0, dispatch_ns=400, run_ns=0),
        ),
        make_table(INFERENCES, duration=520_000, profiled=True),
        make_table(
            EXECUTIONS, start=[0, *starts], duration=[513_000] + [2000] * 4, layer=[0] + [1] * 4, inference=0
        ),
    ]
    assert network_of(build_capture("x", items)).layers[0].corrected_us == pytest.approx(500, abs=2)


def test_stalls_in_plain_runs_are_not_handed_to_the_tiny_layers():
    random, true = np.random.default_rng(2), np.array([800_000] + [500] * 800)
    measured = np.tile(true + 2600, (40, 1))
    for run in measured:
        run[random.integers(1, 801, size=3)] += 3_000_000
    recording = timed_runs(
        map(str, range(801)),
        measured,
        plain_ns=true.sum() + 3_000_000 * np.array([0] + [1] * 39),
        profiler_cost=ProfilerCost(event_ns=2600, dispatch_ns=450, run_ns=0),
        interleaved=True,
        warmup=0,
    )
    assert network_of(recording).layers[0].share == pytest.approx(2 / 3, abs=0.015)


def test_a_large_layer_that_runs_cold_under_the_profiler_does_not_take_the_tiny_ones_time():
    true = np.array([160_000] + [400] * 400)
    measured = np.tile(true + 2600, (20, 1))
    measured[:, 0] *= 2
    recording = timed_runs(
        map(str, range(401)),
        measured,
        plain_ns=[true.sum()] * 20,
        profiler_cost=ProfilerCost(event_ns=2600, dispatch_ns=400, run_ns=0),
        interleaved=True,
        warmup=0,
    )
    assert network_of(recording).layers[0].share == pytest.approx(0.5, abs=0.03)


def measured_network(measured, plain_ns, **cost):
    layers, cost = map(str, range(len(measured[0]))), ProfilerCost(run_ns=0, **cost)
    options = {"plain_ns": plain_ns, "profiler_cost": cost, "interleaved": True, "warmup": 0}
    return network_of(timed_runs(layers, measured, **options))


def test_shares_are_those_of_the_usual_run_and_not_of_the_quickest():
    """On a shared core, an interpreter's time between layers doubles and a matrix product's does not."""
    is_slow = np.arange(40) % 5 > 0
    measured = np.tile([1_000_000] + [1000] * 400, (40, 1))
    plain = 1_000_000 + 400 * np.where(is_slow, 7500, 3750)
    network = measured_network(measured, plain, event_ns=-6500, dispatch_ns=5000)
    assert network.layers[0].share == pytest.approx(0.25, abs=0.005)
    corrected_us = sum(layer.corrected_us for layer in network.layers)
    assert corrected_us == pytest.approx(network.latency.median_us, rel=0.01)


def test_a_layer_does_not_gain_by_being_slow_in_runs_that_were_not():
    measured = np.tile([2_500_000, 2_500_000, 50_000_000], (8, 1))
    measured[:, 2] += np.arange(8) * 4_000_000
    measured[3:5, 0] = 4_900_000
    first, twin, _ = measured_network(measured, measured.sum(axis=1), event_ns=0, dispatch_ns=400).layers
    assert first.corrected_us == twin.corrected_us == pytest.approx(2500, rel=0.001)


def test_a_large_layer_that_runs_cold_is_corrected_under_a_timer_that_rounds_tiny_ones_to_nothing():
    measured = np.tile([40_000] + [0] * 400, (20, 1))
    cost = ProfilerCost(event_ns=-50, dispatch_ns=50, run_ns=0)
    options = {"plain_ns": [40_000] * 20, "profiler_cost": cost, "interleaved": True, "warmup": 0}
    network = network_of(timed_runs(map(str, range(401)), measured, **options))
    assert network.layers[0].share == pytest.approx(0.5, abs=0.06)


def test_the_engines_time_outside_its_layers_is_not_given_to_them():
    cost = ProfilerCost(event_ns=3000, dispatch_ns=400, run_ns=7000)
    recording = timed_runs(
        "ab", [[5000, 4000]] * 9, plain_ns=[10_000] * 9, profiler_cost=cost, interleaved=True
    )
    assert [layer.corrected_us for layer in network_of(recording).layers] == pytest.approx([2, 1])


def assert_as_measured(network, reason):
    assert (network.basis, network.event_cost_us, network.layers[0].corrected_us) == ("measured", None, None)
    measured = np.array([layer.mean_us for layer in network.layers])
    assert [layer.share for layer in network.layers] == pytest.approx(measured / measured.sum())
    note = network.notes[-1]
    assert note.startswith("Layer times are as measured")
    assert reason in note


@pytest.mark.parametrize("interleaved", [True, False])
@pytest.mark.parametrize("event_ns", [20_000, 109_000])
def test_a_calibration_on_a_busy_machine_does_not_erase_the_profile(interleaved, event_ns):
    cost = ProfilerCost(event_ns=event_ns, dispatch_ns=450, run_ns=0)
    options = {"plain_ns": [151_000] * 9, "profiler_cost": cost, "interleaved": interleaved}
    network = network_of(timed_runs("abc", [[103_000, 53_000, 4000]] * 9, **options))
    assert_as_measured(network, "a whole call took as little as 4.00 µs")


@pytest.mark.parametrize(("plain_ns", "shown"), [(2_000_000, "2.00 ms"), (30_000, "30.0 µs")])
def test_layers_that_cannot_add_up_to_the_plain_runs_are_left_as_measured(plain_ns, shown):
    network = measured_network([[103_000, 53_000, 4000]] * 9, [plain_ns] * 9, event_ns=3000, dispatch_ns=450)
    assert_as_measured(network, f"add up to 151 µs, and a run without the profiler takes {shown}")


def test_a_busy_machines_stalls_are_not_left_in_the_long_layers_alone():
    random, measured = np.random.default_rng(3), np.tile([8_000_000] + [40_000] * 200, (20, 1))
    measured[:, 0] += 8_000_000
    for run in measured:
        run[random.choice(np.arange(1, 201), 2, replace=False)] += 4_000_000
    network = measured_network(measured, measured.sum(axis=1), event_ns=3000, dispatch_ns=450)
    assert network.layers[0].share == pytest.approx(0.5, abs=0.01)
    assert "Layer times include the stalls" in network.notes[-1]
