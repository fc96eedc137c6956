"""Records every program that connects, into one capture."""

import errno
import logging
import sys
from contextlib import ExitStack
from pathlib import Path
from time import sleep
from typing import Self

from layerscope.armnn.host.options import ListenOptions
from layerscope.armnn.host.program import Program
from layerscope.armnn.host.server import Client, Server
from layerscope.platforms.clock import monotonic
from layerscope.protocol.packets import Metadata
from layerscope.records.definitions import Note
from layerscope.service.sinks import CaptureFile

_WAIT_SECONDS = 0.05
_LAST_WORDS_SECONDS = 1.0
_SWITCH_SECONDS = 0.0002

log = logging.getLogger(__name__)


class Listener:
    """Call `step` to record, then `save`, then `step` again while any program is `fragile`."""

    def __init__(self, capture: Path, options: ListenOptions) -> None:
        """Binds first: if the socket is in use, the capture file is left as it was."""
        self.connected: list[Program] = []
        self.recorded = 0
        self._options = options
        self._capture: Path | None = capture
        self._names: set[str] = set()
        self._matched: set[str] = set()
        self._refused: set[int] = set()
        self._missed = False
        with ExitStack() as stack:
            self._server = Server(options.socket, any_user=options.any_user)
            stack.callback(self._server.close)
            # The capture is closed after all programs' parts, so that a file truncated anywhere is reported
            # as incomplete.
            self._file = CaptureFile(capture)
            stack.callback(self._file.abandon)
            # The server's thread must not wait for the decoding one: Arm NN fills a socket in milliseconds.
            stack.callback(sys.setswitchinterval, sys.getswitchinterval())
            sys.setswitchinterval(_SWITCH_SECONDS)
            self._undo = stack.pop_all()

    @property
    def fragile(self) -> list[Program]:
        """The programs that would abort if their connection were closed now."""
        return [program for program in self.connected if program.fragile]

    def step(self) -> None:
        """Read a little from each program in turn, or wait a moment for something to read."""
        if not any(program.client.backlog for program in self.connected):
            self._server.stirred.wait(_WAIT_SECONDS)
            self._server.stirred.clear()
            if self.connected and all(program.settled for program in self.connected):
                sleep(_WAIT_SECONDS)  # Decoding costs far less in large batches.
        self._read()

    def save(self) -> None:
        """Ask the programs to stop, read what they have sent, and finish the capture."""
        if not self._capture:
            return
        for program in self.connected:
            program.ask_to_stop()
        # Wait for two idle polls: the first may have started before the last bytes arrived.
        emptied, deadline = self._server.idle_turns + 2, monotonic() + _LAST_WORDS_SECONDS
        while self._server.idle_turns < emptied and monotonic() < deadline:
            sleep(_WAIT_SECONDS / 10)
        self._read()
        for program in self.connected:
            until = program.client.taken + program.client.backlog
            while program.client.taken < until:
                program.step()
            self._stop(program)
        if self._server.accept_error:
            self._note_missed(self._server.accept_error)
        self._file.close()
        self._server.release_spares()
        self._capture = None
        for pattern in self._options.counters if self.recorded else ():
            if pattern not in self._matched:
                log.warning(
                    "No counter matches %r. Leave out --counter to record and list them all.", pattern
                )

    def close(self) -> None:
        try:
            self.save()
        finally:
            self._undo.close()
            for program in self.connected:
                program.client.connection.close()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *exception: object) -> None:
        self.close()

    def _read(self) -> None:
        while self._server.arrivals:
            client = self._server.arrivals.popleft()
            capture = self._capture if self._admits(client) else None
            self.connected.append(Program(client, self._options, capture, self._name))
        for program in list(self.connected):
            gone = program.client.gone
            program.step()
            if gone and not program.client.backlog:
                self._stop(program)
                program.client.connection.close()
                self.connected.remove(program)

    def _stop(self, program: Program) -> None:
        program.stop()
        self._matched |= program.matched
        if program.recording_error:
            self._note_missed(program.recording_error)

    def _note_missed(self, error: BaseException) -> None:
        if self._capture and not self._missed:
            self._missed = True
            text = f"Some programs were not recorded, or only in part: {getattr(error, 'strerror', error)}."
            if getattr(error, "errno", None) == errno.EMFILE:
                text += " Raise the limit with 'ulimit -n'."
            self._file.write([Note(text=text, incomplete=True)])

    def _admits(self, client: Client) -> bool:
        pid, uid = client.credentials
        if client.credentials.trusted or self._options.any_user:
            return True
        if uid not in self._refused:
            self._refused.add(uid)
            log.warning(
                "Process %d belongs to user %d, so it is not recorded. Allow it with --any-user.", pid, uid
            )
        return False

    def _name(self, metadata: Metadata) -> str:
        self.recorded += 1
        name = metadata.process or "program"
        name = f"{name} ({metadata.pid})" if name in self._names else name
        self._names.add(name)
        return name
