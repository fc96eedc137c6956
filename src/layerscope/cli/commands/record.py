import traceback
from pathlib import Path
from typing import Any

import click

from layerscope.analysis.runs import Warmup
from layerscope.api.capture import load
from layerscope.cli import tell
from layerscope.cli.connect_options import connect_options
from layerscope.cli.options import capture_option, view_options
from layerscope.cli.terminal import deliver, screen
from layerscope.errors import LayerscopeError
from layerscope.formats.output import unused_path
from layerscope.measure.record.program import program_name, record_program
from layerscope.measure.record.signals import die_by
from layerscope.runtime.engine.windows import LayerWindow
from layerscope.runtime.wire.connect import Connect

_SECONDS = click.FloatRange(min=0, min_open=True)


@click.command("record", context_settings={"allow_interspersed_args": False})
@click.argument(
    "program", nargs=-1, required=True, type=click.UNPROCESSED, metavar="-- COMMAND [ARGUMENT]..."
)
@capture_option
@click.option(
    "--layer-runs",
    type=click.IntRange(min=0),
    default=LayerWindow.runs,
    show_default=True,
    metavar="N",
    help="Take layer detail from each model's first N runs; 0 for none.",
)
@click.option(
    "--layer-seconds",
    type=_SECONDS,
    default=LayerWindow.seconds,
    show_default=True,
    metavar="S",
    help="End layer detail S seconds after a model's first run, if that is sooner.",
)
@click.option(
    "--layers-every",
    type=_SECONDS,
    metavar="S",
    help="Take layer detail again every S seconds. This may load a second copy of the model.",
)
@connect_options()
@view_options
def command(
    program: tuple[str, ...],
    output: Path | None,
    layer_runs: int,
    layer_seconds: float,
    layers_every: float | None,
    connect: Connect | None,
    **view: Any,
) -> None:
    """Profile an unmodified Python program: layerscope record -- python app.py

    The program keeps its streams, signals and exit status. The report goes to standard error.
    """
    window = LayerWindow(runs=layer_runs, seconds=layer_seconds, resample_seconds=layers_every)
    output = output or unused_path(program_name(program), ".lsc")
    outcome = record_program(program, output, window, connect)
    try:
        if outcome.recorded and output.is_file():
            _report(output, **view)
        for warning in outcome.warnings:
            tell(f"Warning: {warning}")
    except OSError:  # Standard error has gone, as after a hang-up. The status is still the program's.
        pass
    if outcome.status < 0:
        die_by(-outcome.status)
    click.get_current_context().exit(outcome.status)


def _report(output: Path, format: str | None, warmup: Warmup, **view: Any) -> None:
    try:
        summary = load(output).summary(warmup=warmup)
        deliver(summary.render(format or "table", **view, **screen(stderr=True)), stderr=True)
    except LayerscopeError as error:
        tell(f"Warning: {error}")
    except Exception:  # The exit status is the program's, whatever becomes of the report.
        tell(f"{traceback.format_exc()}This is a fault in layerscope. Please report it with the above.")
    tell(f"Saved {output}")
