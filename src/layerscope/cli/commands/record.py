from contextlib import nullcontext
from pathlib import Path
from typing import Any

import click

from layerscope.armnn.client.connect import Connect
from layerscope.attach.command import program_name
from layerscope.attach.launcher import record_program
from layerscope.attach.stacks.sampling import DEFAULT_RATE, checked_rate
from layerscope.cli import tell
from layerscope.cli.connect_options import connect_options
from layerscope.cli.ending import exit_with, try_to_report
from layerscope.cli.options import SECONDS, capture_option, phase_option, view_options
from layerscope.engine.schedule import LayerSchedule
from layerscope.formats.output import unused_path


@click.command("record", context_settings={"allow_interspersed_args": False})
@click.argument(
    "program", nargs=-1, required=True, type=click.UNPROCESSED, metavar="-- COMMAND [ARGUMENT]..."
)
@capture_option
@click.option(
    "--layer-runs",
    type=click.IntRange(min=0),
    metavar="N",
    help="Time the layers in each model's first N runs; 0 for none.  [default: a random sample of runs]",
)
@click.option(
    "--layer-seconds",
    type=SECONDS,
    metavar="S",
    help="Time the layers in each model's first runs, for at most S seconds.",
)
@click.option(
    "--layer-period",
    type=SECONDS,
    metavar="S",
    help="Time the layers in each model's first runs, and repeat that after every S seconds.",
)
@click.option(
    "--stack-rate",
    type=float,
    default=DEFAULT_RATE,
    show_default=True,
    metavar="HZ",
    help="Sample the Python stacks of all threads this many times a second; 0 turns it off.",
)
@connect_options()
@view_options
@phase_option
def command(
    program: tuple[str, ...],
    output: Path | None,
    layer_runs: int | None,
    layer_seconds: float | None,
    layer_period: float | None,
    stack_rate: float,
    connect: Connect | None,
    **view: Any,
) -> None:
    """Profile a running program without changing it.

    \b
    layerscope record -- python app.py
    layerscope record -- ./app    (C or C++, with ONNX Runtime or llama.cpp)

    The program's input, output, signals and exit status are unchanged. The report goes to standard error.
    """
    schedule = LayerSchedule(runs=layer_runs, seconds=layer_seconds, period=layer_period)
    stack_rate = checked_rate(stack_rate)
    with nullcontext(output) if output else unused_path(program_name(program), ".lsc", create=True) as path:
        outcome = record_program(program, path, schedule, connect, stack_rate)
    try:
        if outcome.capture and outcome.capture.is_file():
            try_to_report(outcome.capture, stderr=True, **view)
            tell(f"Saved {outcome.capture}")
        for warning in outcome.warnings:
            tell(f"Warning: {warning}")
    except OSError:  # Standard error has gone, as after a hang-up. The status is still the program's.
        pass
    exit_with(outcome.status)
