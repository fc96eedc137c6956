from contextlib import nullcontext
from pathlib import Path
from typing import Any

import click

from layerscope.analysis.grouping import By
from layerscope.analysis.shape_groups import Phase
from layerscope.api.run import run
from layerscope.armnn.client.connect import RUN_WAIT_SECONDS
from layerscope.cli import tell
from layerscope.cli.connect_options import connect_options
from layerscope.cli.options import (
    FILE,
    budget_option,
    capture_option,
    generation_options,
    input_options,
    measuring_options,
    phase_option,
    rate_option,
    skip_option,
    view_options,
)
from layerscope.cli.terminal import deliver, enforce_budget, screen, showing_progress, warn_of_loss
from layerscope.formats.output import unused_path


@click.command("run")
@click.argument("model", type=FILE)
@capture_option
@click.option(
    "--engine",
    metavar="E",
    help="onnxruntime, litert, torch, openvino or executorch.  [default: from the file type]",
)
@measuring_options
@rate_option
@skip_option
@budget_option
@input_options
@generation_options
@connect_options(wait=RUN_WAIT_SECONDS)
@view_options
@phase_option
def command(
    model: Path,
    output: Path | None,
    format: str | None,
    by: By | None,
    phase: Phase | None,
    depth: int | None,
    top: int | None,
    budget: str | None,
    **how: Any,
) -> None:
    """Measure a model, save a capture and print its report.

    MODEL is an .onnx, .ort, .tflite, .xml, .pt, .pt2 or .pte file, a language model's folder, or
    file.py:function for a function that returns a PyTorch module and its inputs.
    """
    with (
        nullcontext(output)
        if output
        else unused_path(model.absolute().name if model.is_dir() else model.stem, ".lsc") as path,
        showing_progress() as progress,
    ):
        capture = run(model, output=path, progress=progress, **how)
    summary = capture.summary()
    warn_of_loss(summary)
    text = summary.render(format or "table", by=by, depth=depth, top=top, phase=phase, **screen())
    deliver(text, format=format)
    tell(f"Saved {path}")
    enforce_budget(summary, budget)
