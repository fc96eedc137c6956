"""Remakes report.png and terminal.png from real runs. It needs what the page's tests need."""

import io
import sys
import tempfile
from pathlib import Path

from rich.console import Console
from rich.terminal_theme import TerminalTheme
from rich.text import Text

import layerscope as ls

HERE = Path(__file__).resolve().parent
sys.path.insert(0, str(HERE.parents[1] / "tests"))

from support.browser import chromium, opened  # noqa: E402
from support.models import onnx_model  # noqa: E402

LARGEST_BYTES = 300_000
COLUMNS = 112
ANSI = ["1f242d", "ee8866", "44bb99", "eedd88", "77aadd", "ffaabb", "7cc4e8", "e8ebf0"]
THEME = TerminalTheme((23, 27, 34), (232, 235, 240), [tuple(bytes.fromhex(each)) for each in ANSI])
WINDOW = """<meta charset="utf-8"><pre style="display: inline-block; margin: 0; padding: 20px 24px;
border-radius: 10px; background: {background}; color: {foreground};
font: 13px/1.4 'DejaVu Sans Mono', monospace">{code}</pre>"""


def terminal_page(summary):
    console = Console(record=True, width=COLUMNS, file=io.StringIO())
    command = "layerscope run minilm.onnx --dim sequence_length=32 --threads 1 --top 6"
    console.print(Text.assemble(("$ ", "green"), f"{command}\n"))
    console.print(Text.from_ansi(summary.render(width=COLUMNS, color=True, top=6).rstrip()), end="")
    return console.export_html(theme=THEME, code_format=WINDOW, inline_styles=True)


def main():
    with tempfile.TemporaryDirectory() as name:
        model, report, terminal = (Path(name, each) for each in ("minilm.onnx", "a.html", "b.html"))
        model.write_bytes(onnx_model("minilm").read_bytes())
        summary = ls.run(model, dims={"sequence_length": 32}, threads=1).summary()
        report.write_text(summary.render("html"), encoding="utf-8")
        terminal.write_text(terminal_page(summary), encoding="utf-8")
        with chromium() as browser:
            with opened(browser, report, width=1280, height=1100, device_scale_factor=1.5) as page:
                answer = page.locator(".answer").bounding_box()
                height = answer["y"] + answer["height"] + 14
                page.screenshot(
                    path=HERE / "report.png", clip={"x": 0, "y": 0, "width": 1280, "height": height}
                )
            with opened(browser, terminal, device_scale_factor=1.25) as page:
                page.locator("pre").screenshot(path=HERE / "terminal.png", omit_background=True)
    for picture in HERE.glob("*.png"):
        if (size := picture.stat().st_size) > LARGEST_BYTES:
            sys.exit(f"{picture} is {size:,} bytes. Keep it under {LARGEST_BYTES:,}.")


if __name__ == "__main__":
    main()
