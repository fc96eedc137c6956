"""Counts events of a thread with Linux's perf_event_open. The constants are of linux/perf_event.h."""

import ctypes
import errno
import os
import platform
import struct
from typing import NamedTuple

from layerscope.errors import LayerscopeError
from layerscope.formats.descriptor import Descriptor
from layerscope.platforms import LINUX

PERF_TYPE_HARDWARE, PERF_TYPE_SOFTWARE = 0, 1
PERF_COUNT_HW_CPU_CYCLES, PERF_COUNT_HW_INSTRUCTIONS, PERF_COUNT_HW_CACHE_MISSES = 0, 1, 3
PERF_COUNT_SW_TASK_CLOCK, PERF_COUNT_SW_PAGE_FAULTS = 1, 2
PERF_FORMAT_TOTAL_TIME_ENABLED, PERF_FORMAT_TOTAL_TIME_RUNNING = 1, 2
PERF_FLAG_FD_CLOEXEC = 8

INHERIT, EXCLUDE_KERNEL, EXCLUDE_HV, INHERIT_THREAD = 1 << 1, 1 << 5, 1 << 6, 1 << 35

# The first version of perf_event_attr: type, size, config, two unused words, read_format and the flags.
_ATTRIBUTES = struct.Struct("=IIQ16xQQ16x")
_COUNT = struct.Struct("=QQQ")

# By the width of a pointer too: a 32-bit system on a 64-bit kernel reports the kernel's machine.
_SYSCALLS = {
    ("x86_64", 8): 298,
    ("aarch64", 8): 241,
    ("riscv64", 8): 241,
    ("aarch64", 4): 364,
    ("armv7l", 4): 364,
    ("armv8l", 4): 364,
}
SYSCALL = _SYSCALLS.get((platform.machine(), ctypes.sizeof(ctypes.c_void_p))) if LINUX else None


class PerfEvent(NamedTuple):
    name: str
    units: str
    description: str
    type: int
    config: int


def cache_misses_counted(machine: str) -> str:
    """The kernel's Arm drivers map the generic event to L1D_CACHE_REFILL."""
    return (
        "Level-1 data cache misses" if machine.startswith(("aarch64", "arm")) else "Last-level cache misses"
    )


HARDWARE_EVENTS = (
    PerfEvent("Cycles", "cycles", "CPU cycles", PERF_TYPE_HARDWARE, PERF_COUNT_HW_CPU_CYCLES),
    PerfEvent(
        "Instructions", "instructions", "Instructions retired", PERF_TYPE_HARDWARE, PERF_COUNT_HW_INSTRUCTIONS
    ),
    PerfEvent(
        "Cache misses",
        "misses",
        cache_misses_counted(platform.machine()),
        PERF_TYPE_HARDWARE,
        PERF_COUNT_HW_CACHE_MISSES,
    ),
)


class PerfError(LayerscopeError):
    """An event cannot be counted here."""


class Count(NamedTuple):
    value: int
    enabled_ns: int
    running_ns: int

    def since(self, earlier: "Count") -> float | None:
        """The count since an earlier reading, scaled up if the counter was multiplexed.

        None if it was never scheduled.
        """
        value = self.value - earlier.value
        enabled, running = self.enabled_ns - earlier.enabled_ns, self.running_ns - earlier.running_ns
        if running >= enabled:
            return value
        return round(value * enabled / running) if running else None


class PerfCounter:
    """One event of one thread, in user space: that needs the least privilege."""

    def __init__(self, event: PerfEvent, thread: int = 0, *, inherit: bool = False) -> None:
        """Thread 0 is the caller. With `inherit`, the threads that it starts from now on count too."""
        flags = EXCLUDE_KERNEL | EXCLUDE_HV | (INHERIT | INHERIT_THREAD if inherit else 0)
        descriptor, code = _open(event, thread, flags)
        if code == errno.EINVAL and inherit:
            # Before Linux 5.13, child processes cannot be left out.
            descriptor, code = _open(event, thread, flags & ~INHERIT_THREAD)
        if code == errno.ESRCH:
            raise ProcessLookupError(thread)
        if code:
            raise PerfError(_explain(code))
        self._descriptor = Descriptor(descriptor)

    def read(self) -> Count:
        return Count(*_COUNT.unpack(os.read(self._descriptor.fileno(), _COUNT.size)))

    def close(self) -> None:
        self._descriptor.close()


def attributes(event: PerfEvent, flags: int) -> bytes:
    read_format = PERF_FORMAT_TOTAL_TIME_ENABLED | PERF_FORMAT_TOTAL_TIME_RUNNING
    return _ATTRIBUTES.pack(event.type, _ATTRIBUTES.size, event.config, read_format, flags)


def _open(event: PerfEvent, thread: int, flags: int) -> tuple[int, int]:
    """A descriptor, and the error number or 0."""
    if SYSCALL is None:
        raise PerfError("perf events are supported only on Linux, on x86-64, Arm or RISC-V.")
    any_cpu = no_group = -1
    numbers = map(ctypes.c_long, (thread, any_cpu, no_group, PERF_FLAG_FD_CLOEXEC))
    buffer = ctypes.create_string_buffer(attributes(event, flags))
    descriptor = ctypes.CDLL(None, use_errno=True).syscall(ctypes.c_long(SYSCALL), buffer, *numbers)
    return descriptor, ctypes.get_errno() if descriptor < 0 else 0


def _explain(code: int) -> str:
    if code in (errno.EACCES, errno.EPERM):
        return (
            "The kernel does not allow perf events. Run 'sudo sysctl kernel.perf_event_paranoid=2', "
            "and give a container '--cap-add PERFMON'."
        )
    if code in (errno.ENOENT, errno.ENODEV, errno.EOPNOTSUPP):
        return (
            "The kernel offers no such hardware event, as is usual in a virtual machine. "
            "Turn on its virtual PMU, or run on the hardware itself."
        )
    if code == errno.ENOSYS:
        return "This kernel or sandbox has no perf events. Use a kernel built with CONFIG_PERF_EVENTS."
    if code == errno.EMFILE:
        return "Too many files are open for perf events. Raise the limit with 'ulimit -n'."
    return f"perf_event_open failed: {os.strerror(code)}. See whether 'perf stat true' works."
