"""An ONNX model under measurement: one session for plain runs, and another that profiles."""

from contextlib import ExitStack
from functools import cached_property
from pathlib import Path
from typing import Any

import numpy as np
from msgspec.structs import replace

from layerscope.backends.onnxruntime.chain import chain_model
from layerscope.backends.onnxruntime.decoders import DecoderLayout
from layerscope.backends.onnxruntime.decoding import OnnxDecoder
from layerscope.backends.onnxruntime.describe import GraphKnowledge
from layerscope.backends.onnxruntime.optimised import optimised_graph
from layerscope.backends.onnxruntime.probe import probe_model
from layerscope.backends.onnxruntime.profiling import ProfileReader
from layerscope.backends.onnxruntime.sessions import (
    SessionSetup,
    describe_session,
    engine_reason,
    input_specs,
)
from layerscope.engine import (
    Decoder,
    Executable,
    InputRequest,
    LoadOptions,
    Probe,
    Table,
    TimedRun,
    check_model_file,
    from_high_resolution_clock,
    make_executions,
    monotonic_ns,
    with_file,
)
from layerscope.errors import ModelError
from layerscope.extras import require
from layerscope.formats.models.onnx import read_graph
from layerscope.formats.scratch import scratch_folder

_EVENTS_IN_A_PROFILE = 50_000
"""The engine holds about 2 kB for each event until its profile ends, and drops those past a million."""
_OWN_EVENTS = 2
# A new session is cold for two runs: the first plans its memory, and the second allocates to that plan.
_PRIMING_RUNS = 2
_OVER_THE_CAP = "Runs that passed ONNX Runtime's cap of 1,000,000 events have no layer times."


def load_model(path: Path, options: LoadOptions) -> Executable:
    check_model_file(path)
    require("onnx", "onnx")
    executable = OnnxExecutable(path, SessionSetup.parse(options))
    executable.network = replace(with_file(executable.network, path), settings=dict(options.options))
    return executable


class _ProfilingSession:
    """It serves for one profile, since the engine's profiler cannot start again."""

    def __init__(self, model: Path | bytes, setup: SessionSetup) -> None:
        self.wanted: list[bool] = []
        """For each of its runs, whether that is one of the user's."""
        self.contexts: list[int] = []
        """For each of its runs, the positions of a decoder's cache that are in use, or 0."""
        with ExitStack() as cleanup:
            options = setup.session_options()
            options.enable_profiling = True
            options.profile_file_prefix = str(cleanup.enter_context(scratch_folder()) / "profile")
            self.session = setup.open(model, options)
            self.origin_ns = from_high_resolution_clock(self.session.get_profiling_start_time_ns())
            self.cleanup = cleanup.pop_all()

    def run(self, bound: Any, *, wanted: bool) -> TimedRun:
        self.wanted.append(False)
        self.contexts.append(getattr(bound, "context", 0))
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
        began = monotonic_ns()
        self._plain = setup.open(model, setup.session_options())
        self.network = replace(describe_session(self._plain), load_ns=monotonic_ns() - began)
        self._source = read_graph(model)
        self.input_specs = input_specs(self._plain, self._source)
        self.output_names = [each.name for each in self._plain.get_outputs()]
        self._profiling: _ProfilingSession | None = None
        self._tables: list[Table] = []
        self._uncollected = 0
        self._events_a_run = 0

    def decoder(self, request: InputRequest) -> Decoder:
        path = self._model if isinstance(self._model, Path) else None
        return OnnxDecoder(DecoderLayout.of(self._plain), self.input_specs, path, request)

    def run(self, bound: Any) -> Any:
        try:
            return self._plain.run(None, bound)
        except Exception as error:
            raise ModelError(engine_reason(error)) from error

    def run_profiled(self, bound: Any) -> TimedRun:
        return self._run_with_profiler(bound, wanted=True)

    def rehearse_profiled(self, bound: Any) -> None:
        if self._profiling:
            self._run_with_profiler(bound, wanted=False)
        else:
            self._primed_session(bound)  # The session's priming runs are enough to warm the caches.

    def collect(self, *, force: bool) -> Table | None:
        if force:
            self._end_profile()
        if self._profiling or not self._uncollected:
            return None
        tables, self._tables, self._uncollected = self._tables, [], 0
        return np.concatenate(tables)

    def calibration_chain(self, length: int) -> Executable:
        return OnnxExecutable(chain_model(length), self._setup)

    def plain_script(self) -> str | None:
        return self._setup.plain_script(self._model) if isinstance(self._model, Path) else None

    def load_probe(self, probe: Probe) -> Executable | None:
        if probe.dtype == "bfloat16":
            return None
        return OnnxExecutable(probe_model(probe), SessionSetup(threads=self._setup.threads))

    def close(self) -> None:
        if self._profiling:
            self._profiling.session = None
            self._profiling.cleanup.close()
        self._profiling = self._plain = None

    @cached_property
    def _reader(self) -> ProfileReader:
        options = self._setup.session_options()
        optimised = optimised_graph(options, lambda: self._setup.open(self._model, options))
        return ProfileReader(GraphKnowledge(self._source, optimised))

    def _primed_session(self, bound: Any) -> _ProfilingSession:
        if not self._events_a_run:
            # One run gives the layers, and says how fast events will pile up: a Loop can make any number.
            self._profiling = _ProfilingSession(self._model, self._setup)
            self._profiling.run(bound, wanted=False)
            self._end_profile()
        self._profiling = self._profiling or _ProfilingSession(self._model, self._setup)
        while len(self._profiling.wanted) < _PRIMING_RUNS:
            self._profiling.run(bound, wanted=False)
        return self._profiling

    def _run_with_profiler(self, bound: Any, *, wanted: bool) -> TimedRun:
        session = self._primed_session(bound)
        timed = session.run(bound, wanted=wanted)
        if len(session.wanted) * self._events_a_run >= _EVENTS_IN_A_PROFILE:
            self._end_profile()
        return timed

    def _end_profile(self) -> None:
        if not (ending := self._profiling):
            return
        self._profiling, wanted, first_row = None, np.array(ending.wanted, bool), self._uncollected
        # Count the runs before reading, so that later profiles keep the right run numbers if Ctrl-C
        # interrupts this one.
        self._uncollected += int(wanted.sum())
        self._tables.append(make_executions())
        with ending.cleanup:
            path = Path(ending.session.end_profiling())
            ending.session = None  # Reading may open another session, which needs the memory.
            contexts = np.array(ending.contexts) if any(ending.contexts) else None
            profile, self.network = self._reader.read(path, ending.origin_ns, self.network, contexts)
        in_a_run = profile.executions["inference"] >= 0
        is_cut = len(profile.inferences) < len(wanted) - 1 or (len(in_a_run) and not in_a_run.any())
        if is_cut and _OVER_THE_CAP not in self.network.notes:
            self.network = replace(self.network, notes=(*self.network.notes, _OVER_THE_CAP))
        self._events_a_run = len(in_a_run) // max(len(profile.inferences), 1) + _OWN_EVENTS
        rows = profile.executions[in_a_run]
        rows = rows[wanted[rows["inference"]]]
        rows["inference"] = first_row + np.cumsum(wanted)[rows["inference"]] - 1
        self._tables.append(rows)
