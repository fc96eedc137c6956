"""Records a program's own use of PyTorch. The outermost call of a module is an inference."""

import threading
import weakref
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from functools import partial
from time import monotonic_ns
from typing import Any

import torch

from layerscope.backends.torch.calls import call_module, module_calls, outermost_hooks, this_thread
from layerscope.backends.torch.inputs import Arguments, describe_arguments, parameters_of
from layerscope.backends.torch.kineto import BUSY_NOTE, KinetoTrace, giving_way
from layerscope.backends.torch.layers import LayerBook
from layerscope.backends.torch.places import ModuleMap, class_name
from layerscope.engine.watching import Watcher
from layerscope.recorder.core import core
from layerscope.records.network import Network
from layerscope.runtime.unwatched import unwatched

MAX_NETWORKS = 1000
MAX_MODULE_CALLS = 20_000
OWN_SCOPE = "layerscope: PyTorch's profiler"


def watch_modules(watcher: Watcher) -> Callable[[], None]:
    modules = _Modules(watcher)
    giving_way.hold()
    module_calls.hold()
    outermost_hooks.append(modules.call)

    def undo() -> None:
        outermost_hooks.remove(modules.call)
        module_calls.release()
        giving_way.release()
        modules.close()

    return undo


class _Modules:
    def __init__(self, watcher: Watcher) -> None:
        self._watcher = watcher
        # By id, since a module can define equality; or by class.
        self._watched: dict[object, _Watched] = {}
        self._count = 0
        self._lock = threading.RLock()
        watcher.after_fork(lambda: setattr(self, "_lock", threading.RLock()))

    def call(self, module: Any, args: tuple[Any, ...], kwargs: dict[str, Any]) -> Any:
        this_thread.inside = True
        try:
            if unwatched.depth or not self._watcher.active or _is_no_inference():
                return call_module(module, *args, **kwargs)
            if watched := self._watched.get(id(module)) or self._add(module, Arguments(args, kwargs)):
                return watched.call(module, args, kwargs)
            return call_module(module, *args, **kwargs)
        finally:
            this_thread.inside = False

    def close(self) -> None:
        for watched in list(self._watched.values()):
            watched.recorder.close()
        self._watched.clear()

    def _add(self, module: Any, arguments: Arguments) -> "_Watched | None":
        with self._watcher.guard, self._lock:
            # Programs make a loss or a Softmax afresh for each call. Those of one class are one network.
            is_function = not (len(module._parameters) or len(module._buffers) or len(module._modules))
            key = (type(module), class_name(module)) if is_function else id(module)
            if key not in self._watched and self._count <= MAX_NETWORKS:
                self._count += 1
                if self._count > MAX_NETWORKS:
                    self._watcher.note(f"Only the first {MAX_NETWORKS:,} PyTorch modules were recorded.")
                    return None
                self._watched[key] = _Watched(self._watcher, module, arguments)
                if not is_function:
                    weakref.finalize(module, self._forget, key).atexit = False
            return self._watched.get(key)
        return None

    def _forget(self, key: object) -> None:
        if watched := self._watched.pop(key, None):
            self._watcher.later(watched.recorder.close)


class _Watched:
    """One module's network. It does not keep the module alive."""

    def __init__(self, watcher: Watcher, module: Any, arguments: Arguments) -> None:
        self._guard, self._slowing_runs = watcher.guard, watcher.slowing_runs
        weight = next(module.parameters(), None)
        device = "cpu" if weight is None else weight.device.type
        self._book = LayerBook(device, repeats_inputs=False)
        if device != "cpu":
            self._book.add_note(
                "Inference times end when the module returns, which may be before the device does."
            )
        self._modules: ModuleMap | None = ModuleMap(module)
        # The first call compiles. That can take minutes, and would use up the window.
        self._will_compile = self._modules.has_compiled
        self._reading = threading.Lock()
        self.recorder = watcher.add_network(
            Network(
                name=class_name(module),
                engine="torch",
                engine_version=str(torch.__version__),
                threads=torch.get_num_threads(),
                inputs=describe_arguments(arguments, parameters_of(module)),
                notes=self._book.notes,
            )
        )
        self._window = watcher.add_window(stop=self._reset, forked=self._reset, restartable=True)

    def call(self, module: Any, args: tuple[Any, ...], kwargs: dict[str, Any]) -> Any:
        # A run under the program's own profiler is slower than its latency, and has no layers.
        is_slowed = torch.autograd._profiler_enabled()
        if self._window.due and (trace := self._begin(module, is_slowed)):
            return self._profiled(trace, partial(call_module, module, *args, **kwargs))
        start = monotonic_ns()
        outputs = call_module(module, *args, **kwargs)
        end = monotonic_ns()
        with self._guard:
            self.recorder.record_inference(start, end, is_slowed)
        return outputs

    @contextmanager
    def _own_work(self) -> Iterator[None]:
        """It can take many times as long as a run. It is no scope's self time, and no other run's latency."""
        with core.scope(OWN_SCOPE), self._slowing_runs():
            yield

    def _reset(self) -> None:
        """The next window looks at the submodules again."""
        self._modules, self._reading = None, threading.Lock()

    def _begin(self, module: Any, is_slowed: bool) -> KinetoTrace | None:
        """Each run has a session of its own, so that the program's other code never pays for one."""
        trace = None
        with self._guard:
            if is_slowed:
                self._book.add_note(BUSY_NOTE)
                self.recorder.describe(notes=self._book.notes)
            elif self._will_compile:
                self._will_compile = False
            elif not KinetoTrace.current and self._window.enter():
                try:
                    with self._own_work():
                        self._modules = self._modules or ModuleMap(module)
                        trace = self._book.begin_trace(self._modules)
                finally:
                    if not trace:
                        self._window.leave()
        return trace

    def _profiled(self, trace: KinetoTrace, call: Callable[[], Any]) -> Any:
        timed = None
        try:
            timed = trace.run(0, call, MAX_MODULE_CALLS)
            return timed.outputs
        finally:
            with self._guard, self._own_work():
                trace.end()
                if timed:
                    self._record(trace, self.recorder.record_inference(timed.start_ns, timed.end_ns, True))
            self._window.leave()

    def _record(self, trace: KinetoTrace, number: int) -> None:
        """At once: reading in the background would fight the next run for the GIL, and slow its operators."""
        book = self._book
        if trace.runs != [0]:
            too_long = f"A run made over {MAX_MODULE_CALLS:,} module calls, too many for layer times."
            book.add_note(too_long if this_thread.markers_left < 0 else BUSY_NOTE)
            self.recorder.describe(notes=book.notes)
            self._window.close()
            return
        with self._reading:
            executions = book.read(trace)
            self.recorder.describe(layers=tuple(book.layers), connections=book.connections, notes=book.notes)
            self.recorder.record_layers(executions, [number])


def _is_no_inference() -> bool:
    """The module is being traced, given fake tensors, or run again by a checkpoint's backward pass."""
    return bool(
        torch._C._get_tracing_state()
        or torch.compiler.is_compiling()
        or torch._C._get_dispatch_mode(torch._C._TorchDispatchModeKey.FAKE)
        or torch._C._current_graph_task_id() != -1
    )
