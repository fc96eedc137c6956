"""The stream that an Arm NN app would have sent, as in its outgoing capture file."""

import itertools
import math
from collections import defaultdict
from collections.abc import Iterator
from pathlib import Path

import numpy as np

from layerscope.armnn.stream.counter_writer import LARGEST_SAMPLE, CounterWriter
from layerscope.armnn.stream.metadata import metadata_packet
from layerscope.armnn.stream.text import wire_name, wire_text, wire_units
from layerscope.armnn.stream.timeline_writer import Moment, TimelineWriter, incomplete
from layerscope.formats.wording import plural
from layerscope.records.capture_data import CaptureData
from layerscope.records.definitions import CounterKind, Series
from layerscope.records.directory import Counter, CounterDirectory
from layerscope.records.tables import Table

_SMALLEST_PEAK = 1e-30


def write_stream(capture: CaptureData, capture_name: str, path: Path) -> None:
    samples = capture.samples[np.isfinite(capture.samples["value"])]
    directory, uids = _directory(capture.series)
    counters = CounterWriter()
    declared = counters.directory(directory, _scales(directory, uids, samples))
    pid = next((track.pid for track in capture.tracks if track.pid), 0) & 0xFFFFFFFF
    name = capture.networks[0].name if len(capture.networks) == 1 else capture_name
    timeline = TimelineWriter(pid)
    # The wire has no negative times.
    starts = (capture.inferences["start"], capture.executions["start"], samples["time"])
    timeline.offset_ns = -int(min(each.min(initial=0) for each in starts))
    with path.open("wb") as file:
        file.write(metadata_packet(pid, name, len(declared)) + declared)
        file.writelines(_timeline(timeline, capture))
        rows = samples[np.argsort(samples["time"], kind="stable")].tolist()
        for time, group in itertools.groupby(rows, lambda row: row[0]):
            values: dict[int, float] = {}
            for _, series, value in group:
                if uids[series] in values:
                    file.write(counters.samples(time + timeline.offset_ns, values))
                    values = {}
                values[uids[series]] = value
            file.write(counters.samples(time + timeline.offset_ns, values))
    counters.finish()


def _timeline(writer: TimelineWriter, capture: CaptureData) -> Iterator[bytes]:
    """Write the timeline. A capture has no load times, so networks live from its first span to its last."""
    for track in capture.tracks:
        writer.add_track(track)
    tables = [table for table in (capture.inferences, capture.executions) if len(table)]
    thread = writer.thread_of(int(tables[0]["track"][0])) if tables else 0
    first = min((int(table["start"].min()) for table in tables), default=0)
    last = max((int((table["start"] + table["duration"]).max()) for table in tables), default=0)
    yield writer.opening()
    for network in capture.networks:
        yield writer.define(network, Moment(first, thread))
    yield from writer.runs(capture.inferences, capture.executions)
    yield writer.unload_all(Moment(last, thread))
    yield from (incomplete(note.text) for note in capture.notes if note.incomplete)
    if capture.lost_events:
        yield incomplete(f"Its source lost {plural(capture.lost_events, 'event')}.")


def _directory(all_series: list[Series]) -> tuple[CounterDirectory, dict[int, int]]:
    """The series as counters, and the uid of each."""
    by_counter = defaultdict(list)
    for series in all_series:
        which = series.id if series.core is None else None
        by_counter[series.pid, series.category, series.name, series.device, which].append(series)
    directory = CounterDirectory()
    uids: dict[int, int] = {}
    for cores in by_counter.values():
        counter = _register(
            directory, cores[0], max(0 if each.core is None else each.core + 1 for each in cores)
        )
        uids |= {each.id: counter.uid + (each.core or 0) for each in cores}
    return directory, uids


def _register(directory: CounterDirectory, series: Series, cores: int) -> Counter:
    category, name = wire_name(series.category) or "_", wire_text(series.name) or "_"
    device, counter_set = wire_text(series.device or ""), wire_name(series.counter_set or "")
    if category not in directory.categories:
        directory.register_category(category)
    if device and not directory.device(device):
        directory.register_device(device, cores=cores)
    if counter_set and not directory.counter_set(counter_set):
        directory.register_counter_set(counter_set)
    names = itertools.chain([name], (f"{name} #{number}" for number in itertools.count(2)))
    return directory.register_counter(
        category,
        next(each for each in names if not directory.counter_named(category, each)),
        wire_text(series.description) or name,
        kind=series.kind,
        interpolation="step" if series.stepped else "linear",
        multiplier=series.multiplier,
        units=wire_units(series.units or "") or None,
        cores=cores,
        device=device or None,
        counter_set=counter_set or None,
    )


def _scales(directory: CounterDirectory, uids: dict[int, int], samples: Table) -> dict[int, float]:
    """For the counters whose samples are fractional or, if absolute, too large."""
    largest, fractional = np.zeros(len(uids)), np.zeros(len(uids), bool)
    np.maximum.at(largest, samples["series"], samples["value"])
    fractional[samples["series"][samples["value"] % 1 != 0]] = True
    peaks: dict[Counter, float] = defaultdict(float)
    scaled = set()
    for series, uid in uids.items():
        if counter := directory.counter(uid):
            peaks[counter] = max(peaks[counter], float(largest[series]))
            if fractional[series] or (
                counter.kind is CounterKind.ABSOLUTE and largest[series] > LARGEST_SAMPLE
            ):
                scaled.add(counter)
    return {counter.uid: _finest_scale(peaks[counter]) for counter in scaled if peaks[counter]}


def _finest_scale(peak: float) -> float:
    """Choose a scale at which the largest value takes 31 of the 32 bits.

    Only a file knows that value in advance.
    """
    return math.ldexp(1, math.frexp(max(peak, _SMALLEST_PEAK))[1] - 31)
