"""Turns the profiles of a program's session into layer times for the runs that we timed."""

import functools
import threading
from contextlib import AbstractContextManager, nullcontext

import numpy as np

from layerscope.backends.onnxruntime.describe import GraphKnowledge
from layerscope.backends.onnxruntime.profiling import WINDOW_EVENTS, ProfileFile
from layerscope.engine.watching import Watcher
from layerscope.formats.profiles.onnxruntime.events import EventReader, ParsedProfile
from layerscope.records.lookup import span_at
from layerscope.records.tables import NO_INFERENCE
from layerscope.service.network_log import NetworkLog

MOST_EVENTS = 4 * WINDOW_EVENTS
_FEW_EVENTS = 1000
_USUAL_NODES = 100

Run = tuple[int, int, int, int]
"""Thread, start, end, and the inference's number."""


class LayerLog:
    def __init__(self, recorder: NetworkLog, watcher: Watcher) -> None:
        self._recorder, self._watcher = recorder, watcher
        self._reader = EventReader()
        self.knowledge = GraphKnowledge(None, None)
        self.nodes: int | None = None
        self.runs: list[Run] = []
        """Those under the profiler that is on now."""

    def add_run(self, start: int, end: int, number: int) -> None:
        if len(self.runs) < MOST_EVENTS:
            self.runs.append((threading.get_native_id(), start, end, number))

    def read_later(self, file: ProfileFile) -> None:
        """Its profile has ended. Parsing it is slow, so that is done off the program's threads."""
        runs, self.runs = self.runs, []
        self._watcher.later(functools.partial(self._record, file, runs) if runs else file.close)

    def slowing_runs(self, runs: list[Run]) -> AbstractContextManager[None]:
        """Writing or reading the profile of `runs` holds the GIL, if only for a moment when it is small."""
        is_large = len(runs) * (self.nodes or _USUAL_NODES) > _FEW_EVENTS
        return self._watcher.slowing_runs() if is_large else nullcontext()

    def _record(self, file: ProfileFile, runs: list[Run]) -> None:
        with self.slowing_runs(runs):
            profile = file.read(self._reader)
            known = self.knowledge.describe(self._recorder.network, self._reader, profile)
        self._recorder.describe(layers=known.layers, connections=known.connections, removed=known.removed)
        rows = profile.executions[profile.executions["inference"] != NO_INFERENCE]
        self._recorder.record_layers(rows, _numbers(profile, runs))


def _numbers(profile: ParsedProfile, runs: list[Run]) -> list[int]:
    """The number of our inference around each of the engine's runs. Some failed, or were a parent's."""
    thread, start, end, number = np.array(runs).T
    middles = profile.inferences["start"] + profile.inferences["duration"] // 2
    numbers = np.full(len(middles), NO_INFERENCE)
    for each in np.unique(thread):
        ours, theirs = np.flatnonzero(thread == each), np.flatnonzero(profile.inferences["track"] == each)
        around = span_at(middles[theirs], start[ours], (end - start)[ours])
        numbers[theirs] = np.append(number[ours], NO_INFERENCE)[around]
    return list(numbers.tolist())
