"""The options that choose the socket of Arm NN's protocol."""

import functools
from collections.abc import Callable
from typing import Any

import click

from layerscope.armnn.client.connect import Connect
from layerscope.armnn.sockets import GATORD_SOCKET
from layerscope.cli.options import together

socket_options = together(
    click.option(
        "--socket",
        metavar="SOCKET",
        help="The socket's abstract name, or a file path if it has a slash.  [default: gatord_namespace]",
    ),
    click.option("--any-user", is_flag=True, help="Accept a peer run by any user, not only you or root."),
)


def connect_options(*, wait: float = 0.0) -> Callable[[Callable[..., Any]], Callable[..., Any]]:
    """--connect, --socket and --any-user, which arrive together as `connect`: a Connect, or None."""

    def apply(command: Callable[..., Any]) -> Callable[..., Any]:
        @click.option("--connect", is_flag=True, help="Also stream to gatord or 'layerscope listen'.")
        @socket_options
        @functools.wraps(command)
        def joined(connect: bool, socket: str | None, any_user: bool, **others: Any) -> Any:
            if any_user and not connect and socket is None:
                raise click.UsageError("--any-user applies only when streaming to a host. Add --connect.")
            options = Connect(GATORD_SOCKET if socket is None else socket, any_user=any_user, wait=wait)
            return command(connect=options if connect or socket is not None else None, **others)

        return joined

    return apply
