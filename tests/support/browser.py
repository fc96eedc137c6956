"""A real browser, offline, and pages that fail on any console message or request."""

import os
import re
from contextlib import contextmanager

from support.needs import need_module, need_program

_FLAGS = (
    "--disable-gpu --disable-quic --no-first-run --disable-background-networking "
    "--disable-component-update --disable-sync"
)


@contextmanager
def chromium():
    program = need_program("chromium")
    with need_module("playwright.sync_api").sync_playwright() as playwright:
        browser = playwright.chromium.launch(executable_path=program, args=_FLAGS.split())
        yield browser
        browser.close()


@contextmanager
def firefox():
    """The system's own, over WebDriver BiDi. docs/html-report.md says which Playwright can drive it."""
    program = need_program("firefox-esr")
    with need_module("playwright.sync_api").sync_playwright() as playwright:
        browser = playwright.firefox.launch(channel="moz-firefox", executable_path=program)
        yield browser
        browser.close()


def chosen_browser():
    return {"chromium": chromium, "firefox": firefox}[os.environ.get("LAYERSCOPE_BROWSER", "chromium")]()


@contextmanager
def opened(browser, path, width=1440, height=900, **options):
    url = path.resolve().as_uri()
    complaints = []
    with browser.new_context(viewport={"width": width, "height": height}, offline=True, **options) as context:
        page = context.new_page()
        page.set_default_timeout(90_000)
        page.on("console", lambda message: complaints.append(message.text))
        page.on("pageerror", lambda error: complaints.append(str(error)))
        page.on("request", lambda each: each.url.startswith((url, "blob:")) or complaints.append(each.url))
        page.goto(url, wait_until="domcontentloaded")
        yield page
    assert not complaints, complaints


def next_frames(page):
    page.evaluate("new Promise((done) => requestAnimationFrame(() => requestAnimationFrame(done)))")


def drawn(page, name):
    """A chart is drawn only once it is near the window."""
    chart = page.locator(f"[data-chart={name}]")
    chart.scroll_into_view_if_needed()
    page.wait_for_selector(f"[data-chart={name}][aria-busy=false]")
    return chart


def chosen(page):
    return page.locator("#inspector h2")


def in_view(page):
    """The timeline's width and start, in microseconds."""
    times = re.findall(r"([\d.]+) (µs|ms|s)", page.inner_text("#timeline output"))
    return [float(number) * {"µs": 1, "ms": 1e3, "s": 1e6}[unit] for number, unit in times]


def click_middle(page, shape):
    box = shape.bounding_box()
    page.mouse.click(box["x"] + box["width"] / 2, box["y"] + box["height"] / 2, delay=20)
