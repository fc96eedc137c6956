from collections.abc import Callable
from contextlib import nullcontext
from pathlib import Path
from typing import Any

import click

from layerscope.analysis.tuning.result import GOALS
from layerscope.api.tune import DEFAULT_MIN_COSINE, DEFAULT_SECONDS, tune
from layerscope.cli import tell
from layerscope.cli.options import (
    FILE,
    SECONDS,
    cpus_option,
    format_option,
    input_options,
    output_option,
    rate_option,
)
from layerscope.cli.terminal import deliver, screen, showing_progress
from layerscope.formats.output import refuse_to_overwrite, replacing
from layerscope.reports.view import format_for


def _list_of(convert: Callable[..., Any]) -> Callable[..., Any]:
    def parse(ctx: click.Context, param: click.Parameter, texts: tuple[str, ...]) -> Any:
        parts = [part.strip() for text in texts for part in text.split(",")]
        if not all(parts):
            raise click.BadParameter("A value is empty. Give a list with commas between the values.")
        return [convert(part, param, ctx) for part in parts] or None

    return parse


@click.command("tune")
@click.argument("model", type=FILE)
@output_option
@click.option(
    "--engine",
    multiple=True,
    callback=_list_of(click.STRING),
    metavar="E,...",
    help="The engines to try. The first is the baseline's.  [default: all that can run the model]",
)
@click.option(
    "--threads",
    multiple=True,
    callback=_list_of(click.IntRange(min=1)),
    metavar="N,...",
    help="The thread counts to try. The first is the baseline's.  [default: the engine's, then 1, 2, 4...]",
)
@cpus_option
@click.option("--quantize", "--quantise", is_flag=True, help="Also try ONNX Runtime's quantiser.")
@click.option(
    "--min-cosine",
    type=float,
    default=DEFAULT_MIN_COSINE,
    show_default=True,
    metavar="X",
    help="Reject a candidate whose outputs have a lower cosine similarity to the baseline's.",
)
@click.option(
    "--goal",
    type=click.Choice(GOALS, case_sensitive=False),
    help="What to improve.  [default: latency, or cpu with --rate]",
)
@rate_option
@click.option(
    "--seconds",
    type=SECONDS,
    metavar="S",
    help=f"The time limit for the whole search.  [default: {DEFAULT_SECONDS:g}]",
)
@click.option("--save-model", type=FILE, metavar="FILE", help="Write the best model here, as a new file.")
@input_options
@format_option
@click.option("--top", type=click.IntRange(min=0), metavar="N", help="Show the N best candidates; 0 for all.")
def command(model: Path, output: Path | None, format: str | None, top: int | None, **how: Any) -> None:
    """Find the fastest accurate way to run a model on this machine."""
    refuse_to_overwrite(output, model, how["inputs"])
    if output and how["save_model"] and output.resolve() == how["save_model"].resolve():
        raise click.BadParameter(
            "It names the same file as -o. Give each its own.", param_hint="--save-model"
        )
    format = format or format_for(output)
    # Entered first, so that an unwritable path is refused before anything is measured.
    with replacing(output) if output else nullcontext() as draft:
        with showing_progress() as progress:
            result = tune(model, progress=progress, **how)
        deliver(result.render(format, top=top, **screen(output)), draft, format=format)
    if output or format != "table":
        for warning in result.warnings:
            tell(f"Warning: {warning}")
        tell(result.conclusion)
    if output:
        tell(f"Wrote {output}")
    if result.saved_model:
        tell(f"Saved {result.saved_model}")
