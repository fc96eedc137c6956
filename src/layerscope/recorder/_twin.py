"""The hot path in Python, for installs with no compiler. It must behave as _native.c does."""

import itertools
import struct
import sys
from collections.abc import Callable
from threading import get_ident
from typing import Any, TypeVar, overload

from layerscope.platforms.clock import monotonic_ns

Function = TypeVar("Function", bound=Callable[..., Any])

OFF, ON, ASLEEP = range(3)
"""In the ASLEEP state, the first use of a scope or a counter calls `wake`, which may turn recording on."""

_NO_EPOCH = _NO_TRACK = 0
_NO_INFERENCE = -1
_ROW = struct.Struct("=qqII")  # records.tables.SCOPES
_RUN = struct.Struct("=qqIIq?Iq")  # records.tables.INFERENCES


class _State:
    by_name: dict[str, "Scope"]
    find_scope: Callable[[Any], Any]
    find_track: Callable[[], int]
    decorate: Callable[[str, Any], Any]
    wake: Callable[[], object]
    as_number: Callable[[Any, bool], float]

    def __init__(self) -> None:
        self.mode = OFF
        self.epoch = 1
        self.rows = _Rows(0)
        self.unfinished = _Sum()


class _Sum(dict[int, float]):
    """A total with one part per thread.

    It needs no lock, which could deadlock after a fork or in a signal handler.
    """

    def add(self, amount: float) -> None:
        thread = get_ident()
        self[thread] = self.get(thread, 0) + amount

    def total(self) -> float:
        return sum(self.copy().values())


class _Rows(bytearray):
    """A buffer of rows. Any thread may append to it while one thread drains it."""

    def __init__(self, most_bytes: int) -> None:
        self._most_bytes, self._lost, self._lost_taken = most_bytes, _Sum(), 0

    def admit(self) -> bool:
        """Whether there is room for a row. If not, it is counted as lost."""
        if len(self) < self._most_bytes:
            return True
        self._lost.add(1)
        return False

    def take(self) -> tuple[bytes, int]:
        taken = bytes(self)
        del self[: len(taken)]
        lost = int(self._lost.total()) - self._lost_taken
        self._lost_taken += lost
        return taken, lost


_state = _State()


class Scope:
    """It may be entered again before it is left, by any thread or task."""

    __slots__ = ("_entries", "_label", "_name")

    def __init__(self, name: str, label: int) -> None:
        self._name, self._label = name, label
        self._entries: list[tuple[int, int, int]] = []

    def __enter__(self) -> None:
        if _state.mode == ASLEEP:
            _state.wake()
        track = _state.find_track() if _state.mode == ON or self._entries else _NO_TRACK
        if _state.mode == ON:
            _state.unfinished.add(1)
            self._entries.append((track, _state.epoch, monotonic_ns()))
        else:
            self._entries.append((track, _NO_EPOCH, 0))

    def __exit__(self, *exception: object) -> None:
        if not self._entries:
            return
        end = monotonic_ns()
        track, epoch, start = self._entries.pop() if len(self._entries) == 1 else self._take_own_entry()
        if epoch == _state.epoch:
            _state.unfinished.add(-1)
            if _state.rows.admit():
                _state.rows.extend(_ROW.pack(start, end - start, track, self._label))

    def __call__(self, function: Function, /) -> Function:
        decorated: Function = _state.decorate(self._name, function)
        return decorated

    def _take_own_entry(self) -> tuple[int, int, int]:
        tracks, entries = (_state.find_track(), _NO_TRACK), self._entries.copy()
        own = next((entry for entry in reversed(entries) if entry[0] in tracks), entries[-1])
        self._entries.remove(own)
        return own


@overload
def scope(name: str, /) -> Scope: ...
@overload
def scope(name: Function, /) -> Function: ...
def scope(name: Any, /) -> Any:
    """Time a `with` block, or each call of a decorated function, under `name`."""
    found = (type(name) is str and _state.by_name.get(name)) or _state.find_scope(name)
    return Scope(found._name, found._label) if type(found) is Scope else found


def make_scope(name: str, label: int, /) -> Scope:
    """The scope to keep in `by_name`."""
    return Scope(name, label)


class Tally:
    _parts: _Sum

    def add(self, amount: float = 1, /) -> None:
        """Add to the total, from any thread. Outside a profile this does nothing."""
        if type(amount) is not int or abs(amount) > sys.maxsize:
            amount = _state.as_number(amount, True)
        if _state.mode == ASLEEP:
            _state.wake()
        if _state.mode == ON:
            self._parts.add(amount)

    @property
    def _value(self) -> float:
        return float(self._parts.total())

    @_value.setter
    def _value(self, value: float) -> None:
        self._parts = _Sum({0: value})


class Level:
    _value: float

    def set(self, value: float, /) -> None:
        """Set the value, which is sampled until it is set again. NaN makes it unknown."""
        value = _state.as_number(value, False)
        if _state.mode == ASLEEP:
            _state.wake()
        self._value = value


class RunLog:
    """Buffers one network's inferences until they are drained. Any thread may add one."""

    _plain_track: int
    """The track on which the C implementation stores a timed run without calling Python."""

    @property
    def inferences(self) -> int:
        """The runs so far, lost ones too."""
        return int(self._counted.total())

    def time_run(
        self, function: Callable[..., Any], arguments: tuple[Any, ...], named: Any, tag: tuple[int, int], /
    ) -> Any:
        """Call `function` and, if it returns, record that as an inference with no profiler.

        `tag` is the id of its input shape, and its size.
        """
        start = monotonic_ns()
        outputs = function(*arguments, **named)
        self._record_timed(start, monotonic_ns(), *tag)
        return outputs

    def _record_timed(self, start_ns: int, end_ns: int, shape: int, size: int) -> None:
        raise NotImplementedError

    def _restart(self, network: int, most: int, /) -> None:
        """Forget all runs, and hold up to `most` from now on."""
        self._network_id, self._numbers = network, itertools.count()
        self._counted, self._rows = _Sum(), _Rows(most * _RUN.size)

    def _keep(self, start_ns: int, end_ns: int, track: int, profiled: bool, shape: int, size: int, /) -> int:
        """Return the run's number, or -1 if there is no room for it."""
        self._counted.add(1)
        if not self._rows.admit():
            return _NO_INFERENCE
        number = next(self._numbers)
        row = start_ns, end_ns - start_ns, track, self._network_id, number, profiled, shape, size
        self._rows.extend(_RUN.pack(*row))
        return number

    def _take(self) -> tuple[bytes, int]:
        return self._rows.take()


def bind(*slow_paths: Any) -> None:
    """Give the hot path the table of scope names, and the Python functions for its slow paths."""
    state = _state
    state.by_name, state.find_scope, state.find_track, state.decorate, state.wake, state.as_number = (
        slow_paths
    )


def set_mode(mode: int, /) -> None:
    _state.mode = mode


def reset(capacity: int, /) -> None:
    """Forget all rows and open scopes, and hold up to `capacity` rows from now on."""
    _state.epoch += 1
    _state.rows, _state.unfinished = _Rows(capacity * _ROW.size), _Sum()


def take() -> tuple[bytes, int]:
    """The rows since the last call, and how many did not fit."""
    return _state.rows.take()


def count_unfinished() -> int:
    """Scopes that began while recording and have not ended."""
    return int(_state.unfinished.total())
