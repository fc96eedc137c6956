import mmap
import os
import subprocess
import sys
import threading
import time
from pathlib import Path

import psutil
import pytest

import layerscope as ls
from layerscope.backends.system import SystemBackend, process, sensors
from layerscope.profiler import perf_events
from layerscope.profiler.perf_events import Count, PerfEvent
from layerscope.runtime.counter_sources import counter_sources
from layerscope.runtime.runtime import Runtime

from support.backends import registry_of, totals
from support.command import cli
from support.needs import need_program
from support.perf import PAGE_FAULTS, TASK_CLOCK, need_perf

NO_SUCH_EVENT = PerfEvent("Nonsense", "things", "Nothing", perf_events.PERF_TYPE_SOFTWARE, 1 << 20)


def sampling(path="a.lsc", period_ms=5, **options):
    return Runtime(path, registry=registry_of(SystemBackend(**options)), period_ms=period_ms)


def counters(path="a.lsc"):
    return {(each.name, each.core): each for each in ls.load(path).summary().counters}


def spin(seconds):
    until = time.thread_time() + seconds
    while time.thread_time() < until:
        pass


def touch(pages):
    memory = mmap.mmap(-1, pages * mmap.PAGESIZE, mmap.MAP_PRIVATE)
    memory.madvise(mmap.MADV_NOHUGEPAGE)
    memory[:: mmap.PAGESIZE] = bytes(pages)
    return memory


def test_it_counts_what_the_process_does():
    began = time.process_time()
    with sampling() as runtime:
        resident = psutil.Process().memory_info().rss
        spin(0.2)
        with touch(20_000):
            runtime.service.flush()
        for _ in range(20):
            time.sleep(0.001)
    used, found = time.process_time() - began, counters()
    assert 0.2 <= found["CPU time", None].total / 1e6 <= used
    assert 20_000 <= found["Minor page faults", None].total < 25_000
    assert found["Voluntary context switches", None].total >= 20
    assert found["Resident memory", None].max == pytest.approx(resident + 20_000 * mmap.PAGESIZE, abs=20e6)
    loads = [each for (name, _), each in found.items() if name == "Core load"]
    assert {each.core or 0 for each in loads} == os.sched_getaffinity(0)
    assert all(0 <= each.min <= each.max <= 100 for each in loads)
    assert max(each.max for each in loads) > 0


def test_two_runtimes_on_one_backend_each_get_the_whole_total():
    registry = registry_of(SystemBackend())
    with ls.Runtime("a.lsc", registry=registry, period_ms=3), ls.Runtime("b.lsc", registry=registry):
        touch(5000)
    assert all(5000 <= counters(name)["Minor page faults", None].total < 8000 for name in ("a.lsc", "b.lsc"))


def test_perf_events_cover_threads_old_new_and_ended_but_no_child_process():
    need_perf()
    go = threading.Event()
    old = threading.Thread(target=lambda: go.wait() and touch(3000))
    old.start()
    with sampling(perf_events=[TASK_CLOCK, PAGE_FAULTS]):
        go.set()
        new = threading.Thread(target=lambda: (touch(5000), spin(0.1)))
        new.start()
        old.join()
        new.join()
        subprocess.run([sys.executable, "-c", "b'x' * 100_000_000"], check=True)
    counted = totals(ls.load("a.lsc").summary())
    assert 8000 <= counted["Faults"] < 10_000
    assert counted["Task clock"] >= 0.09e9


def test_a_shared_hardware_counter_is_scaled_and_one_that_never_ran_is_unknown():
    before = Count(100, 1000, 1000)
    assert Count(150, 2000, 2000).since(before) == 50
    assert Count(150, 2000, 1250).since(before) == 200
    assert Count(100, 2000, 1000).since(before) is None
    assert before.since(before) == 0


def test_the_constants_are_those_of_the_kernels_header():
    names = [name for name in vars(perf_events) if name.startswith("PERF_")]
    Path("check.c").write_text(
        "#include <linux/perf_event.h>\n#include <stdio.h>\n#include <sys/syscall.h>\nint main(void) {\n"
        + "".join(f'printf("%ld ", (long){name});\n' for name in (*names, "SYS_perf_event_open"))
        + """struct perf_event_attr a = {.type = PERF_TYPE_HARDWARE, .size = PERF_ATTR_SIZE_VER0,
            .config = PERF_COUNT_HW_CACHE_MISSES, .inherit = 1, .inherit_thread = 1, .exclude_kernel = 1,
            .exclude_hv = 1, .read_format = PERF_FORMAT_TOTAL_TIME_ENABLED | PERF_FORMAT_TOTAL_TIME_RUNNING};
        for (unsigned i = 0; i < a.size; i++) printf("%02x", ((unsigned char *)&a)[i]);
        }"""
    )
    subprocess.run([need_program("cc"), "check.c", "-o", "check"], check=True)
    *numbers, attributes = subprocess.check_output(["./check"], text=True).split()
    header = dict(zip([*names, "SYSCALL"], map(int, numbers), strict=True))
    assert header == {name: getattr(perf_events, name) for name in header}
    assert {each.name: (each.type, each.config) for each in perf_events.HARDWARE_EVENTS} == {
        "Cycles": (header["PERF_TYPE_HARDWARE"], header["PERF_COUNT_HW_CPU_CYCLES"]),
        "Instructions": (header["PERF_TYPE_HARDWARE"], header["PERF_COUNT_HW_INSTRUCTIONS"]),
        "Cache misses": (header["PERF_TYPE_HARDWARE"], header["PERF_COUNT_HW_CACHE_MISSES"]),
    }
    flags = (
        perf_events.INHERIT | perf_events.INHERIT_THREAD | perf_events.EXCLUDE_KERNEL | perf_events.EXCLUDE_HV
    )
    assert perf_events.attributes(perf_events.HARDWARE_EVENTS[2], flags).hex() == attributes


def write(files):
    for name, content in files.items():
        Path(name).parent.mkdir(parents=True, exist_ok=True)
        Path(name).write_text(f"{content}\n")


def test_sensors_are_read_where_linux_offers_them(tmp_path, monkeypatch):
    monkeypatch.setattr(sensors._Sensors, "shortest_interval", 0)
    monkeypatch.setattr(process.CoreLoad, "shortest_interval", 0)
    monkeypatch.setattr(os, "sched_getaffinity", lambda pid: {0, 2})
    meter, zone = "sys/class/powercap/intel-rapl:0", "sys/class/thermal/thermal_zone"
    write(
        {
            **{f"sys/devices/system/cpu/cpu{n}/cpufreq/scaling_cur_freq": (n + 1) * 10**6 for n in range(3)},
            f"{zone}0/type": "acpitz", f"{zone}0/temp": 41500,
            f"{zone}1/type": "acpitz", f"{zone}1/temp": -2000,
            f"{zone}2/type": "asleep", f"{zone}2/temp": "",
            "sys/class/hwmon/hwmon0/name": "k10temp", "sys/class/hwmon/hwmon0/temp1_input": 60000,
            "sys/class/hwmon/hwmon1/name": "drivetemp", "sys/class/hwmon/hwmon1/temp1_input": 30000,
            f"{meter}/name": "package-0", f"{meter}/energy_uj": 7_000_000,
            f"{meter}/max_energy_range_uj": 10**7,
            "proc/stat": "cpu  9 9 9 9 9 9 9 9 0 0\ncpu0 10 0 10 10 0 0 0 0 0 0\ncpu1 1 0 0 0 0 0 0 0 0 0",
        }
    )  # fmt: skip
    with sampling(root=tmp_path, period_ms=1e6, perf_events=[]) as runtime:
        runtime.service.flush()
        for energy in (9_000_000, "", 1_000_000):
            write({f"{meter}/energy_uj": energy, f"{zone}0/temp": energy and 50000})
            runtime.service.flush()
        write({"proc/stat": "cpu0 30 0 20 15 5 0 0 0 7 0\ncpu1 5 0 0 0 0 0 0 0 0 0"})
    found = {key: each for key, each in counters().items() if each.kind == "absolute" or "Energy" in key[0]}
    assert found.pop(("Energy package-0", None)).total == pytest.approx(4)
    assert {key: (each.min, each.max) for key, each in found.items()} == {
        ("Core load", 0): (75, 75),
        ("CPU frequency", 0): (1e9, 1e9),
        ("CPU frequency", 2): (3e9, 3e9),
        ("Temperature acpitz (thermal_zone0)", None): (41.5, 50),
        ("Temperature acpitz (thermal_zone1)", None): (-2, -2),
        ("Temperature k10temp", None): (60, 60),
    }
    report = " ".join(str(ls.load("a.lsc").summary()).split())
    assert "CPU frequency 2.00 GHz mean, from 1.00 GHz to 3.00 GHz" in report
    assert "k10temp up to 60.0 °C" in report
    assert "Energy package-0 4 J" in report


def test_a_missing_source_is_absent_and_says_why(tmp_path):
    need_perf()
    backend = SystemBackend(tmp_path, [NO_SUCH_EVENT])
    ls.Runtime("a.lsc", registry=registry_of(backend)).close()
    missing = counter_sources(registry_of(backend))[1].unavailable
    assert list(missing) == [
        "Resident memory",
        "Core load",
        "CPU frequency",
        "Temperature",
        "Energy",
        "Time on big and little cores",
        "Throttling and under-voltage",
        "Nonsense",
    ]
    assert "modprobe intel_rapl_msr" in missing["Energy"]
    assert "virtual PMU" in missing["Nonsense"]
    names = [name for name, _ in counters()]
    assert "CPU time" in names
    assert not [name for name in names if name.startswith(tuple(missing))]


def test_a_source_that_breaks_does_not_cost_the_others(tmp_path, caplog):
    write({"proc/self/statm": "10 5 3"})
    with sampling(root=tmp_path, period_ms=1e6) as runtime:
        runtime.service.flush()
        write({"proc/self/statm": ""})
        runtime.service.flush()
        spin(0.05)
    [warning] = caplog.messages
    assert "'Resident memory' is left out" in warning
    assert counters()["CPU time", None].total >= 50_000


def test_the_command_accounts_for_every_source():
    listing = cli("counters").stdout
    sources = ["Inferences run", "CPU time", "Resident memory", "Core load", "CPU frequency", "Temperature"]
    assert all(name in listing for name in (*sources, "Energy", "Cycles", "Instructions", "Cache misses"))
    assert max(map(len, listing.splitlines())) <= 80
