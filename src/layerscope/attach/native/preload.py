"""Gets the shim into a program, and explains why a program gave nothing to record."""

import mmap
import os
import platform
import re
import shutil
import struct
import sys
from collections.abc import Sequence
from contextlib import suppress
from pathlib import Path

from layerscope.engine.schedule import LayerSchedule

_ENGINE_MARKS = {"ONNX Runtime": b"session.disable_prepacking", "llama.cpp": b"general.quantization_version"}
"""Strings that occur in an engine's own binary, but not in a program that only links to it."""
_SHARED_BUILD = {"ONNX Runtime": "libonnxruntime.so", "llama.cpp": "libllama.so (-DBUILD_SHARED_LIBS=ON)"}
_PT_INTERP = 3
_NO_ENGINE = (
    "No process used Python or an engine that layerscope can see into. In native programs, those are ONNX "
    "Runtime and llama.cpp as shared libraries. A launcher that clears the environment keeps layerscope "
    "out, and so do Python's options -E, -I and -S. For a program that is built on Arm NN, use: "
    "layerscope listen"
)


def find_shim() -> Path | None:
    return next(Path(__file__).parent.glob("shim/layerscope*.so"), None) if sys.platform == "linux" else None


def shim_environment(shim: Path, folder: Path, schedule: LayerSchedule) -> dict[str, str]:
    """The variables that put the shim in every new process, and have it write to `folder`."""
    if re.search(r"[\s:]", str(shim)):  # The loader splits its list at these, and has no way to quote them.
        (folder / shim.name).symlink_to(shim)
        shim = folder / shim.name
    runs, seconds = schedule.limits
    limits = [-1 if schedule.is_random else runs, seconds * 1e9, (schedule.period or 0) * 1e9]
    return {
        "LAYERSCOPE_NATIVE": " ".join([*(str(int(min(each, 1 << 60))) for each in limits), str(folder)]),
        # The user's libraries stay first, since allocators and sanitizers rely on that.
        "LD_PRELOAD": _joined(os.environ.get("LD_PRELOAD"), str(shim)),
        # A program that was built with AddressSanitizer would refuse to start behind a preloaded library.
        "ASAN_OPTIONS": _joined("verify_asan_link_order=0", os.environ.get("ASAN_OPTIONS")),
    }


def why_nothing_was_recorded(command: Sequence[str]) -> str:
    if sys.platform != "linux":
        return (
            "No Python process took part, and native programs can be recorded only on Linux. Run the program "
            "there, or turn on its engine's own profiler and give that file to: layerscope report"
        )
    if not find_shim():
        return (
            "No Python process took part, and this install of layerscope cannot record native programs: it "
            f"was built without a C compiler, or for a system other than x86-64 or 64-bit Arm with glibc "
            f"(this is {platform.machine()}). Install gcc, and then: pip install --force-reinstall "
            "--no-deps --no-cache-dir --no-binary layerscope layerscope"
        )
    # The program may come after a launcher, as in: taskset 1 ./app
    for program in filter(None, map(shutil.which, command)):
        with suppress(OSError, ValueError, struct.error):
            if reason := _why_closed(Path(program)):
                return reason
    return _NO_ENGINE


def _why_closed(program: Path) -> str | None:
    with program.open("rb") as file, mmap.mmap(file.fileno(), 0, access=mmap.ACCESS_READ) as data:
        if data[:5] != b"\x7fELF\x02":
            return None
        for engine, mark in _ENGINE_MARKS.items():
            if data.find(mark) >= 0:
                return (
                    f"{program.name} has {engine} linked in statically, so layerscope cannot see its calls. "
                    f"Link it with {_SHARED_BUILD[engine]}."
                )
        (first,), (size, count) = struct.unpack_from("<Q", data, 32), struct.unpack_from("<HH", data, 54)
        if all(struct.unpack_from("<I", data, first + at * size)[0] != _PT_INTERP for at in range(count)):
            return (
                f"{program.name} is linked statically, so layerscope cannot be loaded into it. Link it "
                "dynamically, with its engine as a shared library."
            )
    return None


def _joined(*parts: str | None) -> str:
    return ":".join(filter(None, parts))
