"""Times a program's own LiteRT calls. Its models were made without the profiler, so there are no layers."""

import os
import weakref
from collections.abc import Callable
from pathlib import Path
from time import monotonic_ns
from types import ModuleType
from typing import Any

from msgspec.structs import replace

from layerscope.backends.hashing import hash_later
from layerscope.backends.litert.profiler import engine_version
from layerscope.backends.litert.settings import ENGINE
from layerscope.engine.patches import Patches
from layerscope.engine.watching import Watcher
from layerscope.records.network import Network
from layerscope.runtime.model_files import named_after
from layerscope.runtime.unwatched import unwatched
from layerscope.service.network_log import NetworkLog

_NOTE = "LiteRT's Python API has no operator times. For those: layerscope run MODEL.tflite"

Function = Callable[..., Any]
Call = tuple[Any, str | int | None]
"""A model, and the key or position of the signature that is run, if one is named."""


def watch_module(module: ModuleType, watcher: Watcher) -> Callable[[], None]:
    hooks, patches = _Hooks(watcher), Patches()
    if hasattr(module, "CompiledModel"):
        owner = module.CompiledModel
        for name in ("from_file", "from_buffer"):
            patches.set(owner, name, classmethod(hooks.loading(getattr(owner, name).__func__)))
        patches.wrap(owner, "run_by_name", hooks.timing(_named("signature_key")))
        patches.wrap(owner, "run_by_index", hooks.timing(_named("signature_index")))
    else:
        patches.wrap(module.Interpreter, "__init__", hooks.loading)
        patches.wrap(module.Interpreter, "invoke", hooks.timing(lambda model, *_: (model, None)))
        patches.wrap(module.SignatureRunner, "__call__", hooks.timing(_of_runner))
    return patches.undo


def _named(parameter: str) -> Callable[..., Call]:
    return lambda model, args, kwargs: (model, args[0] if args else kwargs[parameter])


def _of_runner(runner: Any, *_: Any) -> Call:
    return runner._interpreter, runner._signature_key


class _Model:
    def __init__(self, network: Network) -> None:
        self.network = network
        self.recorders: dict[str | int | None, NetworkLog] = {}

    def close(self) -> None:
        for recorder in self.recorders.values():
            recorder.close()


class _Hooks:
    def __init__(self, watcher: Watcher) -> None:
        self._watcher = watcher
        self._models: weakref.WeakKeyDictionary[Any, _Model] = weakref.WeakKeyDictionary()

    def loading(self, original: Function) -> Function:
        def load(owner: Any, /, *args: Any, **kwargs: Any) -> Any:
            start = monotonic_ns()
            made = original(owner, *args, **kwargs)
            # An Interpreter does most of its loading later, as it allocates.
            load_ns = monotonic_ns() - start if made else None
            if self._watcher.active and not unwatched.depth:
                with self._watcher.guard:
                    source = args[0] if args else kwargs.get("model_path")
                    path = Path(source) if isinstance(source, str | os.PathLike) else None
                    self._meet(made or owner, path, load_ns=load_ns, threads=kwargs.get("num_threads"))
            return made

        return load

    def timing(self, identify: Callable[..., Call]) -> Callable[[Function], Function]:
        watcher = self._watcher

        def wrap(original: Function) -> Function:
            def run(owner: Any, /, *args: Any, **kwargs: Any) -> Any:
                start = monotonic_ns()
                outputs = original(owner, *args, **kwargs)
                end = monotonic_ns()
                if watcher.active and not unwatched.depth:
                    with watcher.guard:
                        self._recorder(*identify(owner, args, kwargs)).record_inference(start, end, False)
                return outputs

            return run

        return wrap

    def _meet(self, owner: Any, path: Path | None = None, **facts: Any) -> _Model:
        network = Network(name=type(owner).__name__, engine=ENGINE, engine_version=engine_version(), **facts)
        if path:
            network = named_after(network, path)
        self._models[owner] = model = _Model(replace(network, notes=(_NOTE,)))
        weakref.finalize(owner, model.close).atexit = False
        return model

    def _recorder(self, owner: Any, signature: str | int | None) -> NetworkLog:
        model = self._models.get(owner) or self._meet(owner)
        if signature not in model.recorders:
            # Each signature is a graph of its own, and a model's only one can be run in several ways.
            keys = list(owner.get_signature_list())
            key = owner.get_signature_by_index(signature)["key"] if isinstance(signature, int) else signature
            key = key if len(keys) > 1 else None
            if key not in model.recorders:
                model.recorders[key] = self._add(model.network, key)
            model.recorders[signature] = model.recorders[key]
        return model.recorders[signature]

    def _add(self, network: Network, key: str | None) -> NetworkLog:
        if key:
            network = replace(network, name=f"{network.name}:{key}", settings={"signature": key})
        recorder = self._watcher.add_network(network)
        hash_later(self._watcher, recorder)
        return recorder
