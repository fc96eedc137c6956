"""The sampler for any platform, in Python. It needs the GIL for each sample, which skews what it sees.

A thread gives the GIL up when it calls NumPy or waits, or else after 5 ms. So a stretch of Python code that
is shorter than that is charged to the call that follows it. The C sampler has no such fault.
"""

import dis
import gc
import struct
import sys
import threading
from _thread import LockType, allocate_lock, get_ident, start_new_thread
from random import Random
from types import CodeType, FrameType

from layerscope.attach.stacks.batch import Batch
from layerscope.platforms.clock import monotonic_ns

_ROW = struct.Struct("<qqII??")
_MOST_FRAMES = 1024
_MOST_REMEMBERED = 50_000
_MOST_WAITING_BYTES = 8 << 20
_USUAL_COST_NS = 100_000
"""If a sample costs more than this, samples become rarer in proportion."""

_BLOCKING_CALLS = frozenset(
    """
    GetQueuedCompletionStatus WaitForMultipleObjects WaitForSingleObject _accept _poll _select accept acquire
    connect control getaddrinfo input join_thread pause poll read readinto readline recv recv_into recvfrom
    run_forever select sigwait sleep wait wait4 waitKey waitpid
    """.split()  # noqa: SIM905
)
"""No portable call tells whether a thread is running, so one that is inside these counts as waiting."""
_BLOCKING_FUNCTIONS = {
    ("thread.py", "_worker"),
    ("runners.py", "Runner.run"),
    ("threading.py", "Thread.join"),
}
"""These wait in C under a name that is too common for the list above: `get`, uvloop's `run`, and `join`."""


class PortableSampler:
    def __init__(self, period_ns: int) -> None:
        self._period_ns = period_ns
        self._lock = threading.RLock()
        self._stop: LockType | None = None
        self._function_ids: dict[tuple[str, str, int], int] = {}
        self._stack_ids: dict[tuple[int, int], int] = {}
        self._blocking: dict[tuple[int, int], bool] = {}
        self._last_id = self._lost = 0
        self._functions: list[tuple[int, str, str, int]] = []
        self._stacks: list[tuple[int, int, int]] = []
        self._rows = bytearray()

    def start(self) -> bool:
        if self._stop is None:
            stop = allocate_lock()
            stop.acquire()
            try:
                start_new_thread(self._run, (stop,))
            except RuntimeError:  # The process may have no more threads.
                return False
            self._stop = stop
        return True

    def stop(self) -> None:
        stop, self._stop = self._stop, None
        if stop:
            stop.release()

    def take(self) -> Batch:
        with self._lock:
            batch = Batch(self._functions, self._stacks, bytes(self._rows), self._lost)
            self._functions, self._stacks, self._rows, self._lost = [], [], bytearray(), 0
        return batch

    def _run(self, stop: LockType) -> None:
        previous, cost, random = monotonic_ns(), 0.0, Random()
        # A random wait keeps a periodic program from always being caught at the same point.
        while not stop.acquire(
            timeout=random.uniform(0.5, 1.5) * self._period_ns * max(cost / _USUAL_COST_NS, 1) / 1e9
        ):
            with self._lock:
                now = monotonic_ns()
                self._sample(previous, now)
            cost += (min(monotonic_ns() - now, self._period_ns) - cost) / 32
            previous = now

    def _sample(self, previous: int, now: int) -> None:
        if len(self._rows) > _MOST_WAITING_BYTES:
            self._lost += 1
            return
        if len(self._stack_ids) + len(self._blocking) > _MOST_REMEMBERED:
            self._function_ids, self._stack_ids, self._blocking = {}, {}, {}
        native_ids = {thread.ident: thread.native_id for thread in threading.enumerate()}
        for ident, codes, instruction in _read_stacks():
            if native_id := native_ids.get(ident):
                stack = function = 0
                for code in reversed(codes):
                    function = self._function_id(code)
                    stack = self._stack_id(stack, function)
                if (function, instruction) not in self._blocking:
                    self._blocking[function, instruction] = _is_blocking(codes[0], instruction)
                running = not self._blocking[function, instruction]
                self._rows += _ROW.pack(previous, now - previous, native_id % 2**32, stack, running, True)

    def _function_id(self, code: CodeType) -> int:
        key = code.co_qualname, code.co_filename, code.co_firstlineno
        if not (id := self._function_ids.get(key)):
            id = self._function_ids[key] = self._last_id = self._last_id + 1
            self._functions.append((id, *key))
        return id

    def _stack_id(self, parent: int, function: int) -> int:
        if not (id := self._stack_ids.get((parent, function))):
            id = self._stack_ids[parent, function] = self._last_id = self._last_id + 1
            self._stacks.append((id, parent, function))
        return id


def _read_stacks() -> list[tuple[int, list[CodeType], int]]:
    """Each other thread's code, innermost first, and its current instruction.

    No frame outlives this call, since it would keep the program's variables alive.
    """
    # Early releases of Python 3.11 can deadlock if they collect garbage inside _current_frames.
    guarded = sys.version_info < (3, 12) and gc.isenabled()
    if guarded:
        gc.disable()
    try:
        frames = sys._current_frames()
    finally:
        if guarded:
            gc.enable()
    del frames[get_ident()]  # It would make a cycle with this frame.
    return [(ident, _codes(frame), frame.f_lasti) for ident, frame in frames.items()]


def _codes(frame: FrameType | None) -> list[CodeType]:
    codes: list[CodeType] = []
    while frame and len(codes) < _MOST_FRAMES:
        codes.append(frame.f_code)
        frame = frame.f_back
    return codes


def _is_blocking(code: CodeType, instruction: int) -> bool:
    """Whether the instruction is a call of something that is named in the lists above."""
    if any(
        code.co_qualname == name and code.co_filename.endswith(file) for file, name in _BLOCKING_FUNCTIONS
    ):
        return True
    *earlier, call = (each for each in dis.get_instructions(code) if each.offset <= max(instruction, 0))
    if "CALL" not in call.opname or not (within := call.positions) or within.lineno is None:
        return False
    # The callee is the last name that was loaded from where the call's own source text begins.
    names = [
        each.argval
        for each in earlier
        if each.opname.startswith("LOAD_")
        and each.positions
        and (each.positions.lineno, each.positions.col_offset) == (within.lineno, within.col_offset)
    ]
    return bool(names) and names[-1] in _BLOCKING_CALLS
