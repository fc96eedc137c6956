"""Comparing recordings that ran on several input shapes."""

import numpy as np
import pytest

import layerscope as ls

from support.staged import capture_of, layer, shaped, staged


def recording(lengths, seed, slower_from=np.inf, by=1.5):
    """Layer a takes 10 µs for each element, and b 1 ms, or `by` times that from a length on."""
    random = np.random.default_rng(seed)
    lengths = random.permutation(lengths)

    def layer_us(lengths):
        return [10.0 * lengths, np.where(lengths >= slower_from, 1000 * by, 1000)]

    noise = random.normal(1, 0.005, len(lengths))
    return capture_of(*shaped(lengths, range(0, len(lengths), 3), layer_us, scale=noise, warmup=0))


def test_a_different_mix_of_the_same_shapes_is_no_change():
    diff = ls.diff(recording([16] * 300 + [900] * 60, 0), recording([16] * 60 + [900] * 300, 1))
    assert (diff.verdict, diff.ratio, diff.warnings) == ("same", pytest.approx(1, abs=0.005), [])
    assert [(each.label, each.verdict) for each in diff.shape_groups] == [("1x16", "same"), ("1x900", "same")]
    assert [each.a_us for each in diff.shape_groups] == pytest.approx([1160, 10_000], rel=0.005)


def test_a_loss_on_a_rare_shape_fails_the_gate():
    lengths = [16] * 3000 + [100] * 40
    diff = ls.diff(recording(lengths, 0), recording(lengths, 1, slower_from=100), fail_above="5%")
    common, rare = diff.shape_groups
    assert (diff.verdict, common.verdict, rare.verdict) == ("same", "same", "slower")
    assert rare.ratio == pytest.approx(1.25, abs=0.01)
    assert (common.gate.outcome, rare.gate.outcome, diff.gate.outcome) == ("passed", "failed", "failed")
    assert diff.gate.layers == ["b"]
    for view in ("table", "markdown", "html"):
        assert "overall, but slower on 1x100" in diff.render(view, width=200)


@pytest.mark.parametrize("by", [1, 1.5])
def test_ranges_are_compared_on_the_same_sizes(by):
    random = np.random.default_rng(2)
    mostly_short, mostly_long = (random.triangular(5, peak, 500, 2000).astype(int) for peak in (5, 500))
    diff = ls.diff(recording(mostly_short, 0), recording(mostly_long, 1, slower_from=0, by=by))
    compared = [each for each in diff.shape_groups if each.interval]
    assert len(compared) >= 5
    for each in compared:
        assert each.b_us == pytest.approx(each.a_us + 1000 * (by - 1), rel=0.01)
    assert diff.verdict == ("same" if by == 1 else "slower")


def test_a_shape_that_one_side_lacks_is_left_out_and_named():
    diff = ls.diff(recording([16] * 90, 0), recording([16] * 90 + [900] * 200, 1))
    assert (diff.verdict, [each.label for each in diff.shape_groups]) == ("same", ["1x16"])
    assert diff.warnings[0].endswith("200 runs of B on 1x900.")


def test_a_shape_with_too_few_runs_does_not_stop_the_gate():
    lengths = [16] * 90 + [900] * 4
    diff = ls.diff(recording(lengths, 0), recording(lengths, 1), fail_above="5%")
    assert (diff.verdict, diff.gate.outcome, diff.shape_groups[1].weight) == ("same", "passed", 0)
    assert "The gate does not cover 1x900" in diff.warnings[0]


def test_sides_with_no_shape_in_common_are_refused():
    with pytest.raises(ls.LayerscopeError, match=r"no input shape in common.* 1x8; 1x16, and .* 1x32"):
        ls.diff(recording([8, 16] * 20, 0), recording([32] * 20, 1))


def test_a_side_without_shapes_is_warned_of():
    diff = ls.diff(recording([8, 16] * 20, 0), staged([layer("a"), layer("b")], [100, 1000]))
    assert diff.shape_groups == []
    assert "A ran on several input shapes" in diff.warnings[0]
