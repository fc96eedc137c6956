"""ONNX Runtime's JSON profile."""

import re
from collections import defaultdict
from collections.abc import Callable, Iterator
from dataclasses import dataclass, replace

import numpy as np

from layerscope.errors import FormatError
from layerscope.formats.json_array import JsonArray
from layerscope.formats.profiles import ProfileFormat
from layerscope.formats.profiles.onnxruntime.events import (
    RESOLUTION_NS,
    WEBGPU,
    Event,
    EventReader,
    ParsedProfile,
)
from layerscope.formats.profiles.onnxruntime.kernels import with_kernels
from layerscope.formats.source import Source
from layerscope.formats.wording import plural
from layerscope.records.capture_data import CaptureBuilder, CaptureData, Item
from layerscope.records.definitions import Note, Track
from layerscope.records.network import Network
from layerscope.records.tables import NO_INFERENCE

FORMAT_NAME = "onnxruntime"

Describe = Callable[[Network, EventReader, ParsedProfile], Network]

_SIGNS = re.compile(r'"cat"\s*:\s*"(?:Session|Node)"')
_EVENT_START = re.compile(r'\{\s*"cat"\s*:')
_MOST_EVENTS = 1_000_000
_MOST_PROFILES = 1000
_OVERWRITTEN = Note(
    text="Events follow the closing bracket: two sessions wrote to this file, and the second overwrote the "
    "start of the first. What is left is a network of its own. Give each its own profile_file_prefix.",
    incomplete=True,
)
_FULL = Note(
    text="ONNX Runtime stopped at its limit of a million events, so later runs are missing.",
    incomplete=True,
)


def recognises(source: Source) -> bool:
    return bool(_SIGNS.search(source.text_head))


@dataclass
class _Part:
    """One session's events. A file holds several if they were joined, or written to the same path."""

    reader: EventReader
    events: int = 0
    pid: int | None = None


def read_events(source: Source, describe: Describe | None = None) -> CaptureData:
    """`describe` adds what a model knows: it returns the network, and may fill in the executions' work."""
    # A trace viewer saves the same events inside an object.
    key = "traceEvents" if '"traceEvents"' in source.text_head else None
    events = JsonArray(source, Event, key, start=_EVENT_START, every_part=True)
    parts: dict[int, _Part] = defaultdict(lambda: _Part(EventReader(every_shape=describe is not None)))
    for batch in events:
        if events.part >= _MOST_PROFILES:
            raise FormatError(
                f"{source.name} holds more than the limit of {_MOST_PROFILES:,} profiles. Split it."
            )
        part = parts[events.part]
        part.reader.add(batch)
        part.events, part.pid = part.events + len(batch), part.pid or batch[0].pid
    builder, count = CaptureBuilder(), 0
    for number, part in parts.items():
        profile = part.reader.take()
        if not (len(profile.executions) or len(profile.inferences)):
            continue
        headless, cut = number in events.headless, number == events.part and not events.closed
        profile = _without_partial_runs(profile, headless, cut)
        for item in _items(source.stem, part, profile, None if count else describe):
            builder.add(item, writer=number)
        count += 1
    if not count:
        cause = _why_empty(events)
        raise FormatError(f"{source.name} is an ONNX Runtime profile with no inference in it. {cause}.")
    for remark in (*events.remarks(), *[_OVERWRITTEN] * bool(events.headless - {0})):
        builder.add(remark)
    return builder.build(FORMAT_NAME)


def _items(name: str, part: _Part, profile: ParsedProfile, describe: Describe | None) -> Iterator[Item]:
    network = Network(
        name=name,
        engine="onnxruntime",
        layers=tuple(part.reader.layers),
        load_ns=part.reader.load_ns,
        resolution_ns=RESOLUTION_NS,
        notes=tuple(_outside_runs(profile)),
    )
    if describe:
        network = describe(network, part.reader, profile)
    yield from (*with_kernels(network, profile), profile.inferences, profile.executions)
    threads = np.union1d(profile.inferences["track"], profile.executions["track"]).tolist()
    yield from (Track(id=tid, name=f"thread {tid}", pid=part.pid, tid=tid) for tid in threads)
    if part.events - len(profile.kernels.start) == _MOST_EVENTS:
        yield _FULL


def _why_empty(events: JsonArray[Event]) -> str:
    if events.skipped:
        return "Its events are not valid JSON: use the engine's own file"
    if events.headless:
        return "It is a part of one, with no whole _kernel_time or model_run event: give the whole file"
    return "Run the model before end_profiling()" if events.closed else "It is cut short: copy it again"


def _without_partial_runs(profile: ParsedProfile, headless: bool, cut: bool) -> ParsedProfile:
    """A run at a cut end of the file may have only some of its nodes, which would lower the means."""
    if not (headless or cut):
        return profile
    inference, runs, kernels = profile.executions["inference"], len(profile.inferences), profile.kernels
    calls = np.bincount(inference[inference != NO_INFERENCE], minlength=runs)
    # Old versions list a run after its nodes. Calls outside any run then show that the last run is whole.
    ends = [0] * headless + [runs - 1] * bool(cut and len(inference) and inference[-1] != NO_INFERENCE)
    if runs > 1:
        others = np.delete(calls, ends)
        usual = others.min() if len(others) else calls.max()
        inference[np.isin(inference, [run for run in ends if calls[run] < usual])] = NO_INFERENCE
    if cut and WEBGPU in kernels.streams and 0 < kernels.run[-1] < runs - 1:
        inference[inference >= kernels.run[-1]] = NO_INFERENCE
    if len(inference) and (inference == NO_INFERENCE).all():
        return replace(profile, inferences=profile.inferences[:0])
    return profile


def _outside_runs(profile: ParsedProfile) -> Iterator[str]:
    outside = int((profile.executions["inference"] == NO_INFERENCE).sum())
    if outside and len(profile.inferences):
        yield f"Left out, as they are in no whole run: {plural(outside, 'layer call')}."


FORMAT = ProfileFormat(title="ONNX Runtime JSON", recognises=recognises, read=read_events)
