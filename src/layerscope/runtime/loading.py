"""Chooses the backend for a model, and loads the model on it."""

import os
import re
from collections.abc import Iterable, Mapping
from dataclasses import replace
from pathlib import Path
from typing import Any

from layerscope.errors import ModelError, UsageError
from layerscope.runtime.backend import Backend, LoadOptions
from layerscope.runtime.backend_model import BackendModel, PlugInExecutable
from layerscope.runtime.executable import Executable
from layerscope.runtime.inputs import InputRequest
from layerscope.runtime.model_files import check_model_file
from layerscope.runtime.registry import BackendRegistry
from layerscope.runtime.unwatched import unwatched

_LENGTH = re.compile("seq|len", re.IGNORECASE)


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
    backend = choose_backend(registry, model, engine)
    settings = {key: str(value) for key, value in (options or {}).items()}
    with unwatched:
        loaded = backend.load(model, LoadOptions(threads=threads, options=settings))
    return PlugInExecutable(loaded, backend.id, threads) if isinstance(loaded, BackendModel) else loaded


def with_generation(
    requests: list[InputRequest],
    models: Iterable[tuple[Any, str | None]],
    prompt_tokens: int | None,
    new_tokens: int | None,
) -> list[InputRequest]:
    """Make the requests generate text if that was asked for, or if all the models are decoders.

    `models` holds each one with its engine. Inputs or lengths that the user has set mean a single pass.
    """
    first, is_asked = requests[0], prompt_tokens is not None or new_tokens is not None
    sets_inputs = first.shapes or first.given is not None or any(map(_LENGTH.search, first.dims))
    if is_asked and (sets_inputs or len(requests) > 1):
        raise UsageError(
            "--prompt-tokens and --new-tokens make the inputs. Leave out --shape, --inputs and any --dim "
            "that is a length or has several sizes."
        )
    if is_asked or (not sets_inputs and len(requests) == 1 and all(_is_decoder(*each) for each in models)):
        return [replace(first, generates=True, prompt_tokens=prompt_tokens, new_tokens=new_tokens)]
    return requests


def _is_decoder(model: Any, engine: str | None) -> bool:
    if not isinstance(model, str | os.PathLike):
        return False
    registry, path = BackendRegistry.installed(), Path(model)
    return choose_backend(registry, path, engine).is_decoder(path)


def choose_backend(registry: BackendRegistry, model: Any, engine: str | None) -> Backend:
    return _engine_called(registry, engine) if engine else _backend_for(registry, model)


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
