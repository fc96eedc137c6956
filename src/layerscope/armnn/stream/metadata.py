"""The metadata packet that layerscope sends to a host."""

from functools import cache
from importlib.metadata import version

from layerscope.armnn.stream.text import wire_text
from layerscope.protocol import Encoder
from layerscope.protocol.packets import ARMNN_PACKET_BYTES, Metadata

INFO = "layerscope"

_LONGEST_PROCESS_NAME = 60


def metadata_packet(pid: int, process: str, largest_packet: int) -> bytes:
    metadata = Metadata(
        pid=pid,
        info=INFO,
        software=_software(),
        process=wire_text(process, _LONGEST_PROCESS_NAME),
        largest_packet=max(largest_packet, ARMNN_PACKET_BYTES),
    )
    return Encoder().encode(metadata)


@cache
def _software() -> str:
    return f"{INFO} {version('layerscope')}"
