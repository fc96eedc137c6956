"""LiteRT. Its Python API has no operator times, so profiled runs go through the wheel's C library."""

from pathlib import Path
from types import ModuleType
from typing import Any

from layerscope.backends.litert.executable import load_model
from layerscope.backends.litert.watch import Hooks
from layerscope.engine import EngineBackend, Executable, LoadOptions, Watcher


class LiteRtBackend(EngineBackend):
    id = "litert"
    engine_modules = (
        "ai_edge_litert.interpreter",
        "ai_edge_litert.compiled_model",
        "tflite_runtime.interpreter",
        "tensorflow.lite.python.interpreter",
    )

    def accepts(self, model: Any) -> bool:
        return isinstance(model, Path) and model.suffix.lower() in (".tflite", ".lite", ".tfl")

    def load(self, model: Any, options: LoadOptions) -> Executable:
        return load_model(model, options)

    def watch(self, module: ModuleType, watcher: Watcher) -> None:
        Hooks(module, watcher)
