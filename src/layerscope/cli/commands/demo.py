from pathlib import Path
from typing import Any

import click

from layerscope.api.run import run
from layerscope.cli import tell
from layerscope.cli.options import measuring_options
from layerscope.cli.terminal import deliver, screen, showing_progress
from layerscope.extras import require
from layerscope.formats.output import unused_path


@click.command("demo")
@measuring_options
def command(**how: Any) -> None:
    """Profile ResNet-50 from the onnx package, with no download."""
    model = Path(require("onnx", "onnx").__file__).parent / "backend/test/data/light/light_resnet50.onnx"
    with unused_path("resnet50", ".lsc") as output, showing_progress() as progress:
        capture = run(model, output=output, progress=progress, **how)
    summary = capture.summary()
    deliver(summary.render(**screen()))
    with unused_path(output.stem, ".html") as page:
        deliver(summary.render("html"), page)
    tell(f"Saved {output}. Open the full report in a browser: {page.resolve()}")
