"""The page of a comparison, in a browser."""

from pathlib import Path

import numpy as np
from msgspec.structs import replace

import layerscope as ls
from layerscope.analysis.diff.result import LayerError, OutputAgreement, Outputs
from layerscope.api.diff import Diff

from support.browser import drawn, opened
from support.staged import layer, staged

MARKUP = "<img src=x>"


def compared(changes_us):
    """No name is shared, so every match is a guess."""

    def side(prefix, seed, times):
        layers = [layer(f"{prefix}/{'long_name/' * 9}{at}", size=at + 1) for at in range(len(times))]
        return staged(layers, np.random.default_rng(seed).normal(times, 1, (100, len(times))))

    base = np.full(len(changes_us), 5000)
    return ls.diff(side("old", 0, base), side("new", 1, base + changes_us))


def page_of(diff, **view):
    Path("diff.html").write_text(diff.render("html", **view), encoding="utf-8")
    return Path("diff.html")


def test_top_marks_and_the_order_of_intervals(browser):
    diff = compared([2000, -900, 500, -3000, 0])
    with opened(browser, page_of(diff, top=2)) as page:
        assert page.locator("#layers tbody .column-match").all_text_contents() == ["?", "?"]
        waterfall = drawn(page, "waterfall")
        assert sum(each.endswith("(?)") for each in waterfall.locator(".ytick").all_text_contents()) == 5
        page.get_by_role("button", name="Show 3 more").click()
        page.get_by_role("button", name="95% interval").click()
        changes = page.locator("#layers tbody .column-change").all_text_contents()
        assert [each[:2] for each in changes] == ["+2", "+5", "~ ", "-9", "-3"]
        assert [each for each in waterfall.locator(".bartext").all_text_contents() if "~" in each] == [
            changes[2]
        ]


def test_outputs_and_where_the_error_enters(browser):
    unknown = dict.fromkeys(("b_name", "mean_cosine", "relative_error", "top1_agreement", "mismatch"))
    output = OutputAgreement(name=MARKUP, cosine=0.77, max_error=2, a_nans=0, b_nans=0, broken=0, **unknown)
    same = {"op": "Conv", "tensor": "t", "sources": [], "added_broken": 0, "cosine": None}
    layers = [
        LayerError(name=name, added_error=added, error=error, **same)
        for name, added, error in (("stem", 0.01, 0.01), (MARKUP, 0.5, 0.5), ("head", 0, 0.7))
    ]
    diff = compared([0])
    outputs = Outputs(samples=1, made_up=False, outputs=[output], layers=layers)
    with opened(browser, page_of(Diff(replace(diff._comparison, outputs=outputs), diff._evidence))) as page:
        assert page.inner_text("h1") == "B is as fast as A, and the outputs differ"
        assert page.locator("#outputs td").all_text_contents() == [MARKUP, "0.7700", "2", "0"]
        assert page.locator("#errors td.name").all_text_contents() == [MARKUP, "stem"]
        page.locator("#errors").scroll_into_view_if_needed()
        traces = drawn(page, "errors").evaluate("chart => chart.data.map(each => each.y)")
        assert traces == [[0.01, 0.5, 0], [0.01, 0.5, 0.7]]
        assert page.locator("img").count() == 0
