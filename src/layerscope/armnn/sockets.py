"""The socket that Arm NN's protocol runs over, as both ends see it."""

import os
import socket
import struct
from pathlib import Path
from typing import NamedTuple

from layerscope.errors import UsageError
from layerscope.formats.descriptor import Descriptor
from layerscope.formats.output import PathLike

GATORD_SOCKET = "gatord_namespace"

_ADDRESS_BYTES = 108
_CREDENTIALS = struct.Struct("iII")


class Credentials(NamedTuple):
    pid: int
    uid: int

    @property
    def trusted(self) -> bool:
        """Anyone can bind or reach an abstract name, so each end checks who the other is."""
        return self.uid in (os.geteuid(), 0)


def socket_name(given: PathLike) -> str:
    """A Path is a file, even with no slash in it."""
    name = os.fspath(given)
    return name if isinstance(given, str) or is_path(name) else f"./{name}"


def is_path(name: str) -> bool:
    return "/" in name


def socket_address(name: str) -> bytes:
    """A name with a slash is a path. Any other is abstract, and padded as Arm NN and gatord pad theirs."""
    address = os.fsencode(name)
    if is_path(name):
        # The program may change its directory before it connects again.
        absolute = os.fsencode(Path(name).absolute())
        address = absolute if len(absolute) < _ADDRESS_BYTES else address
    if not 0 < len(address) < _ADDRESS_BYTES or 0 in address:
        raise UsageError(
            f"{name!r} cannot name a socket. Give a name or a path of 1 to {_ADDRESS_BYTES - 1} bytes."
        )
    return address if is_path(name) else (b"\0" + address).ljust(_ADDRESS_BYTES, b"\0")


def new_socket() -> socket.socket:
    created = socket.socket(socket.AF_UNIX, socket.SOCK_STREAM)
    created.setblocking(False)
    return created


class _UnownedSocket(socket.socket):
    """Leaves its descriptor open when it is collected."""

    def __del__(self) -> None:
        self.detach()


class GuardedSocket:
    """A socket inside someone else's program, which may close its descriptor and reuse the number."""

    def __init__(self) -> None:
        self._descriptor = Descriptor(_UnownedSocket(socket.AF_UNIX, socket.SOCK_STREAM).detach())
        self._socket = _UnownedSocket(fileno=self._descriptor.fileno())
        self._socket.setblocking(False)

    def checked(self) -> socket.socket:
        """The socket, for one call. Raises OSError if it has been closed."""
        self._descriptor.fileno()
        return self._socket

    def close(self) -> None:
        self._descriptor.close()


def peer_credentials(connection: socket.socket) -> Credentials:
    packed = connection.getsockopt(socket.SOL_SOCKET, socket.SO_PEERCRED, _CREDENTIALS.size)
    return Credentials(*_CREDENTIALS.unpack(packed)[:2])
