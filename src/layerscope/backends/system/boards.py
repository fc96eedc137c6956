"""What matters most on an Arm board: which kind of core did the work, and whether firmware slowed it."""

import os
from collections.abc import Iterable
from contextlib import ExitStack, suppress
from os import listdir
from pathlib import Path

from layerscope.backends.system.sensors import SLOW_SENSOR_SECONDS
from layerscope.backends.system.source import UNKNOWN, Register, Source, UnavailableError, reader
from layerscope.platforms import procfs
from layerscope.platforms.cores import core_kinds, spell_cores
from layerscope.records import system_counters as names
from layerscope.service.threads import own_threads

# The low bits of the firmware's flags say what is so now. The high ones may date from any time since boot.
_UNDER_VOLTAGE, _CLOCK_CAPPED, _THROTTLED, _SOFT_TEMPERATURE_LIMIT = 1, 2, 4, 8


class TimeByCoreKind(Source):
    """An estimate: a thread's time since the last reading is booked to the core that it last ran on."""

    shortest_interval = SLOW_SENSOR_SECONDS

    def __init__(self, root: Path) -> None:
        self._kinds, self._folder = core_kinds(root), root / "proc/self/task"
        if not self._kinds:
            raise UnavailableError("The kernel shows no big and little cores.")
        self._tick_us = 1_000_000 // os.sysconf("SC_CLK_TCK")

    def declare(self, register: Register) -> None:
        for kind, cores in self._kinds.items():
            description = f"The time of the program's threads on cores {spell_cores(cores)}, by sampling"
            register(names.TIME_ON_CORES[kind], description, units="microseconds")

    def start(self, held: ExitStack) -> None:
        self._ticks: dict[str, int] = {}
        self.read()

    def read(self) -> Iterable[float]:
        before, self._ticks, times = self._ticks, {}, dict.fromkeys(self._kinds, 0)
        for thread in listdir(self._folder):  # noqa: PTH208 - a test suite may have mocked Path
            if int(thread) in own_threads:
                continue
            with suppress(OSError, IndexError):
                status = procfs.stat_fields(f"{self._folder}/{thread}")
                ticks = int(status[procfs.USER_TICKS]) + int(status[procfs.SYSTEM_TICKS])
                self._ticks[thread] = ticks
                for kind, cores in self._kinds.items():
                    if int(status[procfs.LAST_CORE]) in cores:
                        times[kind] += max(ticks - before.get(thread, 0), 0) * self._tick_us
        return times.values()


class PiFirmware(Source):
    """A Raspberry Pi's firmware lowers the clock by itself, and cpufreq goes on showing the old one.

    The kernel asks the firmware every two seconds. Each counter is 100 while its state lasts, and else 0.
    """

    shortest_interval = SLOW_SENSOR_SECONDS

    def __init__(self, root: Path) -> None:
        flags = [*root.glob("sys/devices/platform/*firmware/get_throttled")]
        flags += root.glob("sys/devices/platform/*/*firmware/get_throttled")
        alarms = [
            path
            for path in root.glob("sys/class/hwmon/hwmon*/in0_lcrit_alarm")
            if _is_named(path.parent, b"rpi_volt")
        ]
        self._counters: dict[str, tuple[Path, int]] = {}
        # Where there is an alarm, it also catches a dip between two of the kernel's questions.
        if alarms or flags:
            self._counters[names.UNDER_VOLTAGE] = (alarms or flags)[0], _UNDER_VOLTAGE
        else:
            raise UnavailableError("Only a Raspberry Pi's firmware reports these.")
        if flags:
            self._counters[names.THROTTLED] = flags[0], _CLOCK_CAPPED | _THROTTLED | _SOFT_TEMPERATURE_LIMIT

    def declare(self, register: Register) -> None:
        descriptions = {
            names.UNDER_VOLTAGE: "100 while the Raspberry Pi's power supply is too weak",
            names.THROTTLED: "100 while the Raspberry Pi's firmware holds the clock down",
        }
        for name in self._counters:
            register(name, descriptions[name], kind="absolute", interpolation="step", units="percent")

    def start(self, held: ExitStack) -> None:
        self._readers = [(reader(held, path), bits) for path, bits in self._counters.values()]

    def read(self) -> Iterable[float]:
        for read, bits in self._readers:
            try:
                yield 100 if int(read(), 16) & bits else 0
            except ValueError:
                yield UNKNOWN


def _is_named(monitor: Path, name: bytes) -> bool:
    try:
        return (monitor / "name").read_bytes().strip() == name
    except OSError:
        return False
