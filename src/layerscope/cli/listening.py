"""Runs `listen` in a terminal: record, report, and keep running while any program needs its host."""

import signal
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import ExitStack, contextmanager, suppress
from pathlib import Path
from typing import Any

from layerscope.armnn.host.listener import Listener
from layerscope.armnn.host.options import ListenOptions
from layerscope.attach.command import Child, check_command, start_command
from layerscope.cli import INTERRUPTED, tell
from layerscope.cli.ending import try_to_report
from layerscope.cli.live import LiveTable
from layerscope.formats.output import refuse_to_overwrite, setting_aside
from layerscope.platforms.signals import signals_named

_NOBODY_CAME = (
    "Warning: No program was recorded. Arm NN connects when m_EnableProfiling is set, and layerscope with "
    "--connect. Both ends must use the same socket."
)


def listen(
    path: Path, options: ListenOptions, command: Sequence[str], view: Mapping[str, Any], *, keep_empty: bool
) -> int:
    """Returns the command's exit status, or the signal that ended it, negated."""
    if command:
        check_command(command, path)
    refuse_to_overwrite(path, capture=True)
    with _noting_signals() as signals, ExitStack() as stack:
        with setting_aside(path):
            listener = stack.enter_context(Listener(path, options))
            child = start_command(command, {}) if command else None
        if not child:
            tell(f"Listening at {options.socket}. Start your programs; Ctrl-C stops and saves.")
        _record(listener, lambda: bool(signals) or (child is not None and child.poll() is not None))
        heard = len(signals)
        # A terminal gives its Ctrl-C to the program too. Other signals reach only us.
        if child and signals and signals[0] != signal.SIGINT:
            child.send_signal(signals[0])
        try:
            try_to_report(path, stderr=False, **view)
            tell(f"Saved {path}" if listener.recorded else _NOBODY_CAME)
            if not (listener.recorded or keep_empty):
                path.unlink(missing_ok=True)
        finally:
            _stay(listener, child, lambda: len(signals) > heard)
    status = child.poll() if child else 0
    return INTERRUPTED if status is None else status


@contextmanager
def _noting_signals() -> Iterator[list[int]]:
    """An exception in the middle of decoding would lose the chunk, so signals are only noted."""
    noted: list[int] = []
    wanted = [signal.SIGINT, signal.SIGTERM]
    wanted += [each for each in signals_named("SIGHUP") if signal.getsignal(each) is not signal.SIG_IGN]
    before = [signal.signal(each, lambda number, _: noted.append(number)) for each in wanted]
    try:
        yield noted
    finally:
        for number, handler in zip(wanted, before, strict=True):
            signal.signal(number, handler)


def _record(listener: Listener, ended: Callable[[], bool]) -> None:
    live = LiveTable()
    try:
        while not ended():
            listener.step()
            live.draw(listener.connected)
    finally:
        live.erase()
    listener.save()


def _stay(listener: Listener, child: Child | None, insisted: Callable[[], bool]) -> None:
    with suppress(OSError):  # After a hang-up, the terminal cannot be written to.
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
