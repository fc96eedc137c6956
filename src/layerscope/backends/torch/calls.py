"""Sees each call of a module, without touching any module.

Forward hooks would switch off the fused Transformer path, and a loaded TorchScript module refuses them.
So `Module.__call__` itself is replaced, for as long as anyone needs it.
"""

import threading
from collections.abc import Callable
from functools import partial
from typing import Any

import torch
from torch._C._dynamo import eval_frame
from torch._C._profiler import _RecordFunctionFast
from torch.compiler import is_dynamo_compiling

from layerscope.engine import Patches

Outermost = Callable[[Any, tuple[Any, ...], dict[str, Any]], Any]

call_module = torch.nn.Module.__call__
_is_stock_call = call_module is getattr(torch.nn.Module, "_wrapped_call_impl", None)


class _Thread(threading.local):
    inside = False
    """A module's call is under way."""
    markers: dict[int, str] | None = None
    """While a run is profiled: by the id of each submodule, the event that marks its calls."""
    open_markers: list[Any]
    markers_left: float
    give_up: Callable[[], None]
    """Ends the profile of a run that has used up its markers."""


this_thread = _Thread()
outermost_hooks: list[Outermost] = []
"""The last of these makes each call that is inside no other."""


def _call(module: Any, /, *args: Any, **kwargs: Any) -> Any:
    # Under torch.compile this must call no Python of ours, which would be compiled too.
    if is_dynamo_compiling():
        return call_module(module, *args, **kwargs)
    # This frame replaces PyTorch's own, so that a deeply nested model needs no more stack than it does alone.
    is_plain = _is_stock_call and module._compiled_call_impl is None
    call = module._call_impl if is_plain else partial(call_module, module)
    if (markers := this_thread.markers) and (name := markers.get(id(module))):
        marker, opened = _RecordFunctionFast(name), this_thread.open_markers
        marker.__enter__()
        opened.append(marker)
        this_thread.markers_left -= 1
        if this_thread.markers_left < 0 and not eval_frame.get_eval_frame_callback():
            this_thread.give_up()
        try:
            return call(*args, **kwargs)
        finally:
            if opened:
                opened.pop().__exit__(None, None, None)
    if this_thread.inside or not outermost_hooks or eval_frame.get_eval_frame_callback():
        return call(*args, **kwargs)
    return outermost_hooks[-1](module, args, kwargs)


def _never_compile(function: Any) -> None:
    """Keep torch.compile from compiling our wrapper.

    All compiled modules would otherwise share its recompilation limit.
    """
    if hasattr(eval_frame, "set_code_exec_strategy"):
        action = eval_frame._FrameAction
        strategy = eval_frame._FrameExecStrategy(action.SKIP, action.DEFAULT)
        eval_frame.set_code_exec_strategy(function.__code__, strategy)
    else:
        eval_frame.skip_code(function.__code__)


class SharedPatch:
    """A patch that stays until its last user has gone."""

    def __init__(self, apply: Callable[[Patches], None]) -> None:
        self._apply = apply
        self._patches = Patches()
        self._users = 0
        self._lock = threading.Lock()

    def hold(self) -> None:
        with self._lock:
            if not self._users:
                self._apply(self._patches)
            self._users += 1

    def release(self) -> None:
        with self._lock:
            self._users -= 1
            if not self._users:
                self._patches.undo()


def _intercept(patches: Patches) -> None:
    _never_compile(_call)
    patches.set(torch.nn.Module, "__call__", _call)


module_calls = SharedPatch(_intercept)
