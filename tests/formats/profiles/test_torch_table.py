"""The table of torch.profiler's key_averages(), against the profiler's own objects."""

from collections import Counter

import pytest

from support.needs import need_module
from support.profiles import column, network_of, summary_of

GPU = """\
        Name  Self CPU %   Self CPU  CPU total %  CPU total  CPU time avg  Self CUDA  Self CUDA %  CUDA total  CUDA time avg  # of Calls
aten::linear       1.00%  100.000us       10.00%    1.000ms     500.000us    0.000us        0.00%     3.000ms        1.500ms           2
 aten::addmm       9.00%  900.000us        9.00%  900.000us     450.000us    3.000ms      100.00%     3.000ms        1.500ms           2
gemm<float, 4>     0.00%    0.000us        0.00%    0.000us       0.000us    3.000ms      100.00%     3.000ms        1.500ms           2
  aten::sort      90.00%    9.000ms       90.00%    9.000ms       9.000ms    0.000us        0.00%     0.000us        0.000us           1
Self CPU time total: 10.000ms
Self CUDA time total: 3.000ms
"""  # noqa: E501


@pytest.fixture(scope="module")
def profiler():
    torch = need_module("torch")
    model = torch.nn.Sequential(torch.nn.Linear(64, 32), torch.nn.GELU(), torch.nn.Linear(32, 8))
    with torch.no_grad(), torch.profiler.profile(record_shapes=True, profile_memory=True) as profiler:
        for _ in range(3):
            model(torch.ones(4, 64))
    return profiler


@pytest.mark.parametrize("by_shape", [False, True])
def test_a_real_table(profiler, by_shape):
    averages = profiler.key_averages(group_by_input_shape=by_shape)
    summary = summary_of(averages.table(row_limit=-1))
    times, calls = Counter(), Counter()
    for event in averages:
        times[event.key] += event.self_cpu_time_total
        calls[event.key] += event.count
    layers = summary["networks"][0]["layers"]
    assert {each["name"]: each["total_us"] for each in layers} == pytest.approx(
        dict(times), rel=1e-3, abs=0.01
    )
    assert {each["name"]: each["calls"] for each in layers} == calls
    assert summary["complete"]


def test_a_row_limit_is_told(profiler):
    summary = summary_of(profiler.key_averages().table(sort_by="self_cpu_memory_usage", row_limit=2))
    assert not summary["complete"]
    assert "row_limit=-1" in summary["notes"][0]


def test_a_kernel_is_not_counted_beside_its_operator():
    network = network_of(GPU)
    assert column(network, "name") == ["aten::linear", "aten::addmm", "aten::sort"]
    assert column(network, "share") == [0, 0.25, 0.75]
