"""Figures of networks whose input shapes vary, on captures whose right values are known."""

import tracemalloc

import numpy as np
import pytest

from layerscope.records.network import Averages, InputShape, LayerAverage, ProfilerCost, Tensor

from support.staged import capture_of, layer, shaped, staged


def linear_and_square(lengths):
    return 100.0 * lengths, 1.0 * lengths**2


def summary_of(lengths, profiled, warmup="auto", **how):
    return capture_of(*shaped(lengths, profiled, linear_and_square, **how)).summary(warmup=warmup)


def network_of(*arguments, **how):
    return summary_of(*arguments, **how).networks[0]


def true_shares(lengths):
    totals = np.sum(linear_and_square(np.asarray(lengths)), axis=1)
    return totals / totals.sum()


def test_each_shape_has_its_own_latency_work_and_overhead():
    network = network_of([96] * 300 + [16] * 300, [*range(100), 400, 500], overhead=1.2)
    small, large = network.shape_groups
    assert [(each.label, each.phase, each.inferences) for each in (small, large)] == [
        ("1x16", None, 300),
        ("1x96", None, 300),
    ]
    assert (small.profiled_inferences, small.latency.median_us, small.macs) == (2, 1856, 1_856_000)
    assert (large.profiled_inferences, large.latency.median_us, large.macs) == (100, 18816, 18_816_000)
    assert [each.overhead_ratio for each in (small, large, network)] == pytest.approx([1.2] * 3)
    assert [small.gmacs_per_s, large.gmacs_per_s] == pytest.approx([1, 1])
    assert large.share == pytest.approx(18816 / (18816 + 1856))
    assert (network.macs, network.gmacs_per_s, network.inputs) == (
        None,
        None,
        (Tensor(name="x", dtype="float32"),),
    )


def test_one_shape_is_one_group_with_the_networks_own_figures():
    network = network_of([16] * 20, range(5))
    (group,) = network.shape_groups
    assert (group.layers, group.latency, group.macs) == (network.layers, network.latency, 1_856_000)
    assert (network.macs, str(network.inputs[0])) == (1_856_000, "x 1x16 float32")


def test_a_source_without_shapes_has_no_groups():
    assert staged([layer("a")], [10]).summary().networks[0].shape_groups == []


def test_the_networks_layers_weigh_each_shape_by_its_real_time():
    """The rare shape has most of the profiled runs, and the profiler slows the common one far more."""
    lengths = np.array([10] * 1000 + [500] * 20)
    profiled = [0, 1, 2, *range(1000, 1015)]
    network = network_of(lengths, profiled, overhead=np.where(lengths == 10, 2.5, 1.0))
    assert [each.share for each in network.layers] == pytest.approx(true_shares(lengths))
    a = network.layers[0]
    assert a.mean_us == pytest.approx((1000 * 2500 + 20 * 50_000) / 1020)
    assert (a.calls, a.total_us, a.median_us) == (18, 3 * 2500 + 15 * 50_000, 2500)
    assert sum(each.mean_us for each in network.layers) + network.unattributed_us == pytest.approx(
        network.profiled_us
    )


def test_each_shape_is_corrected_by_itself():
    cost = ProfilerCost(event_ns=50_000, dispatch_ns=100, run_ns=0)
    network = network_of([10, 200] * 20, range(20), profiler_cost=cost)
    assert [[each.corrected_us for each in group.layers] for group in network.shape_groups] == [
        pytest.approx([950, 50]),
        pytest.approx([19_950, 39_950]),
    ]


def test_many_shapes_become_ranges_in_which_like_is_compared_with_like():
    random = np.random.default_rng(0)
    lengths = random.integers(5, 501, 5000)
    # Short inputs are profiled far more often than they run.
    profiled = np.flatnonzero(random.random(5000) < 0.02 + 5 / lengths)
    summary = summary_of(lengths, profiled, overhead=1.3)
    (network,) = summary.networks
    groups = network.shape_groups
    assert len(groups) == 8
    assert (groups[0].min_size, groups[-1].max_size, sum(each.inferences for each in groups)) == (
        5,
        500,
        5000,
    )
    for group in groups:
        own = lengths[(lengths >= group.min_size) & (lengths <= group.max_size)]
        assert (group.label, group.inferences) == (f"1x{own.min()}..{own.max()}", len(own))
        assert group.macs == pytest.approx(np.sum(linear_and_square(own)) * 1000 / len(own), rel=0.05)
        assert (group.overhead_ratio, group.gmacs_per_s) == pytest.approx((1.3, 1), rel=0.03)
    assert [each.share for each in network.layers] == pytest.approx(true_shares(lengths), abs=0.01)
    assert "times as large and a run takes" in " ".join(str(summary).split())


def test_a_range_has_no_macs_if_only_its_smallest_input_was_profiled():
    network = network_of(np.tile(np.arange(5, 501), 6), [0, 496, 992])
    first = network.shape_groups[0]
    assert (first.macs, first.layers[0].macs, first.gmacs_per_s) == (None, 500_000, pytest.approx(1))
    assert "not typical of this range" in " ".join(network.notes)


def test_a_common_shape_keeps_its_own_group_among_many():
    network = network_of([*range(5, 105), *[64] * 900], [0, 200])
    assert len(network.shape_groups) == 8
    assert [(each.label, each.inferences) for each in network.shape_groups if not each.is_range] == [
        ("1x64", 901)
    ]


def test_a_hundred_thousand_shapes_take_little_memory():
    lengths = np.random.default_rng(0).permutation(100_000) + 1
    items = shaped(lengths, range(0, 100_000, 200), lambda lengths: (lengths, 2 * lengths), overhead=1.1)
    capture = capture_of(*items)
    tracemalloc.start()
    (network,) = capture.summary().networks
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak < 40e6
    assert len(network.shape_groups) == 8
    assert network.shape_groups[-1].label.endswith("..100000 elements")
    assert network.overhead_ratio == pytest.approx(1.1, rel=0.03)


def test_a_shape_with_no_layer_times_is_named():
    network = network_of([16] * 50 + [96] * 50, range(10))
    assert (network.shape_groups[1].layers, network.shape_groups[1].macs) == ([], None)
    assert network.notes == (
        "There are no layer times at 1x96. The layers' figures leave out that 91.0% of the time.",
    )


def test_each_shape_warms_up_by_itself_whichever_runs_were_profiled():
    scale = np.ones(200)
    scale[[0, 1, 2, 100, 101]] = 20, 5, 2, 8, 3
    network = network_of([16] * 100 + [96] * 100, [0, 5, 40, 100, 105], overhead=2.0, scale=scale)
    assert [each.warmup for each in (network, *network.shape_groups)] == [5, 3, 2]
    assert [each.latency.max_us for each in network.shape_groups] == [1856, 18816]
    assert [each.overhead_ratio for each in network.shape_groups] == [2, 2]


def test_a_large_first_input_is_not_taken_for_warm_up():
    assert network_of(np.tile(np.arange(500, 4, -1), 6), range(0, 2900, 7), overhead=2.0).warmup == 0


def test_warm_up_never_takes_a_shapes_only_layer_times():
    scale = np.where(np.arange(100) < 20, 3, 1)
    network = network_of([16] * 100, [0, 5], scale=scale)
    assert (network.warmup, network.profiled_inferences) == (19, 1)


def test_a_given_warm_up_counts_from_the_networks_first_run():
    assert [each.warmup for each in network_of([16] * 9 + [96] * 9, [4, 12], warmup=3).shape_groups] == [3, 0]


def test_every_run_that_is_not_in_the_latency_is_counted_with_the_slowest():
    items = shaped([16] * 100, [0, 10, 20], linear_and_square, scale=np.where(np.arange(100), 1, 10))
    runs = items[-2]
    runs["profiled"][[50, 51]], runs["duration"][50] = True, 2_100_000_000
    summary = capture_of(*items).summary()
    (network,) = summary.networks
    assert [(each.reason, each.count, each.max_us) for each in network.left_out] == [
        ("warmup", 1, 18_560),
        ("profiled", 2, 1856),
        ("disturbed", 2, 2_100_000),
    ]
    assert network.latency.count == 95
    assert "2 slowed by layerscope (up to 2.10 s)" in " ".join(str(summary).split())


def averages(shape, *times_us, **fields):
    layers = tuple(LayerAverage(mean_ns=each * 1000, macs=each * 1000) for each in times_us)
    return Averages(shape=shape, layers=layers, inference_ns=sum(times_us) * 1000, **fields)


def test_averages_over_all_shapes_belong_to_no_shape():
    items = shaped([16, 96] * 10, range(20), linear_and_square)[:-1]
    (network,) = capture_of(*items, averages(0, 5600, 4736, inferences=20)).summary().networks
    assert [(each.layers, each.macs, each.profiled_us) for each in network.shape_groups] == [
        ([], None, 1856),
        ([], None, 18816),
    ]
    assert ([each.mean_us for each in network.layers], network.macs) == ([5600, 4736], None)
    assert "no shape has layers" in network.notes[0]


def test_averages_over_all_shapes_are_preferred_to_those_of_the_first_shape_alone():
    items = shaped([16] * 10 + [96] * 10, range(20), linear_and_square)[:-1]
    both = averages(1, 1600, 256, inferences=10), averages(0, 5600, 4736, inferences=20)
    (network,) = capture_of(*items, *both).summary().networks
    assert [each.mean_us for each in network.layers] == [5600, 4736]
    assert [each.mean_us for each in network.shape_groups[0].layers] == [1600, 256]
    assert "none for 1x96 alone" in network.notes[0]


def test_replayed_averages_are_labelled_and_weighed_by_the_programs_runs():
    lengths = [16] * 90 + [96] * 10
    items = shaped(lengths, [3], linear_and_square)[:-1]
    replays = [
        averages(1, 1600, 256, inferences=5, replayed=True),
        averages(2, 9600, 9216, inferences=5, replayed=True),
    ]
    (network,) = capture_of(*items, *replays).summary().networks
    assert [each.share for each in network.layers] == pytest.approx(true_shares(lengths))
    assert ([each.macs for each in network.shape_groups], network.overhead_ratio) == (
        [1_856_000, 18_816_000],
        None,
    )
    assert [(each.reason, each.count) for each in network.left_out] == [("disturbed", 1)]
    assert "layerscope's own runs" in network.notes[0]


def test_shapes_that_differ_only_in_type_get_different_labels():
    other = InputShape(id=2, inputs=(Tensor(name="x", dtype="uint8", shape=(1, 16)),))
    network = network_of([16, 17] * 5, [0, 1], extra=[other])
    assert [each.label for each in network.shape_groups] == ["x 1x16 float32", "x 1x16 uint8"]


@pytest.mark.parametrize(("layer_us", "plain_us"), [(100, 10_000), (100_000, 1000)])
def test_without_shapes_an_impossible_overhead_is_unknown(layer_us, plain_us):
    (network,) = staged([layer("a")], [layer_us], plain_us=[plain_us] * 40, macs=1e6).summary().networks
    assert (network.overhead_ratio, network.gmacs_per_s) == (None, None)
    assert "differ too much" in network.notes[0]
