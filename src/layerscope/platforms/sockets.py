"""Unix sockets. Linux has abstract names, macOS has only socket files, and Python on Windows has neither."""

import os
import socket
import struct
import sys
from contextlib import suppress
from typing import NamedTuple

from layerscope.errors import UsageError
from layerscope.platforms import LINUX, MACOS

HAS_ABSTRACT_NAMES = LINUX
ADDRESS_BYTES = 104 if MACOS else 108
SEND_FLAGS = getattr(socket, "MSG_NOSIGNAL", 0)
NO_SOCKETS = "Arm NN's protocol needs Unix sockets, which Python lacks on Windows."

# From macOS's sys/un.h and sys/socket.h. Python does not name them.
_SOL_LOCAL, _LOCAL_PEERCRED, _LOCAL_PEERPID, _SO_NOSIGPIPE = 0, 1, 2, 0x1022
_XUCRED, _UCRED = struct.Struct("IIh16I"), struct.Struct("iII")


class Credentials(NamedTuple):
    pid: int
    uid: int

    @property
    def trusted(self) -> bool:
        """Anyone can bind or reach an abstract name, so each end checks who the other is."""
        return sys.platform != "win32" and self.uid in (os.geteuid(), 0)


def new_socket() -> socket.socket:
    """It does not block. Sending with SEND_FLAGS raises no SIGPIPE, which would end some programs."""
    if sys.platform == "win32":
        raise UsageError(f"{NO_SOCKETS} Use Linux or macOS for this.")
    created = socket.socket(socket.AF_UNIX, socket.SOCK_STREAM)
    created.setblocking(False)
    if MACOS:
        with suppress(OSError):
            created.setsockopt(socket.SOL_SOCKET, _SO_NOSIGPIPE, 1)
    return created


def peer_credentials(connection: socket.socket) -> Credentials:
    if sys.platform == "linux" and LINUX:
        packed = connection.getsockopt(socket.SOL_SOCKET, socket.SO_PEERCRED, _UCRED.size)
        return Credentials(*_UCRED.unpack(packed)[:2])
    uid = _XUCRED.unpack(connection.getsockopt(_SOL_LOCAL, _LOCAL_PEERCRED, _XUCRED.size))[1]
    try:
        return Credentials(connection.getsockopt(_SOL_LOCAL, _LOCAL_PEERPID), uid)
    except OSError:  # macOS forgets the id once the peer has gone.
        return Credentials(0, uid)
