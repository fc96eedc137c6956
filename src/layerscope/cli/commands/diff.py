from collections.abc import Callable
from contextlib import nullcontext
from pathlib import Path
from typing import Any

import click

from layerscope.analysis.grouping import By
from layerscope.analysis.shape_groups import Phase
from layerscope.api.diff import diff
from layerscope.cli import tell
from layerscope.cli.options import (
    CPUS_HELP,
    FILE,
    SECONDS,
    budget_option,
    generation_options,
    input_options,
    output_option,
    phase_option,
    skip_option,
    view_options,
)
from layerscope.cli.terminal import GATE_FAILED, deliver, screen, showing_progress
from layerscope.formats.output import refuse_to_overwrite, replacing
from layerscope.reports.diff_outputs import output_lines
from layerscope.reports.view import format_for

_ONE_LINE = 200


def _one_or_pair(convert: Callable[..., Any]) -> Callable[..., Any]:
    def parse(ctx: click.Context, param: click.Parameter, text: str | None) -> Any:
        if text is None:
            return None
        parts = [part.strip().lower() for part in text.split(",")]
        if len(parts) > 2 or not all(parts):
            raise click.BadParameter(f"{text!r} is neither one value nor two with a comma between them.")
        values = tuple(convert(part, param, ctx) for part in parts)
        return values if len(values) == 2 else values[0]

    return parse


def _options_by_side(options: dict[str, str]) -> Any:
    """A value may hold commas of its own, so a side's option is marked on its key: `b:optimization=none`."""
    shared = {key: value for key, value in options.items() if key[:2].lower() not in ("a:", "b:")}
    if shared == options:
        return shared
    return tuple(
        shared | {key[2:]: value for key, value in options.items() if key[:2].lower() == mark}
        for mark in ("a:", "b:")
    )


@click.command("diff")
@click.argument("a", type=FILE)
@click.argument("b", type=FILE, required=False)
@output_option
@click.option(
    "--fail-above",
    metavar="5%",
    help="Exit with status 1 if B is slower than A by more than this, with 95% confidence.",
)
@skip_option
@budget_option
@click.option(
    "--min-cosine",
    type=float,
    metavar="X",
    help="Exit with status 1 if the cosine similarity of any output of A and B is below X.",
)
@click.option("--network", metavar="NAME", help="Which network to compare, in a capture with several.")
@click.option(
    "--engine",
    callback=_one_or_pair(click.STRING),
    metavar="E[,E]",
    help="The engine for both sides, or A's and B's.",
)
@click.option(
    "--threads",
    callback=_one_or_pair(click.IntRange(min=1)),
    metavar="N[,N]",
    help="The thread count for both sides, or A's and B's.",
)
@click.option(
    "--cpus",
    multiple=True,
    callback=lambda ctx, param, given: given[0] if len(given) == 1 else given or None,
    metavar="LIST",
    help=f"{CPUS_HELP} Give it twice, for A and then B, to compare cores.",
)
@click.option(
    "--seconds",
    type=SECONDS,
    metavar="S",
    help="Stop measuring after this long, even if the result is still unclear.  "
    "[default: 20 to 60 per input shape, longer for slower models]",
)
@input_options
@generation_options
@view_options
@phase_option
def command(
    a: Path,
    b: Path | None,
    output: Path | None,
    format: str | None,
    by: By | None,
    depth: int | None,
    top: int | None,
    phase: Phase | None,
    options: dict[str, str],
    **how: Any,
) -> None:
    """Compare two models, settings or profiles.

    A and B are each a model, a capture or another tool's profile. With one model, give a pair of settings:
    --engine onnxruntime,openvino or --threads 1,2, or an option for one side: --option b:optimization=basic.
    """
    refuse_to_overwrite(output, a, b, how["inputs"])
    format = format or format_for(output)
    # Entered first, so that an unwritable path is refused before anything is measured.
    with replacing(output) if output else nullcontext() as draft:
        with showing_progress() as progress:
            result = diff(a, b, options=_options_by_side(options), progress=progress, **how)
        text = result.render(format, by=by, phase=phase, depth=depth, top=top, **screen(output))
        deliver(text, draft, format=format)
    gate = result.gate
    if output or format != "table":
        for warning in result.warnings:
            tell(f"Warning: {warning}")
    if format == "csv" and result.outputs:
        for line in output_lines(result.outputs):
            tell(line)
    if output:
        verdict = result.render(width=_ONE_LINE).partition("\n")[0]
        tell(f"{verdict}\nWrote {output}")
    if gate and gate.outcome != "passed":
        tell(gate.message if gate.outcome == "failed" else f"Warning: {gate.message}")
    if gate and gate.outcome == "failed":
        raise click.exceptions.Exit(GATE_FAILED)
