"""The summary's figures, on recordings whose right values are known."""

import numpy as np
import pytest

import layerscope as ls
from layerscope.records.network import Averages, Layer, LayerAverage, Network, ProfilerCost
from layerscope.records.recording import build_recording
from layerscope.records.steadiness import count_warmup
from layerscope.records.tables import EXECUTIONS, INFERENCES, KERNELS, make_table

from support.recordings import timed_runs


def network_of(recording, **options):
    return ls.Capture(recording).summary(**options).networks[0]


def test_figures_and_the_books():
    network = network_of(
        timed_runs("ab", [[1000, 3000], [3000, 5000]], plain_ns=[4000, 5000, 9000]), warmup=0
    )
    assert [(each.calls, each.total_us, each.mean_us) for each in network.layers] == [(2, 4, 2), (2, 8, 4)]
    assert [each.share for each in network.layers] == pytest.approx([1 / 3, 2 / 3])
    assert (network.inferences, network.profiled_inferences, network.basis) == (5, 2, "measured")
    assert (network.profiled_us, network.unattributed_us, network.overlap_us) == (8, 2, 0)
    assert (network.latency.median_us, network.latency.min_us, network.latency.count) == (5, 4, 3)
    assert (network.overhead_ratio, network.macs, network.layers[0].corrected_us) == (8 / 5, None, None)


def test_layers_on_two_threads_overlap_but_concurrent_runs_do_not():
    items = [
        Network(name="net", layers=(Layer(name="a"), Layer(name="b"))),
        make_table(INFERENCES, start=[0, 500], duration=10_000, number=[0, 1], track=[1, 3], profiled=True),
        make_table(
            EXECUTIONS,
            start=[0, 4000, 500, 4500],
            duration=[6000, 5000] * 2,
            track=[1, 2, 3, 4],
            layer=[0, 1] * 2,
            inference=[0, 0, 1, 1],
        ),
    ]
    network = network_of(build_recording("x", items))
    assert (network.overlap_us, network.unattributed_us) == (2, 1)


def test_warm_up_is_detected_or_set():
    recording = timed_runs("a", [90_000, 30_000, 10_100, 9_900, 10_000, 10_050, 9_950, 10_000])
    assert (network_of(recording).warmup, network_of(recording).layers[0].mean_us) == (2, 10)
    assert network_of(recording, warmup=0).profiled_inferences == 8
    everything = network_of(recording, warmup=99)
    assert (everything.warmup, everything.layers[0].mean_us, everything.profiled_us) == (8, None, None)
    with pytest.raises(ls.LayerscopeError, match="warm-up"):
        network_of(recording, warmup=-1)


def test_profiled_runs_before_plain_ones_are_not_taken_for_warm_up():
    assert network_of(timed_runs("a", [50_000] * 5, plain_ns=[10_000] * 50)).warmup == 0


def test_noise_is_seldom_taken_for_warm_up():
    series = np.random.default_rng(0).normal(100, 5, (200, 30))
    assert sum(map(count_warmup, series)) <= 10


def test_averages_give_only_averages():
    averages = Averages(layers=(LayerAverage(mean_ns=3000), LayerAverage(mean_ns=1000)))
    network = network_of(
        build_recording("x", [Network(name="net", layers=(Layer(name="a"), Layer(name="b"))), averages])
    )
    first = network.layers[0]
    assert (first.mean_us, first.share) == (3, 0.75)
    assert {
        network.inferences,
        network.latency,
        network.profiled_us,
        first.calls,
        first.total_us,
        first.p95_us,
    } == {None}


@pytest.mark.parametrize("calibrated_ns", [1800, 2600, 3800])
@pytest.mark.parametrize("stalls", [0, 2])
def test_correction_finds_the_true_share_from_a_rough_calibration(calibrated_ns, stalls):
    random, true = np.random.default_rng(1), np.array([160_000] + [400] * 400)
    measured = (true + 2600 + random.uniform(0, 1000, (80, 401))) // 1000 * 1000
    for run in measured:
        run[random.integers(401, size=stalls)] += 3_000_000
    recording = timed_runs(
        map(str, range(401)),
        measured,
        plain_ns=random.normal(true.sum() + 10_000, 3000, 80),
        profiler_cost=ProfilerCost(event_ns=calibrated_ns, dispatch_ns=450, run_ns=10_000),
        interleaved=True,
        warmup=0,
    )
    assert network_of(recording).layers[0].share == pytest.approx(0.5, abs=0.015)


def test_noise_in_a_slow_models_latency_is_not_taken_for_the_profilers_cost():
    cost = ProfilerCost(event_ns=3000, dispatch_ns=400, run_ns=10_000)
    recording = timed_runs(
        "ab", [[50_003_000, 23_000]] * 9, plain_ns=[49_000_000] * 9, profiler_cost=cost, interleaved=True
    )
    assert network_of(recording).layers[1].corrected_us == pytest.approx(20, abs=0.1)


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
    loop, body = network_of(build_recording("x", items)).layers
    assert (loop.mean_us, loop.corrected_us, body.corrected_us) == (102, 2, 100)


@pytest.mark.parametrize(
    ("by", "depth", "expected"),
    [
        ("op", None, {"Conv": 10, "Reorder": 2, "Relu": 1}),
        ("source", None, {"/a/x/conv": 8, "/a/y/conv": 4, "relu": 1}),
        ("module", None, {"a/x": 8, "a/y": 4, "(top level)": 1}),
        ("module", 1, {"a": 12, "(top level)": 1}),
        ("backend", None, {"GPU": 10, "CPU": 3}),
    ],
)
def test_grouping(by, depth, expected):
    layers = [
        Layer(name="r", op="Reorder", backend="CPU", serves=("/a/x/conv", "/a/x/relu")),
        Layer(name="c1", op="Conv", backend="GPU", sources=("/a/x/conv", "/a/x/relu")),
        Layer(name="c2", op="Conv", backend="GPU", sources=("/a/y/conv",)),
        Layer(name="relu", op="Relu", backend="CPU"),
    ]
    summary = ls.Capture(timed_runs(layers, [2000, 6000, 4000, 1000])).summary()
    (network,) = summary.to_dict(by=by, depth=depth)["networks"]
    assert [(group["name"], group["time_us"]) for group in network["groups"]] == list(expected.items())
    (network,) = summary.to_dict(by=by, top=1)["networks"]
    assert (len(network["groups"]), len(network["layers"])) == (1, 4)


@pytest.mark.parametrize(
    ("name", "module"),
    [("/a/b.0/Conv", "a/b.0"), ("a.0.conv", "a.0"), ("a.conv.3", "a"), ("Conv.3", None), ("/Conv", None)],
)
def test_a_module_is_a_names_prefix(name, module):
    assert network_of(timed_runs([name], [1000])).layers[0].module == module


def test_modules_that_would_not_fit_the_table_are_rolled_up_but_stay_whole_in_data():
    names = [f"/encoder/layer.{block}/part{part}/MatMul" for block in range(4) for part in range(5)]
    summary = ls.Capture(timed_runs(names, [1000] * 20)).summary()
    rows = [line.split()[:2] for line in summary.render(by="module").splitlines() if "25.0%" in line]
    assert rows == [[f"encoder/layer.{block}", "5"] for block in range(4)]
    assert len(summary.to_dict(by="module")["networks"][0]["groups"]) == 20
    assert "no module paths" in ls.Capture(timed_runs(["Conv.1"], [1000])).summary().render(by="module")


def test_long_names_keep_the_parts_that_tell_them_apart():
    names = [
        f"/model/encoder/layer.{block}/attention/self/{part}/projection/MatMul"
        for block in range(3)
        for part in ("query", "key")
    ]
    table = ls.Capture(timed_runs(names, [1000] * 6)).summary().render(width=50)
    assert [line.split()[0] for line in table.splitlines() if "16.7%" in line] == [
        f"…layer.{block}/…{part}/…MatMul" for block in range(3) for part in ("query", "key")
    ]


def with_work(recording, work):
    """`work` is the bytes that each layer touches, with a row for each run."""
    recording.executions["bytes"] = np.ravel(work)
    return recording


def test_a_stall_in_a_watched_program_is_not_its_layers_time_but_a_longer_input_is():
    times, work = np.tile([100_000, 10_000], (20, 1)), np.ones((20, 2))
    times[7, 1] += 40_000_000
    times[0, 0], work[0, 0] = 2_100_000, 21
    cost = ProfilerCost(event_ns=0, dispatch_ns=400, run_ns=0)
    network = network_of(with_work(timed_runs("ab", times, profiler_cost=cost, warmup=0), work))
    assert [layer.corrected_us for layer in network.layers] == [200, 10.5]
    assert network.layers[1].mean_us == 2010
    assert "Stalls, as on a busy machine, took 2.00 ms" in network.notes[0]


def test_stalls_in_plain_runs_are_not_handed_to_the_tiny_layers():
    random, true = np.random.default_rng(2), np.array([4_000_000] + [1000] * 2000)
    measured = np.tile(true + 2600, (40, 1))
    for run in measured:
        run[random.integers(1, 2001, size=3)] += 3_000_000
    recording = timed_runs(
        map(str, range(2001)),
        measured,
        plain_ns=true.sum() + 3_000_000 * np.array([0] + [1] * 39),
        profiler_cost=ProfilerCost(event_ns=2600, dispatch_ns=450, run_ns=0),
        interleaved=True,
        warmup=0,
    )
    assert network_of(recording).layers[0].share == pytest.approx(2 / 3, abs=0.015)


def test_beside_a_device_a_layer_that_falls_back_counts_and_one_that_waits_does_not():
    backends = {"conv": "CUDAExecutionProvider", "nms": "CPUExecutionProvider", "copy": None}
    layers = [Layer(name=name, backend=backend) for name, backend in backends.items()]
    kernel = make_table(KERNELS, duration=30_000, inference=0)
    network = network_of(timed_runs(layers, [1000, 10_000, 29_000], extra=[kernel]))
    assert (network.basis, [layer.share for layer in network.layers]) == ("device", [0.75, 0.25, 0])


@pytest.mark.parametrize(("macs", "total"), [([np.nan, 0], None), ([np.nan, 5], 5), ([0, 0], 0)])
def test_a_networks_work_is_not_zero_unless_that_is_known(macs, total):
    recording = timed_runs("ab", [1000, 1000])
    recording.executions["macs"] = macs
    assert network_of(recording).macs == total


def test_a_large_layer_that_runs_cold_under_the_profiler_does_not_take_the_tiny_ones_time():
    true = np.array([160_000] + [400] * 400)
    measured = np.tile(true + 2600, (20, 1))
    measured[:, 0] *= 2
    recording = timed_runs(
        map(str, range(401)),
        measured,
        plain_ns=[true.sum()] * 20,
        profiler_cost=ProfilerCost(event_ns=2600, dispatch_ns=430, run_ns=0),
        interleaved=True,
        warmup=0,
    )
    assert network_of(recording).layers[0].share == pytest.approx(0.5, abs=0.03)


def test_a_table_with_every_column_fits_the_screen():
    layers = [
        Layer(name=f"/block/{'long' * 20}{each}", op="GroupConvolution", backend=f"jit_avx512_1x1_{each}")
        for each in "ab"
    ]
    cost = ProfilerCost(event_ns=100, dispatch_ns=400, run_ns=0)
    recording = timed_runs(layers, [100_000, 200_000], profiler_cost=cost)
    recording.executions["macs"] = 1e6
    (header,) = [line for line in str(ls.Capture(recording).summary()).splitlines() if "Layer" in line]
    assert header.split() == ["Layer", "Op", "Backend", "Corrected", "Measured", "Share", "GMAC/s"]
    assert len(header) <= 80
