"""A description of the machine that we are running on."""

import platform
from datetime import UTC, datetime
from importlib.metadata import version
from pathlib import Path

import psutil

from layerscope.platforms.cores import allowed_cores, allowed_kinds, processor_name
from layerscope.records.definitions import Machine


def describe_machine() -> Machine:
    return Machine(
        host=platform.node(),
        cpu=processor_name(),
        architecture=platform.machine(),
        cores=len(allowed_cores()),
        core_kinds={kind: tuple(sorted(cores)) for kind, cores in allowed_kinds().items()},
        cpu_quota=cpu_quota(),
        memory_bytes=psutil.virtual_memory().total,
        system=f"{platform.system()} {platform.release()}",
        recorded_at=datetime.now(UTC).isoformat(timespec="seconds"),
        versions={"python": platform.python_version(), "layerscope": version("layerscope")},
    )


def cpu_quota(root: Path = Path("/")) -> float | None:
    """How many cores' worth of time the process's control groups allow it, as in a container."""
    quotas = []
    for line in _read(root / "proc/self/cgroup").splitlines():
        _, controllers, path = line.split(":", 2)
        # A container sees its own group at the top of the tree, whatever its path on the host.
        for group in (own := Path(path.lstrip("/")), *own.parents):
            if not controllers:
                limit = _read(root / "sys/fs/cgroup" / group / "cpu.max").split()
            elif "cpu" in controllers.split(","):
                folder = root / "sys/fs/cgroup/cpu" / group
                limit = [_read(folder / f"cpu.cfs_{name}_us") for name in ("quota", "period")]
            else:
                continue
            if limit and all(map(str.isdigit, limit)):
                quotas.append(int(limit[0]) / int(limit[1]))
    return min(quotas, default=None)


def _read(path: Path) -> str:
    """Empty on a system that lacks the file."""
    try:
        return path.read_text(errors="replace").strip()
    except OSError:
        return ""
