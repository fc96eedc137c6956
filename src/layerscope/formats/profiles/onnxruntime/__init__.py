"""ONNX Runtime's JSON profile."""

import re
from collections.abc import Callable, Iterator

import numpy as np

from layerscope.errors import FormatError
from layerscope.formats.json_array import JsonArray
from layerscope.formats.profiles import ProfileFormat
from layerscope.formats.profiles.onnxruntime.events import RESOLUTION_NS, Event, EventReader, ParsedProfile
from layerscope.formats.profiles.onnxruntime.kernels import with_kernels
from layerscope.formats.source import Source
from layerscope.formats.wording import plural
from layerscope.records.capture_data import CaptureData, Item, build_capture
from layerscope.records.definitions import Note, Track
from layerscope.records.network import Network
from layerscope.records.tables import NO_INFERENCE

FORMAT_NAME = "onnxruntime"

Describe = Callable[[Network, EventReader, ParsedProfile], Network]

_SIGNS = re.compile(r'"cat"\s*:\s*"(?:Session|Node)"')
_MOST_EVENTS = 1_000_000
_FULL = Note(
    text="ONNX Runtime stopped at its limit of a million events, so later runs are missing.",
    incomplete=True,
)


def recognises(source: Source) -> bool:
    return bool(_SIGNS.search(source.text_head))


def read_events(source: Source, describe: Describe | None = None) -> CaptureData:
    """`describe` adds what a model knows: it returns the network, and may fill in the executions' work."""
    # A trace viewer saves the same events inside an object.
    events = JsonArray(source, Event, "traceEvents" if '"traceEvents"' in source.text_head else None)
    reader, count, pid = EventReader(every_shape=describe is not None), 0, None
    for batch in events:
        reader.add(batch)
        count, pid = count + len(batch), pid or batch[0].pid
    profile = reader.take()
    if not (len(profile.executions) or len(profile.inferences)):
        cause = _why_empty(events, reader)
        raise FormatError(f"{source.name} is an ONNX Runtime profile with no inference in it. {cause}.")
    if not events.closed:
        _forget_unfinished_run(profile)
    network = Network(
        name=source.stem,
        engine="onnxruntime",
        layers=tuple(reader.layers),
        load_ns=reader.load_ns,
        resolution_ns=RESOLUTION_NS,
        notes=tuple(_outside_runs(profile)),
    )
    if describe:
        network = describe(network, reader, profile)
    items: list[Item] = [*with_kernels(network, profile), profile.inferences, profile.executions]
    threads = np.union1d(profile.inferences["track"], profile.executions["track"]).tolist()
    items += [Track(id=tid, name=f"thread {tid}", pid=pid, tid=tid) for tid in threads]
    items += [*events.remarks(), *[_FULL] * (count - len(profile.kernels.start) == _MOST_EVENTS)]
    return build_capture(FORMAT_NAME, items)


def _why_empty(events: JsonArray[Event], reader: EventReader) -> str:
    if not events.closed:
        return "It is cut short: copy it again"
    if events.skipped or reader.load_ns is None:
        return "Its events are not valid JSON, as when a logger prefixes each line: use the engine's own file"
    return "Run the model before end_profiling()"


def _forget_unfinished_run(profile: ParsedProfile) -> None:
    """New versions list a run before its nodes, so a cut can leave it with only some, and lower the means."""
    inference, runs = profile.executions["inference"], len(profile.inferences)
    calls = np.bincount(inference[inference != NO_INFERENCE], minlength=runs)
    if runs > 1 and calls.sum() == len(inference) and calls[-1] < calls[:-1].min():
        inference[inference == runs - 1] = NO_INFERENCE


def _outside_runs(profile: ParsedProfile) -> Iterator[str]:
    outside = int((profile.executions["inference"] == NO_INFERENCE).sum())
    if outside and len(profile.inferences):
        yield f"Left out, as they are in no whole run: {plural(outside, 'layer call')}."


FORMAT = ProfileFormat(title="ONNX Runtime JSON", recognises=recognises, read=read_events)
