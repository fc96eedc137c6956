"""Turns the bytes that an app sends into the items of a capture."""

from collections.abc import Callable
from itertools import islice

from layerscope.armnn.stream.samples import SampleReader
from layerscope.armnn.stream.spans import Spans
from layerscope.armnn.stream.structure import Names, Structure
from layerscope.formats.wording import plural
from layerscope.protocol import ProtocolError
from layerscope.protocol.columns import decode_columns
from layerscope.protocol.fields import Body
from layerscope.protocol.packets import Directory, Header, Metadata, Packet, PeriodicCapture
from layerscope.protocol.stream import Frame, FrameDecoder
from layerscope.records.capture_data import Item
from layerscope.records.definitions import Loss, Note, Track
from layerscope.records.network import Network

FORMAT_NAME = "armnn-stream"

_TIMELINE = Header.TIMELINE.value


class StreamReader:
    """Reads one app's stream, in chunks of any size.

    Unreadable data is reported in the capture, not raised.
    """

    def __init__(self, on_packet: Callable[[Packet], None] = lambda packet: None) -> None:
        """`on_packet` is told of every packet but those of timeline messages, as it is read."""
        self.decoder = FrameDecoder()
        self.metadata: Metadata | None = None
        self.failure: ProtocolError | None = None
        """Why the rest of the stream cannot be read."""
        self.name = "network"
        self.offset_ns = 0
        """Added to every time."""
        self._on_packet = on_packet
        self._names = Names()
        self._structure = Structure(self._names)
        self._spans = Spans(self._names, self._structure)
        self._counters = SampleReader()
        self._timeline: list[Body] = []
        self._tracks_told = 0
        self._spoilt: list[ProtocolError] = []
        self._spoilt_count = 0

    @property
    def has_loaded_networks(self) -> bool:
        """Whether any network has no end-of-life event. We send that event, but Arm NN never does."""
        return bool(self._structure.living)

    def feed(self, data: bytes) -> list[Item]:
        if self.failure:
            return []
        try:
            for frame in self.decoder.frames(data):
                if frame.header == _TIMELINE:
                    self._timeline.append(frame.body)
                else:
                    self._read(frame)
        except ProtocolError as error:
            self.failure = error
        return self._items(last=False)

    def finish(self) -> list[Item]:
        """At the end of the stream, return the buffered items and report any missing data."""
        try:
            self.decoder.finish()
        except ProtocolError as error:
            self.failure = self.failure or error
        items = self._items(last=True)
        missing = list(self._names.gaps)
        if self.failure:
            missing.append(f"Reading stopped early. {self.failure}.")
        if self._spoilt:
            missing.append(f"{plural(self._spoilt_count, 'packet')} could not be read. {self._spoilt[0]}.")
        if undescribed := self._structure.undescribed:
            missing.append(
                f"{plural(undescribed, 'layer')} ran without a description, as when Arm NN runs out of "
                "buffers on a late activation. Turn its timeline on from the start (m_TimelineEnabled)."
            )
        if self._spans.broken:
            missing.append("Some inferences or layer calls lack their start, end or layer.")
            items.append(Loss(events=self._spans.broken, reason="parts of spans never arrived"))
        if self._counters.unknown:
            items.append(Loss(events=self._counters.unknown, reason="samples of undeclared counters"))
        return items + [Note(text=f"{self.name}: {text}", incomplete=True) for text in missing]

    def _read(self, frame: Frame) -> None:
        if frame.header == Header.TIMELINE_DIRECTORY:
            self._read_timeline()  # It may change the width of thread ids.
        try:
            packet = self.decoder.decode(frame)
        except ProtocolError as error:
            self._spoil([error])
            return
        match packet:
            case Metadata() if not self.metadata:
                self.metadata, self.name = packet, packet.process or self.name
            case Directory():
                self._counters.declare(packet)
            case PeriodicCapture():
                self._counters.add(packet, self._pid)
        self._on_packet(packet)

    def _read_timeline(self) -> None:
        bodies, self._timeline = self._timeline, []
        if not bodies:
            return
        columns = decode_columns(bodies, self.decoder.thread_bytes)
        self._spoil(columns.errors)
        for message in columns.names:
            self._names.add(message)
        self._structure.add(self._spans.add(columns.relationships, columns.events))

    def _spoil(self, errors: list[ProtocolError]) -> None:
        self._spoilt = self._spoilt or errors[:1]
        self._spoilt_count += len(errors)

    def _items(self, *, last: bool) -> list[Item]:
        self._read_timeline()
        inferences, executions = self._spans.take(last=last)
        self._structure.tidy()
        series, samples = self._counters.take()
        for table, column in ((inferences, "start"), (executions, "start"), (samples, "time")):
            table[column] += self.offset_ns
        threads = list(islice(self._spans.tracks.items(), self._tracks_told, None))
        self._tracks_told += len(threads)
        tracks = [Track(id=track, pid=self._pid, tid=thread, process=self.name) for thread, track in threads]
        tables = [table for table in (inferences, executions, samples) if len(table)]
        return [*self._structure.changes(self._template()), *tracks, *series, *tables]

    @property
    def _pid(self) -> int | None:
        return self.metadata.pid or None if self.metadata else None

    def _template(self) -> Network:
        engine, _, version = (self.metadata.software if self.metadata else "").partition(" ")
        return Network(name=self.name, engine=engine.lower() or None, engine_version=version or None)
