"""Chooses the backend for a model, and loads the model on it."""

import os
from collections.abc import Mapping
from pathlib import Path
from typing import Any

from layerscope.errors import ModelError, UsageError
from layerscope.runtime.backend import Backend, LoadOptions
from layerscope.runtime.backend_model import BackendModel, PlugInExecutable
from layerscope.runtime.executable import Executable
from layerscope.runtime.model_files import check_model_file
from layerscope.runtime.registry import BackendRegistry
from layerscope.runtime.unwatched import unwatched


def load_executable(
    registry: BackendRegistry,
    model: Any,
    *,
    engine: str | None = None,
    threads: int | None = None,
    options: Mapping[str, str] | None = None,
) -> Executable:
    if threads is not None and threads < 1:
        raise UsageError(f"Cannot run on {threads} threads. Give 1 or more.")
    if isinstance(model, str | os.PathLike):
        model = Path(model)
    backend = _engine_called(registry, engine) if engine else _backend_for(registry, model)
    settings = {key: str(value) for key, value in (options or {}).items()}
    with unwatched:
        loaded = backend.load(model, LoadOptions(threads=threads, options=settings))
    return PlugInExecutable(loaded, backend.id, threads) if isinstance(loaded, BackendModel) else loaded


def _engine_called(registry: BackendRegistry, name: str) -> Backend:
    for backend in registry:
        if backend.id.casefold() == name.casefold():
            return backend
    engines = (each.id for each in registry if type(each).load is not Backend.load)
    raise UsageError(f"There is no engine '{name}'. Choose from: {', '.join(engines)}.")


def _backend_for(registry: BackendRegistry, model: Any) -> Backend:
    for backend in registry:
        if backend.accepts(model):
            return backend
    if not isinstance(model, Path):
        raise ModelError(f"No engine runs a {type(model).__name__}. Give a model file or a torch module.")
    check_model_file(model)
    raise ModelError(
        f"{model} does not look like a model. If it is one, name its engine with --engine. "
        "If it is a capture or a profile, open it with: layerscope report"
    )
