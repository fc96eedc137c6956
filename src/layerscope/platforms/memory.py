"""This process's peak memory. A process that has not imported layerscope runs this file by its path."""

import sys


def peak_resident_bytes() -> int:
    if sys.platform == "win32":
        import psutil

        return int(psutil.Process().memory_info().peak_wset)
    elif sys.platform == "linux":
        # Linux's `ru_maxrss` starts from that of the parent, even after exec.
        with open("/proc/self/status", "rb") as status:  # noqa: PTH123 - pathlib would add to the figure
            return next(int(line.split()[1]) for line in status if line.startswith(b"VmHWM:")) * 1024
    else:
        import resource

        return resource.getrusage(resource.RUSAGE_SELF).ru_maxrss
