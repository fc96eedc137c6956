"""The lines of ncnn's NCNN_BENCHMARK build."""

import pytest

from support import profiles
from support.profiles import column, network_of, summary_of

CONVOLUTION = "   [ 16,  16,   3 *1] -> [  8,   8,   2 *4]       kernel: 3 x 3     stride: 2 x 2"


def run(ms=1.5):
    rows = [
        ("Convolution", "stem", ms, CONVOLUTION),
        ("Split", "splitncnn_0", 0, ""),
        ("ReLU", "act", 0.25, ""),
    ]
    return profiles.ncnn(rows)


def result(name, ms):
    return f"{name:>20}  min = {ms:7.2f}  max = {ms:7.2f}  avg = {ms:7.2f}\n"


def test_layers_shapes_and_work():
    network = network_of(run(1) + run(2) + run(6))
    assert (network["engine"], network["inferences"]) == ("ncnn", 3)
    assert column(network, "mean_us") == [3000, 0, 250]
    assert column(network, "median_us") == [2000, 0, 250]
    assert column(network, "sources") == [["stem"], [], ["act"]]
    stem = network["layers"][0]
    assert (stem["outputs"][0]["shape"], stem["macs"]) == ([8, 8, 8], 3 * 3 * 3 * 8 * 8 * 8)


def test_benchncnn_has_a_network_for_each_model_without_its_warm_up():
    text = "loop_count = 2\nnum_threads = 4\n" + run(90) + run(1) + run(3) + result("small", 2.5)
    summary = summary_of(text + run(90) + run(7) + run(7) + result("large", 7.5))
    found = [(each["name"], each["threads"], each["layers"][0]["mean_us"]) for each in summary["networks"]]
    assert found == [("small", 4, 2000), ("large", 4, 7000)]
    assert [each["unattributed_us"] for each in summary["networks"]] == pytest.approx([250, 250])
    assert summary["complete"]


def test_a_run_that_is_cut_short_is_left_out():
    summary = summary_of(run() * 2 + run(9).splitlines(True)[0])
    assert column(summary["networks"][0], "mean_us") == [1500, 0, 250]
    assert not summary["complete"]


def test_a_paste_that_starts_inside_a_run_counts_whole_runs():
    summary = summary_of(run().splitlines(True)[-1] + run() * 3)
    (network,) = summary["networks"]
    assert (network["inferences"], sorted(column(network, "mean_us"))) == (3, [0, 250, 1500])
    assert not summary["complete"]


def test_two_models_that_take_turns_are_timed_by_the_round():
    second = profiles.ncnn([("InnerProduct", "head", 0.5, "")])
    assert column(network_of((run() + second * 2) * 2), "mean_us") == [1500, 0, 250, 1000]


def test_logcat_and_vulkan():
    logged = "".join(f"05-01 12:00:01.250  4242  4250 W ncnn    : {line}" for line in run().splitlines(True))
    assert network_of(logged) == network_of(run())
    network = network_of(run().replace("ms ", "us "))
    assert (column(network, "mean_us"), network["layers"][0]["backend"]) == ([1.5, 0, 0.25], "Vulkan")
