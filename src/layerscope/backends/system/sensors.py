"""Clock frequency, temperature and energy, from sysfs. They are the machine's, not only the process's."""

import math
import re
from collections.abc import Callable, Iterable
from contextlib import ExitStack, suppress
from pathlib import Path

from layerscope.backends.system.source import (
    UNKNOWN,
    Register,
    Source,
    UnavailableError,
    reader,
)
from layerscope.platforms.cores import allowed_cores
from layerscope.records import system_counters as names

# Firmware can take a millisecond to answer, and its answer changes slowly.
SLOW_SENSOR_SECONDS = 0.09

# Other hwmon devices are disks and the like, which a reading can wake.
_CPU_MONITORS = ("coretemp", "k10temp", "zenpower")


class _Sensors(Source):
    """One number from each file. A sensor that does not answer is unknown for that sample."""

    paths: list[Path | None]
    shortest_interval = SLOW_SENSOR_SECONDS

    def start(self, held: ExitStack) -> None:
        self._readers = [path and reader(held, path) for path in self.paths]

    def read(self) -> Iterable[float]:
        return [_number(read) if read else UNKNOWN for read in self._readers]


class Frequency(_Sensors):
    def __init__(self, root: Path) -> None:
        files = root.glob("sys/devices/system/cpu/cpu[0-9]*/cpufreq/scaling_cur_freq")
        found = {int(path.parts[-3].removeprefix("cpu")): path for path in files if _answers(path)}
        cores = found.keys() & allowed_cores() if found else set()
        if not cores:
            raise UnavailableError(
                "The kernel has no cpufreq driver for these cores, as is usual in a virtual machine. "
                "Run on the hardware itself, with frequency scaling on in its firmware."
            )
        self.paths = [found[core] if core in cores else None for core in range(max(found) + 1)]

    def declare(self, register: Register) -> None:
        description = "The clock of each core that the process may use"
        details = {"kind": "absolute", "interpolation": "step", "units": "Hz", "multiplier": 1000}
        register(names.CPU_FREQUENCY, description, cores=len(self.paths), **details)


class Temperature(_Sensors):
    def __init__(self, root: Path) -> None:
        zones = [(_text(p.with_name("type")), p) for p in root.glob("sys/class/thermal/thermal_zone*/temp")]
        monitors = [(_text(p.with_name("name")), p) for p in root.glob("sys/class/hwmon/hwmon*/temp1_input")]
        sensors = zones + [(name, path) for name, path in monitors if name in _CPU_MONITORS]
        self._named = _distinct([(name, path) for name, path in sensors if _answers(path)])
        if not self._named:
            raise UnavailableError(
                "There is no thermal zone or CPU sensor in /sys/class, as is usual in a virtual machine. "
                "On the hardware itself, load the sensor's driver, such as coretemp or k10temp."
            )
        self.paths = list(self._named.values())

    def declare(self, register: Register) -> None:
        for name in self._named:
            details = {"kind": "absolute", "units": "Celsius", "multiplier": 0.001}
            register(f"{names.TEMPERATURE} {name}", "The reading of a thermal sensor", **details)


class Energy(_Sensors):
    shortest_interval = 0.0

    def __init__(self, root: Path) -> None:
        meters = list(root.glob("sys/class/powercap/*/energy_uj"))
        self._named = _distinct([(_text(path.with_name("name")), path) for path in meters if _answers(path)])
        if not self._named:
            raise UnavailableError(
                "The energy meters cannot be read: most kernels let only root do so. "
                "Run: sudo chmod a+r /sys/class/powercap/*/energy_uj"
                if meters
                else "There is no energy meter in /sys/class/powercap, as is usual in a virtual machine or "
                "on Arm. On Intel or AMD hardware, run: sudo modprobe intel_rapl_msr"
            )
        self.paths = list(self._named.values())
        self._ranges = [_number(p.with_name("max_energy_range_uj").read_bytes) for p in self._named.values()]

    def declare(self, register: Register) -> None:
        for name in self._named:
            description = "What a power domain used, for every program"
            register(f"{names.ENERGY} {name}", description, units="joules", multiplier=1e-6)

    def start(self, held: ExitStack) -> None:
        super().start(held)
        self._totals = list(super().read())

    def read(self) -> Iterable[float]:
        increases = []
        for index, total in enumerate(super().read()):
            increase = total - self._totals[index]
            # A meter starts again from 0 at the end of its range.
            increases.append(increase + self._ranges[index] if increase < 0 else increase)
            if not math.isnan(total):
                self._totals[index] = total
        return increases


def _number(read: Callable[[], bytes]) -> float:
    with suppress(OSError, ValueError):
        return int(read())
    return UNKNOWN


def _answers(path: Path) -> bool:
    return not math.isnan(_number(path.read_bytes))


def _text(path: Path) -> str:
    """A sensor's name, as a counter's name may spell it."""
    with suppress(OSError):
        return re.sub(r"[^ -~]", "_", path.read_text(errors="replace").strip()) or path.parent.name
    return path.parent.name


def _distinct(sensors: list[tuple[str, Path]]) -> dict[str, Path]:
    """Sensors of one name, as in two sockets, are told apart by their folders."""
    taken = [name for name, _ in sensors]
    return {
        name if taken.count(name) == 1 else f"{name} ({path.parent.name})": path
        for name, path in sorted(sensors)
    }
