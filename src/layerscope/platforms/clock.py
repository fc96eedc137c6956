"""The clock of every time in a capture, and the other clocks that engines and peers use."""

import sys
import time

__all__ = ["CPU_TICK_SECONDS", "cpu_time_of", "monotonic", "monotonic_ns", "raw_clock_ns", "wall_clock_ns"]

if sys.platform == "win32":
    # Before Python 3.13, `time.monotonic` and `time.time` tick every 15.6 ms. The performance counter is
    # fine, and all processes share it.
    from time import perf_counter as monotonic
    from time import perf_counter_ns as monotonic_ns

    CPU_TICK_SECONDS = 1 / 64
    raw_clock_ns = monotonic_ns

    def wall_clock_ns() -> int:
        from layerscope.platforms import windows

        return windows.precise_time_ns()

else:
    from time import clock_gettime_ns, monotonic, monotonic_ns
    from time import time_ns as wall_clock_ns

    CPU_TICK_SECONDS = 0.01
    """The longest step in which the CPU time of other threads moves."""

    def raw_clock_ns() -> int:
        """The clock that gatord assumes. On macOS and Windows it is also C++'s `steady_clock`."""
        return clock_gettime_ns(time.CLOCK_MONOTONIC_RAW)


def cpu_time_of(pid: int) -> int:
    """Another process's CPU time in nanoseconds, on Linux. It is far finer than the ticks in /proc."""
    return time.clock_gettime_ns(~pid << 3 | 2)
