"""Drives the C sampler, and finds out for it where this Python keeps its frames.

The offsets differ between versions and builds. They are found by looking for known values in known objects,
so one binary serves them all, and a Python that is laid out in another way gets the portable sampler.
"""

import struct
import sys
from _thread import get_ident, get_native_id
from functools import cache
from types import CodeType, FrameType
from typing import NamedTuple

from layerscope.attach.stacks import _native
from layerscope.attach.stacks.batch import Batch

_WORD = struct.calcsize("P")
_FUNCTION = struct.Struct("=6I")
_STACK = struct.Struct("=3I")
_ENCODINGS = {1: "latin-1", 2: "utf-16-le", 4: "utf-32-le"}
_NO_CFRAME = -1


class Layout(NamedTuple):
    """Byte offsets in a thread state, a C frame, an interpreter frame, a code object and a string."""

    thread_id: int
    thread_frame: int
    cframe_frame: int
    """Before Python 3.13, the thread state points to a C frame, which points to the current frame."""
    frame_code: int
    frame_previous: int
    code_name: int
    code_file: int
    code_line: int
    ascii_text: int
    other_text: int


class NativeSampler:
    """A process has one at a time. Raises ValueError if this Python's memory cannot be read or understood."""

    def __init__(self, period_ns: int) -> None:
        self._period_ns = period_ns
        layout = _find_layout()
        # Early releases of Python 3.11 leave the parent's thread id in a forked child.
        if _words(_native.peek(_native.thread_state()))[layout.thread_id // _WORD] != get_native_id():
            raise ValueError("the thread state has the wrong id")
        _native.reset(CodeType, layout)

    def start(self) -> bool:
        return _native.start(self._period_ns)

    def stop(self) -> None:
        _native.stop()

    def take(self) -> Batch:
        packed, stacks, rows, lost = _native.take()
        functions, offset = [], 0
        while offset < len(packed):
            id, line, name_bytes, name_width, file_bytes, file_width = _FUNCTION.unpack_from(packed, offset)
            name_at = offset + _FUNCTION.size
            file_at = name_at + name_bytes
            offset = file_at + file_bytes
            name = packed[name_at:file_at].decode(_ENCODINGS[name_width], "replace")
            file = packed[file_at:offset].decode(_ENCODINGS[file_width], "replace")
            functions.append((id, name, file, line))
        return Batch(functions, list(_STACK.iter_unpack(stacks)), rows, lost)


@cache
def _find_layout() -> Layout:
    state = _words(_native.peek(_native.thread_state()))
    thread_id = state.index(get_native_id(), state.index(get_ident()))

    in_frame = _words(_native.peek(_interpreter_frame(sys._getframe())))
    frame_code = [word & ~3 for word in in_frame].index(id(sys._getframe().f_code))

    code = _words.__code__.replace(co_qualname="a name", co_filename="a file", co_firstlineno=0x1234567)
    in_code = _native.peek(id(code))
    text = chr(0xE9) * 8
    return Layout(
        thread_id * _WORD,
        *_current_frame_offsets(),
        frame_code=frame_code * _WORD,
        frame_previous=_previous_offset(),
        code_name=_words(in_code).index(id(code.co_qualname)) * _WORD,
        code_file=_words(in_code).index(id(code.co_filename)) * _WORD,
        code_line=in_code.index(struct.pack("i", code.co_firstlineno)),
        ascii_text=_native.peek(id(code.co_filename)).index(code.co_filename.encode()),
        other_text=_native.peek(id(text)).index(text.encode("latin-1")),
    )


def _previous_offset() -> int:
    frame, caller = _interpreter_frame(sys._getframe()), _interpreter_frame(sys._getframe(1))
    return _words(_native.peek(frame)).index(caller) * _WORD


def _current_frame_offsets() -> tuple[int, int]:
    """Every `peek` is called from this very frame, so that it is the current one."""
    frame = _interpreter_frame(sys._getframe())
    state = _words(_native.peek(_native.thread_state()))
    if sys.version_info >= (3, 13):
        return state.index(frame) * _WORD, _NO_CFRAME
    for index, word in enumerate(state):
        if frame in (cframe := _words(_native.peek(word))[:2]):
            return index * _WORD, cframe.index(frame) * _WORD
    raise ValueError("no C frame points to the current frame")


def _interpreter_frame(frame: FrameType) -> int:
    """A frame object is a reference count, a type, `f_back`, and then the address of the frame proper."""
    _, _, _, address, *_ = _words(_native.peek(id(frame)))
    return address


def _words(memory: bytes) -> list[int]:
    return memoryview(memory[: len(memory) // _WORD * _WORD]).cast("P").tolist()
