"""What a page says for each kind of source, and that names stay text."""

import html
import re
from pathlib import Path

import numpy as np
import pytest
from msgspec.structs import replace

import layerscope as ls
from layerscope.analysis.networks import latency_of
from layerscope.analysis.summarise import summarise
from layerscope.analysis.summary import Finding
from layerscope.analysis.tuning.result import Candidate, Settings, TuningResult
from layerscope.records.capture_data import build_capture
from layerscope.records.definitions import CounterKind, Label, Loss, Note, Series, Track
from layerscope.records.network import Averages, Layer, LayerAverage, Network, Tensor
from layerscope.records.tables import EXECUTIONS, KERNELS, SAMPLES, SCOPES, make_table
from layerscope.reports import tuning
from layerscope.reports.html import render, render_compact
from layerscope.reports.view import Report, ViewOptions

from support.browser import drawn, next_frames, opened
from support.command import cli
from support.models import onnx_model
from support.needs import ROOT, need_module
from support.page_captures import (
    ORIGIN_NS,
    block_layers,
    capture_of,
    layer_ns,
    network_items,
    page_data,
    save_page,
)

MARKUP = "</script><img src=x onerror=alert(1)>"
CHART_MARKUP = "<b>&lt;%{x}<br>"


def averages_only():
    yield Network(name="imported", layers=(Layer(name="first"), Layer(name="second")))
    yield Averages(layers=(LayerAverage(mean_ns=3000), LayerAverage(mean_ns=1000)))


def totals_only():
    yield Network(name="uncounted", layers=(Layer(name="only"),))
    yield make_table(EXECUTIONS, start=[0, 10], duration=0)


def scopes_only():
    yield Label(id=0, text="decode")
    yield make_table(SCOPES, start=[0, 5000], duration=4000)


def one_sample():
    yield Series(id=0, category="App", name="frames", kind=CounterKind.DELTA)
    yield make_table(SAMPLES, time=[5, 6], value=[1, float("nan")])


def left_out(page):
    return dict(re.findall(r'<p class="absent"><b>No (.*?)\.</b> (.*?)</p>', page))


def report_named(name):
    """Every piece of a user's text is `name`."""
    layers = tuple(
        Layer(name=name, op=name, backend=name, sources=(name,), module="", inputs=(Tensor(name=name),))
        for _ in range(3)
    )
    more = [Track(id=0, name=name), Label(id=0, text=name), Loss(events=2, reason=name), Note(text=name)]
    items = network_items(layers, runs=6, name=name, notes=(name,), settings={name: name})
    recording = build_capture(name, [*items, *more])
    finding = Finding(id="test", message=name, evidence=name, next_step=name, positions=(0, 1, 2))
    return Report(replace(summarise(recording), findings=[finding]), recording)


def test_names_stay_text_in_every_view(browser):
    path = Path("names.html")
    path.write_text(render(report_named(MARKUP)), encoding="utf-8")
    with opened(browser, path) as page:
        assert page.title() == f"{MARKUP} · layerscope"
        assert MARKUP in page.text_content(".modules")
        page.get_by_role("button", name="Select the layers").click()
        assert page.locator(".members span").all_text_contents() == [MARKUP] * 3
        page.locator(".members button").first.click()
        lanes = page.locator(".lanes canvas")
        lanes.hover(position={"x": 200, "y": 67})
        for where in ("h1", ".warning", ".remarks", ".operators", ".findings", "td.name", ".labels", "#tip"):
            assert MARKUP in page.locator(where).first.text_content(), where
        assert page.text_content("#inspector").count(MARKUP) == 5
        assert page.locator("img").count() == 0
        assert page.locator("script").count() <= 4


def test_a_comparison(browser):
    def side(name, times):
        layers = [Layer(name=each, op="Conv") for each in ("same", CHART_MARKUP, MARKUP)]
        capture_of(network_items(tuple(layers), runs=200, times=times)).save(name)

    side("a.lsc", [100_000, 200_000, 300_000])
    side("b.lsc", [100_000, 320_000, 280_000])
    cli("diff", "a.lsc", "b.lsc", "-o", "diff.html")
    with opened(browser, Path("diff.html")) as page:
        assert page.inner_text("h1") == "B is slower"
        assert re.fullmatch(
            r"\+16\.6% \(95% interval \+1\d\.\d% to \+1\d\.\d%\)", page.inner_text(".evidence")
        )
        assert drawn(page, "interval").locator(".xerror").count() == 1
        waterfall = drawn(page, "waterfall")
        steps = [CHART_MARKUP, MARKUP, "1 other layer", "Unattributed", "Total change"]
        assert waterfall.locator(".ytick").all_text_contents() == steps
        bases, changes = waterfall.evaluate("chart => [chart.data[0].base, chart.data[0].x]")
        assert bases == pytest.approx([601, 721, 701, 701, 601])
        assert changes == pytest.approx([120, -20, 0, 0, 100])

        assert page.locator("tbody .name").all_text_contents() == [CHART_MARKUP, MARKUP, "same"]
        page.get_by_role("button", name="Change").click()
        assert page.locator("tbody .name").all_text_contents() == [CHART_MARKUP, "same", MARKUP]
        page.locator("tbody tr").first.click()
        assert f"In B\n320 µs · {CHART_MARKUP} (Conv)" in page.inner_text("#inspector")
        assert page.locator("img").count() == 0

        page.set_viewport_size({"width": 360, "height": 740})
        drawn(page, "waterfall")
        page.wait_for_function("() => document.querySelector('.waterfall svg').clientWidth < 360")
        bars = [each.bounding_box() for each in waterfall.locator(".point path").all()]
        assert max(bar["width"] for bar in bars) > 40
        assert max(bar["x"] + bar["width"] for bar in bars) < 360


def test_the_compact_view_keeps_names_on_the_left_in_jupyterlab(browser):
    theirs = "<style>:not(.markdown).output td, :not(.markdown).output th { text-align: right }</style>"
    ours = capture_of(network_items(block_layers(4))).summary()._repr_html_()
    with browser.new_page() as page:
        page.set_content(f'{theirs}<div class="output">{ours}</div>')
        aligned = "cells => [...new Set(cells.map((each) => getComputedStyle(each).textAlign))]"
        assert page.locator(".name, .text").evaluate_all(aligned) == ["left"]


def test_the_policy_forbids_requests_and_other_scripts(browser):
    path = save_page(capture_of(scopes_only()), Path("page.html"))
    Path("beside.css").write_text("body { display: none }")
    extra = '<link rel="stylesheet" href="beside.css"><script>document.title = "ran"</script></body>'
    path.write_text(path.read_text().replace("</body>", extra))
    with pytest.raises(AssertionError, match="violates the following"), opened(browser, path) as page:
        seen = page.title(), page.is_visible("h1")
    assert seen == ("Capture · layerscope", True)


def test_control_characters_are_shown_as_escapes():
    page = render(report_named("a\u202eb\x00\ud800"))
    assert "<h1>a\\u202eb\\x00\\ud800</h1>" in page
    assert page_data(page)["networks"]["0"]["layers"][0]["label"] == "a\\u202eb\\x00\\ud800"
    assert not re.search("[\u202e\ud800]", page.partition('<script id="plotly"')[0])


def test_the_compact_view_has_the_figures_and_no_script():
    fragment = render_compact(report_named(MARKUP))
    assert not re.search("<script|<img", fragment)
    assert f"<b>{MARKUP}</b>" in html.unescape(fragment)
    assert f"{layer_ns(3)[2] / 1000} µs" in fragment
    assert len(fragment) < 10_000


def test_losses_and_damage_head_the_page():
    faults = [Loss(events=1200, reason="a full buffer"), Note(text="It was cut short.", incomplete=True)]
    page = capture_of(network_items(block_layers(4)), faults).summary().render("html")
    assert page.index("1,200 events lost") < page.index("Incomplete. It was cut short.") < page.index("<h1>")


def test_a_view_without_data_is_left_out_with_the_reason():
    assert left_out(capture_of(network_items(block_layers(4))).summary().render("html")) == {}
    reasons = left_out(capture_of(averages_only()).summary().render("html"))
    assert list(reasons) == ["timeline", "latency chart", "graph", "efficiency chart"]
    assert "averages only" in reasons["timeline"]
    reasons = left_out(capture_of([Network(name="idle", layers=block_layers(2))]).summary().render("html"))
    assert reasons["layer table"] == "The network never ran."


def test_sparse_captures_open_without_errors(browser):
    unusual = [
        averages_only(),
        network_items(block_layers(1), runs=1, id=1, name="cold"),
        [Network(id=2, name="idle")],
    ]
    for items, text in [((), "No event was recorded"), (scopes_only(), "decode"), (one_sample(), "frames")]:
        path = save_page(capture_of(items), Path("sparse.html"))
        assert path.stat().st_size < 100_000, "a page with no chart needs no plotly"
        with opened(browser, path) as page:
            next_frames(page)
            assert text in page.inner_text("main")
    with opened(browser, save_page(capture_of(*unusual), Path("odd.html"))) as page:
        page.select_option("#network", "0")
        assert page.locator(".leaf:visible b").all_inner_texts() == ["75.0%", "25.0%"]
        page.select_option("#network", "1")
        assert drawn(page, "runs-1").locator(".scatterlayer .point").count() == 1
        page.select_option("#network", "2")
        assert "never ran" in page.inner_text(".tiles:visible")
    with opened(browser, save_page(capture_of(totals_only()), Path("totals.html"))) as page:
        assert "times are totals" in page.inner_text(".legend")
        page.locator("tbody tr").first.click()
        page.get_by_role("button", name="In timeline").click()
        next_frames(page)


def test_spans_laid_out_from_durations_are_marked(browser):
    assert "Laid out from" not in capture_of(network_items(block_layers(4))).summary().render("html")
    path = save_page(capture_of(network_items(block_layers(4), laid_out=True)), Path("laid.html"))
    with opened(browser, path) as page:
        assert "Laid out from durations alone" in page.inner_text("#timeline")
        page.locator(".lanes canvas").hover(position={"x": 200, "y": 67})
        assert "laid out from its duration" in page.inner_text("#tip")


def test_a_real_model_has_every_view(browser):
    need_module("onnxruntime")
    summary = ls.run(onnx_model("squeezenet"), output="model.lsc", runs=3, warmup=1, threads=1).summary()
    cli("report", "model.lsc", "-o", "report.html")
    with opened(browser, Path("report.html")) as page:
        assert page.locator(".absent").count() == 0
        assert "Resident memory" in page.inner_text(".blocks")
        assert page.inner_text(".count") == f"15 of {len(summary.networks[0].layers)}"
        for name in ("runs-0", "spread-0", "efficiency-0"):
            assert drawn(page, name).locator(".point").count() > 3


def test_more_networks_than_have_views(browser):
    networks = (network_items(block_layers(2 + id % 2), runs=4, id=id, name=f"n{id}") for id in range(35))
    path = save_page(capture_of(*networks), Path("many.html"))
    names = page_data(path.read_text())["timeline"]["names"]
    assert len({name["network"] for name in names if "network" in name}) == 32
    with opened(browser, path) as page:
        assert page.locator("#network option").count() == 32
        assert "Of 35 networks, the 32 busiest" in page.inner_text("main")
        page.select_option("#network", "33")
        assert (page.inner_text("h1:visible"), page.inner_text(".count:visible")) == ("n33", "3 of 3")


def page_of_case(name):
    return ls.load(ROOT / "tests/formats/profiles/cases" / name).summary().render("html")


def first_group(page):
    return page_data(page)["networks"]["0"]["groups"][0]


def test_beside_a_device_host_times_are_labelled_and_one_run_has_no_percentiles():
    def on_a_device(runs):
        kernels = make_table(KERNELS, start=ORIGIN_NS, duration=700, layer=0, inference=np.arange(3, runs, 2))
        capture = capture_of(network_items(block_layers(4), runs=runs), [kernels])
        return first_group(capture.summary().render("html"))

    group = on_a_device(runs=4)
    assert not any("p95" in column["title"] for column in group["tables"]["layer"]["columns"])
    assert [*group["figures"][0]["figures"]][:2] == ["On the device", "Host time"]
    assert not any("median" in label or "p95" in label for label in group["figures"][0]["figures"])
    assert group["figures"][0]["spread"] is None
    assert "Host p95" in [column["title"] for column in on_a_device(runs=60)["tables"]["layer"]["columns"]]


def test_an_imported_profile_is_told_to_name_its_model():
    assert "--model" in left_out(page_of_case("ort-two-sessions.json"))["efficiency chart"]


def test_layers_with_only_ticks_have_a_table_and_a_picture():
    page = page_of_case("tflite-micro.csv")
    group = first_group(page)
    assert "layer table" not in left_out(page)
    assert "Ticks" in [column["title"] for column in group["tables"]["layer"]["columns"]]
    assert all(re.fullmatch(r"[\d,]+ ticks", each["time"]) for each in group["figures"])
    assert 'class="leaf"' in page
    assert "nothing here stands out" not in page


def test_figures_that_contradict_each_other_are_not_called_fine():
    fault = Note(text="The layers take twice the run.", incomplete=True, unsound=True)
    page = capture_of(network_items(block_layers(4)), [fault]).summary().render("html")
    assert page.index("Do not rely on these figures") < page.index("<h1>")
    assert "nothing here stands out" not in page


def test_labels_tell_a_modules_operators_apart_and_keep_their_block_in_the_graph():
    module = "model.encoder.layers.11.self_attention.output_projection"
    layers = tuple(Layer(name=op, op=f"aten::{op}", sources=(module,), module=module) for op in ("t", "mm"))
    network = page_data(capture_of(network_items(layers)).summary().render("html"))["networks"]["0"]
    assert [layer["label"] for layer in network["layers"]] == [f"{module} (t)", f"{module} (mm)"]
    assert all("11" in label and len(label) <= 22 for label in network["graph"]["labels"])


def test_a_tuning_marks_the_best_on_latency_against_accuracy(browser):
    def candidate(label, ratio, cosine, status="measured"):
        latency = latency_of(np.array([40e6 * ratio]))
        figures = {"latency": latency, "goal_ratio": ratio, "cosine": cosine}
        return Candidate(label=label, settings=Settings(engine="engine"), status=status, **figures)

    best, rough = candidate(MARKUP, 0.5, 0.999), candidate("rough", 0.25, 0.9, "inaccurate")
    unset = dict.fromkeys(("rate_hz", "saved_model", "machine"))
    result = TuningResult(
        model="m", goal="latency", min_cosine=0.99, conclusion="Twice as fast.", improved=True, best=best,
        baseline=candidate("default", 1, None), candidates=[best, rough], code=f"a = 1\n{MARKUP}", inputs=(),
        made_up=True, checked_samples=1, calibration_samples=0, held_out=False, seconds=9, complete=True,
        warnings=[], notes=[], **unset,
    )  # fmt: skip
    Path("tune.html").write_text(tuning.render(result, "html", ViewOptions()), encoding="utf-8")
    with opened(browser, Path("tune.html")) as page:
        chart = drawn(page, "candidates")
        points = chart.evaluate("chart => chart.data.map((each) => [each.name, ...each.x, ...each.y])")
        nines = [("Too inaccurate or late", 10, 1), ("Baseline", 40, 6), ("Best", 20, 3)]
        assert points == [[name, cost, pytest.approx(height)] for name, cost, height in nines]
        assert page.inner_text("pre").splitlines() == ["a = 1", MARKUP]
        assert page.locator("img").count() == 0
