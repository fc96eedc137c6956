"""Owns the socket, and empties it on a thread that does nothing else.

Arm NN loses packets, or throws from an inference, as soon as its host falls behind.
"""

import errno
import selectors
import socket
import threading
from collections import deque
from contextlib import suppress
from pathlib import Path
from time import sleep

from layerscope.armnn.sockets import (
    GATORD_SOCKET,
    is_path,
    socket_address,
    socket_name,
)
from layerscope.errors import UsageError
from layerscope.platforms.sockets import SEND_FLAGS, new_socket, peer_credentials

MAX_BACKLOG_BYTES = 256 << 20

_RECEIVE_BYTES = 1 << 18
_POLL_SECONDS = 0.02
_SPARE_DESCRIPTORS = 4


class Client:
    """A connected socket. The server's thread appends received data, and one other thread consumes it."""

    def __init__(self, connection: socket.socket) -> None:
        self.connection = connection
        self.credentials = peer_credentials(connection)
        self.gone = False
        """It has closed its end. Its last bytes may still be waiting here."""
        self.fell_behind = False
        self.listens = True
        """Whether every command has reached it."""
        self._chunks: deque[bytes] = deque()
        self._received = self.taken = 0

    @property
    def backlog(self) -> int:
        return self._received - self.taken

    def receive(self) -> bool:
        """False at the end of its stream."""
        try:
            data = self.connection.recv(_RECEIVE_BYTES)
        except OSError as error:
            return isinstance(error, BlockingIOError)
        self._chunks.append(data)
        self._received += len(data)
        return bool(data)

    def take(self, enough: int) -> bytes:
        taken, until = [], self.taken + enough
        while self._chunks and self.taken < until:
            taken.append(self._chunks.popleft())
            self.taken += len(taken[-1])
        return b"".join(taken)

    def send(self, commands: bytes) -> None:
        """Send in one write, since a split command aborts Arm NN.

        Stop sending to a client that does not read.
        """
        try:
            if self.listens:
                self.listens = self.connection.send(commands, SEND_FLAGS) == len(commands)
        except OSError:
            self.listens = False

    def hang_up(self) -> None:
        with suppress(OSError):
            self.connection.shutdown(socket.SHUT_RDWR)


class Server:
    def __init__(self, name: str, *, any_user: bool) -> None:
        self.arrivals: deque[Client] = deque()
        self.stirred = threading.Event()
        """Set when a client connects, sends data or disconnects."""
        self.idle_turns = 0
        """The number of polls that found nothing to read."""
        self.accept_error: OSError | None = None
        """Why a client could not be accepted at once. Its activity while it waited was not recorded."""
        self._listener = _bind(name := socket_name(name))
        self._file = Path(name).absolute() if is_path(name) else None
        if self._file and any_user:
            self._file.chmod(0o666)
        self._selector = selectors.DefaultSelector()
        self._selector.register(self._listener, selectors.EVENT_READ)
        self._spares = [new_socket() for _ in range(_SPARE_DESCRIPTORS)]
        self._paused: list[Client] = []
        self._closing = False
        self._thread = threading.Thread(target=self._serve, name="layerscope-host", daemon=True)
        self._thread.start()

    def release_spares(self) -> None:
        """Free a few descriptors for making the report, in case clients have taken all the others."""
        spares, self._spares = self._spares, []
        for spare in spares:
            spare.close()

    def close(self) -> None:
        self._closing = True
        self._thread.join()
        self.release_spares()
        self._selector.close()
        self._listener.close()
        for client in self.arrivals:
            client.connection.close()
        if self._file:
            self._file.unlink(missing_ok=True)

    def _serve(self) -> None:
        while not self._closing:
            ready = self._selector.select(_POLL_SECONDS)
            for key, _ in ready:
                if key.data:
                    self._receive(key.data)
                else:
                    self._accept()
            for client in [each for each in self._paused if each.backlog < MAX_BACKLOG_BYTES // 2]:
                self._paused.remove(client)
                self._selector.register(client.connection, selectors.EVENT_READ, client)
            if not ready:
                self.idle_turns += 1
            elif not self.stirred.is_set():
                self.stirred.set()

    def _accept(self) -> None:
        if self.accept_error and not self._spares:  # The waiting clients would take the freed descriptors.
            self._selector.unregister(self._listener)
            return
        try:
            connection, _ = self._listener.accept()
        except (BlockingIOError, ConnectionAbortedError):
            return
        except OSError as error:
            self.accept_error = error
            sleep(_POLL_SECONDS / 20)  # Out of descriptors: the client waits until another leaves.
            return
        connection.setblocking(False)
        client = Client(connection)
        self._selector.register(connection, selectors.EVENT_READ, client)
        self.arrivals.append(client)

    def _receive(self, client: Client) -> None:
        # The other thread closes a client that has gone, so it must be out of the selector by then.
        if not client.receive():
            self._selector.unregister(client.connection)
            client.gone = True
        elif client.backlog >= MAX_BACKLOG_BYTES:
            self._selector.unregister(client.connection)
            client.fell_behind = True
            self._paused.append(client)


def _bind(name: str) -> socket.socket:
    address, listener = socket_address(name), new_socket()
    try:
        if is_path(name) and _is_stale(Path(name), address):
            Path(name).unlink()
        listener.bind(address)
        listener.listen(socket.SOMAXCONN)
    except OSError as error:
        listener.close()
        if error.errno != errno.EADDRINUSE:
            raise UsageError(
                f"Cannot listen at {name}: {error.strerror}. Choose another --socket."
            ) from error
        if is_path(name) and not Path(name).is_socket():
            raise UsageError(f"{name} exists, and is not a socket. Choose another --socket.") from error
        holder = "gatord or another 'layerscope listen'" if name == GATORD_SOCKET else "another program"
        raise UsageError(
            f"The socket {name} is in use by {holder}; 'ss -xlp' names it. "
            "Stop that, or choose another --socket."
        ) from error
    return listener


def _is_stale(path: Path, address: bytes) -> bool:
    """Whether nothing listens on this socket file. A host that is killed leaves its file behind."""
    with new_socket() as probe:
        return path.is_socket() and probe.connect_ex(address) == errno.ECONNREFUSED
