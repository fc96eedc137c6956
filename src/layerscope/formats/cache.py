"""Facts about this machine that are kept from one command to the next, because they are slow to find."""

import hashlib
import os
from contextlib import suppress
from pathlib import Path


def cache_folder() -> Path:
    """It may not exist yet."""
    return Path(os.environ.get("XDG_CACHE_HOME") or os.path.expanduser("~/.cache"), "layerscope")  # noqa: PTH111


class CacheEntry:
    """One file of the cache. A cache that cannot be read or written is treated as empty."""

    def __init__(self, kind: str, key: bytes) -> None:
        self._path = cache_folder() / f"{kind}-{hashlib.sha256(key).hexdigest()[:32]}"

    def read(self) -> bytes | None:
        with suppress(OSError):
            return self._path.read_bytes()
        return None

    def write(self, content: bytes) -> None:
        with suppress(OSError):
            self._path.parent.mkdir(parents=True, exist_ok=True)
            self._path.write_bytes(content)
