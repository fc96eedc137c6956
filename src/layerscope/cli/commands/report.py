from pathlib import Path
from typing import Any

import click

from layerscope.analysis.runs import Warmup
from layerscope.api.capture import load
from layerscope.cli import tell
from layerscope.cli.options import (
    FILE,
    budget_option,
    output_option,
    phase_option,
    reader_options,
    view_options,
)
from layerscope.cli.terminal import deliver, enforce_budget, screen, warn_of_loss
from layerscope.formats.output import refuse_to_overwrite
from layerscope.reports.view import format_for


@click.command("report")
@click.argument("file", type=FILE)
@output_option
@reader_options
@budget_option
@view_options
@phase_option
def command(
    file: Path,
    output: Path | None,
    model: Path | None,
    options: dict[str, str],
    format: str | None,
    warmup: Warmup,
    budget: str | None,
    **view: Any,
) -> None:
    """Print the report of a capture or another tool's profile."""
    refuse_to_overwrite(output, file, model, *map(Path, options.values()))
    format = format or format_for(output)
    summary = load(file, model=model, options=options).summary(warmup=warmup)
    warn_of_loss(summary)
    deliver(summary.render(format, **view, **screen(output)), output, format=format)
    if output:
        tell(f"Wrote {output}")
    enforce_budget(summary, budget)
