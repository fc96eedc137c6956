"""The machine's cores: their kinds, which ones a process may use, and keeping it to some of them."""

import ctypes
import os
import re
import sys
from collections.abc import Iterable, Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

import psutil

from layerscope.errors import UsageError
from layerscope.platforms import LINUX, MACOS, WINDOWS

Cores = frozenset[int]

_KINDS = ("big", "mid", "little")
_SAME_KIND = 0.85
"""Cores of one design can differ a little in their top clock, and so in their capacity."""
_RANGE = re.compile(r"(\d{1,4})(?:-(\d{1,4}))?")
_ROOT = Path("/")


def allowed_cores() -> set[int]:
    """Those of the main thread. Other cores say nothing about this process."""
    if sys.platform == "linux" and LINUX:
        return os.sched_getaffinity(os.getpid())
    return set(psutil.Process().cpu_affinity() if WINDOWS else range(os.cpu_count() or 1))


def core_kinds(root: Path = _ROOT) -> dict[str, Cores]:
    """The big, mid and little cores, fastest first. Empty if all are alike, or the system does not tell."""
    with suppress(OSError, ValueError):  # Intel's hybrid processors have a counting unit for each kind.
        big, little = ((root / f"sys/devices/cpu_{unit}/cpus").read_text() for unit in ("core", "atom"))
        return {"big": _listed(big), "little": _listed(little)}
    capacities = {}
    for path in root.glob("sys/devices/system/cpu/cpu[0-9]*/cpu_capacity"):
        with suppress(OSError, ValueError):
            capacities[int(path.parent.name.removeprefix("cpu"))] = int(path.read_text())
    if not capacities or min(capacities.values()) >= _SAME_KIND * max(capacities.values()):
        return {}
    most, least = max(capacities.values()), min(capacities.values())
    kinds: dict[str, set[int]] = {kind: set() for kind in _KINDS}
    for core, capacity in capacities.items():
        is_big, is_little = capacity >= _SAME_KIND * most, capacity * _SAME_KIND <= least
        kinds["big" if is_big else "little" if is_little else "mid"].add(core)
    return {kind: frozenset(cores) for kind, cores in kinds.items() if cores}


def allowed_kinds(root: Path = _ROOT) -> dict[str, Cores]:
    """The part of `core_kinds` that this process may use."""
    allowed = allowed_cores()
    return {kind: cores & allowed for kind, cores in core_kinds(root).items() if cores & allowed}


def choose_cores(text: str | None, root: Path = _ROOT) -> Cores | None:
    """The cores that a user names, as in "0-3,6", "big" or "big,mid"."""
    if text is None:
        return None
    if not (LINUX or WINDOWS):
        raise UsageError("This system does not let a program choose its cores. Leave out --cpus.")
    advice = "Give numbers and ranges such as '0-3,6', or big, mid or little."
    if not isinstance(text, str):
        raise UsageError(f"Cannot choose the cores {text!r}. {advice}")
    allowed, chosen = allowed_cores(), set[int]()
    for part in text.lower().replace(" ", "").split(","):
        if part in _KINDS:
            if part not in (kinds := allowed_kinds(root)):
                raise UsageError(
                    f"No core that this process may use is known to be {part}. "
                    f"Choose from: {', '.join([*kinds, spell_cores(allowed)])}."
                )
            chosen |= kinds[part]
            continue
        try:
            chosen |= _listed(part)
        except ValueError:
            raise UsageError(f"Cannot choose the cores {text!r}. {advice}") from None
    if chosen - allowed:
        raise UsageError(
            f"This process may not use core {spell_cores(chosen - allowed)}. "
            f"Choose from: {spell_cores(allowed)}."
        )
    return frozenset(chosen)


def spell_cores(cores: Iterable[int]) -> str:
    """As in "0-3,6"."""
    present = set(cores)
    firsts = sorted(core for core in present if core - 1 not in present)
    lasts = sorted(core for core in present if core + 1 not in present)
    return ",".join(f"{a}-{b}" if b > a else str(a) for a, b in zip(firsts, lasts, strict=True))


@contextmanager
def keeping_to(cores: Cores | None) -> Iterator[None]:
    """Keep every thread of this process, and the processes that it starts, to some cores for a while."""
    if cores is None:
        yield
    elif sys.platform == "linux" and LINUX:
        usual, before = allowed_cores(), {}
        for thread in _threads():
            with suppress(ProcessLookupError):
                before[thread] = os.sched_getaffinity(thread)
                os.sched_setaffinity(thread, cores)
        try:
            yield
        finally:
            for thread in _threads():
                with suppress(ProcessLookupError):
                    os.sched_setaffinity(thread, before.get(thread, usual))
    else:
        process, usual = psutil.Process(), allowed_cores()
        process.cpu_affinity(sorted(cores))
        try:
            yield
        finally:
            process.cpu_affinity(sorted(usual))


def processor_name(root: Path = _ROOT) -> str | None:
    with suppress(OSError, AttributeError):
        if sys.platform == "win32":
            import winreg

            with winreg.OpenKey(
                winreg.HKEY_LOCAL_MACHINE, r"HARDWARE\DESCRIPTION\System\CentralProcessor\0"
            ) as key:
                return str(winreg.QueryValueEx(key, "ProcessorNameString")[0]).strip()
        if MACOS:
            name, size = ctypes.create_string_buffer(256), ctypes.c_size_t(255)
            read = ctypes.CDLL(None).sysctlbyname
            read(b"machdep.cpu.brand_string", name, ctypes.byref(size), None, ctypes.c_size_t())
            return name.value.decode(errors="replace") or None
        lines = (root / "proc/cpuinfo").read_text(errors="replace").splitlines()
        fields = {key.strip(): value.strip() for key, _, value in (line.partition(":") for line in lines)}
        # Arm boards have no "model name", or one that says only "ARMv7 Processor".
        found = fields.get("Model") or fields.get("model name") or fields.get("Hardware")
        return found or (root / "proc/device-tree/model").read_text(errors="replace").rstrip("\0\n")
    return None


def _listed(text: str) -> Cores:
    cores: set[int] = set()
    for part in text.strip().split(","):
        if not (ends := _RANGE.fullmatch(part)) or int(ends[2] or ends[1]) < int(ends[1]):
            raise ValueError(part)
        cores.update(range(int(ends[1]), int(ends[2] or ends[1]) + 1))
    return frozenset(cores)


def _threads() -> list[int]:
    return [thread.id for thread in psutil.Process().threads()]
