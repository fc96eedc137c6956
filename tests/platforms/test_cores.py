"""The /sys trees are made up, after the kernel's Documentation/ABI/testing/sysfs-devices-system-cpu."""

import os
import re
import threading
from pathlib import Path

import pytest

import layerscope as ls
from layerscope.backends.system import SystemBackend, boards
from layerscope.platforms import cores
from layerscope.profiler.perf_events import cache_misses_counted
from layerscope.runtime.runtime import Runtime

from support.backends import registry_of
from support.command import cli, cli_json, refusal
from support.engine_models import planted_onnx

RK3588 = [405] * 4 + [1024, 1024, 1002, 1002]
FLAGS = "sys/devices/platform/soc/soc:firmware/get_throttled"


def write(files):
    for name, content in files.items():
        Path(name).parent.mkdir(parents=True, exist_ok=True)
        Path(name).write_text(f"{content}\n")


def make_board(capacities):
    write({f"sys/devices/system/cpu/cpu{core}/cpu_capacity": each for core, each in enumerate(capacities)})


@pytest.fixture
def eight_cores(monkeypatch):
    monkeypatch.setattr(os, "sched_getaffinity", lambda pid: set(range(8)))


@pytest.mark.parametrize(
    ("capacities", "kinds"),
    [
        (RK3588, {"big": "4-7", "little": "0-3"}),
        ([325] * 4 + [828] * 3 + [1024], {"big": "7", "mid": "4-6", "little": "0-3"}),
        ([446, 1024, 1024, 446, 446, 446], {"big": "1-2", "little": "0,3-5"}),
        ([1024, 1024, 1004, 1004], {}),
        ([], {}),
    ],
)
def test_kinds_follow_capacity(capacities, kinds):
    make_board(capacities)
    assert {kind: cores.spell_cores(each) for kind, each in cores.core_kinds(Path()).items()} == kinds


def test_intels_hybrid_cores():
    write({"sys/devices/cpu_core/cpus": "0-3", "sys/devices/cpu_atom/cpus": "4-5"})
    assert cores.core_kinds(Path()) == {"big": {0, 1, 2, 3}, "little": {4, 5}}


def test_cores_are_chosen_by_number_or_kind(eight_cores):
    make_board(RK3588)
    for text, chosen in {"0-2, 6": "0-2,6", "BIG": "4-7", "little,7": "0-3,7", "3": "3"}.items():
        assert cores.spell_cores(cores.choose_cores(text, Path())) == chosen
    for text, reason in {
        "mid": "Choose from: big, little, 0-7",
        "6-9": "may not use core 8-9",
        **dict.fromkeys(["", "3-1", "0,", "-1", "0-99999999999", (0, 1)], "Give numbers and ranges"),
    }.items():
        with pytest.raises(ls.LayerscopeError, match=reason):
            cores.choose_cores(text, Path())


def test_run_keeps_every_thread_to_its_cores_and_then_lets_go():
    usual, seen, done = os.sched_getaffinity(0), set(), threading.Event()
    (other := threading.Thread(target=done.wait)).start()

    def look(stage, fraction):
        if stage == "Measuring":
            seen.update(*(os.sched_getaffinity(each) for each in (0, other.native_id)))

    try:
        summary = ls.run(planted_onnx(Path()), runs=2, cpus=str(max(usual)), progress=look).summary()
        assert os.sched_getaffinity(0) == os.sched_getaffinity(other.native_id) == usual
    finally:
        done.set()
    assert seen == {max(usual)}
    assert (summary.machine.cores, summary.networks[0].threads) == (1, 1)
    assert "may not use core 9999" in refusal("run", "planted.onnx", "--cpus", "9999")


def test_diff_gives_each_side_its_own_cores():
    every = os.sched_getaffinity(0)
    first, second = str(min(every)), cores.spell_cores(sorted(every)[:2])
    result = cli_json("diff", planted_onnx(Path()), "--cpus", first, "--cpus", second, "--seconds", 1)
    assert (result["a"]["threads"], result["b"]["threads"]) == (1, min(len(every), 2))


def test_tune_tries_only_what_its_cores_allow():
    core, model = min(os.sched_getaffinity(0)), planted_onnx(Path())
    result = cli_json("tune", model, "--engine", "onnxruntime", "--cpus", core, "--seconds", 1)
    assert {each["settings"]["threads"] for each in [result["baseline"], *result["candidates"]]} == {1}
    assert result["machine"]["cores"] == 1


def capture_of(steps):
    """Each step is the files that change before the next sample."""
    backend = SystemBackend(root=Path().absolute())
    with Runtime("a.lsc", registry=registry_of(backend), period_ms=1e6) as runtime:
        runtime.service.flush()
        for files in steps:
            write(files)
            runtime.service.flush()
    return ls.load("a.lsc").summary()


def thread_status(thread, ticks, core):
    fields = [0] * 50  # As in proc_pid_stat(5), where the third field is the first after the name.
    fields[14 - 3], fields[15 - 3], fields[39 - 3] = ticks - 1, 1, core
    return {f"proc/self/task/{thread}/stat": f"{thread} (a) b) {' '.join(map(str, fields))}"}


def test_the_report_says_which_kind_of_core_did_the_work(eight_cores, monkeypatch):
    monkeypatch.setattr(boards.TimeByCoreKind, "shortest_interval", 0)
    monkeypatch.setattr("layerscope.runtime.machine.allowed_kinds", lambda: cores.allowed_kinds(Path()))
    make_board(RK3588)
    write(thread_status(1, 500, 4))
    summary = capture_of([thread_status(1, 560, 5) | thread_status(2, 30, 0), thread_status(1, 570, 3)])
    totals = {each.name: each.total for each in summary.counters}
    assert (totals["Time on big cores"], totals["Time on little cores"]) == (600_000, 400_000)
    assert summary.machine.core_kinds == {"big": (4, 5, 6, 7), "little": (0, 1, 2, 3)}
    assert "Cycles" not in totals
    assert re.search(r"Ran on +big cores 60(\.0)?%, little cores 40", cli("report", "a.lsc").stdout)
    (finding,) = summary.findings
    assert finding.id == "little-cores"
    assert "taskset -c 4,5,6,7" in finding.next_step


@pytest.mark.parametrize(
    ("flags", "most", "advice"),
    [("50005", (100, 100), "stronger supply"), ("80008", (0, 100), "Cool it"), ("f0000", (0, 0), None)],
)
def test_a_raspberry_pis_firmware_is_heard(flags, most, advice, monkeypatch):
    monkeypatch.setattr(boards.PiFirmware, "shortest_interval", 0)
    write({FLAGS: 0})
    summary = capture_of([{FLAGS: flags}, {FLAGS: 0}])
    found = {each.name: each.max for each in summary.counters}
    assert (found["Under-voltage"], found["Throttled"]) == most
    assert [advice in each.next_step for each in summary.findings] == ([True] if advice else [])


def test_a_mainline_kernel_tells_only_of_under_voltage(monkeypatch):
    monkeypatch.setattr(boards.PiFirmware, "shortest_interval", 0)
    monitor = "sys/class/hwmon/hwmon1"
    write({f"{monitor}/name": "rpi_volt", f"{monitor}/in0_lcrit_alarm": 0})
    found = {each.name: each.max for each in capture_of([{f"{monitor}/in0_lcrit_alarm": 1}]).counters}
    assert found["Under-voltage"] == 100
    assert "Throttled" not in found


def test_a_board_is_named_by_its_device_tree():
    write({"proc/cpuinfo": "processor\t: 0\nCPU part\t: 0xd0b", "proc/device-tree/model": "Radxa ROCK 5B\0"})
    assert cores.processor_name(Path()) == "Radxa ROCK 5B"


def test_cache_misses_are_labelled_by_what_the_processor_counts():
    assert [cache_misses_counted(each)[:7] for each in ("aarch64", "armv7l", "x86_64")] == [
        "Level-1",
        "Level-1",
        "Last-le",
    ]
