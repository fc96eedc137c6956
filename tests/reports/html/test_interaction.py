"""Using a report in Chromium. `opened` fails on any console message or request."""

import pytest

from support.browser import chosen, click_middle, drawn, in_view, next_frames, opened
from support.needs import need_module
from support.page_captures import block_layers, capture_of, layer_ns, network_items, save_page

expect = need_module("playwright.sync_api").expect
expect.set_options(timeout=60_000)

TIMES = layer_ns(24)
RUN_US = (TIMES.sum() + 1000) / 1000
SLOWEST, FASTEST = "/stage0/block0/MatMul", "/stage0/block0/Relu"
SCOPE_Y, RUN_Y, MODULE_Y, LAYER_Y, COUNTER_Y = 19, 43, 67, 91, 130


@pytest.fixture(scope="module")
def report(tmp_path_factory):
    capture = capture_of(network_items(block_layers(24), slowest=11))
    return save_page(capture, tmp_path_factory.mktemp("page") / "report.html")


@pytest.fixture(scope="module")
def shared_page(browser, report):
    with opened(browser, report) as page:
        yield page


@pytest.fixture
def page(shared_page):
    """Plotly takes seconds to load, so the tests share a page and put its controls back."""
    yield shared_page
    shared_page.get_by_role("searchbox").fill("")
    shared_page.evaluate("""() => {
        for (const control of ["[value=op]", "[value=layer]", "[value=Typical]", ".graph [data-action=fit]"])
            document.querySelector(control).click();
        document.activeElement.blur();
        scrollTo(0, 0);
    }""")
    shared_page.keyboard.press("Escape")


def column(page, key):
    return page.locator(f".table tbody .column-{key}").all_inner_texts()


def picture(page, selector):
    next_frames(page)
    return page.locator(selector).evaluate("canvas => canvas.toDataURL()")


def test_the_first_screen_answers_where_the_time_goes(page):
    modules = page.locator(".modules")
    assert page.evaluate("scrollY") == 0
    for part in (page.locator(".tiles"), page.locator(".operators"), modules):
        expect(part).to_be_in_viewport(ratio=0.99)
    assert page.inner_text(".title").split("\n")[-1] == "engine 1.2, 1 thread, Test CPU, 4 cores"
    assert page.inner_text(".tiles .value") == f"{RUN_US:.0f} µs"
    assert "Profiler overhead\n+0%" in page.inner_text(".tiles")
    assert page.inner_text(".operators button").split()[:2] == [
        "MatMul",
        f"{TIMES[2::4].sum() / TIMES.sum():.1%}",
    ]
    expect(modules).to_contain_text(f"stage0 {TIMES[:12].sum() / TIMES.sum():.1%}")


def test_the_table_sorts_searches_and_groups(page):
    assert len(column(page, "name")) == 15
    assert column(page, "name")[0] == SLOWEST
    page.get_by_role("button", name="Time", exact=False).first.click()
    assert (column(page, "name")[0], column(page, "time")[0]) == (FASTEST, f"{10.1 * 11 / 9:.1f} µs")
    page.get_by_role("button", name="#").click()
    page.get_by_role("button", name="Show 9 more").click()
    assert column(page, "order") == [str(number) for number in range(1, 25)]

    search = page.get_by_role("searchbox")
    search.fill("RELU stage1")
    assert column(page, "order") == ["14", "18", "22"]
    search.fill("node_23")
    assert column(page, "name") == ["/stage1/block5/Add"]
    search.fill("node_1")
    page.get_by_role("button", name="#").click()
    assert column(page, "order")[:3] == ["2", "20", "19"], "the exact name comes first"
    search.fill("no such layer")
    expect(page.locator(".count")).to_have_text("No layer matches.")
    search.fill("")

    for grouping, first, count in [
        ("Operator", "MatMul", 4),
        ("Source", SLOWEST, 15),
        ("Module", "stage0", 2),
        ("Backend", "Cpu", 2),
    ]:
        page.get_by_role("radio", name=grouping).check()
        assert (column(page, "name")[0], len(column(page, "name"))) == (first, count)


def test_choosing_a_layer_describes_it_and_marks_it_everywhere(page):
    before = [picture(page, canvas) for canvas in (".lanes canvas", ".graph canvas")]
    page.locator(".table tbody tr").first.click()
    expect(chosen(page)).to_have_text(SLOWEST)
    described = page.inner_text("#inspector")
    for fact in ("Engine's name\nnode_2", "Backend\nCpu", "1x3x56x56 float32", "1x4x56x56", "MACs\n3.00 M"):
        assert fact in described
    assert "Measured time in 9 runs; 1 off the scale" in described
    expect(page.locator("#inspector figure .point")).to_have_count(24)
    assert picture(page, ".lanes canvas") != before[0]
    assert picture(page, ".graph canvas") != before[1]
    expect(page.locator(".leaf[aria-pressed=true] b")).to_have_text(f"{TIMES[2] / TIMES.sum():.1%}")
    expect(drawn(page, "efficiency-0").locator("path[style*='stroke-width: 2.5']")).to_have_count(1)

    page.get_by_role("button", name="In timeline").click()
    lanes = page.locator(".lanes canvas")
    page.keyboard.press("Escape")
    expect(page.locator("#inspector")).to_be_hidden()
    assert picture(page, ".graph canvas") == before[1]
    lanes.hover(position={"x": lanes.bounding_box()["width"] / 2, "y": LAYER_Y})
    expect(page.locator("#tip")).to_contain_text(SLOWEST)


def test_the_overview_and_the_efficiency_chart_select_layers(page):
    page.locator(".operators button").first.click()
    assert [line.split("/")[-1] for line in page.locator(".members span").all_inner_texts()] == ["MatMul"] * 6
    page.locator(".members button").first.click()
    expect(chosen(page)).to_have_text(SLOWEST)
    page.keyboard.press("Escape")

    leaf = page.locator(".leaf", has_text=f"MatMul {TIMES[2] / TIMES.sum():.1%}")
    for visible in (4, 12):
        page.locator(".module > button", has_text="block0").click(position={"x": 9, "y": 9})
        assert page.locator(".leaf:visible").count() == visible
    page.locator(".module > button", has_text="stage0").click(position={"x": 9, "y": 9})
    assert page.locator(".leaf:visible").count() == 24
    leaf.click()
    expect(page.locator("tr[aria-selected=true] .name")).to_have_text(SLOWEST)
    page.keyboard.press("Escape")

    efficiency = drawn(page, "efficiency-0")
    expect(efficiency.locator(".point")).to_have_count(12)
    click_middle(page, efficiency.locator(".point").first)
    expect(chosen(page)).to_have_text(SLOWEST)
    expect(page.locator("#efficiency h2")).to_contain_text("estimated from shapes")


def test_the_timeline_hovers_selects_zooms_and_pans(page):
    lanes = page.locator(".lanes canvas")
    middle = lanes.bounding_box()["width"] / 2
    span, start = in_view(page)
    assert span == pytest.approx(RUN_US * 1.04, rel=0.01)
    for y, text in [
        (SCOPE_Y, "frame of blocks"),
        (RUN_Y, "profiled run"),
        (MODULE_Y, "stage"),
        (COUNTER_Y, "103 items"),
    ]:
        lanes.hover(position={"x": middle, "y": y})
        expect(page.locator("#tip")).to_contain_text(text)

    # The fourth layer is not among the table's first rows, so it is pinned below them.
    x = (0.02 * RUN_US + 0.5 + (TIMES[:3].sum() + TIMES[3] / 2) / 1000) / span * 2 * middle
    lanes.hover(position={"x": x, "y": LAYER_Y})
    expect(page.locator("#tip")).to_contain_text("10.3 µs")
    lanes.click(position={"x": x, "y": LAYER_Y})
    expect(page.locator("tr.pinned[aria-selected=true] .name")).to_have_text("/stage0/block0/Add")

    lanes.hover(position={"x": middle, "y": RUN_Y})
    page.mouse.wheel(0, -300)
    page.wait_for_function("() => !document.querySelector('#timeline output').value.startsWith('5')")
    zoomed, zoomed_start = in_view(page)
    assert zoomed < span / 2
    assert zoomed_start + zoomed / 2 == pytest.approx(start + span / 2, rel=0.01)

    box = lanes.bounding_box()
    page.mouse.down()
    page.mouse.move(box["x"] + 1, box["y"] + RUN_Y, steps=3)
    page.mouse.up()
    assert in_view(page)[1] - zoomed_start == pytest.approx(zoomed / 2, rel=0.05)
    expect(chosen(page)).to_have_text("/stage0/block0/Add")

    page.locator("#timeline").get_by_role("button", name="Slowest").click()
    assert in_view(page)[0] == pytest.approx(3 * span, rel=0.01)
    page.locator("#timeline").get_by_role("button", name="All").click()
    assert in_view(page)[0] > 24 * RUN_US


def test_latency_marks_the_warm_up_and_leads_to_the_timeline(page):
    runs = drawn(page, "runs-0")
    assert runs.locator(".legendtext").all_text_contents() == ["Warm-up, left out", "Unprofiled", "Profiled"]
    assert [trace.locator(".point").count() for trace in runs.locator(".scatterlayer .trace").all()] == [
        2,
        9,
        9,
    ]
    assert drawn(page, "spread-0").evaluate(
        "chart => chart.data.map((each) => each.y.reduce((a, b) => a + b))"
    ) == [8, 9]
    assert "Off the scale: 1 run" in page.inner_text("#latency")
    click_middle(page, runs.locator(".scatterlayer .point").first)
    assert in_view(page) == [pytest.approx(2 * RUN_US * 1.04, rel=0.01), 0]


def test_everything_works_from_the_keyboard(page):
    page.keyboard.press("/")
    page.keyboard.type("block0")
    page.locator("thead button").last.focus()
    for key in ("Tab", "Enter"):
        page.keyboard.press(key)
    expect(chosen(page)).to_have_text(SLOWEST)
    page.keyboard.press("ArrowDown")
    expect(chosen(page)).to_have_text("/stage0/block0/Conv")

    page.locator(".lanes canvas").focus()
    span, start = in_view(page)
    page.keyboard.press("d")
    assert in_view(page)[1] > start
    page.keyboard.press("+")
    assert in_view(page)[0] == pytest.approx(span / 1.6, rel=0.01)
    page.keyboard.press("n")
    expect(chosen(page)).to_have_text(FASTEST)

    page.locator(".graph canvas").focus()
    page.keyboard.press("n")
    expect(chosen(page)).to_have_text(SLOWEST)


def test_light_dark_and_a_narrow_window(browser, report):
    def background():
        return page.evaluate("getComputedStyle(document.body).backgroundColor")

    with opened(browser, report, width=360, height=740, color_scheme="dark") as page:
        for name in ("runs-0", "spread-0", "efficiency-0"):
            assert 280 < drawn(page, name).locator("svg").first.bounding_box()["width"] < 360
        page.locator(".table tbody tr").first.click()
        assert page.locator("html").evaluate("root => root.scrollWidth - root.clientWidth") == 0
        expect(page.locator(".column-share").last).to_be_visible()
        assert page.locator(".table .scroll").evaluate("box => box.scrollWidth <= box.clientWidth")

        dark = background(), picture(page, ".graph canvas")
        assert dark[0] == "rgb(14, 17, 22)"
        page.click("#theme")
        assert background() == "rgb(246, 247, 249)"
        assert picture(page, ".graph canvas") != dark[1]


def test_a_graph_of_a_thousand_layers(browser, tmp_path):
    path = save_page(capture_of(network_items(block_layers(1000), runs=6)), tmp_path / "deep.html")
    with opened(browser, path) as page:
        canvas, zoom = page.locator(".graph canvas"), page.locator(".graph output")
        next_frames(page)
        assert int(zoom.inner_text().rstrip("%")) >= 20, "every node is big enough to point at"
        page.get_by_role("button", name="Slowest layer").click()
        expect(zoom).to_have_text("100%")
        page.keyboard.press("Escape")
        box = canvas.bounding_box()
        middle = {"x": box["width"] / 2, "y": box["height"] / 2}
        canvas.hover(position=middle)
        expect(page.locator("#tip")).to_contain_text(SLOWEST)
        canvas.press("ArrowDown")
        canvas.click(position=middle | {"y": middle["y"] - 26})
        expect(chosen(page)).to_have_text("/stage0/block0/Add")


def test_several_networks_take_turns(browser, tmp_path):
    small = network_items(block_layers(4), runs=6, id=0, name="small")
    large = network_items(block_layers(12), runs=6, id=1, name="large")
    with opened(browser, save_page(capture_of(small, large), tmp_path / "two.html", by="op")) as page:
        expect(page.locator("h1:visible")).to_have_text("large")
        page.get_by_role("combobox").select_option("0")
        expect(page.locator("h1:visible")).to_have_text("small")
        assert page.locator("tbody .column-kind:visible").all_inner_texts() == ["1"] * 4
        expect(drawn(page, "efficiency-0").locator(".point")).to_have_count(2)
