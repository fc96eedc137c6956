"""The page of a service with two networks, several shapes, workers and stack samples, in a browser."""

import re

import pytest

from layerscope.formats.wording import duration, percent

from support.browser import chosen, click_middle, drawn, in_view, next_frames, opened
from support.needs import need_module
from support.page_captures import save_page
from support.page_service import LAYER_US, LIVE_BYTES, STALL_US, service

expect = need_module("playwright.sync_api").expect
expect.set_options(timeout=60_000)

ATTENTION_MATMULS, ERFS = LAYER_US[::4], LAYER_US[1::2]


@pytest.fixture(scope="module")
def capture():
    return service()


@pytest.fixture(scope="module")
def report(capture, tmp_path_factory):
    return save_page(capture, tmp_path_factory.mktemp("page") / "service.html", by="layer")


@pytest.fixture(scope="module")
def shared_page(browser, report):
    with opened(browser, report) as page:
        yield page


@pytest.fixture
def page(shared_page):
    yield shared_page
    shared_page.keyboard.press("Escape")
    go(shared_page, "overview")


@pytest.fixture
def own_page(browser, report):
    with opened(browser, report) as page:
        yield page


def go(page, address):
    page.evaluate("address => { location.hash = address }", address)
    next_frames(page)


def column(page, key):
    return page.locator(f".table:visible tbody .column-{key}").all_inner_texts()


def row(page, name):
    cells = page.locator(".table:visible tbody tr", has=page.get_by_title(name, exact=True)).locator("td")
    return dict(
        cells.evaluate_all("cells => cells.map((each) => [each.classList[1].slice(7), each.innerText])")
    )


def timeline_button(page, name):
    return page.locator("#timeline").get_by_role("button", name=name, exact=True)


def test_a_search_sums_only_its_matches(page):
    go(page, "layers&shape=1x8&by=op&search=attention")
    time, share = duration(ATTENTION_MATMULS.sum()), percent(ATTENTION_MATMULS.sum() / LAYER_US.sum())
    rate = f"{6e3 / ATTENTION_MATMULS.sum():.2f}"
    expected = {"name": "MatMul", "kind": "6", "time": time, "share": share, "macs": "6.00 M", "rate": rate}
    assert row(page, "MatMul") == expected | {"bar": ""}
    assert column(page, "name") == ["Erf", "MatMul"]
    both = ATTENTION_MATMULS.sum() + LAYER_US[1::4].sum()
    total = f"12 layers · {duration(both)} · {percent(both / LAYER_US.sum())}"
    assert page.inner_text(".count:visible") == f"Matches: {total}."
    page.locator(".table:visible tbody tr").last.click()
    assert page.inner_text("#inspector .summary") == f"6 layers · {time} · {share} · 1x8"


def test_a_search_ignores_case_and_knows_removed_nodes(page):
    go(page, "layers&search=/encoder/layer.0/mlp/erf")
    assert column(page, "name")[0] == "/encoder/layer.0/mlp/Erf"
    go(page, "layers&search=cast")
    assert page.inner_text(".count:visible") == "No layer matches. Optimised away by the engine: /head/Cast."


def test_a_finding_selects_all_its_layers_in_its_own_shape_group(page):
    finding = page.locator(".findings:visible li", has_text="Erf takes")
    shape, share = re.match(r"\d+\s+encoder at (\w+): Erf takes ([\d.]+%)", finding.inner_text()).groups()
    finding.locator("details").evaluate("details => { details.open = true }")
    finding.get_by_role("button").click()
    assert share == percent(ERFS.sum() / LAYER_US.sum())
    assert (
        page.inner_text("#inspector .summary")
        == f"12 layers · {duration(4 * ERFS.sum())} · {share} · {shape}"
    )


def test_the_module_table_opens_at_the_overviews_depth_and_can_go_deeper(page):
    page.get_by_role("radio", name="Module").check()
    assert column(page, "name")[0] == "encoder/layer.5"
    assert page.locator(".module > button:visible span").all_inner_texts()[:2] == ["encoder", "layer.5"]
    page.get_by_role("combobox", name="Depth").select_option("1")
    assert column(page, "share") == ["100.0%"]


def test_a_shape_group_has_its_own_figures_and_keeps_the_selection(page):
    page.locator(".table:visible tbody tr").first.click()
    for shape, factor in (("1x8", 1), ("1x32", 4)):
        page.get_by_role("combobox", name="Input shape").select_option(shape)
        assert page.inner_text(".tiles:visible .value") == duration(factor * LAYER_US.sum())
        assert column(page, "time")[0] == duration(factor * LAYER_US.max())
        assert duration(factor * LAYER_US.max()) in page.inner_text("#inspector .summary")
        assert in_view(page)[0] == pytest.approx(1.04 * factor * LAYER_US.sum(), rel=0.01)
    medians = drawn(page, "sizes-0").evaluate("chart => [chart.data.at(-1).x, chart.data.at(-1).y]")
    assert medians == [[8, 32], pytest.approx([LAYER_US.sum() / 1000, LAYER_US.sum() / 250])]


def test_the_address_holds_the_view_and_survives_leaving_the_page(own_page):
    page = own_page
    page.get_by_role("combobox", name="Network").select_option("1")
    page.get_by_role("combobox", name="Phase").select_option("prefill")
    page.get_by_role("radio", name="Operator").check()
    page.get_by_role("searchbox").fill("mlp & more")
    page.get_by_role("searchbox").fill("mlp")
    page.get_by_role("link", name="Layers").click()
    assert page.evaluate("location.hash") == "#layers&network=1&shape=prefill&by=op&search=mlp"
    page.goto("about:blank")
    page.evaluate("history.back()")
    # Not `expect`: Playwright misses the end of a step back in Firefox, and `expect` would wait for it.
    page.wait_for_function("() => document.readyState === 'complete' && location.hash")
    next_frames(page)
    assert "lmprefill" in page.text_content(".title:visible")
    assert page.get_by_role("combobox", name="Network").input_value() == "1"
    assert page.get_by_role("radio", name="Operator").is_checked()
    assert page.get_by_role("searchbox").input_value() == "mlp"
    assert column(page, "kind") == ["6", "6"]
    go(page, "network=constructor&shape=none&by=none&depth=toString&layer=999")
    assert (page.inner_text("h1:visible"), len(column(page, "order"))) == ("encoder", 15)
    go(page, "layer=3")
    assert chosen(page).text_content() == "/encoder/layer.0/mlp/MatMul"


def test_the_slowest_run_and_a_scopes_slowest_call_are_brought_into_view(page):
    def scrolled():
        return page.locator(".lanes").evaluate("lanes => lanes.scrollTop")

    worker = page.locator(".labels > div", has_text="pid 41 · did not finish")
    timeline_button(page, "Slowest").click()
    assert in_view(page)[0] == pytest.approx(1.04 * STALL_US, rel=0.01)
    timeline_button(page, "Slowest profiled").click()
    assert in_view(page)[0] == pytest.approx(1.04 * 4 * LAYER_US.sum(), rel=0.01)
    page.locator("#scopes").get_by_role("button", name="poll").click()
    assert scrolled() < 200
    page.locator("#scopes").get_by_role("button", name="request").click()
    assert in_view(page)[0] == pytest.approx(1.04 * STALL_US, rel=0.01)
    expect(worker).to_be_in_viewport(ratio=0.9)


def test_a_gauge_is_exact_and_has_no_reading_after_its_last(page):
    timeline_button(page, "All").click()
    lanes = page.locator(".lanes canvas")
    lanes.evaluate("canvas => { canvas.parentElement.scrollTop = 1e6 }")
    page.locator(".lanes").evaluate("lanes => lanes.scrollIntoView({ block: 'center' })")
    box = lanes.bounding_box()
    page.mouse.move(box["x"] + 0.03 * box["width"], box["y"] + box["height"] - 12, steps=2)
    next_frames(page)
    page.mouse.move(box["x"] + 0.031 * box["width"], box["y"] + box["height"] - 12)
    expect(page.locator("#tip")).to_contain_text("251,234 MB")
    page.mouse.move(box["x"] + 0.5 * box["width"], box["y"] + box["height"] - 12)
    expect(page.locator("#tip")).to_be_hidden()


def test_a_click_on_another_networks_run_switches_to_it(page):
    page.locator("#scopes").get_by_role("button", name="poll").click()
    page.locator(".lanes").evaluate("lanes => { lanes.scrollTop = 0 }")
    page.locator(".lanes canvas").click(position={"x": 300, "y": 19})
    expect(page.locator("h1:visible")).to_have_text("lm")
    assert in_view(page)[0] == pytest.approx(10_400, rel=0.01)
    expect(page.locator(".lanes")).to_be_in_viewport()


def test_the_flame_graph_leads_from_functions_to_a_layer(page, capture):
    split = capture.summary().time_split
    page.evaluate("scrollTo(0, 0)")
    expect(page.locator(".split")).to_be_in_viewport(ratio=0.99)
    assert f"Models {percent(split.models_us / split.total_us)}" in " ".join(
        page.inner_text(".split").split()
    )
    flame = page.locator(".flame")

    def width(name):
        return flame.locator("button", has_text=re.compile(f"^{name}$")).bounding_box()["width"]

    assert width("decode") / width("main") == pytest.approx(1 / 3.3, abs=0.005)
    flame.locator("button", has_text=re.compile("^encoder/layer.5$")).click()
    assert width("encoder/layer.5") == pytest.approx(width("main"), abs=1)
    layer = flame.locator("button", has_text="layer.5/mlp/MatMul")
    assert layer.bounding_box()["width"] / width("main") == pytest.approx(
        LAYER_US[-2] / LAYER_US[-4:].sum(), abs=0.01
    )
    layer.click()
    expect(chosen(page)).to_have_text("/encoder/layer.5/mlp/MatMul")
    page.locator("#program").get_by_role("button", name="All").click()
    assert width("decode") > 300


def test_generation_opens_on_decode_with_token_times_and_a_map_of_blocks(page):
    expect(page.locator("#generation")).to_be_hidden()
    go(page, "network=1")
    expect(page.get_by_role("combobox", name="Phase")).to_have_value("decode")
    assert page.locator(".tiles:visible .value").all_inner_texts()[:2] == ["20.0 ms", "2.00 ms"]
    points = "chart => [chart.data[0].x, chart.data[0].y]"
    assert drawn(page, "first-token-1").evaluate(points) == [[10, 10, 30], [10, 10, 30]]
    contexts, times = drawn(page, "per-token-1").evaluate(points)
    assert (len(contexts) > 1, set(times)) == (True, {2})
    cells = page.locator(".block-map:visible tbody tr", has_text="mlp/Erf").locator("td button")
    expect(cells).to_have_count(6)
    cells.nth(4).click()
    expect(chosen(page)).to_have_text("/encoder/layer.4/mlp/Erf")


def test_the_chosen_point_is_drawn_above_the_others(page):
    chart = drawn(page, "efficiency-0")
    go(page, "efficiency&layer=23")
    expect(chart.locator(".point")).to_have_count(13)
    assert "stroke-width: 2.5" in chart.locator(".point").last.get_attribute("style")
    click_middle(page, chart.locator(".point").last)
    expect(page.locator("#inspector")).to_be_hidden()


def test_live_memory_marks_its_peak_and_the_roofline_has_the_machines_limits(page):
    memory = drawn(page, "memory-0")
    assert memory.evaluate("chart => chart.data[0].y") == [each / 1e6 for each in LIVE_BYTES]
    assert memory.locator(".annotation-text").text_content() == "Peak: 9.00 MB"
    click_middle(page, memory.locator(".point").nth(LIVE_BYTES.index(9_000_000)))
    expect(chosen(page)).to_have_text("/encoder/layer.1/mlp/MatMul")
    assert "of the compute limit" in page.inner_text("#inspector")
    (left, ridge, _), heights = drawn(page, "efficiency-0").evaluate(
        "chart => [chart.data[0].x, chart.data[0].y]"
    )
    assert (ridge, heights) == (2, [10 * left, 20, 20])


def test_the_keyboard_never_loses_its_place(page):
    def focused():
        return page.evaluate("document.activeElement.tagName")

    go(page, "layers&by=op")
    for key in ("/", "e", "r", "f", "ArrowDown"):
        page.keyboard.press(key)
    assert focused() == "TR"
    for key in ("ArrowUp", "Enter"):
        page.keyboard.press(key)
    expect(chosen(page)).to_have_text("Erf")
    page.keyboard.press("Escape")
    assert focused() == "TR"
    page.keyboard.press("Enter")
    page.locator(".members button").first.press("Enter")
    expect(chosen(page)).to_be_focused()
    page.keyboard.press("Escape")
    assert focused() == "TR"
    page.keyboard.press("Enter")
    page.get_by_role("button", name="In graph").press("Enter")
    page.keyboard.press("Escape")
    expect(page.locator(".graph:visible canvas")).to_be_focused()


def test_a_phone(browser, report):
    if browser.browser_type.name != "chromium":
        pytest.skip("only Chromium can be sent touches")

    def touch(*fingers):
        """Each finger moves from its first point to its second."""
        for step, kind in enumerate(("touchStart", *["touchMove"] * 4)):
            points = [
                {"x": x + (u - x) * step / 4, "y": y + (v - y) * step / 4} for (x, y), (u, v) in fingers
            ]
            session.send("Input.dispatchTouchEvent", {"type": kind, "touchPoints": points})
        session.send("Input.dispatchTouchEvent", {"type": "touchEnd", "touchPoints": []})
        next_frames(page)

    def middle_of(canvas):
        canvas.evaluate("canvas => canvas.parentElement.scrollIntoView({ block: 'center' })")
        box = canvas.locator("..").bounding_box()
        return box["x"] + 0.6 * box["width"], box["y"] + box["height"] / 2

    with opened(browser, report, width=375, height=667, has_touch=True, is_mobile=True) as page:
        session = page.context.new_cdp_session(page)
        assert page.evaluate("document.documentElement.scrollWidth") == 375
        hint = "menu => getComputedStyle(menu, '::after').visibility"
        assert page.locator(".top nav").evaluate(hint) == "visible"

        graph, zoom = page.locator(".graph:visible canvas"), page.locator(".graph:visible output")
        x, y = middle_of(graph)
        next_frames(page)
        scale, top = int(zoom.text_content().rstrip("%")), page.evaluate("scrollY")
        touch(((x - 30, y), (x - 90, y)), ((x + 30, y), (x + 90, y)))
        assert int(zoom.text_content().rstrip("%")) == pytest.approx(3 * scale, abs=3)
        before = graph.evaluate("canvas => canvas.toDataURL()")
        touch(((x, y), (x, y - 80)))
        assert graph.evaluate("canvas => canvas.toDataURL()") != before
        assert page.evaluate("scrollY") == top

        x, y = middle_of(page.locator(".lanes canvas"))
        span = in_view(page)[0]
        touch(((x - 30, y), (x - 60, y)), ((x + 30, y), (x + 60, y)))
        assert in_view(page)[0] == pytest.approx(span / 2, rel=0.02)

        last = page.locator(".table:visible tbody tr").last
        last.evaluate("row => row.scrollIntoView({ block: 'end' })")
        last.tap()
        box = last.bounding_box()
        assert 90 < box["y"] < page.locator("#inspector").bounding_box()["y"] - box["height"]
