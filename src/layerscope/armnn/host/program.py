"""The conversation with one program, and its part of the capture."""

import errno
import logging
import re
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

import numpy as np

from layerscope.armnn.host.options import ListenOptions
from layerscope.armnn.host.server import Client
from layerscope.armnn.host.tally import Tally
from layerscope.armnn.stream.metadata import INFO
from layerscope.armnn.stream.reader import StreamReader
from layerscope.errors import OutputError
from layerscope.platforms.clock import raw_clock_ns
from layerscope.protocol import Decoder, Encoder, ProtocolError, packets
from layerscope.protocol.stream import opening_order
from layerscope.records.capture_data import Item
from layerscope.records.definitions import Note
from layerscope.records.directory import MAX_UID
from layerscope.runtime.machine import describe_machine
from layerscope.service.attachment import SHORTEST_PERIOD_US
from layerscope.service.clocks import offset_to_monotonic
from layerscope.service.service import DEFAULT_PERIOD_MS
from layerscope.service.sinks import CaptureFile

_CHUNK_BYTES = 1 << 20
_LONGEST_METADATA = 1 << 16
_ARMNN_22_05 = 29
"""The first library version that uses our clock for timestamps and survives its host disconnecting."""

log = logging.getLogger(__name__)


class Program:
    """A connected program.

    Its data is read even if it is not recorded, since disconnecting could abort it.
    """

    def __init__(
        self,
        client: Client,
        options: ListenOptions,
        capture: Path | None,
        naming: Callable[[packets.Metadata], str],
    ) -> None:
        self.client = client
        self.metadata: packets.Metadata | None = None
        self.name = f"process {client.credentials.pid}"
        self.tally = Tally()
        self.matched: set[str] = set()
        self.acknowledged = False
        self.recording_error: BaseException | None = None
        """Why the system did not let it be recorded, such as a lack of file descriptors."""
        self._options, self._capture, self._naming = options, capture, naming
        self._reader = StreamReader(self._answer)
        self._file: CaptureFile | None = None
        self._stopping = False
        self._opening: bytes | None = b""
        self._selected: tuple[int, ...] | None = None

    @property
    def fragile(self) -> bool:
        """Whether closing the socket would abort it."""
        version = _armnn_version(self.metadata) if self.metadata else None
        return version is not None and version < _ARMNN_22_05 and not self.client.gone

    @property
    def settled(self) -> bool:
        """Whether it has had every answer that it is waiting for."""
        return self._selected is not None or (self._opening is None and not self._file)

    def step(self) -> None:
        """Read one chunk of what is waiting."""
        data = self.client.take(_CHUNK_BYTES)
        with self._faults_contained():
            if self._opening is not None:
                data = self._introduce(self._opening + data)
            if data and self._file:
                self._store(self._reader.feed(data))
                if self._reader.failure:
                    log.warning("%s is no longer recorded. %s.", self.name, self._reader.failure)
                    self.stop()

    def ask_to_stop(self) -> None:
        if self._file and not self._stopping:
            self._stopping = True
            self._send(packets.DeactivateTimeline(), packets.PeriodicSelection())

    def stop(self) -> None:
        self._capture = None
        if self._file:
            with self._faults_contained():
                self._end([*self._reader.finish(), *map(self._incomplete, self._gaps())])

    def _gaps(self) -> Iterator[str]:
        """Report missing data that is evident from the connection's state but not from the stream itself."""
        if self.client.fell_behind:
            yield "It sent faster than the host could read, and may have dropped packets."
        was_asked = self._stopping and self.client.listens
        if (
            self._is_layerscope
            and self._reader.has_loaded_networks
            and not (was_asked or self._reader.failure)
        ):
            yield "It left without ending its profile, as when killed, so its last runs may be missing."

    def _incomplete(self, text: str) -> Note:
        return Note(text=f"{self.name}: {text}", incomplete=True)

    @contextmanager
    def _faults_contained(self) -> Iterator[None]:
        """Catch our own bugs, because other programs could abort if the host exited."""
        try:
            yield
        except Exception as error:
            # Clients can take every descriptor, and then even a library's delayed import fails.
            if isinstance(error, OSError) and error.errno in (errno.EMFILE, errno.ENFILE):
                self.recording_error = error
                self._end([])
                return
            log.exception("A fault in layerscope stopped the recording of %s. Please report it.", self.name)
            self._end([self._incomplete(f"The recording stopped on a fault: {error!r}.")])

    @property
    def _is_layerscope(self) -> bool:
        return self.metadata is not None and self.metadata.info == INFO

    def _introduce(self, opening: bytes) -> bytes:
        """Wait for the metadata. Returns the stream so far, once that is there."""
        self._opening = opening
        with suppress(ProtocolError):
            first = next(Decoder(max_packet_bytes=_LONGEST_METADATA).feed(opening), None)
            if first is None and (len(opening) < 12 or opening_order(opening)):
                return b""
            self.metadata = first if isinstance(first, packets.Metadata) else None
        self._opening = None
        if not self.metadata:
            log.warning("The %s does not speak Arm NN's protocol, so it is not recorded.", self.name)
            self.client.hang_up()
        elif self._capture:
            self._begin(self.metadata, self._capture)
        else:
            self.name = f"{self.metadata.process} ({self.metadata.pid})"
        return opening

    def _begin(self, metadata: packets.Metadata, capture: Path) -> None:
        self.name = self._naming(metadata)
        try:
            self._file = CaptureFile(capture, join=True)
        except OutputError as error:
            self.recording_error = error.__cause__ or error
            self._end([])
        if (_armnn_version(metadata) or 0) < _ARMNN_22_05:
            self._reader.offset_ns = offset_to_monotonic(raw_clock_ns)

    def _answer(self, packet: packets.Packet) -> None:
        if isinstance(packet, packets.Metadata) and not self.acknowledged:
            self.acknowledged, self._reader.name = True, self.name
            timeline = packets.ActivateTimeline() if self._options.timeline else packets.DeactivateTimeline()
            self._send(packets.Acknowledgement(), timeline)
            # Through ssh or adb, the program is on another machine, of which we know nothing.
            if packet.pid == self.client.credentials.pid:
                self._store([describe_machine()])
        elif isinstance(packet, packets.Directory) and not self._stopping:
            self._select(packet)

    def _select(self, directory: packets.Directory) -> None:
        chosen = np.zeros(MAX_UID + 1, bool)
        for pattern, counter in self._options.matches(directory):
            self.matched.add(pattern)
            chosen[counter.uid : counter.max_uid + 1] = True
        uids = tuple(np.flatnonzero(chosen).tolist())
        if uids != self._selected:
            self._selected = uids
            self._send(
                packets.PeriodicSelection(self._period_us(), uids) if uids else packets.PeriodicSelection()
            )

    def _period_us(self) -> int:
        if self._options.period_ms:
            return round(self._options.period_ms * 1000)
        # Arm NN takes no last sample, so whatever it counts in its last period is lost.
        return round(DEFAULT_PERIOD_MS * 1000) if self._is_layerscope else SHORTEST_PERIOD_US

    def _send(self, *commands: packets.Packet) -> None:
        self.client.send(b"".join(map(Encoder(self._reader.decoder.byte_order).encode, commands)))

    def _store(self, items: Iterable[Item]) -> None:
        items = list(items)
        if self._file and items:
            self._file.write(items)
            for item in items:
                self.tally.add(item)

    def _end(self, items: list[Item]) -> None:
        self.ask_to_stop()
        file, self._file = self._file, None
        if file:
            file.write(items)
            file.close()
        if not self.fragile:
            self.client.hang_up()


def _armnn_version(metadata: packets.Metadata) -> int | None:
    found = re.match(r"armnn (\d{1,6})", metadata.software, re.IGNORECASE)
    return int(found[1]) if found else None
