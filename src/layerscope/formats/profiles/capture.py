"""Our own capture file."""

from layerscope.formats.capture import is_capture, read_capture
from layerscope.formats.profiles import ProfileFormat

FORMAT = ProfileFormat(
    title="layerscope captures (.lsc)",
    recognises=lambda source: is_capture(source.head),
    read=lambda source: read_capture(source.read(), source.name),
)
