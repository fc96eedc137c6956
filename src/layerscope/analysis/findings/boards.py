"""Rules on what an Arm board does to every layer alike."""

from layerscope.analysis.findings.case import Lead, lead, readings
from layerscope.analysis.summary import Summary
from layerscope.formats.wording import duration, percent
from layerscope.records import system_counters as names
from layerscope.records.capture_data import CaptureData

_MUCH_ON_LITTLE_CORES = 0.2
_LEAST_CPU_TIME_US = 300_000
"""Less than this is too few samples."""


def little_cores(capture: CaptureData, summary: Summary) -> Lead | None:
    if not capture.machine or not (big := capture.machine.core_kinds.get("big")):
        return None
    times = {
        kind: sum(each.total or 0 for each in summary.counters if each.name == name)
        for kind, name in names.TIME_ON_CORES.items()
    }
    whole = sum(times.values())
    if whole < _LEAST_CPU_TIME_US or (share := times["little"] / whole) < _MUCH_ON_LITTLE_CORES:
        return None
    return lead(
        "little-cores",
        share * _time_at_stake(capture),
        f"{percent(share)} of the work ran on little cores.",
        evidence=f"They did {duration(times['little'])} of {duration(whole)} of CPU time. "
        "A layer that is shared among threads waits for the slowest.",
        next_step=f"Try the big cores alone: give run --cpus big, or start the program with "
        f"taskset -c {','.join(map(str, big))} and no more threads than those cores.",
    )


def throttled(capture: CaptureData, summary: Summary) -> Lead | None:
    low_voltage, slowed = (
        _share_of_samples(capture, name) for name in (names.UNDER_VOLTAGE, names.THROTTLED)
    )
    if not (low_voltage or slowed):
        return None
    states = (("under-voltage", low_voltage), ("throttling", slowed))
    return lead(
        "throttled",
        # Ranked as high as possible, since even a brief event makes every figure doubtful.
        _time_at_stake(capture),
        "The board's power supply is too weak, which slows it."
        if low_voltage
        else "The board was throttled.",
        evidence="Its firmware reported "
        + " and ".join(f"{state} for {percent(share)} of the time" for state, share in states if share)
        + ".",
        next_step="Use a stronger supply or a shorter cable, and measure again."
        if low_voltage
        else "Cool it, with a heat sink or a fan, and measure again.",
    )


def _share_of_samples(capture: CaptureData, name: str) -> float:
    series = [each for each in capture.series if (each.category, each.name) == (names.CATEGORY, name)]
    return max((float((each["value"] > 0).mean()) for each in readings(capture, series)), default=0.0)


def _time_at_stake(capture: CaptureData) -> float:
    return float(capture.inferences["duration"].sum()) / 1000
