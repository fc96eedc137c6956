"""The HTML report of a million spans: its size, how soon it is usable, and how smoothly it zooms.

The peers are the same page for a tiny capture, and the browser's own frame rate with nothing to do.
"""

import harness  # isort: skip

import statistics
import tempfile
import time
from pathlib import Path

import numpy as np

from layerscope.records.definitions import CounterKind, Label, Series
from layerscope.records.tables import SAMPLES, SCOPES, make_table

from support.browser import chromium, opened
from support.page_captures import ORIGIN_NS, block_layers, capture_of, network_items, save_page

LOADS = 3
# When the first screen is painted, plotly is loaded, and a chart is drawn for one who goes straight to it.
OPENING = """
const now = () => performance.now() / 1000;
const parsed = new Promise((done) => addEventListener("DOMContentLoaded", done));
const painted = parsed.then(() => new Promise((done) => requestAnimationFrame(() => setTimeout(done))));
const drawn = painted.then(() => new Promise((done) => {
  const chart = document.querySelector("[data-chart]");
  new MutationObserver(done).observe(chart, { attributeFilter: ["aria-busy"] });
  chart.scrollIntoView();
}));
const loaded = new Promise((done) => document.addEventListener("load", () => window.Plotly && done(), true));
window.opening = Promise.all([painted, loaded, drawn].map((stage) => stage.then(now)));
"""

# A wheel event in every frame: in for the first half, and out again.
FRAMES = """async ([selector, notch]) => {
  const canvas = document.querySelector(selector);
  canvas.scrollIntoView({ block: "center" });
  await new Promise((settled) => setTimeout(settled, 700));
  const { left, top, width, height } = canvas.getBoundingClientRect();
  const at = { clientX: left + width / 2, clientY: top + height / 2, ctrlKey: true };
  const times = [];
  for (let frame = 0; frame <= 80; frame++) {
    if (notch) canvas.dispatchEvent(new WheelEvent("wheel", { ...at, deltaY: frame < 40 ? -notch : notch }));
    times.push(await new Promise(requestAnimationFrame));
  }
  return times.slice(1).map((time, frame) => time - times[frame]);
}"""


def busy_application(scopes, counters=8, samples=50_000):
    """Short scopes on four more threads, and noisy counters."""
    random = np.random.default_rng(0)
    yield Label(id=1, text="decode")
    start = ORIGIN_NS + np.arange(scopes) * 30_000
    duration = random.integers(1000, 100_000, scopes)
    yield make_table(SCOPES, start=start, duration=duration, track=1 + np.arange(scopes) % 4, label=1)
    for series in range(1, counters + 1):
        yield Series(id=series, category="App", name=f"counter {series}", kind=CounterKind.ABSOLUTE)
        when = ORIGIN_NS + np.arange(samples) * 200_000
        yield make_table(SAMPLES, time=when, series=series, value=random.random(samples))


def seconds_to_open(browser, path):
    with browser.new_page(viewport={"width": 1440, "height": 900}, offline=True) as page:
        page.add_init_script(OPENING)
        page.goto(path.as_uri())
        seconds = page.evaluate("window.opening")
        assert page.locator("[data-chart] .point").count()
        assert page.locator("tbody tr[tabindex]").count()
        return seconds


def median_opening(browser, path):
    return np.median([seconds_to_open(browser, path) for _ in range(LOADS)], axis=0)


def measure(browser, name, capture, folder, tiny_seconds):
    began = time.perf_counter()
    path = save_page(capture, folder / "report.html")
    written = f"written in {time.perf_counter() - began:.1f} s"
    harness.result(f"{name}: file", path.stat().st_size / 1e6, at_most=15, unit="MB", detail=written)
    stages = ("first screen, table and timeline usable", "chart library loaded too", "a chart drawn too")
    for stage, seconds, tiny in zip(stages, median_opening(browser, path), tiny_seconds, strict=True):
        ratio = f"{seconds / tiny:.2f} times a tiny report's"
        harness.result(f"{name}: {stage}", seconds, at_most=2, unit="s", detail=ratio)
    with opened(browser, path) as page:
        page.locator("#timeline").get_by_role("button", name="All").click()
        idle = statistics.median(page.evaluate(FRAMES, [".lanes canvas", 0]))
        for view, selector, notch in (("timeline", ".lanes canvas", 90), ("graph", ".graph canvas", 15)):
            frame = np.percentile(page.evaluate(FRAMES, [selector, notch]), 95)
            what = f"{name}: p95 frame while the {view} zooms, over an idle frame"
            harness.result(what, frame / idle, at_most=2.05, detail=f"{frame:.1f} ms")


def main():
    captures = {
        "1M calls of 1,000 layers": lambda: capture_of(network_items(block_layers(1000), runs=2002)),
        "1M mixed spans, 8 counters": lambda: capture_of(
            network_items(block_layers(16), runs=60_000), busy_application(400_000)
        ),
    }
    with tempfile.TemporaryDirectory() as name, chromium() as browser:
        folder = Path(name)
        tiny = save_page(capture_of(network_items(block_layers(8))), folder / "tiny.html")
        tiny_seconds = median_opening(browser, tiny)
        for name, make in captures.items():
            measure(browser, name, make(), folder, tiny_seconds)


if __name__ == "__main__":
    main()
