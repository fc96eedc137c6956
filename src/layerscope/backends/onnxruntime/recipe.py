"""How a program made its session, and what can be learnt by making another like it."""

import functools
from collections.abc import Mapping
from contextlib import closing
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from layerscope.backends.onnxruntime.chain import chain_model
from layerscope.backends.onnxruntime.executable import OnnxExecutable
from layerscope.backends.onnxruntime.graph import Graph
from layerscope.backends.onnxruntime.profiling import ProfileFile, open_profiling, optimised_graph
from layerscope.backends.onnxruntime.sessions import CPU, FATAL_ONLY, SessionSetup, engine
from layerscope.engine.calibration import calibrate
from layerscope.records.network import ProfilerCost

_REMOTE = "AzureExecutionProvider"
"""It is in the usual build, and takes no node of an ordinary model."""


@dataclass(frozen=True)
class Recipe:
    """The arguments that the program gave to InferenceSession."""

    model: Path | bytes
    options: Any
    more: tuple[Any, ...]
    named: Mapping[str, Any]

    def open_profiling_copy(self) -> tuple[Any, ProfileFile]:
        return open_profiling(self.options, lambda: self._open(self.options))

    @property
    def asks_only_for_cpu(self) -> bool:
        """Before there is a session to ask. A provider that the build lacks is ignored by the engine."""
        asked = self.more[0] if self.more else self.named.get("providers")
        names = [each[0] if isinstance(each, tuple) else each for each in asked or ()]
        others = [each for each in engine().get_available_providers() if each not in (CPU, _REMOTE)]
        return not any(each in names or not names for each in others)

    @functools.cached_property
    def optimised_graph(self) -> Graph | None:
        """From a session of our own: saving the graph would make the program's keep its weights twice."""
        options = engine().SessionOptions()
        options.graph_optimization_level = self.options.graph_optimization_level
        options.log_severity_level, options.intra_op_num_threads = FATAL_ONLY, 1
        options.add_session_config_entry("session.disable_prepacking", "1")
        # A fall-back prints to the program's output.
        return optimised_graph(options, lambda: self._open(options, enable_fallback=False))

    def profiler_cost(self) -> ProfilerCost | None:
        """With a thread pool, each event also holds the pool's statistics, and costs more."""
        return _calibrated(1 if self.options.intra_op_num_threads == 1 else 2)

    def _open(self, options: Any, **changed: Any) -> Any:
        return engine().InferenceSession(self.model, options, *self.more, **{**self.named, **changed})


@functools.cache
def _calibrated(threads: int) -> ProfilerCost | None:
    with closing(OnnxExecutable(chain_model(1), SessionSetup(threads=threads))) as model:
        return calibrate(model)
