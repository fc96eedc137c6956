"""OpenVINO. Its profiler gives each layer's mean over a compiled model's life, and nothing finer."""

from pathlib import Path
from types import ModuleType
from typing import Any

from layerscope.backends.openvino.executable import load_model
from layerscope.backends.openvino.watch import Hooks
from layerscope.engine import EngineBackend, Executable, LoadOptions, Watcher


class OpenVinoBackend(EngineBackend):
    id = "openvino"
    engine_modules = ("openvino",)

    def accepts(self, model: Any) -> bool:
        if isinstance(model, Path):
            return model.suffix.lower() == ".xml"
        return type(model).__name__ == "Model" and type(model).__module__.partition(".")[0] == "openvino"

    def load(self, model: Any, options: LoadOptions) -> Executable:
        return load_model(model, options)

    def watch(self, module: ModuleType, watcher: Watcher) -> None:
        Hooks(module, watcher)
