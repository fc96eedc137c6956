"""The summary's figures, on recordings whose right values are known."""

import numpy as np
import pytest

import layerscope as ls
from layerscope.records.capture_data import build_capture
from layerscope.records.network import Averages, Layer, LayerAverage, Network, ProfilerCost
from layerscope.records.steadiness import count_warmup
from layerscope.records.tables import EXECUTIONS, INFERENCES, KERNELS, make_table

from support.timed_runs import timed_runs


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
    network = network_of(build_capture("x", items))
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
        build_capture("x", [Network(name="net", layers=(Layer(name="a"), Layer(name="b"))), averages])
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
