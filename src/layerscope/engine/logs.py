"""Keeps an engine's routine log lines off the terminal."""

import os
import re
import sys
import tempfile
import threading
from collections.abc import Iterator
from contextlib import contextmanager

_REDIRECTING = threading.RLock()


@contextmanager
def filtering_stderr(chatter: re.Pattern[bytes]) -> Iterator[None]:
    """What native code writes to standard error is held back, and passed on without the matches."""
    sys.stderr.flush()
    with _REDIRECTING, tempfile.TemporaryFile() as log, os.fdopen(os.dup(2), "wb") as real:
        os.dup2(log.fileno(), 2)
        try:
            yield
        finally:
            os.dup2(real.fileno(), 2)
            log.seek(0)
            real.write(chatter.sub(b"", log.read()))
