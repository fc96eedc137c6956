"""A Perfetto trace: a track of nested slices for each thread or queue, and one for each counter."""

import heapq
import itertools
from collections import defaultdict
from collections.abc import Iterator
from pathlib import Path
from typing import Any, BinaryIO, NamedTuple

import numpy as np

from layerscope.analysis.stacks.call_tree import Step, step_changes
from layerscope.exports import Export, ExportFormat
from layerscope.extras import require
from layerscope.records.capture_data import CaptureData
from layerscope.records.definitions import CounterKind, Track
from layerscope.records.tables import SPAN_KINDS, Table

_FIGURES = {
    "inference": ("number", "inference"),
    "self_ns": ("self_time",),
    "macs": ("macs",),
    "bytes": ("bytes",),
}
"""What differs from one slice to the next, and the columns that may hold it."""
_CHUNK = 20_000
_SEQUENCE = 1
_LARGEST_ID = 2**31 - 1

Details = dict[str, str | bool | int | None]
_Slice = tuple[int, int, int, tuple[Any, ...], tuple[int, ...]]
"""Start, end, track, the fields of a _Subject, and _FIGURES."""


def write(export: Export, path: Path) -> None:
    protos = require("perfetto.protos.perfetto.trace.perfetto_trace_pb2", "perfetto")
    capture = export.capture
    earliest = [getattr(capture, kind)["start"].min(initial=0) for kind in (*SPAN_KINDS, "stack_samples")]
    with path.open("wb") as stream:
        # A timestamp cannot be negative.
        trace = _Trace(protos, stream, origin=int(min(*earliest, capture.samples["time"].min(initial=0))))
        _write_spans(trace, capture)
        _write_stacks(trace, capture)
        _write_counters(trace, capture)


class _Event:
    """A packet that is modified and rewritten for each event, which is faster than creating a new one."""

    def __init__(self, trace: "_Trace", **fields: Any) -> None:
        self._trace = trace
        self._whole, self._packet = trace.new_packet(track_event=fields)
        self.content = self._packet.track_event

    def write(self, track: int, time: int) -> None:
        self.content.track_uuid, self._packet.timestamp = track, time - self._trace.origin
        self._trace.stream.write(self._whole.SerializeToString())


class _Trace:
    """A trace is only a list of packets, so traces of one packet each can be joined into one."""

    def __init__(self, protos: Any, stream: BinaryIO, origin: int) -> None:
        self._protos, self.stream, self.origin = protos, stream, origin
        self._uuids = itertools.count(1)
        self._processes: dict[int, int] = {}
        self._threads: set[int] = set()
        self._interned: dict[str, dict[str, int]] = defaultdict(dict)
        self._write(sequence_flags=protos.TracePacket.SEQ_INCREMENTAL_STATE_CLEARED)

    def new_packet(self, **fields: Any) -> tuple[Any, Any]:
        """A trace, and its one packet."""
        whole = self._protos.Trace()
        fields.setdefault("sequence_flags", self._protos.TracePacket.SEQ_NEEDS_INCREMENTAL_STATE)
        return whole, whole.packet.add(trusted_packet_sequence_id=_SEQUENCE, **fields)

    def _write(self, **fields: Any) -> None:
        self.stream.write(self.new_packet(**fields)[0].SerializeToString())

    def intern(self, table: str, text: str) -> int:
        """Each name and detail is written once, and then referred to by number."""
        known = self._interned[table]
        if text not in known:
            known[text] = len(known) + 1
            value = {"str": text.encode()} if table.endswith("values") else {"name": text}
            self._write(interned_data={table: [{"iid": known[text], **value}]})
        return known[text]

    def add_track(self, **fields: Any) -> int:
        uuid = next(self._uuids)
        self._write(track_descriptor={"uuid": uuid, **fields})
        return uuid

    def process(self, pid: int | None, name: str | None = None) -> int | None:
        if pid is None or not 0 < pid <= _LARGEST_ID:
            return None
        if pid not in self._processes:
            self._processes[pid] = self.add_track(process={"pid": pid, "process_name": name})
        return self._processes[pid]

    def add_thread(self, track: Track) -> int:
        """Add a track. Tasks and queues are not shown as threads, even if they have a thread's id."""
        process, tid = self.process(track.pid, track.process), track.tid or 0
        if process and 0 < tid <= _LARGEST_ID and tid not in self._threads:
            self._threads.add(tid)
            return self.add_track(thread={"pid": track.pid, "tid": tid, "thread_name": track.name or None})
        return self.add_track(name=track.label, parent_uuid=process)

    def add_beside(self, track: Track, what: str) -> int:
        return self.add_track(name=f"{track.label} ({what})", parent_uuid=self.process(track.pid))


class _Lanes:
    """Perfetto requires the slices of a track to nest. A slice that does not is moved to an extra track."""

    def __init__(self, trace: _Trace, track: Track, uuid: int) -> None:
        self._trace, self._track, self._uuid = trace, track, uuid
        self._end = _Event(trace, type="TYPE_SLICE_END")
        self._open: list[int] = []
        self._beside: list[tuple[int, int]] = []

    def add(self, start: int, end: int, begin: _Event) -> None:
        """Slices come in start order, the outer one first."""
        self.close_until(start)
        if not self._open or end <= self._open[-1]:
            begin.write(self._uuid, start)
            self._open.append(end)
            return
        if self._beside and self._beside[0][0] <= start:
            uuid = heapq.heappop(self._beside)[1]
        else:
            uuid = self._trace.add_beside(self._track, f"overlapping {len(self._beside) + 1}")
        heapq.heappush(self._beside, (end, uuid))
        begin.write(uuid, start)
        self._end.write(uuid, end)

    def close_until(self, time: float) -> None:
        while self._open and self._open[-1] <= time:
            self._end.write(self._uuid, self._open.pop())


class _Subject(NamedTuple):
    """The fields that repeated slices share. A column that their table lacks is 0."""

    kind: str
    network: int
    layer: int
    label: int
    profiled: int
    known_figures: int
    """A bit for each of _FIGURES."""


class _Beginnings:
    """The packets that begin slices: one for each subject, in which only the figures change."""

    def __init__(self, trace: _Trace, capture: CaptureData) -> None:
        self._trace, self._capture = trace, capture
        self._made: dict[tuple[Any, ...], tuple[_Event, list[tuple[int, Any]]]] = {}

    def of(self, subject: tuple[Any, ...], figures: tuple[int, ...]) -> _Event:
        event, notes = self._made.get(subject) or self._make(_Subject(*subject))
        for at, note in notes:
            note.int_value = figures[at]
        return event

    def _make(self, subject: _Subject) -> tuple[_Event, list[tuple[int, Any]]]:
        name, details = self._describe(subject)
        event = _Event(
            self._trace,
            type="TYPE_SLICE_BEGIN",
            name_iid=self._trace.intern("event_names", name or "(unnamed)"),
            category_iids=[self._trace.intern("event_categories", SPAN_KINDS[subject.kind])],
        )
        for title, value in details.items():
            if value is not None:
                self._annotate(event, title, value)
        known = [(at, title) for at, title in enumerate(_FIGURES) if subject.known_figures >> at & 1]
        self._made[subject] = event, [(at, self._annotate(event, title, 0)) for at, title in known]
        return self._made[subject]

    def _describe(self, subject: _Subject) -> tuple[str, Details]:
        if subject.kind == "scopes":
            return self._capture.labels[subject.label].text, {}
        network = self._capture.networks[subject.network]
        if subject.kind == "inferences":
            return network.name, {"engine": network.engine, "profiled": bool(subject.profiled)}
        layer = network.layers[subject.layer]
        details: Details = {
            "network": network.name,
            "op": layer.op,
            "backend": layer.backend,
            "sources": ", ".join(layer.sources) or None,
            "serves": ", ".join(layer.serves) or None,
            "inferred": layer.inferred or None,
            "laid_out": network.laid_out or None,
        }
        if subject.kind == "kernels":
            return self._capture.labels[subject.label].text, {"layer": layer.name} | details
        tensors = {"inputs": layer.inputs, "outputs": layer.outputs}
        details |= {name: ", ".join(map(str, each)) or None for name, each in tensors.items()}
        return layer.name, details | {f"parameter {key}": value for key, value in layer.parameters.items()}

    def _annotate(self, event: _Event, title: str, value: str | int) -> Any:
        note = event.content.debug_annotations.add(
            name_iid=self._trace.intern("debug_annotation_names", title)
        )
        if isinstance(value, str):
            note.string_value_iid = self._trace.intern("debug_annotation_string_values", value)
        elif isinstance(value, bool):
            note.bool_value = value
        else:
            note.int_value = value
        return note


def _write_spans(trace: _Trace, capture: CaptureData) -> None:
    tables = {kind: getattr(capture, kind) for kind in SPAN_KINDS}
    on_host = {n for kind in tables if kind != "kernels" for n in np.unique(tables[kind]["track"]).tolist()}
    beginnings, lanes = _Beginnings(trace, capture), dict[tuple[int, bool], _Lanes]()
    for start, end, number, subject, figures in _in_start_order(tables):
        key = (number, subject[0] == "kernels" and number in on_host)
        if key not in lanes:
            track = capture.tracks[number]
            lanes[key] = _Lanes(
                trace, track, trace.add_beside(track, "device") if key[1] else trace.add_thread(track)
            )
        lanes[key].add(start, end, beginnings.of(subject, figures))
    for each in lanes.values():
        each.close_until(np.inf)


def _in_start_order(tables: dict[str, Table]) -> Iterator[_Slice]:
    """Merge spans by start time.

    If two have the same start and end, the earlier kind in SPAN_KINDS is the parent.
    """
    start, duration = (np.concatenate([t[name] for t in tables.values()]) for name in ("start", "duration"))
    firsts = np.cumsum([0, *map(len, tables.values())])
    order = np.lexsort((-duration, start))
    for at in range(0, len(order), _CHUNK):
        chunk = order[at : at + _CHUNK]
        sources = np.searchsorted(firsts, chunk, "right") - 1
        slices = [
            _slices(kind, table[chunk[sources == source] - firsts[source]])
            for source, (kind, table) in enumerate(tables.items())
        ]
        yield from (next(slices[source]) for source in sources.tolist())


def _slices(kind: str, rows: Table) -> Iterator[_Slice]:
    def column(*names: str, absent: int = 0) -> Any:
        found = (rows[name] for name in names if name in (rows.dtype.names or ()))
        return next(found, np.full(len(rows), absent))

    figures = [column(*names, absent=-1).round() for names in _FIGURES.values()]
    known = [(each >= 0) & (each < 2.0**63) for each in figures]  # What is unknown is NaN or negative.
    bits = np.packbits(known, axis=0, bitorder="little")[0]
    subjects = (*map(column, ("network", "layer", "label", "profiled")), bits)
    whole = (np.where(*pair, 0).astype(np.int64) for pair in zip(known, figures, strict=True))
    return zip(
        rows["start"].tolist(),
        (rows["start"] + rows["duration"].clip(0)).tolist(),
        rows["track"].tolist(),
        zip(itertools.repeat(kind), *(each.tolist() for each in subjects)),
        zip(*(each.tolist() for each in whole), strict=True),
        strict=True,
    )


def _write_stacks(trace: _Trace, capture: CaptureData) -> None:
    """Sampled times are too rough to nest with measured ones, so they go on a track beside the thread."""
    end, beginnings, uuids = _Event(trace, type="TYPE_SLICE_END"), dict[Step, _Event](), dict[int, int]()
    for track, time, left, entered in step_changes(capture):
        if track not in uuids:
            uuids[track] = trace.add_beside(capture.tracks[track], "Python stacks")
        for _ in range(left):
            end.write(uuids[track], time)
        for step in entered:
            if step not in beginnings:
                source = [
                    {"name": "file", "string_value": step.file},
                    {"name": "line", "int_value": step.line},
                ]
                beginnings[step] = _Event(
                    trace,
                    type="TYPE_SLICE_BEGIN",
                    name_iid=trace.intern("event_names", step.name or "(unnamed)"),
                    category_iids=[trace.intern("event_categories", "sampled")],
                    debug_annotations=source if step.file else [],
                )
            beginnings[step].write(uuids[track], time)


def _write_counters(trace: _Trace, capture: CaptureData) -> None:
    samples = capture.samples[np.isfinite(capture.samples["value"])]
    samples = samples[np.argsort(samples["time"], kind="stable")]
    tracks = {}
    for number in np.unique(samples["series"]).tolist():
        series = capture.series[number]
        name = f"{series.category}: {series.label}"
        name += " (per sample)" if series.kind is CounterKind.DELTA else ""
        counter = {"unit_name": series.units or None}
        tracks[number] = trace.add_track(name=name, counter=counter, parent_uuid=trace.process(series.pid))
    event = _Event(trace, type="TYPE_COUNTER")
    for at in range(0, len(samples), _CHUNK):
        for time, number, value in samples[at : at + _CHUNK].tolist():
            event.content.double_counter_value = value * capture.series[number].multiplier
            event.write(tracks[number], time)


FORMAT = ExportFormat(write=write, needs_timeline=True)
