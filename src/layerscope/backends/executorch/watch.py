"""Times a program's own ExecuTorch calls. Its methods have no tracer, so layers come from a replay."""

from collections.abc import Hashable
from dataclasses import dataclass, field
from pathlib import Path
from types import ModuleType
from typing import Any

from msgspec.structs import replace

from layerscope.backends.executorch.runtime import describe_engine
from layerscope.engine import Call, ObjectMap, WatchedModel, Watcher, named_after
from layerscope.graph import Tensor

_LOADERS = {
    "_load_program": "path",
    "_load_program_from_buffer": "buffer",
    "_load_for_executorch": "path",
    "_load_for_executorch_from_buffer": "buffer",
}


@dataclass
class _Program:
    source: Path | bytes | None = None
    options: dict[str, str] = field(default_factory=dict)
    methods: dict[str, "_Method"] = field(default_factory=dict)


class _Method(WatchedModel):
    def __init__(self, watcher: Watcher, program: _Program, name: str) -> None:
        self._source, self._options = program.source, program.options | {"method": name}
        network = replace(describe_engine("program"), settings={"method": name})
        network = named_after(network, self._source) if isinstance(self._source, Path) else network
        super().__init__(
            watcher, network if name == "forward" else replace(network, name=f"{network.name}:{name}")
        )

    def shape_key(self, arguments: tuple[Any, ...], named: dict[str, Any]) -> Hashable:
        return (*[each.shape for each in _tensors(arguments, named).values()],)

    def describe_inputs(self, arguments: tuple[Any, ...], named: dict[str, Any]) -> tuple[Tensor, ...]:
        return tuple(
            Tensor(name=name, dtype=str(each.dtype).removeprefix("torch."), shape=tuple(each.shape))
            for name, each in _tensors(arguments, named).items()
        )

    def start_profiler(self, call: Call) -> bool:
        tensors = _tensors(call.arguments, call.named)
        if not self._source:
            self.add_note("No layer times: the program was loaded before the profile began.")
        elif not tensors or any(str(each.dtype) == "torch.bfloat16" for each in tensors.values()):
            self.add_note("No layer times: the method's inputs cannot be copied. Use: layerscope run")
        else:
            arrays = {name: each.detach().numpy() for name, each in tensors.items()}
            self.replay_later(
                call,
                self._source,
                lambda: {name: each.copy() for name, each in arrays.items()},
                self._options,
            )
        return False


class Hooks:
    def __init__(self, module: ModuleType, watcher: Watcher) -> None:
        self._watcher = watcher
        self._programs, self._methods = ObjectMap[_Program](), ObjectMap[_Method]()
        for name in _LOADERS:
            watcher.hook(module, name, after=self._program_loaded)
        watcher.hook(module.ExecuTorchProgram, "load_method", after=self._method_loaded)
        for name in ("__call__", "call", "execute"):
            watcher.time_runs(module.ExecuTorchMethod, name, self._find_method)
        for name in ("__call__", "forward", "run_method"):
            watcher.time_runs(module.ExecuTorchModule, name, self._find_in_module)

    def _program_loaded(self, call: Call) -> None:
        source = call.argument(0, _LOADERS[call.function.__name__])
        data = call.named.get("data_path")
        options = {"data": str(Path(data).absolute())} if isinstance(data, str) else {}
        self._programs.put(
            call.result, _Program(Path(source).absolute() if isinstance(source, str) else source, options)
        )

    def _method_loaded(self, call: Call) -> None:
        self._methods.put(call.result, self._method(call.arguments[0], call.argument(1, "method_name")))

    def _find_method(self, arguments: tuple[Any, ...], named: dict[str, Any]) -> WatchedModel:
        method = arguments[0]
        return self._methods.get(id(method)) or self._methods.put(
            method, _Method(self._watcher, _Program(), method.method_meta().name())
        )

    def _find_in_module(self, arguments: tuple[Any, ...], named: dict[str, Any]) -> WatchedModel:
        is_named = len(arguments) > 1 and isinstance(arguments[1], str)
        return self._method(arguments[0], arguments[1] if is_named else named.get("method_name", "forward"))

    def _method(self, owner: Any, name: str) -> _Method:
        program = self._programs.get(id(owner)) or self._programs.put(owner, _Program())
        if name not in program.methods:
            program.methods[name] = _Method(self._watcher, program, name)
        return program.methods[name]


def _tensors(arguments: tuple[Any, ...], named: dict[str, Any]) -> dict[str, Any]:
    """Under the names that `layerscope run` gives them. Every way of calling takes a list or one tensor."""
    given = named.get("inputs", next((each for each in arguments[1:] if not isinstance(each, str)), ()))
    tensors = [
        each for each in (given if isinstance(given, list | tuple) else [given]) if hasattr(each, "shape")
    ]
    return {f"input_{at}": each for at, each in enumerate(tensors)}
