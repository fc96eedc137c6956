from contextlib import nullcontext
from pathlib import Path
from typing import Any

import click

from layerscope.armnn.host.options import ListenOptions
from layerscope.armnn.sockets import GATORD_SOCKET
from layerscope.attach.command import program_name
from layerscope.cli.connect_options import socket_options
from layerscope.cli.ending import exit_with
from layerscope.cli.listening import listen
from layerscope.cli.options import capture_option, view_options
from layerscope.formats.output import unused_path


@click.command("listen", context_settings={"allow_interspersed_args": False})
@click.argument("program", nargs=-1, type=click.UNPROCESSED, metavar="[-- COMMAND [ARGUMENT]...]")
@capture_option
@socket_options
@click.option(
    "--counter",
    "counters",
    multiple=True,
    metavar="PATTERN",
    help="Counters to sample, by name, category or category/name, with * and ?.  [default: all]",
)
@click.option(
    "--period",
    type=float,
    metavar="MS",
    help="Milliseconds between counter samples.  [default: 10 for Arm NN, 50 for layerscope]",
)
@click.option("--no-timeline", is_flag=True, help="Record counters only.")
@view_options
def command(
    program: tuple[str, ...],
    output: Path | None,
    socket: str | None,
    any_user: bool,
    counters: tuple[str, ...],
    period: float | None,
    no_timeline: bool,
    **view: Any,
) -> None:
    """Record programs that use Arm NN's profiling protocol.

    It runs COMMAND and stops when that ends. With no COMMAND, it records every program that connects,
    until Ctrl-C.
    """
    name = GATORD_SOCKET if socket is None else socket
    options = ListenOptions(
        socket=name, any_user=any_user, counters=counters, period_ms=period, timeline=not no_timeline
    )
    stem = program_name(program) if program else "armnn"
    with nullcontext(output) if output else unused_path(stem, ".lsc", create=True) as path:
        status = listen(path, options, program, view, keep_empty=output is not None)
    exit_with(status)
