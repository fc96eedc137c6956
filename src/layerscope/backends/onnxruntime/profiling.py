"""Asks a session for its profile and its optimised graph, and reads both back."""

import os
import tempfile
from collections.abc import Callable
from contextlib import suppress
from pathlib import Path
from typing import Any, BinaryIO

import msgspec

from layerscope.backends.onnxruntime.graph import Graph, read_graph
from layerscope.formats.profiles.onnxruntime.events import Event, EventReader, ParsedProfile
from layerscope.service.clocks import offset_to_monotonic

WINDOW_EVENTS = 50_000
"""The engine holds about 2 kB for each event until its profile ends, and drops those past a million."""

_CHUNK_BYTES = 1 << 20
_SAVE_WEIGHTS_APART = {
    "session.optimized_model_external_initializers_file_name": "weights",
    "session.optimized_model_external_initializers_min_size_in_bytes": "1024",
}

_decode_events = msgspec.json.Decoder(list[Event]).decode


class ProfileFile:
    """The file that a session writes when its profile ends."""

    def __init__(self, session: Any, path: Path) -> None:
        self._stream: BinaryIO = path.open("rb")
        self._origin = session.get_profiling_start_time_ns() + offset_to_monotonic()

    def read(self, reader: EventReader) -> ParsedProfile:
        """Once the profile has ended."""
        with self._stream:
            self._stream.seek(0)
            # Each line is an event. Decoding them all at once would stall the program, for want of the GIL.
            while lines := self._stream.read(_CHUNK_BYTES) + self._stream.readline():
                reader.add(_decode_events(b"[%b]" % lines.strip(b"[],\r\n")))
        return reader.take(self._origin)

    def close(self) -> None:
        self._stream.close()

    def separate_from_parent(self) -> None:
        """In a forked child: point the engine's open file at one of our own, or both would write to one."""
        inherited, own = os.fstat(self._stream.fileno()), tempfile.TemporaryFile()  # noqa: SIM115
        for descriptor in map(int, os.listdir("/dev/fd")):  # noqa: PTH208
            with suppress(OSError):
                if os.path.samestat(os.fstat(descriptor), inherited):
                    os.dup2(own.fileno(), descriptor, inheritable=False)
        self._stream.close()
        self._stream = own


def open_profiling(options: Any, open_session: Callable[[], Any]) -> tuple[Any, ProfileFile]:
    """Open a session with its profiler on, and leave `options` as they were.

    The engine opens its file at once, so the file can lose its name: not even a kill leaves it behind.
    """
    before = options.enable_profiling, options.profile_file_prefix
    with _scratch() as folder:
        options.enable_profiling, options.profile_file_prefix = True, str(Path(folder, "profile"))
        try:
            session = open_session()
        finally:
            options.enable_profiling, options.profile_file_prefix = before
        # A session that falls back to another provider starts a second file.
        return session, ProfileFile(session, max(Path(folder).iterdir()))


def optimised_graph(options: Any, open_session: Callable[[], object]) -> Graph | None:
    """The graph that a session with these options runs. The options are spent."""
    with _scratch() as folder:
        path = Path(folder, "optimised.onnx")
        options.optimized_model_filepath = str(path)
        # With its weights apart, the graph is quick to read, and a model over 2 GB can be saved at all.
        for key, value in _SAVE_WEIGHTS_APART.items():
            options.add_session_config_entry(key, value)
        try:
            open_session()
        except Exception:
            return None  # Providers that compile the graph cannot save it. The engine's errors share no base.
        return read_graph(path) if path.exists() else None


def _scratch() -> "tempfile.TemporaryDirectory[str]":
    return tempfile.TemporaryDirectory(prefix="layerscope-", ignore_cleanup_errors=True)
