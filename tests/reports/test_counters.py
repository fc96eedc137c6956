import numpy as np
import pytest

from layerscope import Capture
from layerscope.records.capture_data import build_capture
from layerscope.records.definitions import CounterKind, Series
from layerscope.records.tables import SAMPLES, make_table


def summary(*counters):
    """Each counter is its category, name, units and kind, its values half a second apart, and more fields."""
    items = []
    for id, (category, name, units, kind, values, more) in enumerate(counters):
        items.append(Series(id=id, category=category, name=name, units=units, kind=CounterKind(kind), **more))
        items.append(make_table(SAMPLES, series=id, time=np.arange(len(values)) * 5 * 10**8, value=values))
    return Capture(build_capture("test", items)).summary()


def test_a_rate_leaves_out_the_first_sample_whose_time_is_unknown():
    counters = summary(
        ("App", "a", None, "delta", [1000, 3, 5], {"multiplier": 2}),
        ("App", "b", None, "delta", [7], {}),
        ("App", "c", None, "absolute", [1, np.nan, 3], {}),
        ("App", "all at the start", None, "delta", [4, 0], {}),
        ("App", "idle", None, "delta", [0, 0], {}),
        ("App", "never sampled", None, "delta", [], {}),
    ).counters
    assert [(each.total, each.per_second, each.samples) for each in counters] == [
        (2016, 16, 3), (7, None, 1), (None, None, 2), (4, None, 2), (0, 0, 2),
    ]  # fmt: skip


def test_the_table_folds_cores_and_spells_units():
    report = summary(
        ("ArmNN_Runtime", "Network unloads", "networks", "delta", [0, 0], {}),
        ("ArmNN_Runtime", "Inferences run", "inferences", "delta", [200, 1000], {}),
        ("System", "CPU time", "microseconds", "delta", [0, 9e5, 1e6], {}),
        ("System", "Minor page faults", "faults", "delta", [0, 4000], {}),
        ("System", "Major page faults", "faults", "delta", [0, 2], {}),
        ("System", "Resident memory", "bytes", "absolute", [25_000, 75_000], {"multiplier": 4000}),
        *[("System", "Core load", "percent", "absolute", [n, n], {"core": n}) for n in range(64)],
        ("App", "Frames", "frames", "delta", [0, 15, 15], {}),
        ("App", "Queue", None, "absolute", [0, 1, 8], {}),
        *[("NPU", "Busy", "microseconds", "delta", [0, 1000], {"core": n}) for n in range(4)],
    )
    assert str(report).splitlines() == [
        "Counter         Units     Total  Per second  Min  Mean  Max",
        "Frames          frames       30          30",
        "Queue                                          0     3    8",
        "Busy (4 cores)          4.00 ms     8.00 ms",
        "",
        "CPU time         1.90 s, 1.90 cores busy",
        "Page faults      4,000 minor, 2 major",
        "Resident memory  300 MB at most, 200 MB mean (includes the profiler's memory)",
        "Core load        31.5% mean of 64 cores, the busiest 63.0%",
        "Runtime          Inferences run 1,200",
    ]


@pytest.mark.parametrize(
    ("counter", "line"),
    [
        (("System", "CPU time", "microseconds", "delta"), "CPU time 3.00 s in 3 processes"),
        (("System", "Energy package-0", "joules", "delta"), "Energy package-0 1.00 MJ (2.00 MW)"),
        (("System", "Resident memory", "bytes", "absolute"), "1.00 MB at most, 500 kB mean, in any one of 3"),
        (("ArmNN_Runtime", "Backends registered", "backends", "delta"), "Backends registered 1.00 M"),
        (("ArmNN_Runtime", "Inferences run", "inferences", "delta"), "Inferences run 3.00 M"),
        (("App", "Frames", None, "delta"), "Counter Total Frames (3 processes) 3.00 M"),
    ],
)
def test_processes_are_added_up_only_where_that_is_true(counter, line):
    report = summary(*[(*counter, [0, 1e6], {"pid": pid}) for pid in range(3)])
    assert line in " ".join(str(report).split())


def test_counters_of_one_name_are_told_apart():
    report = str(
        summary(("CPU", "Stalls", None, "delta", [1], {}), ("NPU", "Stalls", None, "delta", [2], {}))
    )
    assert report.splitlines()[1:] == ["Stalls (CPU)      1", "Stalls (NPU)      2"]
