"""Each layer against the limit that binds it, on times that are given."""

import pytest

from layerscope.graph import Tensor
from layerscope.records.network import MachineLimits

from support.staged import layer, staged

LIMITS = MachineLimits(gmacs_per_s={"float32": 50.0, "int8": 200.0}, gbytes_per_s=10.0)
FLOATS, BYTES, HALVES = ((Tensor(dtype=each),) for each in ("float32", "uint8", "float16"))

# The inputs, microseconds, MACs and bytes; then the bound, the fraction of it, and the saving.
CASES = {
    "convolution": (FLOATS, 400, 10e6, 1e5, "compute", 0.5, 200),
    "quantised": (FLOATS + BYTES, 500, 10e6, 1e5, "compute", 0.1, 450),
    "vector product": (FLOATS, 500, 1e6, 4e6, "memory", 0.8, 100),
    "at the limit": (FLOATS, 390, 1e6, 4e6, "memory", 1.0, 0),
    "cached product": (FLOATS, 100, 1e6, 4e6, "compute", 0.2, 80),
    "addition": (FLOATS, 400, 0, 1e6, "memory", 0.25, 300),
    "cached addition": (FLOATS, 20, 0, 1e6, "cache", None, None),
    "skipped work": (FLOATS, 20, 10e6, 1e5, None, None, None),
    "unmeasured type": (HALVES, 400, 10e6, 1e5, None, None, None),
    "uncounted": (FLOATS, 400, float("nan"), 1e5, None, None, None),
}


def summary_of(backend="CPUExecutionProvider", **network):
    inputs, times, macs, sizes, *_ = zip(*CASES.values(), strict=True)
    layers = [layer(name, backend=backend, inputs=each) for name, each in zip(CASES, inputs, strict=True)]
    return staged(layers, times, runs=1, macs=macs, bytes=sizes, **network).summary()


def test_each_layer_is_held_to_the_limit_that_binds_it():
    for each in summary_of(limits=LIMITS).networks[0].layers:
        assert (each.bound, each.limit_fraction, each.savable_us) == pytest.approx(CASES[each.name][4:])


def test_the_report_ranks_layers_by_the_time_to_be_saved():
    text = summary_of(limits=LIMITS).render(width=120)
    rows = text.partition("Most to gain")[2].splitlines()[1:4]
    assert [row.split()[0] for row in rows] == ["quantised", "addition", "convolution"]
    assert "50.0 GMAC/s in float32, 200 GMAC/s in int8, 10.0 GB/s from memory" in text


@pytest.mark.parametrize("how", [{}, {"backend": "CUDAExecutionProvider", "limits": LIMITS}])
def test_no_limit_is_applied_that_was_not_measured_for_it(how):
    assert {each.bound for each in summary_of(**how).networks[0].layers} == {None}
