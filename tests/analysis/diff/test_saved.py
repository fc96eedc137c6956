"""Comparing saved recordings: verdicts, warnings, the gate and the views."""

import csv
import io
import json
from pathlib import Path

import numpy as np
import pytest

import layerscope as ls
from layerscope.records.definitions import Loss, Machine
from layerscope.records.network import Averages, LayerAverage, Network, Tensor
from layerscope.records.tables import EXECUTIONS, KERNELS, make_table

from support.command import cli, cli_json, refusal
from support.staged import capture_of, layer, staged, staged_items

LAYERS = [layer(name) for name in ("stem", "body", "head")]
BASE, SLOW = [300, 500, 200], [300, 500, 400]


def noisy(layer_us, seed=0, runs=100, spread=0.01, layers=LAYERS, **how):
    noise = np.random.default_rng(seed).normal(1, spread, (runs, len(layer_us)))
    return staged(layers, noise * layer_us, **how)


def averaged(layer_us):
    rows = tuple(LayerAverage(mean_ns=1000.0 * each) for each in layer_us)
    return capture_of(Network(name="net", layers=tuple(LAYERS)), Averages(layers=rows, inferences=1000))


@pytest.fixture(autouse=True)
def _files(_in_an_empty_folder):
    noisy(BASE).save("base.lsc")
    noisy(BASE, 1).save("again.lsc")
    noisy(SLOW, 2).save("slow.lsc")


def test_a_slower_layer_is_found_and_explains_the_whole():
    diff = cli_json("diff", "base.lsc", "slow.lsc")
    assert (diff["schema"], diff["verdict"], diff["basis"]) == (1, "slower", "latency")
    assert diff["interval"][0] < 1.2 < diff["interval"][1] < 1.21
    first, *rest = diff["layers"]
    assert (first["name"], first["a"], first["b"], first["significant"]) == ("head", ["head"], ["head"], True)
    assert first["interval_us"][0] < 200 < first["interval_us"][1]
    assert not any(each["significant"] for each in rest)
    explained = sum(each["delta_us"] for each in diff["layers"]) + diff["unattributed_delta_us"]
    assert explained == pytest.approx(diff["a"]["time_us"] * (diff["ratio"] - 1))
    assert diff == ls.diff("base.lsc", ls.load("slow.lsc")).to_dict() | {"b": diff["b"]}


def test_swapping_the_sides_inverts_the_result():
    forward, back = ls.diff("base.lsc", "slow.lsc"), ls.diff("slow.lsc", "base.lsc")
    assert back.verdict == "faster"
    assert back.interval == pytest.approx([1 / bound for bound in forward.interval[::-1]])


def test_the_same_is_said_with_the_warning_about_drift():
    diff = ls.diff("base.lsc", "again.lsc")
    assert diff.verdict == "same"
    assert "drift" in str(diff)
    assert not diff.warnings


def test_an_unsteady_recording_is_inconclusive():
    diff = ls.diff("base.lsc", staged(LAYERS, BASE, plain_us=[1000] * 40 + [1400] * 60))
    assert diff.verdict == "inconclusive"
    assert "vary too much" in str(diff)


def test_the_verdict_rests_on_plain_runs():
    assert ls.diff(staged(LAYERS, BASE), staged(LAYERS, SLOW, plain_us=[1000] * 40)).verdict == "same"


def test_without_plain_runs_both_sides_use_profiled_time():
    diff = ls.diff(staged(LAYERS, BASE, plain_us=[10] * 40), staged(LAYERS, SLOW, plain_us=[]))
    assert (diff.basis, diff.ratio) == ("profiled", pytest.approx(1.2))
    assert "Every run of B had a profiler on" in str(diff)


@pytest.mark.parametrize("side", [staged(LAYERS, BASE, runs=1), averaged(BASE)], ids=["one run", "averages"])
def test_too_little_data_is_inconclusive_and_cannot_gate(side):
    side.save("thin.lsc")
    diff = cli_json("diff", "thin.lsc", "thin.lsc")
    assert (diff["verdict"], diff["ratio"], diff["interval"]) == ("inconclusive", 1, None)
    assert "could never fail" in refusal("diff", "thin.lsc", "slow.lsc", "--fail-above", "5%")


def test_the_gate_fails_and_names_the_layer():
    result = cli("diff", "base.lsc", "slow.lsc", "--fail-above", "5%", "--format", "json", status=1)
    assert "Responsible: head (+20" in result.stderr
    assert json.loads(result.stdout)["gate"]["layers"] == ["head"]


def test_the_gate_says_when_its_layers_explain_little():
    base = staged(LAYERS, BASE)
    assert "only" not in ls.diff(base, staged(LAYERS, SLOW), fail_above="5%").gate.message
    gate = ls.diff(base, staged(LAYERS, SLOW, plain_us=[2000] * 40), fail_above="5%").gate
    assert gate.message.endswith("head (+200 µs). That is only 20% of the change.")


@pytest.mark.parametrize(
    ("a", "b", "limit"), [("base", "slow", "25%"), ("slow", "base", "0"), ("base", "again", " 2,5 %")]
)
def test_the_gate_passes(a, b, limit):
    result = cli("diff", f"{a}.lsc", f"{b}.lsc", "--fail-above", limit)
    assert "Gate passed" in result.stdout
    assert not result.stderr


def test_an_inconclusive_gate_warns():
    assert (
        "Warning: The gate is inconclusive"
        in cli("diff", "base.lsc", "slow.lsc", "--fail-above", "20%").stderr
    )


@pytest.mark.parametrize("limit", ["5", "0.5", "-5%", "nan%", "inf%", "lots", ""])
def test_an_unclear_limit_is_refused(limit):
    assert "%" in refusal("diff", "base.lsc", "slow.lsc", f"--fail-above={limit}")


def test_python_takes_the_limit_as_a_fraction_too():
    assert ls.diff("base.lsc", "slow.lsc", fail_above=0.05).gate.outcome == "failed"


@pytest.mark.parametrize(
    ("a", "b", "warning"),
    [
        (
            {"extra": [Machine(cpu="old")]},
            {"extra": [Machine(cpu="new")]},
            "machines differ: old in A, new in B",
        ),
        ({"threads": 1}, {"threads": 4}, "threads differ: 1 in A, 4 in B"),
        ({"inputs": (Tensor(shape=(1, 8)),)}, {"inputs": (Tensor(shape=(2, 8)),)}, "1x8 in A; 2x8 in B"),
        ({}, {"extra": [Loss(events=3, reason="full")]}, "B lost 3 events"),
    ],
)
def test_unlike_conditions_are_warned_of(a, b, warning):
    staged(LAYERS, BASE, **a).save("a.lsc")
    staged(LAYERS, BASE, **b).save("b.lsc")
    assert warning in cli("diff", "a.lsc", "b.lsc").stdout
    assert warning in cli("diff", "a.lsc", "b.lsc", "--format", "csv").stderr


def test_a_network_is_chosen_by_name():
    names = {"detector.onnx": SLOW, "reader.onnx": BASE}
    items = [
        item
        for id, name in enumerate([*names, "reader.onnx"])
        for item in staged_items(LAYERS, names[name], id=id, name=name)
    ]
    capture_of(*items).save("app.lsc")
    assert "--network: detector.onnx, reader.onnx#1, reader.onnx#2" in refusal("diff", "base.lsc", "app.lsc")
    assert cli_json("diff", "base.lsc", "app.lsc", "--network", "Detector")["verdict"] == "slower"
    assert cli_json("diff", "base.lsc", "app.lsc", "--network", "reader.onnx#2")["verdict"] == "same"
    assert "Choose from: net" in refusal("diff", "base.lsc", "slow.lsc", "--network", "nothing")


def test_a_side_with_no_layer_times_is_compared_as_a_whole():
    diff = ls.diff("base.lsc", staged(LAYERS, BASE, runs=0, plain_us=[2000] * 20))
    assert (diff.verdict, diff.layers, diff.unattributed_delta_us) == ("slower", [], diff.delta_us)
    assert "no layer times in B" in str(diff)


def test_times_of_different_kinds_are_not_compared():
    totals = capture_of(
        Network(name="net", layers=tuple(LAYERS)), make_table(EXECUTIONS, duration=5, layer=[0])
    )
    with pytest.raises(ls.LayerscopeError, match="counts no inferences"):
        ls.diff("base.lsc", totals)
    with pytest.raises(ls.LayerscopeError, match="only runs without a profiler"):
        ls.diff(averaged(BASE), staged(LAYERS, BASE, runs=0, plain_us=[1000] * 9))
    assert "totals" in ls.diff(totals, totals).warnings[0]


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        (["base.lsc"], "nothing to compare with"),
        (["model.onnx", "--threads", "2"], "nothing to compare with"),
        (["base.lsc", "missing.lsc"], "missing.lsc"),
        (["base.lsc", "slow.lsc", "--threads", "1,2"], "nothing is run"),
        (["model.onnx", "--threads", "1,2,3"], "neither one value nor two"),
        (["model.onnx", "--threads", "0,1"], "--threads"),
        (["base.lsc", "slow.lsc", "-o", "base.lsc"], "is an input"),
        (["base.lsc", "slow.lsc", "-o", "no/such/folder.md"], "Cannot write"),
        (["base.lsc", "slow.lsc", "--warmup", "9999"], "smaller --warmup"),
    ],
)
def test_bad_usage(arguments, message):
    assert message in refusal("diff", *arguments)


def test_a_capture_with_no_runs_is_refused():
    capture_of(Network(name="idle")).save("idle.lsc")
    assert "holds no run" in refusal("diff", "base.lsc", "idle.lsc")


def test_the_report_is_written_even_when_the_gate_fails():
    cli("diff", "base.lsc", "slow.lsc", "--fail-above", "5%", "-o", "comment.md", "--top", "1", status=1)
    text = Path("comment.md").read_text()
    assert text.startswith("### B is slower: +")
    assert "> **Gate failed" in text
    assert "| head | Conv |" in text
    assert "| 2 more |" in text


def test_names_stay_text_in_every_view():
    layers = [layer("=1+1|<b>@all\x1b[2J")]
    diff = ls.diff(noisy([100], layers=layers), noisy([200], layers=layers), fail_above="5%")
    assert "\x1b" not in diff.render()
    assert "<b>" not in diff.render("markdown")
    assert "<b>@all" not in diff.render("html")
    (row,) = csv.DictReader(io.StringIO(diff.render("csv")))
    assert row["name"].startswith("'=")
    assert float(row["delta_us"]) == pytest.approx(100, rel=0.02)


def blocks(seed, layer_us):
    names = [("a/mix", "MatMul"), ("a/act", "Relu"), ("b/mix", "MatMul"), ("b/act", "Relu")]
    return noisy(layer_us, seed, layers=[layer(name, op) for name, op in names])


@pytest.mark.parametrize(
    ("by", "changes"), [("op", {"MatMul": 150, "Relu": -20}), ("module", {"a": 100, "b": 30})]
)
def test_changes_add_up_by_operator_and_by_module(by, changes):
    blocks(0, [300, 100, 300, 100]).save("a.lsc")
    blocks(1, [400, 100, 350, 80]).save("b.lsc")
    diff = cli_json("diff", "a.lsc", "b.lsc", "--by", by)
    assert (diff["grouped_by"], len(diff["layers"])) == (by, 4)
    assert [each["name"] for each in diff["groups"]] == list(changes)
    for group in diff["groups"]:
        assert group["interval_us"][0] < changes[group["name"]] < group["interval_us"][1]
        assert (group["significant"], len(group["a"]), len(group["b"])) == (True, 2, 2)
    for view in ("table", "markdown", "csv", "html"):
        text = cli("diff", "a.lsc", "b.lsc", "--by", by, "--format", view).stdout
        assert ("a/mix" in text) == (view == "html")  # Only the page lists a group's members.
        assert (by.capitalize() if view != "csv" else "delta_us") in text


def test_a_layer_that_only_one_side_has_is_never_noise():
    times = np.tile([300.0, 500, 200, 10], (100, 1))
    times[:20, 3] = 400
    staged([*LAYERS, layer("extra", "Resize")], times).save("more.lsc")
    added = next(each for each in ls.diff("base.lsc", "more.lsc").layers if each.status == "added")
    assert added.interval_us[0] < 0
    assert added.significant


def test_writing_to_a_file_still_tells_the_verdict():
    told = cli("diff", "base.lsc", "slow.lsc", "-o", "diff.md").stderr.splitlines()
    assert (told[0].partition(":")[0], told[1:]) == ("B is slower", ["Wrote diff.md"])


def chain(prefix, sizes):
    layers = [layer(f"{prefix}/{'long_name/' * 12}conv.{at}", size=size) for at, size in enumerate(sizes)]
    return staged(layers, range(100, 100 + 10 * len(sizes), 10))


@pytest.mark.parametrize(
    ("sizes", "reason"),
    [
        ([8, 16, 32, 64, 64, 64], "33% of B's main layers have no counterpart"),
        ([5, 6, 7, 9], "differ in size"),
    ],
)
def test_unrelated_models_are_warned_of_in_every_view(sizes, reason):
    chain("one", [8, 16, 32, 64]).save("a.lsc")
    chain("other", sizes).save("b.lsc")
    assert reason in cli_json("diff", "a.lsc", "b.lsc")["warnings"][0]
    for view in ("table", "markdown", "html", "csv"):
        assert "do not look like the same model" in cli("diff", "a.lsc", "b.lsc", "--format", view).output


def test_a_renamed_model_is_not_warned_of_but_its_guesses_stay_marked():
    diff = ls.diff(chain("one", [8, 16, 32, 64]), chain("other", [8, 16, 32, 64]))
    assert (diff.warnings, diff.inferred_share) == ([], 1)
    assert diff.render(width=70).count(" ?  Conv") == 4
    assert [each["inferred"] for each in diff.to_dict(by="op")["groups"]] == [True]


def test_the_gate_names_no_layer_that_may_be_noise():
    times = np.tile([300.0, 500, 200], (100, 1))
    times[:15, 0] = 3000
    diff = ls.diff("base.lsc", staged(LAYERS, times, plain_us=[1400] * 40), fail_above="5%")
    assert (diff.layers[0].name, diff.layers[0].significant) == ("stem", False)
    assert (diff.gate.outcome, diff.gate.layers) == ("failed", [])


def test_each_side_is_compared_on_its_own_basis():
    *items, calls = staged_items(LAYERS, [5, 5, 990])  # The host only waits, in the last layer.
    kernels = make_table(
        KERNELS, layer=calls["layer"], inference=calls["inference"], duration=np.tile(BASE, 40) * 1000
    )
    diff = ls.diff(capture_of(*items, calls, kernels), staged(LAYERS, SLOW))
    assert {each.name: each.delta_us for each in diff.layers} == {"stem": 0, "body": 0, "head": 200}
    assert "A's layer times are those of the device's kernel timers" in diff.notes[-1]
