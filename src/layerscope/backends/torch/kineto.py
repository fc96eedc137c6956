"""One trace of the Kineto profiler.

A process can run only one at a time, and the user's own takes priority.
"""

import ctypes
import gc
import threading
import weakref
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from math import inf
from pathlib import Path
from typing import Any, ClassVar, Self

import torch
from torch._C._profiler import _RecordFunctionFast
from torch.autograd import profiler

from layerscope.backends.torch.calls import SharedPatch, module_calls, this_thread
from layerscope.backends.torch.places import ModuleMap
from layerscope.engine import Patches, TimedRun, at_fork, monotonic_ns, offset_to_monotonic

MARKER = "layerscope module "
"""Followed by the module's position. That of the root marks a whole run."""

BUSY_NOTE = "Runs under the program's own torch.profiler have no layer times: PyTorch allows one profiler."

# Neither library has a switch for its log in Python: the symbol of its level, and the level that is quiet.
_KINETO_LOG = ("_ZN9libkineto6Logger14severityLevel_E", 6)
_ALLOCATOR_LOG = ("FLAGS_caffe2_log_level", 2)
_LONGEST_WAIT_SECONDS = 60.0

_theirs: weakref.WeakSet[Any] = weakref.WeakSet()
_library = ctypes.CDLL(torch._C.__file__)


class _OurProfile(profiler.profile):  # type: ignore[misc]
    pass


class KinetoTrace:
    """Get one from `begin`. Its thread must make its runs, and `end` it."""

    current: ClassVar["KinetoTrace | None"] = None
    _turn: ClassVar[threading.Lock] = threading.Lock()

    def __init__(self, modules: ModuleMap, survey: bool, script_stacks: bool) -> None:
        self.modules, self.survey, self.script_stacks = modules, survey, script_stacks
        self.thread = threading.get_ident()
        self.runs: list[int] = []
        """For each run that was started, the number that it is to get, or -1 to leave it out."""
        self.result: Any = None
        self.clock_offset = offset_to_monotonic()
        self._markers = {
            key: f"{MARKER}{position}" for key, position in modules.positions.items() if position
        }
        self._profile = _OurProfile(
            use_kineto=True, record_shapes=True, with_modules=script_stacks, profile_memory=survey
        )

    @classmethod
    def begin(cls, modules: ModuleMap, *, survey: bool, script_stacks: bool) -> Self | None:
        """None if another profiler is on. A survey also follows tensors, which costs more."""
        if not cls._turn.acquire(blocking=False):
            return None
        try:
            if users_profiler_is_on():
                return None
            trace = cls(modules, survey, script_stacks)
            trace._profile._prepare_trace()  # The first time, this sets the level of Kineto's log.
            with _quiet(*_KINETO_LOG):
                trace._profile._start_trace()
            module_calls.hold()
            KinetoTrace.current = trace
            return trace
        finally:
            if KinetoTrace.current is None:
                cls._turn.release()

    def run(self, number: int, call: Callable[[], Any], most_module_calls: float = inf) -> TimedRun:
        """A run with more calls than that ends the trace, whose memory grows with every event."""
        this_thread.markers_left, this_thread.give_up = most_module_calls, end_own_trace
        opened = this_thread.open_markers = [_RecordFunctionFast(f"{MARKER}0")]
        self.runs.append(-1)
        # The allocator warns when a survey sees memory freed that it never saw allocated.
        with _quiet(*_ALLOCATOR_LOG, when=self.survey):
            opened[0].__enter__()
            this_thread.markers = self._markers
            try:
                start = monotonic_ns()
                outputs = call()
                end = monotonic_ns()
            finally:
                _close_markers()
        if KinetoTrace.current is self:
            self.runs[-1] = number
        return TimedRun(outputs, start, end)

    def end(self) -> None:
        if KinetoTrace.current is not self:
            return
        try:
            with _quiet(*_KINETO_LOG):
                self._profile.__exit__(None, None, None)
            self.result = self._profile.kineto_results
        finally:
            KinetoTrace.current = None
            module_calls.release()
            self._turn.release()

    def save(self, path: Path) -> None:
        with _quiet(*_KINETO_LOG):
            self.result.save(str(path))


def end_own_trace() -> None:
    """End this thread's trace, whichever model it is for. Its owner can still read it."""
    if (trace := KinetoTrace.current) and trace.thread == threading.get_ident():
        _close_markers()
        trace.end()


def users_profiler_is_on() -> bool:
    """Whether the program's own profiler is active.

    One that is still in its warm-up steps already holds Kineto.
    """
    if profiler._is_profiler_enabled or torch.autograd._profiler_enabled():
        return True
    return any(getattr(each, "entered", False) and each.kineto_results is None for each in _theirs)


def _close_markers() -> None:
    # A marker that outlived its profiler would write to freed memory under the next one.
    this_thread.markers = None
    opened = getattr(this_thread, "open_markers", [])
    while opened:
        opened.pop().__exit__(None, None, None)


def _give_way(patches: Patches) -> None:
    def waiting_for_ours(prepare: Any) -> Any:
        def prepare_trace(profile: Any) -> Any:
            if isinstance(profile, _OurProfile):
                return prepare(profile)
            end_own_trace()
            is_our_turn = KinetoTrace._turn.acquire(timeout=_LONGEST_WAIT_SECONDS)
            try:
                _theirs.add(profile)
                return prepare(profile)
            finally:
                if is_our_turn:
                    KinetoTrace._turn.release()

        return prepare_trace

    # This is the only way to find a profiler that was prepared before our hooks were installed.
    _theirs.update(each for each in gc.get_referrers(profiler.profile) if type(each) is profiler.profile)
    patches.wrap(profiler.profile, "_prepare_trace", waiting_for_ours)


@contextmanager
def _quiet(symbol: str, quiet_level: int, when: bool = True) -> Iterator[None]:
    level = ctypes.c_int()
    if when:
        with suppress(ValueError):
            level = ctypes.c_int.in_dll(_library, symbol)
    before, level.value = level.value, max(level.value, quiet_level)
    try:
        yield
    finally:
        level.value = before


def _forget_other_threads() -> None:
    if KinetoTrace._turn.locked() and not (
        KinetoTrace.current and KinetoTrace.current.thread == threading.get_ident()
    ):
        KinetoTrace.current, KinetoTrace._turn = None, threading.Lock()


giving_way = SharedPatch(_give_way)
"""While this is held, our trace ends whenever the program starts its own profiler."""

at_fork(after_in_child=_forget_other_threads)
