"""An ONNX model under measurement: one session for plain runs, and another that profiles."""

from dataclasses import dataclass, field
from functools import cached_property
from pathlib import Path
from time import monotonic_ns
from typing import Any

import numpy as np
from msgspec.structs import replace

from layerscope.backends.onnxruntime.chain import chain_model
from layerscope.backends.onnxruntime.describe import GraphKnowledge
from layerscope.backends.onnxruntime.graph import read_graph
from layerscope.backends.onnxruntime.input_specs import input_specs
from layerscope.backends.onnxruntime.profiling import (
    WINDOW_EVENTS,
    ProfileFile,
    open_profiling,
    optimised_graph,
)
from layerscope.backends.onnxruntime.sessions import (
    SessionSetup,
    default_threads,
    engine,
    engine_reason,
    provider_notes,
)
from layerscope.errors import ModelError
from layerscope.extras import require
from layerscope.formats.profiles.onnxruntime.events import RESOLUTION_NS, EventReader
from layerscope.records.network import Network
from layerscope.records.tables import EXECUTIONS, NO_INFERENCE, Table, make_table
from layerscope.runtime.backend import LoadOptions
from layerscope.runtime.executable import Executable, TimedRun
from layerscope.runtime.model_files import check_model_file, with_file

_OWN_EVENTS = 2
# A new session is cold for two runs: the first plans its memory, and the second allocates to that plan.
_PRIMING_RUNS = 2


def load_model(path: Path, options: LoadOptions) -> Executable:
    check_model_file(path)
    require("onnx", "onnx")
    executable = OnnxExecutable(path, SessionSetup.parse(options))
    executable.network = replace(with_file(executable.network, path), settings=dict(options.options))
    return executable


@dataclass
class _Window:
    """A session for one stretch of profiling, since the engine's profiler cannot start again."""

    session: Any
    file: ProfileFile
    wanted: list[bool] = field(default_factory=list)
    """For each of its runs, whether that is one of the user's."""

    def run(self, bound: Any, *, wanted: bool) -> TimedRun:
        self.wanted.append(False)
        try:
            start = monotonic_ns()
            outputs = self.session.run(None, bound)
            end = monotonic_ns()
        except Exception as error:
            raise ModelError(engine_reason(error)) from error
        self.wanted[-1] = wanted
        return TimedRun(outputs, start, end)


class OnnxExecutable(Executable):
    one_shot_profiler = True

    def __init__(self, model: Path | bytes, setup: SessionSetup) -> None:
        self._model, self._setup = model, setup
        version = engine().__version__
        began = monotonic_ns()
        self._plain = setup.open(model, setup.session_options())
        self.network = Network(
            name="",
            engine="onnxruntime",
            engine_version=version,
            threads=setup.threads or default_threads(),
            load_ns=monotonic_ns() - began,
            resolution_ns=RESOLUTION_NS,
            notes=provider_notes(setup.providers),
        )
        self._source = read_graph(model)
        self.input_specs = input_specs(self._plain, self._source)
        self._reader = EventReader()
        self._window: _Window | None = None
        self._closed_windows: list[Table] = []
        self._uncollected = 0
        self._events_a_run = 0

    def run(self, bound: Any) -> Any:
        try:
            return self._plain.run(None, bound)
        except Exception as error:
            raise ModelError(engine_reason(error)) from error

    def run_profiled(self, bound: Any) -> TimedRun:
        return self._run_in_window(bound, wanted=True)

    def rehearse_profiled(self, bound: Any) -> None:
        if self._window:
            self._run_in_window(bound, wanted=False)
        else:
            self._primed_window(bound)  # Those runs are rehearsal enough.

    def collect(self, *, force: bool) -> Table | None:
        if force:
            self._close_window()
        if self._window or not self._uncollected:
            return None
        windows, self._closed_windows, self._uncollected = self._closed_windows, [], 0
        return np.concatenate(windows)

    def calibration_chain(self, length: int) -> Executable:
        return OnnxExecutable(chain_model(length), self._setup)

    def close(self) -> None:
        if self._window:
            self._window.file.close()
        self._window = self._plain = None

    @cached_property
    def _knowledge(self) -> GraphKnowledge:
        options = self._setup.session_options()
        return GraphKnowledge(
            self._source, optimised_graph(options, lambda: self._setup.open(self._model, options))
        )

    def _primed_window(self, bound: Any) -> _Window:
        if not self._events_a_run:
            # One run gives the layers, and says how fast events will pile up: a Loop can make any number.
            self._open_window().run(bound, wanted=False)
            self._close_window()
        window = self._window or self._open_window()
        while len(window.wanted) < _PRIMING_RUNS:
            window.run(bound, wanted=False)
        return window

    def _run_in_window(self, bound: Any, *, wanted: bool) -> TimedRun:
        window = self._primed_window(bound)
        timed = window.run(bound, wanted=wanted)
        if len(window.wanted) * self._events_a_run >= WINDOW_EVENTS:
            self._close_window()
        return timed

    def _open_window(self) -> _Window:
        options = self._setup.session_options()
        self._window = _Window(*open_profiling(options, lambda: self._setup.open(self._model, options)))
        return self._window

    def _close_window(self) -> None:
        if not self._window:
            return
        file, wanted = self._window.file, np.array(self._window.wanted, bool)
        self._window.session.end_profiling()
        self._window = None
        first_row = self._uncollected
        # Counted first: if Ctrl-C costs this window its rows, the next one's still find their runs.
        self._uncollected += int(wanted.sum())
        self._closed_windows.append(make_table(EXECUTIONS))
        profile = file.read(self._reader)
        self.network = self._knowledge.describe(self.network, self._reader, profile)
        in_a_run = profile.executions["inference"] != NO_INFERENCE
        if len(profile.inferences) < len(wanted) - 1 or (len(in_a_run) and not in_a_run.any()):
            note = "Runs that passed ONNX Runtime's cap of 1,000,000 events have no layer times."
            self.network = replace(self.network, notes=(*provider_notes(self._setup.providers), note))
        self._events_a_run = len(in_a_run) // max(len(profile.inferences), 1) + _OWN_EVENTS
        rows = profile.executions[in_a_run]
        rows = rows[wanted[rows["inference"]]]
        rows["inference"] = first_row + np.cumsum(wanted)[rows["inference"]] - 1
        self._closed_windows.append(rows)
