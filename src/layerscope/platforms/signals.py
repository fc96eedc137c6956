"""Forwards to the program the signals that were sent only to us, so that it gets each signal once.

A terminal or a supervisor signals the whole process group, including the program, and a handler cannot tell
that from a signal to one process. So a helper process in the group, the witness, forwards only the signals
that it did not receive itself. If we are killed, the witness kills the program too.

Windows sends Ctrl-C to every process of a console and has no other signals, so it needs no witness.
"""

import os
import signal
import sys
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager
from typing import Any


def signals_named(names: str) -> list[signal.Signals]:
    """Those that this system has."""
    return [each for each in signal.Signals if each.name in names.split()]


_PASSED_ON = signals_named("SIGHUP SIGINT SIGQUIT SIGTERM SIGALRM SIGUSR1 SIGUSR2 SIGWINCH SIGBREAK")

# macOS has no sigtimedwait.
_WITNESS = """
import os, signal, sys, time
program = int(sys.argv[1])
while number := os.read(0, 1):
    if number[0] not in signal.sigpending():
        time.sleep(0.02)
    if number[0] in signal.sigpending():
        signal.sigwait(number)
    else:
        os.kill(program, number[0])
os.kill(program, signal.SIGKILL)
"""


if sys.platform == "win32":

    @contextmanager
    def passing_on_signals() -> Iterator[Callable[[int], None]]:
        from layerscope.platforms import windows

        before = {number: signal.signal(number, lambda *_: None) for number in _PASSED_ON}
        try:
            yield windows.end_with_us
        finally:
            for number, handler in before.items():
                signal.signal(number, handler)

else:

    @contextmanager
    def passing_on_signals() -> Iterator[Callable[[int], None]]:
        """Yields the function to call with the program's pid. Signals that come before that are kept."""
        reading, writing = os.pipe()
        os.set_blocking(writing, False)
        # A handler in Python runs late, or never, if one of NumPy's threads gets the signal while we wait.
        woken_before = signal.set_wakeup_fd(writing)
        witnesses: list[int] = []

        def catch(numbers: Iterable[int]) -> None:
            for number in numbers:
                signal.signal(number, lambda *_: None)

        def start_witness(program: int) -> None:
            catch(before)
            streams = [
                (os.POSIX_SPAWN_DUP2, reading, 0),
                (os.POSIX_SPAWN_OPEN, 2, os.devnull, os.O_WRONLY, 0),
            ]
            command = [sys.executable, "-I", "-S", "-c", _WITNESS, str(program)]
            witnesses.append(
                os.posix_spawn(command[0], command, os.environ, file_actions=streams, setsigmask=before)
            )

        before: dict[int, Any] = {number: signal.getsignal(number) for number in _PASSED_ON}
        # A signal that is ignored, as under nohup, stays ignored until the program has inherited that
        # setting.
        catch(number for number, handler in before.items() if handler is not signal.SIG_IGN)
        try:
            yield start_witness
        finally:
            for number, handler in before.items():
                signal.signal(number, handler)
            signal.set_wakeup_fd(woken_before)
            for witness in witnesses:
                os.kill(witness, signal.SIGKILL)
                os.waitpid(witness, 0)
            os.close(reading)
            os.close(writing)
