"""PyTorch: modules, exported programs and TorchScript. Nearly every other module here imports torch."""

import logging
import sys
from pathlib import Path
from types import ModuleType
from typing import Any

from layerscope.backends.torch.pretrained import is_causal, is_pretrained
from layerscope.engine import EngineBackend, Executable, LoadOptions, Watcher
from layerscope.errors import ModelError
from layerscope.extras import require

# Files of weights are accepted too, so that they get a message that says what is needed.
_SUFFIXES = (".pt", ".pt2", ".pth", ".ptl", ".jit", ".torchscript", ".ckpt", ".safetensors", ".py")

log = logging.getLogger(__name__)


class TorchBackend(EngineBackend):
    id = "torch"
    engine_modules = ("torch",)

    def accepts(self, model: Any) -> bool:
        if isinstance(model, Path) and model.is_dir():
            return is_pretrained(model)
        if isinstance(model, Path):
            return (
                model.suffix.lower() in _SUFFIXES or ".py:" in model.name or model.name == "pytorch_model.bin"
            )
        if not (torch := sys.modules.get("torch")):
            return False
        if isinstance(model, dict):
            return any(isinstance(value, torch.Tensor) for value in model.values())
        return isinstance(model, torch.nn.Module | torch.export.ExportedProgram)

    def is_decoder(self, model: Path) -> bool:
        return is_pretrained(model) and is_causal(model)

    def load(self, model: Any, options: LoadOptions) -> Executable:
        require("torch", "torch")
        from layerscope.backends.torch.internals import check_internals

        check_internals()
        from layerscope.backends.torch.executable import load

        return load(model, options)

    def watch(self, module: ModuleType, watcher: Watcher) -> None:
        from layerscope.backends.torch.internals import check_internals

        try:
            check_internals()
        except ModelError as error:
            log.warning("%s", error)
            watcher.note(str(error))
            return
        from layerscope.backends.torch.watch import Hooks

        Hooks(watcher)
