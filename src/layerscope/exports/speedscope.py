"""For speedscope: a flame graph from the program's functions down to layers, and each thread in order."""

from collections.abc import Iterable, Iterator, Sequence
from pathlib import Path
from typing import Any

import msgspec
import numpy as np

from layerscope.analysis.stacks.call_tree import Step, call_tree, steps
from layerscope.analysis.stacks.sampled_time import SampledTime, sampled_time
from layerscope.analysis.stacks.summary import Call
from layerscope.analysis.summarise import summarise
from layerscope.errors import UsageError
from layerscope.exports import Export, ExportFormat
from layerscope.records.capture_data import CaptureData
from layerscope.records.lookup import group_rows

_SCHEMA = "https://www.speedscope.app/file-format-schema.json"


class _Frames(dict[Step, int]):
    def __missing__(self, step: Step) -> int:
        self[step] = len(self)
        return self[step]


def write(export: Export, path: Path) -> None:
    capture, frames = export.capture, _Frames()
    sampled = sampled_time(capture)
    if not len(sampled.rows):
        raise UsageError(
            "The speedscope export needs stack samples, and this source has none. "
            "Take them with 'layerscope record' or layerscope.profile."
        )
    tree = call_tree(sampled, summarise(capture).networks)
    profiles = [
        _profile("All threads, down to layers", _leaves(tree, frames)),
        *_threads(capture, sampled, frames),
    ]
    described = [
        {key: value for key, value in step._asdict().items() if key != "kind" and value is not None}
        for step in frames
    ]
    content = {
        "$schema": _SCHEMA,
        "name": export.name,
        "exporter": "layerscope",
        "activeProfileIndex": 0,
        "shared": {"frames": described},
        "profiles": profiles,
    }
    path.write_bytes(msgspec.json.encode(content))


def _leaves(tree: Sequence[Call], frames: _Frames) -> Iterator[tuple[list[int], float]]:
    stack: list[int] = []
    for call in tree:
        stack[call.depth :] = [frames[Step(call.kind, call.name, call.file, call.line)]]
        if call.self_us > 0:
            yield stack.copy(), call.self_us


def _threads(capture: CaptureData, sampled: SampledTime, frames: _Frames) -> Iterator[dict[str, Any]]:
    names = [each.name for each in capture.networks]
    stacks = [[frames[step] for step in steps(place, names)] for place in sampled.places]
    several_processes = len({each.pid for each in capture.tracks}) > 1
    for rows in group_rows(sampled.rows["track"]):
        track, place = capture.tracks[sampled.rows["track"][rows[0]]], sampled.place[rows]
        changes = np.flatnonzero(np.diff(place, prepend=-1))
        weights = np.add.reduceat(sampled.thread_ns[rows], changes) / 1000
        yield _profile(
            track.label + (f" in process {track.pid}" if several_processes else ""),
            zip((stacks[each] for each in place[changes].tolist()), weights.tolist(), strict=True),
        )


def _profile(name: str, weighted_stacks: Iterable[tuple[list[int], float]]) -> dict[str, Any]:
    pairs = list(weighted_stacks)
    weights = [weight for _, weight in pairs]
    return {
        "type": "sampled",
        "name": name,
        "unit": "microseconds",
        "startValue": 0,
        "endValue": sum(weights),
        "samples": [stack for stack, _ in pairs],
        "weights": weights,
    }


FORMAT = ExportFormat(write=write)
