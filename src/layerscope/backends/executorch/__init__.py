"""ExecuTorch, through its stock Python runtime."""

from pathlib import Path
from types import ModuleType
from typing import Any

from layerscope.backends.executorch.executable import ExecuTorchExecutable
from layerscope.backends.executorch.runtime import BINDINGS, ENGINE
from layerscope.backends.executorch.watch import Hooks
from layerscope.engine import EngineBackend, Executable, LoadOptions, Watcher


class ExecuTorchBackend(EngineBackend):
    id = ENGINE
    engine_modules = (BINDINGS,)

    def accepts(self, model: Any) -> bool:
        return isinstance(model, Path) and model.suffix.lower() == ".pte"

    def load(self, model: Any, options: LoadOptions) -> Executable:
        return ExecuTorchExecutable(model, options)

    def watch(self, module: ModuleType, watcher: Watcher) -> None:
        Hooks(module, watcher)
