"""Records a program's own use of PyTorch. The outermost call of a module is an inference."""

import threading
from collections.abc import Hashable
from functools import partial
from itertools import chain
from typing import Any

import torch
from torch.utils._pytree import tree_leaves

from layerscope.backends.torch.calls import call_module, module_calls, outermost_hooks, this_thread
from layerscope.backends.torch.inputs import Arguments, describe_arguments, parameters_of
from layerscope.backends.torch.kineto import BUSY_NOTE, KinetoTrace, giving_way
from layerscope.backends.torch.layers import LayerBook
from layerscope.backends.torch.places import ModuleMap, class_name, uncompiled
from layerscope.backends.torch.steps import StepReader, may_generate
from layerscope.engine import Call, Network, ObjectMap, Table, WatchedModel, Watcher
from layerscope.graph import Tensor

MAX_NETWORKS = 1000
MAX_MODULE_CALLS = 20_000
OWN_SCOPE = "layerscope: PyTorch's profiler"


class Hooks:
    def __init__(self, watcher: Watcher) -> None:
        self._watcher = watcher
        self._by_module = ObjectMap[WatchedModule]()
        self._by_class: dict[tuple[type, str], WatchedModule] = {}
        self._count = 0
        self._lock = threading.RLock()
        watcher.after_fork(lambda: setattr(self, "_lock", threading.RLock()))
        giving_way.hold()
        module_calls.hold()
        outermost_hooks.append(self._call)
        for undo in (giving_way.release, module_calls.release, partial(outermost_hooks.remove, self._call)):
            watcher.at_close(undo)

    def _call(self, module: Any, args: tuple[Any, ...], kwargs: dict[str, Any]) -> Any:
        this_thread.inside = True
        try:
            is_inference = self._watcher.is_watching and not _is_no_inference()
            if is_inference and (watched := self._by_module.get(id(module)) or self._add(module)):
                return watched.run_module((module, *args), kwargs)
            return call_module(module, *args, **kwargs)
        finally:
            this_thread.inside = False

    def _add(self, module: Any) -> "WatchedModule | None":
        with self._watcher.guard, self._lock:
            # Programs make a loss or a Softmax afresh for each call. Those of one class are one network.
            is_function = not (len(module._parameters) or len(module._buffers) or len(module._modules))
            kind = type(module), class_name(module)
            if known := self._by_class.get(kind) if is_function else self._by_module.get(id(module)):
                return known
            self._count += 1
            if self._count == MAX_NETWORKS + 1:
                self._watcher.note(f"Only the first {MAX_NETWORKS:,} PyTorch modules were recorded.")
            if self._count <= MAX_NETWORKS:
                added = WatchedModule(self._watcher, module)
                return (
                    self._by_class.setdefault(kind, added)
                    if is_function
                    else self._by_module.put(module, added)
                )
        return None


class WatchedModule(WatchedModel):
    """Records one module without keeping it alive.

    Each profiled run has its own trace, so other code is not slowed.

    A trace is read at once: in the background, that would compete with the next run's operators for the GIL.
    """

    scope_name = OWN_SCOPE

    def __init__(self, watcher: Watcher, module: Any) -> None:
        devices = (each.device.type for each in chain(module.parameters(), module.buffers()))
        device = next((each for each in devices if each != "cpu"), "cpu")
        self._book, self._parameters = LayerBook(device, repeats_inputs=False), parameters_of(module)
        if device != "cpu":
            self._book.add_note(
                "Inference times end when the module returns, which may be before the device does."
            )
        self._modules = ModuleMap(module)
        self._will_compile, self._is_too_long = self._modules.has_compiled, False
        self._steps = StepReader() if may_generate(uncompiled(module)) else None
        network = Network(
            name=class_name(module),
            engine="torch",
            engine_version=str(torch.__version__),
            threads=torch.get_num_threads(),
            notes=self._book.notes,
        )
        super().__init__(watcher, network)

    def shape_key(self, arguments: tuple[Any, ...], named: dict[str, Any]) -> Hashable:
        values = [*arguments[1:], *named.values()]
        if any(isinstance(each, list | tuple | dict) for each in values):
            values = tree_leaves(values)
        return (*named, *[(each.dtype, each.shape) for each in values if isinstance(each, torch.Tensor)])

    def describe_inputs(self, arguments: tuple[Any, ...], named: dict[str, Any]) -> tuple[Tensor, ...]:
        return describe_arguments(Arguments(arguments[1:], named), self._parameters)

    def run_module(self, arguments: tuple[Any, ...], named: dict[str, Any]) -> Any:
        # A run under the program's own profiler is slower than its latency, and has no layers.
        is_slowed = torch.autograd._profiler_enabled()
        if steps := self._steps:
            step = None
            with self.watcher.guard:
                step = steps.before(arguments[1:], named)
                if is_slowed and self.watcher.wants_layers:
                    self.add_note(BUSY_NOTE)
            if step:
                may_profile, self._will_compile = not (is_slowed or self._will_compile), False
                call = Call(call_module, arguments, named)
                return self.run_step(call, step, steps.after, may_profile=may_profile, is_slowed=is_slowed)
        if not (is_slowed or self._will_compile):
            return self.run(call_module, arguments, named)
        # The first call of a compiled module compiles it, which a trace would only make slower.
        call, self._will_compile = Call(call_module, arguments, named), False
        call.make()
        with self.watcher.guard:
            self.record(call, profiled=is_slowed)
            if is_slowed and self.watcher.wants_layers:
                self.add_note(BUSY_NOTE)
        return call.result

    def start_profiler(self, call: Call) -> bool:
        if KinetoTrace.current or self._is_too_long:
            return False
        self._modules = ModuleMap(call.arguments[0])  # The program may have changed its submodules.
        if trace := self._book.begin_trace(self._modules):
            run = partial(call_module, *call.arguments, **call.named)
            call.function = lambda *_, **__: trace.run(0, run, MAX_MODULE_CALLS).outputs
            call.data = trace
        return trace is not None

    def stop_profiler(self, call: Call) -> None:
        call.data.end()
        self._is_too_long = this_thread.markers_left < 0

    def read_layers(self, call: Call) -> Table | None:
        book, executions = self._book, None
        if call.data.runs == [0]:
            executions = book.read(call.data)
            self.describe(layers=tuple(book.layers), connections=book.connections, footprint=book.footprint)
        else:
            too_long = f"A run made over {MAX_MODULE_CALLS:,} module calls, too many for layer times."
            book.add_note(too_long if self._is_too_long else BUSY_NOTE)
        for note in book.notes:
            self.add_note(note)
        return executions


def _is_no_inference() -> bool:
    """The module is being traced, given fake tensors, or run again by a checkpoint's backward pass."""
    return bool(
        torch._C._get_tracing_state()
        or torch.compiler.is_compiling()
        or torch._C._get_dispatch_mode(torch._C._TorchDispatchModeKey.FAKE)
        or torch._C._current_graph_task_id() != -1
    )
