import os
import signal
import subprocess
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import Any

import click

from layerscope.analysis.runs import Warmup
from layerscope.api.capture import load
from layerscope.cli import INTERRUPTED, tell
from layerscope.cli.connect_options import socket_options
from layerscope.cli.live import LiveTable
from layerscope.cli.options import capture_option, view_options
from layerscope.cli.terminal import deliver, screen
from layerscope.errors import LayerscopeError, UsageError
from layerscope.formats.output import refuse_to_overwrite, unused_path
from layerscope.host.listener import Listener
from layerscope.host.options import ListenOptions
from layerscope.measure.record.program import check_command, program_name
from layerscope.measure.record.signals import die_by
from layerscope.runtime.wire.sockets import GATORD_SOCKET

Child = subprocess.Popen[bytes]

_NOBODY_CAME = (
    "Warning: No program was recorded. Arm NN connects when m_EnableProfiling is set, and layerscope with "
    "--connect. Both ends must use the same socket."
)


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
    "--period", type=float, metavar="MS", help="Between samples.  [default: 10; 50 for layerscope's programs]"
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
    """Record programs that speak Arm NN's protocol, until Ctrl-C or until COMMAND ends."""
    name = GATORD_SOCKET if socket is None else socket
    options = ListenOptions(
        socket=name, any_user=any_user, counters=counters, period_ms=period, timeline=not no_timeline
    )
    if program:
        check_command(program)
        refuse_to_overwrite(output, *(Path(each) for each in program if os.path.isfile(each)))  # noqa: PTH113
    path = output or unused_path(program_name(program) if program else "armnn", ".lsc")
    with _noting_signals() as signals, Listener(path, options) as listener:
        child = _start(program) if program else None
        if not child:
            tell(f"Listening at {name}. Start your programs; Ctrl-C stops and saves.")
        _record(listener, lambda: bool(signals) or (child is not None and child.poll() is not None))
        heard = len(signals)
        # A terminal gives its Ctrl-C to the program too. Other signals reach only us.
        if child and signals and signals[0] != signal.SIGINT:
            child.send_signal(signals[0])
        try:
            _report(listener, path, **view)
            if not listener.recorded and not output:
                path.unlink(missing_ok=True)
        finally:
            _stay(listener, child, lambda: len(signals) > heard)
    status = (child.poll() or 0) if child else 0
    if status < 0:
        die_by(-status)
    click.get_current_context().exit(INTERRUPTED if child and child.returncode is None else status)


@contextmanager
def _noting_signals() -> Iterator[list[int]]:
    """An exception in the middle of decoding would lose the chunk, so signals are only noted."""
    noted: list[int] = []
    wanted = [signal.SIGINT, signal.SIGTERM]
    wanted += [] if signal.getsignal(signal.SIGHUP) is signal.SIG_IGN else [signal.SIGHUP]
    before = [signal.signal(each, lambda number, _: noted.append(number)) for each in wanted]
    try:
        yield noted
    finally:
        for number, handler in zip(wanted, before, strict=True):
            signal.signal(number, handler)


def _start(program: tuple[str, ...]) -> Child:
    try:
        return subprocess.Popen(program, close_fds=False)
    except OSError as error:
        raise UsageError(f"Cannot run {program[0]}: {error.strerror}. Check its #! line.") from error


def _record(listener: Listener, ended: Callable[[], bool]) -> None:
    live = LiveTable()
    try:
        while not ended():
            listener.step()
            live.draw(listener.connected)
    finally:
        live.erase()
    listener.save()


def _report(listener: Listener, output: Path, format: str | None, warmup: Warmup, **view: Any) -> None:
    try:
        deliver(load(output).summary(warmup=warmup).render(format or "table", **view, **screen()))
    except LayerscopeError as error:
        tell(f"Warning: {error}")
    tell(f"Saved {output}" if listener.recorded else _NOBODY_CAME)


def _stay(listener: Listener, child: Child | None, insisted: Callable[[], bool]) -> None:
    with suppress(OSError):  # After a hang-up there is nobody to tell.
        if names := ", ".join(program.name for program in listener.fragile):
            tell(
                f"Staying until {names} ends: Arm NN before 22.05 aborts a program whose host leaves. "
                "Nothing more is recorded. Another Ctrl-C leaves anyway."
            )
        elif child and child.poll() is None:
            tell(
                "Waiting for the command to end. Nothing more is recorded. Another Ctrl-C leaves it running."
            )
    while not insisted() and (listener.fragile or (child and child.poll() is None)):
        listener.step()
