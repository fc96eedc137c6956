"""Streaming a profile to a host of Arm NN's protocol, such as gatord or `layerscope listen`."""

import logging
import math
import os
from collections.abc import Callable
from dataclasses import KW_ONLY, dataclass
from pathlib import Path

from layerscope.armnn.client.channels import POLL_SECONDS, Channel, StreamFile
from layerscope.armnn.client.connection import Connection
from layerscope.armnn.client.translator import Translator
from layerscope.armnn.sockets import (
    GATORD_SOCKET,
    GuardedSocket,
    socket_address,
    socket_name,
)
from layerscope.errors import UsageError
from layerscope.formats.output import PathLike
from layerscope.formats.replaceable import check_replaceable
from layerscope.platforms import WINDOWS
from layerscope.platforms.clock import monotonic
from layerscope.platforms.sockets import NO_SOCKETS, peer_credentials
from layerscope.service.service import SHUTDOWN_SECONDS, ProfilingService
from layerscope.service.threads import pause, start_thread

RUN_WAIT_SECONDS = 3.0
"""How long `run` waits for a host. A program that is merely profiled never does."""

_REDIAL_SECONDS = 0.25
_PATIENCE_SECONDS = 1.0
_MOST_PATIENCE_SECONDS = SHUTDOWN_SECONDS - 1
"""Shorter than the service's own timeout, so that any loss is reported before the program continues."""
_MOST_WARNINGS = 3

log = logging.getLogger(__name__)


@dataclass(frozen=True)
class Connect:
    """How to reach a host. In its place, `connect=` also takes True, or just the socket."""

    socket: PathLike = GATORD_SOCKET
    """An abstract name or, if it holds a slash or is a Path, a socket file."""
    _: KW_ONLY
    any_user: bool = False
    """Stream to a host of any user, and not only of this one or of root."""
    wait: float = 0.0
    """Seconds to wait at the start for a host to say what it wants. If none does, there is a warning."""
    outgoing: PathLike | None = None
    """A file for a copy of every byte sent."""
    incoming: PathLike | None = None
    """A file for a copy of every byte received."""
    file_only: bool = False
    """Use no host: write the directories and the timeline to `outgoing`."""

    def __post_init__(self) -> None:
        socket_address(socket_name(self.socket))
        if self.file_only and self.outgoing is None:
            raise UsageError("The file-only mode needs a file. Name it with outgoing=.")
        if not 0 <= self.wait < math.inf:
            raise UsageError(f"Cannot wait {self.wait} seconds for a host. Give 0 or more.")


ConnectLike = bool | PathLike | Connect | None


def as_connect(connect: ConnectLike, *, wait: float = 0.0) -> Connect | None:
    """`wait` applies unless a whole Connect is given."""
    if connect is None or connect is False:
        return None
    if isinstance(connect, Connect):
        return connect
    if connect is not True and not isinstance(connect, str | os.PathLike):
        raise UsageError(f"Cannot connect to {connect!r}. Give True, a socket's name or path, or a Connect.")
    return Connect(GATORD_SOCKET if connect is True else connect, wait=wait)


def connector_for(connect: ConnectLike) -> Callable[[ProfilingService], None] | None:
    """The function with which a Runtime starts streaming, or None if no host is wanted."""
    options = as_connect(connect)
    if options and WINDOWS and not options.file_only:
        log.warning("%s Going on without a host.", NO_SOCKETS)
        return None
    return Connector(options).start if options else None


class Connector:
    """Connects to a host whenever one is listening, until the service closes. Runs on background threads."""

    def __init__(self, options: Connect) -> None:
        """Opens the files, so that a bad path is refused before anything has started."""
        self._options, self._name = options, socket_name(options.socket)
        self._address = socket_address(self._name)
        if options.outgoing is not None:
            check_replaceable(Path(options.outgoing), capture=False)
        self._outgoing = StreamFile(None if options.outgoing is None else Path(options.outgoing))
        self._incoming = StreamFile(None if options.incoming is None else Path(options.incoming))
        self._translator = Translator()
        self._connection: Connection | None = None
        self._warnings: set[str] = set()

    def start(self, service: ProfilingService) -> None:
        if self._options.file_only and service.options.enabled:
            self._connection = self._open(service, None)
        start_thread(lambda: self._run(service))
        if self._options.wait and not self._options.file_only:
            self._wait_for_host()

    def _run(self, service: ProfilingService) -> None:
        try:
            while not service.closed:
                if self._connection is None and service.options.enabled:
                    self._connection = self._dial(service)
                if self._connection:
                    self._connection.converse()
                    if error := self._connection.nonsense:
                        self._warn(
                            f"Disconnected from the host at {self._name}, which sent invalid data. {error}."
                        )
                    self._connection = None
                pause(_REDIAL_SECONDS)
        finally:
            self._outgoing.close()
            self._incoming.close()

    def _dial(self, service: ProfilingService) -> Connection | None:
        host = None
        try:
            if not self._options.file_only:
                host = GuardedSocket()
                host.checked().connect(self._address)
            if host is None or self._may_listen(host):
                return self._open(service, host)
        except PermissionError:
            self._warn(
                f"This user may not open the socket {self._name}. "
                "Start the host with --any-user, in a folder that this user can reach."
            )
        except (OSError, UsageError):
            pass  # No host is there yet, or profiling has just ended.
        if host:
            host.close()
        return None

    def _may_listen(self, host: GuardedSocket) -> bool:
        credentials = peer_credentials(host.checked())
        if credentials.trusted or self._options.any_user:
            return True
        self._warn(
            f"The host at {self._name} belongs to user {credentials.uid}, so it gets no profile. "
            "Allow it with --any-user, or Connect(any_user=True)."
        )
        return False

    def _open(self, service: ProfilingService, host: GuardedSocket | None) -> Connection:
        channel = Channel(host, self._outgoing, self._incoming)
        patience = min(max(self._options.wait, _PATIENCE_SECONDS), _MOST_PATIENCE_SECONDS)
        connection = Connection(service, channel, self._translator, patience)
        if host is None:
            connection.greet()
            connection.acknowledge(timeline=True)
        return connection

    def _wait_for_host(self) -> None:
        deadline = monotonic() + self._options.wait
        # Stop waiting if a warning has already explained why this host cannot be used.
        while not (self._warnings or ((connection := self._connection) and connection.instructed.is_set())):
            if monotonic() >= deadline:
                if not (connection and connection.acknowledged):
                    log.warning(
                        "No host answered at %s within %g s. Going on without one; it can still join. %s",
                        self._name,
                        self._options.wait,
                        "One is there: if it runs as another user, it needs --any-user."
                        if connection
                        else "Start gatord or 'layerscope listen' first.",
                    )
                return
            pause(POLL_SECONDS / 10)

    def _warn(self, text: str) -> None:
        if text not in self._warnings and len(self._warnings) < _MOST_WARNINGS:
            self._warnings.add(text)
            log.warning("%s", text)
