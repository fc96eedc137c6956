"""Reads the profiles of a native program's ONNX Runtime session, and names their layers."""

import re
from functools import lru_cache
from importlib.util import find_spec
from pathlib import Path
from typing import NamedTuple

import psutil

from layerscope.attach.native.ort_library import Options, ask_for_graph, ask_for_profiler_cost
from layerscope.attach.native.process import NativeLog, model_path
from layerscope.backends.onnxruntime.describe import GraphKnowledge
from layerscope.backends.onnxruntime.options import WRITES_FILES
from layerscope.backends.onnxruntime.profiling import ProfileReader, inference_numbers, update_network
from layerscope.backends.onnxruntime.sessions import CPU, parse_release
from layerscope.formats.models.onnx import read_graph
from layerscope.graph import Graph, weight_bytes
from layerscope.records.tables import Table
from layerscope.runtime.model_files import file_sha256

_PROVIDER = re.compile(rb'"provider" ?: ?"(\w+)"')
_HEAD_BYTES = 16 << 20
_MEMORY_TO_LOAD = 4
"""How many times the size of its weights must be free before we load a model to see how it is optimised."""
_SETTINGS = ("level", "config:", "dimension:")


class _Recipe(NamedTuple):
    """All that decides the graph that a session runs."""

    model: Path
    modified: str | None
    library: str | None
    """None if the graph cannot be had, as when part of it is on an accelerator."""
    settings: tuple[tuple[str, str], ...]


class OrtLayers:
    def __init__(self, log: NativeLog, fields: dict[str, str]) -> None:
        self._log, self._fields = log, fields
        self._reader: ProfileReader | None = None

    def read(self, path: Path, origin_ns: int, runs: Table) -> None:
        """`runs` are the rows of INFERENCES that the profile may cover."""
        log, is_first, on_cpu = self._log, self._reader is None, False
        if self._reader is None:
            with path.open("rb") as file:
                on_cpu = set(_PROVIDER.findall(file.read(_HEAD_BYTES))) <= {CPU.encode()}
            self._reader = ProfileReader(self._knowledge(on_cpu), parse_release(self._fields["version"]))
        profile, known = self._reader.read(path, origin_ns, log.network)
        update_network(log, known)
        if is_first and on_cpu and find_spec("onnx"):
            log.describe(profiler_cost=ask_for_profiler_cost(self._fields["library"], known.threads != 1))
        elif is_first and not on_cpu:
            log.add_note(
                "A layer on an accelerator shows its time on the host, which may be only that of queuing it."
            )
        spans = zip(
            runs["track"], runs["start"], runs["start"] + runs["duration"], runs["number"], strict=True
        )
        if len(runs):
            rows = profile.executions[profile.executions["inference"] >= 0]
            log.record_layers(rows, inference_numbers(profile, list(spans)))

    def _knowledge(self, on_cpu: bool) -> GraphKnowledge:
        fields, log = self._fields, self._log
        model = Path(fields["copy"]) if "copy" in fields else model_path(fields)
        if not find_spec("onnx"):
            log.add_note("Install the onnx package to see layers under the model's own names.")
        elif not model:
            log.add_note(
                "Layers have only the engine's names: no more than 256 MB of models are copied out of a "
                "program's memory. Load the model from its file."
            )
        elif not model.is_file() or fields.get("modified") not in (None, str(model.stat().st_mtime_ns)):
            log.add_note(
                "Layers have only the engine's names: the model's file was removed or changed after loading."
            )
        else:
            settings = tuple(each for each in fields.items() if each[0].startswith(_SETTINGS))
            recipe = _Recipe(model, fields.get("modified"), fields["library"] if on_cpu else None, settings)
            log.describe(model_sha256=_sha256(recipe))
            return GraphKnowledge(*_graphs(recipe))
        return GraphKnowledge(None, None)


@lru_cache(8)
def _sha256(recipe: _Recipe) -> str:
    return file_sha256(recipe.model)


@lru_cache(8)
def _graphs(recipe: _Recipe) -> tuple[Graph | None, Graph | None]:
    """The model's own graph and the optimised one. A program may make many sessions of one model."""
    source = read_graph(recipe.model)
    if not recipe.library or (
        source and weight_bytes(source) * _MEMORY_TO_LOAD > psutil.virtual_memory().available
    ):
        return source, None
    options = Options()
    for key, value in recipe.settings:
        group, _, name = key.partition(":")
        if group == "level":
            options.level = int(value)
        elif group == "dimension":
            options.dimensions[name] = int(value)
        elif not name.startswith(WRITES_FILES):
            options.config[name] = value
    return source, ask_for_graph(recipe.library, recipe.model, options)
