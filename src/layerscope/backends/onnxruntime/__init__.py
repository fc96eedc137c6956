"""The ONNX Runtime backend."""

from pathlib import Path
from types import ModuleType
from typing import Any

from layerscope.backends.onnxruntime.decoder_config import GENAI_CONFIG
from layerscope.engine import EngineBackend, Executable, LoadOptions, Watcher, check_model_file
from layerscope.errors import ModelError


class OnnxRuntimeBackend(EngineBackend):
    id = "onnxruntime"
    engine_modules = ("onnxruntime", "onnxruntime_genai")

    def accepts(self, model: Any) -> bool:
        if isinstance(model, Path) and model.is_dir():
            # A folder that also has PyTorch's weights is left to that backend.
            return _is_genai(model) or (_file_in(model) != model and not any(model.glob("*.safetensors")))
        return isinstance(model, Path) and model.suffix.lower() in (".onnx", ".ort")

    def is_decoder(self, model: Path) -> bool:
        from layerscope.backends.onnxruntime.decoders import DecoderLayout
        from layerscope.formats.models.onnx import read_graph

        if _is_genai(model):
            return True
        check_model_file(file := _file_in(model))
        if not (graph := read_graph(file)):
            return False
        inputs = {name: shape or () for name, shape in graph.declared_shapes.items()}
        outputs = {name: shape or () for name, (_, shape) in graph.declared_outputs.items()}
        layout = DecoderLayout.from_shapes(inputs, outputs)
        return bool(
            layout and layout.cache and not layout.others and not isinstance(inputs[layout.tokens][1], int)
        )

    def load(self, model: Any, options: LoadOptions) -> Executable:
        from layerscope.backends.onnxruntime.executable import load_model

        if not isinstance(model, Path):
            raise ModelError(f"ONNX Runtime runs model files, not a {type(model).__name__}. Give its path.")
        if _is_genai(model):
            from layerscope.backends.onnxruntime.genai.executable import GenaiExecutable

            return GenaiExecutable(model, options)
        return load_model(_file_in(model), options)

    def watch(self, module: ModuleType, watcher: Watcher) -> None:
        if module.__name__ == "onnxruntime":
            from layerscope.backends.onnxruntime.hooks import Hooks

            Hooks(module, watcher)
        else:
            from layerscope.backends.onnxruntime.genai.hooks import GenaiHooks

            GenaiHooks(module, watcher)


def _is_genai(path: Path) -> bool:
    return (path / GENAI_CONFIG).is_file()


def _file_in(path: Path) -> Path:
    """The model in a folder that an exporter wrote, with its config. Any other path is returned as it is."""
    return (
        path / "model.onnx"
        if all((path / name).is_file() for name in ("model.onnx", "config.json"))
        else path
    )
