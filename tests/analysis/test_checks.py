"""A budget for p95 latency, and the gates that saved runs cannot meet."""

import numpy as np
import pytest

import layerscope as ls

from support.command import cli, refusal
from support.needs import need_module
from support.staged import branches_model, capture_of, layer, shaped, staged


@pytest.fixture(autouse=True)
def _files(_in_an_empty_folder):
    """The median is 10 ms, and the p95 is 40 ms."""
    staged([layer("a")], [10_000], plain_us=[10_000] * 90 + [40_000] * 10).save("tail.lsc")
    staged([layer("a")], [10_000]).save("steady.lsc")
    staged([layer("a")], [10_000], plain_us=[]).save("profiled.lsc")


@pytest.mark.parametrize("budget", ["33ms", "33 MS", "0.033s", "33000us", "33000µs", "33,0ms"])
def test_the_budget_is_on_the_p95(budget):
    result = cli("report", "tail.lsc", "--budget", budget, status=1)
    assert "is 40.0 ms, over the budget of 33.0 ms" in result.stderr
    assert result.stdout == cli("report", "tail.lsc").stdout
    assert "Gate passed" in cli("report", "steady.lsc", "--budget", budget).stderr


def test_in_a_comparison_it_applies_to_b():
    assert "over the budget" in cli("diff", "steady.lsc", "tail.lsc", "--budget", "33ms", status=1).stdout
    gate = ls.diff("tail.lsc", "steady.lsc", budget="33ms").gate
    assert (gate.outcome, gate.threshold, gate.checks[0].limit) == ("passed", None, 33_000)
    assert (
        "within the budget"
        in cli("diff", "tail.lsc", "steady.lsc", "--budget", "33ms", "--format", "html").stdout
    )


def test_it_applies_to_each_shape():
    items = shaped([1] * 500 + [50] * 10, [], lambda lengths: [1000.0 * lengths, np.ones(510)], warmup=0)
    check = capture_of(*items).summary().check_budget("33ms")
    assert (check.outcome, "net on 1x50" in check.message) == ("failed", True)


def test_run_saves_its_capture_and_then_fails():
    need_module("onnxruntime")
    cli("run", branches_model("m.onnx", [8]), "--runs", 5, "--threads", 1, "--budget", "0.001us", status=1)
    assert ls.load("m.lsc").summary().check_budget("100s").outcome == "passed"


@pytest.mark.parametrize("budget", ["33", "0ms", "-1ms", "fast", "1,500ms", "nanms", ""])
def test_an_unclear_budget_is_refused_before_any_work(budget):
    assert "such as 33ms" in refusal("run", "missing.onnx", f"--budget={budget}")


def test_a_gate_that_cannot_be_checked_does_not_pass():
    assert "cannot be checked" in cli("report", "profiled.lsc", "--budget", "33ms", status=2).stderr
    assert "cannot be checked" in refusal("diff", "steady.lsc", "profiled.lsc", "--budget", "33ms")
    assert "holds none" in refusal("diff", "steady.lsc", "tail.lsc", "--min-cosine", 0.99)
