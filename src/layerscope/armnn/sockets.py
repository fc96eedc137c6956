"""The socket that Arm NN's protocol runs over, as both ends see it."""

import os
import socket
from pathlib import Path

from layerscope.errors import UsageError
from layerscope.formats.descriptor import Descriptor
from layerscope.formats.output import PathLike
from layerscope.platforms.sockets import ADDRESS_BYTES, HAS_ABSTRACT_NAMES, new_socket

GATORD_SOCKET = "gatord_namespace"


def socket_name(given: PathLike) -> str:
    """A Path is a file, even with no slash in it. Where there are no abstract names, a file stands in."""
    name = os.fspath(given)
    if is_path(name) or not name:
        return name
    if not isinstance(given, str):
        return f"./{name}"
    return name if HAS_ABSTRACT_NAMES else f"/tmp/{name}.sock"


def is_path(name: str) -> bool:
    return "/" in name


def socket_address(name: str) -> bytes:
    """A name with a slash is a path. Any other is abstract, and padded as Arm NN and gatord pad theirs."""
    address = os.fsencode(name)
    if is_path(name):
        # The program may change its directory before it connects again.
        absolute = os.fsencode(Path(name).absolute())
        address = absolute if len(absolute) < ADDRESS_BYTES else address
    if not 0 < len(address) < ADDRESS_BYTES or 0 in address:
        raise UsageError(
            f"{name!r} cannot name a socket. Give a name or a path of 1 to {ADDRESS_BYTES - 1} bytes."
        )
    return address if is_path(name) else (b"\0" + address).ljust(ADDRESS_BYTES, b"\0")


class _UnownedSocket(socket.socket):
    """Leaves its descriptor open when it is collected."""

    def __del__(self) -> None:
        self.detach()


class GuardedSocket:
    """A socket inside someone else's program, which may close its descriptor and reuse the number."""

    def __init__(self) -> None:
        self._descriptor = Descriptor(new_socket().detach())
        self._socket = _UnownedSocket(fileno=self._descriptor.fileno())
        self._socket.setblocking(False)

    def checked(self) -> socket.socket:
        """The socket, for one call. Raises OSError if it has been closed."""
        self._descriptor.fileno()
        return self._socket

    def close(self) -> None:
        self._descriptor.close()
