"""Times a program's own LiteRT calls. Its models have no profiler, so layers come from a replay."""

import os
import sys
from collections.abc import Hashable
from math import prod
from pathlib import Path
from types import ModuleType
from typing import Any

from msgspec.structs import replace

from layerscope.backends.litert.settings import ENGINE
from layerscope.engine import Call, Network, ObjectMap, WatchedModel, Watcher, describe_arrays, named_after
from layerscope.graph import Tensor

_DELEGATES = "No layer times: the program gives the model delegates or custom operators of its own."


class _Model:
    """An Interpreter or a CompiledModel. Each of its signatures is a network of its own."""

    def __init__(self, network: Network, source: Path | bytes | None) -> None:
        self.network, self.source = network, source
        self.options: dict[str, str] = {}
        self.signatures: dict[str | int | None, _Signature] = {}
        self.resizes = 0


class _Signature(WatchedModel):
    def __init__(self, watcher: Watcher, model: _Model, key: str | None, names: dict[int, str]) -> None:
        """`names` are the signature's names for an Interpreter's input tensors, by position."""
        network, settings = model.network, {"signature": key} if key else {}
        super().__init__(
            watcher, replace(network, name=f"{network.name}:{key}", settings=settings) if key else network
        )
        self._model, self._names, self._options = model, names, model.options | settings

    def shape_key(self, arguments: tuple[Any, ...], named: dict[str, Any]) -> Hashable:
        if hasattr(arguments[0], "_signature_key"):
            return (*named, *[each.shape for each in named.values()])
        return self._model.resizes

    def describe_inputs(self, arguments: tuple[Any, ...], named: dict[str, Any]) -> tuple[Tensor, ...]:
        return describe_arrays(self._copy_inputs(Call(id, arguments, named)))

    def start_profiler(self, call: Call) -> bool:
        if self._model.source:
            self.replay_later(call, self._model.source, lambda: self._copy_inputs(call), self._options)
        elif not self.network.notes:
            self.add_note("No layer times: the model was loaded before the profile began.")
        return False

    def _copy_inputs(self, call: Call) -> dict[str, Any]:
        owner = call.arguments[0]
        if hasattr(owner, "_signature_key"):
            return {name: each.copy() for name, each in call.named.items()}
        if hasattr(owner, "get_input_details"):
            details = owner.get_input_details()
            return {
                self._names.get(each["index"], each["name"]): owner.get_tensor(each["index"])
                for each in details
            }
        buffers = call.argument(2, "input_map") or call.named["input_buffers"]
        if not isinstance(buffers, dict):
            names = owner.get_signature_by_index(call.argument(1, "signature_index"))["inputs"]
            buffers = dict(zip(names, buffers, strict=True))
        return {name: _read_buffer(buffer) for name, buffer in buffers.items()}


class Hooks:
    def __init__(self, module: ModuleType, watcher: Watcher) -> None:
        self._watcher, self._models = watcher, ObjectMap[_Model]()
        self._version = getattr(sys.modules[module.__name__.partition(".")[0]], "__version__", None)
        if owner := getattr(module, "CompiledModel", None):
            loaders, runs = ["from_file", "from_buffer"], ["run_by_name", "run_by_index"]
        else:
            owner, loaders, runs = module.Interpreter, ["__init__"], ["invoke"]
            watcher.time_runs(module.SignatureRunner, "__call__", self._find_of_runner)
        for name in loaders:
            watcher.hook(owner, name, after=self._loaded, uses_files=True)
        for name in runs:
            watcher.time_runs(owner, name, self._find)
        for name in dir(owner):
            if name.startswith("resize_") or name == "allocate_tensors":
                watcher.hook(owner, name, after=self._resized)

    def _loaded(self, call: Call) -> None:
        named = call.named
        source = (
            call.argument(1, "model_path") or call.argument(2, "model_content") or named.get("model_data")
        )
        model = self._meet(call.result or call.arguments[0], source)
        if call.result:  # An Interpreter does most of its loading later, as it allocates.
            cpu = getattr(named.get("options"), "cpu_options", None)
            facts = {"load_ns": call.end_ns - call.start_ns, "threads": getattr(cpu, "num_threads", None)}
        else:
            facts = {"threads": call.argument(4, "num_threads")}
        model.network = replace(model.network, **facts)
        if getattr(named.get("experimental_op_resolver_type"), "name", "AUTO") not in ("AUTO", "BUILTIN"):
            model.options = {"kernels": "builtin"}
        if not call.result and (
            call.argument(3, "experimental_delegates") or "custom_op_registerers" in named
        ):
            model.network, model.source = replace(model.network, notes=(_DELEGATES,)), None

    def _meet(self, owner: Any, source: Any = None) -> _Model:
        network = Network(name=type(owner).__name__, engine=ENGINE, engine_version=self._version)
        if isinstance(source, str | os.PathLike):
            network = named_after(network, source := Path(source).absolute())
        return self._models.put(owner, _Model(network, source if isinstance(source, Path | bytes) else None))

    def _resized(self, call: Call) -> None:
        if model := self._models.get(id(call.arguments[0])):
            model.resizes += 1

    def _find_of_runner(self, arguments: tuple[Any, ...], named: dict[str, Any]) -> WatchedModel:
        self._resized(Call(id, (arguments[0]._interpreter,), {}))  # A runner resizes the inputs by itself.
        return self._signature(arguments[0]._interpreter, arguments[0]._signature_key)

    def _find(self, arguments: tuple[Any, ...], named: dict[str, Any]) -> WatchedModel:
        chosen = (
            arguments[1] if len(arguments) > 1 else named.get("signature_key", named.get("signature_index"))
        )
        return self._signature(arguments[0], chosen)

    def _signature(self, owner: Any, chosen: str | int | None) -> _Signature:
        model = self._models.get(id(owner)) or self._meet(owner)
        if chosen not in model.signatures:
            # A model's only signature can be run in several ways, which all make one network.
            keys = list(owner.get_signature_list())
            key = owner.get_signature_by_index(chosen)["key"] if isinstance(chosen, int) else chosen
            key = key if len(keys) > 1 else None
            if key not in model.signatures:
                listed = owner._get_full_signature_list() if hasattr(owner, "invoke") else {}
                names = {
                    index: name
                    for each in list(listed.values())[:1]
                    for name, index in each["inputs"].items()
                }
                model.signatures[key] = _Signature(self._watcher, model, key, names)
            model.signatures[chosen] = model.signatures[key]
        return model.signatures[chosen]


def _read_buffer(buffer: Any) -> Any:
    details = buffer.get_tensor_details()
    return buffer.read(prod(details["shape"]), details["dtype"]).reshape(details["shape"])
