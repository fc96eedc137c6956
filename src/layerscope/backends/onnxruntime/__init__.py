"""The ONNX Runtime backend."""

from pathlib import Path
from types import ModuleType
from typing import Any

from layerscope.engine import EngineBackend, Executable, LoadOptions, Watcher
from layerscope.errors import ModelError


class OnnxRuntimeBackend(EngineBackend):
    id = "onnxruntime"
    engine_modules = ("onnxruntime", "onnxruntime_genai")

    def accepts(self, model: Any) -> bool:
        return isinstance(model, Path) and model.suffix.lower() in (".onnx", ".ort")

    def load(self, model: Any, options: LoadOptions) -> Executable:
        from layerscope.backends.onnxruntime.executable import load_model

        if not isinstance(model, Path):
            raise ModelError(f"ONNX Runtime runs model files, not a {type(model).__name__}. Give its path.")
        return load_model(model, options)

    def watch(self, module: ModuleType, watcher: Watcher) -> None:
        if module.__name__ == "onnxruntime":
            from layerscope.backends.onnxruntime.hooks import Hooks

            Hooks(module, watcher)
        else:
            from layerscope.backends.onnxruntime.genai.hooks import GenaiHooks

            GenaiHooks(module, watcher)
