"""What an Arm NN app sent: its file-only or outgoing capture file."""

from layerscope.armnn.stream.reader import FORMAT_NAME, StreamReader
from layerscope.errors import FormatError
from layerscope.formats.profiles import ProfileFormat
from layerscope.formats.source import Source
from layerscope.protocol import Encoder
from layerscope.protocol.fields import PREFIXES
from layerscope.protocol.packets import Acknowledgement
from layerscope.protocol.stream import opening_order
from layerscope.records.capture_data import CaptureBuilder, CaptureData

_CHUNK_BYTES = 1 << 20
_HOST_OPENINGS = tuple(Encoder(order).encode(Acknowledgement()) for order in PREFIXES)


def recognises(source: Source) -> bool:
    return opening_order(source.head) is not None or source.head.startswith(_HOST_OPENINGS)


def read(source: Source) -> CaptureData:
    if not opening_order(source.head):
        raise FormatError(
            f"{source.name} holds the commands that a host sent to Arm NN, and no measurements. "
            "Open the outgoing capture file instead."
        )
    reader, builder = StreamReader(), CaptureBuilder()
    with source.open() as stream:
        while not reader.failure and (chunk := stream.read(_CHUNK_BYTES)):
            for item in reader.feed(chunk):
                builder.add(item)
    for item in reader.finish():
        builder.add(item)
    return builder.build(FORMAT_NAME)


FORMAT = ProfileFormat(title="Arm NN streams", recognises=recognises, read=read)
