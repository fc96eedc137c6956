"""The calls that differ between Linux, macOS and Windows. The rest of layerscope makes them through here.

Code for Windows is guarded with `sys.platform`, which is the only test that mypy understands.
"""

import sys

LINUX, MACOS, WINDOWS = (sys.platform == name for name in ("linux", "darwin", "win32"))
