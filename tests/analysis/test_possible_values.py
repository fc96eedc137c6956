"""Whatever a program does, its summary holds no impossible value."""

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from layerscope.records.definitions import Machine
from layerscope.records.network import ProfilerCost

from support.impossible import assert_possible
from support.staged import capture_of, layer, shaped, staged

COSTS = st.none() | st.builds(
    ProfilerCost,
    event_ns=st.floats(-2000, 200_000),
    dispatch_ns=st.floats(0, 5000),
    run_ns=st.floats(0, 50_000),
)


@st.composite
def captures(draw):
    random = np.random.default_rng(draw(st.integers(0, 1000)))
    count = draw(st.sampled_from([1, 2, 3, 7, 40, 300]))
    lengths = random.choice(random.integers(0, 600, draw(st.sampled_from([1, 2, 5, 100]))), count)
    if draw(st.booleans()):
        lengths.sort()
    costs = np.array(draw(st.lists(st.sampled_from([0, 0.001, 0.3, 50, 9000]), min_size=4, max_size=4)))
    ops = ("Conv", "MatMul", "Transpose", "Erf")
    items = shaped(
        lengths,
        np.flatnonzero(random.random(count) < draw(st.sampled_from([0, 0.05, 0.5, 1]))),
        lambda lengths: [cost * lengths ** (index % 3) for index, cost in enumerate(costs)],
        overhead=draw(st.sampled_from([0.01, 1.0, 1.3, 2000])),
        scale=np.exp(random.normal(0, draw(st.sampled_from([0, 0.1, 2])), count)),
        layers=[layer(f"layer{index}", op, backend="CPU") for index, op in enumerate(ops)],
        profiler_cost=draw(COSTS),
        interleaved=draw(st.booleans()),
        threads=draw(st.sampled_from([None, 1, 8])),
    )
    runs, calls = items[-2:]
    runs["profiled"] |= random.random(count) < draw(st.sampled_from([0, 0.2]))
    calls["macs"] *= draw(st.sampled_from([np.nan, 1, 1e6]))
    return capture_of(*items, Machine(cores=2))


@given(captures(), st.sampled_from(["auto", 0, 3]))
def test_no_summary_holds_an_impossible_value(capture, warmup):
    assert_possible(capture.summary(warmup=warmup))


@pytest.mark.parametrize(
    ("backend", "rate"), [("CPUExecutionProvider", None), ("CUDAExecutionProvider", 50_000)]
)
def test_a_rate_that_no_processor_reaches_is_unknown(backend, rate):
    layers = [layer(name, backend=backend) for name in "ab"]
    (network,) = staged(layers, [100, 100], macs=[5e9, 1e6], threads=1).summary().networks
    assert [each.gmacs_per_s for each in network.layers] == [rate, 10]
    assert (network.gmacs_per_s is None, any("No processor" in each for each in network.notes)) == (
        not rate,
    ) * 2
