"""Where a profile goes: sinks that store it, and peers that follow it live."""

import errno
import logging
import os
import tempfile
from collections.abc import Iterable, Sequence
from contextlib import ExitStack, suppress
from pathlib import Path
from typing import Protocol

from layerscope.errors import OutputError
from layerscope.formats.capture import CaptureWriter
from layerscope.formats.descriptor import Descriptor
from layerscope.formats.output import cannot_write
from layerscope.formats.replaceable import check_replaceable
from layerscope.platforms import WINDOWS
from layerscope.records.capture_data import Item
from layerscope.records.definitions import Loss, Note
from layerscope.service.messages import Message, event_count

_NO_ROOM = (errno.ENOSPC, errno.EDQUOT, errno.EFBIG)
_RESERVE_BYTES = 16 << 10

log = logging.getLogger(__name__)


class Sink(Protocol):
    """Gets every item and every counter's samples, on the drain thread."""

    def write(self, items: Iterable[Item]) -> None: ...

    def close(self) -> None: ...


class Peer(Protocol):
    """Gets what it asks for, on a thread of its own: it may block without holding up anything else."""

    def write(self, messages: Sequence[Message]) -> None: ...

    def close(self) -> None:
        """Called last, on the same thread."""

    def abandon(self) -> None:
        """Called in a forked child: close inherited descriptors, and take no lock."""


class CaptureFile:
    """A sink that survives a full disk.

    It then counts the events that it cannot write, and reports them at the end.
    """

    def __init__(self, path: Path, *, join: bool = False) -> None:
        self.path = path
        self.error: OutputError | None = None
        self._writer: CaptureWriter | None = None
        self._events = 0
        self._reason = ""
        self._reserve = ExitStack()
        if not join:
            check_replaceable(path, capture=True)
        try:
            self._writer = CaptureWriter(path, join=join)
        except OSError as error:
            if join and error.errno == errno.ENOENT:
                raise OutputError(f"There is no capture {path} to add to. Start it first.") from error
            if error.errno not in _NO_ROOM:
                raise cannot_write(path, error) from error
            self._stop(error)
            return
        # Reserve disk space for that report, in an unnamed file that disappears even after a kill.
        with suppress(OSError):
            if (
                path.is_file() and not WINDOWS
            ):  # There the file would have a name, which the program could see.
                with tempfile.TemporaryFile(dir=path.parent, buffering=0) as spare:
                    spare.write(os.urandom(_RESERVE_BYTES))
                    self._reserve.callback(Descriptor(os.dup(spare.fileno()), unnamed=True).close)

    def write(self, items: Iterable[Item]) -> None:
        items = list(items)
        self._events += sum(each.events if isinstance(each, Loss) else event_count(each) for each in items)
        if self._writer and not self.error:
            try:
                self._writer.write(items)
            except OSError as error:
                self._stop(error)

    def close(self) -> None:
        self._reserve.close()
        if not self._writer:
            return
        try:
            if self.error:
                loss = Loss(events=self._events - self._writer.events, reason=self._reason)
                self._writer.write(
                    [loss, Note(text=f"The profile stopped: {self._reason}.", incomplete=True)]
                )
            self._writer.close()
        except OSError as error:
            self._writer.abandon()
            self._stop(error)

    def abandon(self) -> None:
        self._reserve.close()
        if self._writer:
            self._writer.abandon()

    def _stop(self, error: OSError) -> None:
        if not self.error:
            self.error = cannot_write(self.path, error)
            self._reason = f"the capture could not be written ({error.strerror})"
            log.warning(
                "Cannot write %s: %s. The profile stops here, and the program goes on. "
                "Make room, or choose another path.",
                self.path,
                error.strerror,
            )
