"""What an app's packets travel over: a host's socket or, in file-only mode, nothing but a file."""

import logging
import select
import socket
from collections.abc import Callable
from contextlib import suppress
from os import write
from pathlib import Path

from layerscope.armnn.sockets import GuardedSocket
from layerscope.formats.descriptor import Descriptor
from layerscope.formats.output import cannot_write
from layerscope.platforms.clock import monotonic
from layerscope.platforms.files import open_to_append
from layerscope.platforms.sockets import SEND_FLAGS
from layerscope.service.threads import pause

POLL_SECONDS = 0.05

_RECEIVE_BYTES = 1 << 12
_SEND_BUFFER_BYTES = 4 << 20

log = logging.getLogger(__name__)


class StreamFile:
    """Writes a copy of the bytes sent in one direction. A full disk stops only the copy."""

    def __init__(self, path: Path | None) -> None:
        self._path = path
        try:
            self._file = Descriptor(open_to_append(path, afresh=True)) if path else None
        except OSError as error:
            raise cannot_write(path or Path(), error) from error

    def write(self, data: bytes | memoryview) -> None:
        try:
            while data and (file := self._file):
                data = data[write(file.fileno(), data) :]
        except OSError as error:
            if self._file:
                log.warning("Cannot write %s: %s. That file stops here.", self._path, error)
            self.close()

    def close(self) -> None:
        file, self._file = self._file, None
        if file:
            with suppress(OSError):
                file.close()


class Channel:
    """Sends and receives an app's bytes. Without a socket it only writes a file (file-only mode)."""

    def __init__(self, host: GuardedSocket | None, outgoing: StreamFile, incoming: StreamFile) -> None:
        self.broken = False
        self._host, self._outgoing, self._incoming = host, outgoing, incoming
        self.stalled_seconds = 0.0
        """For how long the host has read nothing."""
        self.waited_seconds = 0.0
        """The total time for which sending has been blocked by the host."""
        if host:
            with suppress(OSError):  # macOS refuses more than its limit.
                host.checked().setsockopt(socket.SOL_SOCKET, socket.SO_SNDBUF, _SEND_BUFFER_BYTES)

    def send(self, data: bytes, gives_up: Callable[[], bool]) -> None:
        """Blocks while the host is not reading, until `gives_up` says so."""
        rest = memoryview(data)
        if not self.broken:
            # Copy all of it, even if the host reads only part: a partial packet would corrupt the file for
            # the data that is sent to the next host.
            self._outgoing.write(rest)
        while rest and self._host and not self.broken:
            try:
                rest = rest[self._host.checked().send(rest, SEND_FLAGS) :]
                self.stalled_seconds = 0.0
            except BlockingIOError:
                began = monotonic()
                self.broken |= gives_up()
                self._wait(to_send=True)
                self.stalled_seconds += (waited := monotonic() - began)
                self.waited_seconds += waited
            except OSError:
                self.broken = True

    def receive(self) -> bytes | None:
        """Return the bytes that arrive within a short timeout, or None once the host has disconnected."""
        self._wait(to_send=False)
        try:
            data = self._host.checked().recv(_RECEIVE_BYTES) if self._host else b""
        except BlockingIOError:
            return b""
        except OSError:
            return None
        self._incoming.write(data)
        return data or (None if self._host else b"")

    def stop_sending(self) -> None:
        self.broken = True
        if self._host:
            with suppress(OSError):
                self._host.checked().shutdown(socket.SHUT_WR)

    def close(self) -> None:
        """Read any pending commands, then close. Unread data resets the connection, and gatord then exits."""
        if self._host:
            with suppress(OSError):
                self._host.checked().shutdown(socket.SHUT_RDWR)
                while data := self._host.checked().recv(_RECEIVE_BYTES):
                    self._incoming.write(data)
        self.abandon()

    def abandon(self) -> None:
        self.broken = True
        if self._host:
            self._host.close()

    def _wait(self, *, to_send: bool) -> None:
        if not self._host:
            pause(POLL_SECONDS)
            return
        poller = select.poll()
        with suppress(OSError):
            poller.register(self._host.checked(), select.POLLOUT if to_send else select.POLLIN)
        poller.poll(POLL_SECONDS * 1000)
