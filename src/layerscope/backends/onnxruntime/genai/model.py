"""What `record` and `run` both need of an onnxruntime-genai model: its description and its layer times."""

import sys
from contextlib import ExitStack
from pathlib import Path
from typing import Any

from layerscope.backends.onnxruntime.decoder_config import GENAI_CONFIG, read_config
from layerscope.backends.onnxruntime.describe import GraphKnowledge
from layerscope.backends.onnxruntime.hooks import MOST_WEIGHT_BYTES
from layerscope.backends.onnxruntime.optimised import optimised_graph
from layerscope.backends.onnxruntime.sessions import SessionSetup
from layerscope.engine import Network, Step
from layerscope.formats.models.onnx import OnnxGraph, read_graph
from layerscope.formats.profiles.onnxruntime.events import RESOLUTION_NS
from layerscope.formats.scratch import scratch_folder
from layerscope.graph import Tensor, tensor_bytes, weight_bytes

MODULE = "onnxruntime_genai"
PROFILING_OPTION = "enable_profiling"


class GenaiFolder:
    def __init__(self, folder: Path) -> None:
        self.folder = folder.absolute()
        self.model: dict[str, Any] = read_config(folder / GENAI_CONFIG).get("model", {})
        self.decoder: dict[str, Any] = self.model.get("decoder", {})
        self.file = self.folder / self.decoder.get("filename", "model.onnx")
        self._source: OnnxGraph | None = None
        self._bytes_per_position: float | None = None
        self._logits_for_all: bool | None = None

    def read_source(self) -> None:
        """The config has the cache's dimensions, but not its type, nor which positions get logits."""
        graph = self._source = read_graph(self.file) if self.file.is_file() else None
        declared, names = graph.declared_outputs if graph else {}, self.decoder.get("outputs", {})
        sizes = [
            self.decoder.get(name, 0) for name in ("num_hidden_layers", "num_key_value_heads", "head_size")
        ]
        keys = declared.get(names.get("present_key_names", "present.%d.key").replace("%d", "0"))
        if keys and all(sizes):
            self._bytes_per_position = tensor_bytes(Tensor(dtype=keys[0], shape=(2, *sizes)))
        if shape := declared.get(names.get("logits", "logits"), (None, None))[1]:
            self._logits_for_all = len(shape) == 3 and shape[1] != 1

    def knowledge(self) -> GraphKnowledge:
        source, optimised = self._source, None
        is_on_cpu = not self.decoder.get("session_options", {}).get("provider_options")
        if source and is_on_cpu and weight_bytes(source) <= MOST_WEIGHT_BYTES:
            setup = SessionSetup(threads=1)
            options = setup.session_options()
            optimised = optimised_graph(options, lambda: setup.open(self.file, options))
        return GraphKnowledge(source, optimised)

    def describe(self) -> Network:
        return Network(
            name=self.folder.name,
            engine="onnxruntime-genai",
            engine_version=sys.modules[MODULE].__version__,
            model_path=str(self.file),
            threads=self.decoder.get("session_options", {}).get("intra_op_num_threads") or None,
            resolution_ns=RESOLUTION_NS,
        )

    def step(self, search: dict[str, Any], past: int, length: int) -> Step:
        """`search` is what GeneratorParams.get_search_options gives."""
        beams = int(search.get("num_beams", 1))
        step = Step(sequences=int(search.get("batch_size", 1)) * beams, length=length, past=past)
        step.copies_cache = beams > 1 or search.get("past_present_share_buffer") is False
        if self._bytes_per_position and search:
            positions = step.context if step.copies_cache else search["max_length"]
            step.cache_bytes = round(self._bytes_per_position * positions * step.sequences)
        if self._logits_for_all is not None:
            step.logits = length if self._logits_for_all else 1
        return step


class StepProfile:
    """The generator writes a profile of each pass, from now until `stop`."""

    def __init__(self, generator: Any) -> None:
        with ExitStack() as cleanup:
            self.folder = cleanup.enter_context(scratch_folder())
            generator.set_runtime_option(PROFILING_OPTION, str(self.folder / "run"))
            self.cleanup = cleanup.pop_all()

    @staticmethod
    def stop(generator: Any) -> None:
        generator.set_runtime_option(PROFILING_OPTION, "0")

    @property
    def file(self) -> Path | None:
        """None unless there was exactly one pass, since a profile's times count from the start of its own."""
        files = list(self.folder.iterdir())
        return files[0] if len(files) == 1 else None
