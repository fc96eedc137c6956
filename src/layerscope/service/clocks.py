"""Conversion from the clocks that engines and peers use to ours, `monotonic_ns`."""

from collections.abc import Callable

from layerscope.platforms.clock import monotonic_ns, raw_clock_ns, wall_clock_ns

_READINGS = 50


def offset_to_monotonic(clock: Callable[[], int] = wall_clock_ns) -> int:
    """What to add to a reading of `clock`, taken from the most tightly bracketed of several."""
    readings = [(monotonic_ns(), clock(), monotonic_ns()) for _ in range(_READINGS)]
    before, reading, after = min(readings, key=lambda each: each[2] - each[0])
    return (before + after) // 2 - reading


def from_high_resolution_clock(reading_ns: int) -> int:
    """Our time for a reading of C++'s `high_resolution_clock`.

    That is the wall clock in GNU's library, and the steady clock in Apple's and Microsoft's.
    """
    clock = min((wall_clock_ns, raw_clock_ns), key=lambda each: abs(each() - reading_ns))
    return reading_ns + offset_to_monotonic(clock)
