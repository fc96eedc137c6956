"""plotly.js, from its Python package, as a page carries it."""

import base64
import gzip
import re
from functools import cache

# The bundle's last statement starts each of its kinds of chart: `core.register([a(),b(),…])`.
_REGISTRATION = re.compile(r"\.register\(\[((?:[\w$]+\(\),?){30,})\]\)")


@cache
def packed_plotly() -> str:
    """Zipped, in base64. That makes a small report less than half the size, and quicker to open."""
    from plotly.offline import get_plotlyjs

    source = _REGISTRATION.sub(_register_only_bars, get_plotlyjs())
    return base64.b64encode(gzip.compress(source.encode(), compresslevel=4, mtime=0)).decode()


def _register_only_bars(registration: re.Match[str]) -> str:
    """Scatter plots are in the core. Starting the rest, with their maps and 3D, takes a browser a second."""
    loaders = registration[1].replace("()", "")
    return f".register([{loaders}].find(load=>load().name=='bar')())"
