"""What the system counts of this process's use of resources."""

import sys
from time import process_time

from layerscope.errors import UsageError
from layerscope.platforms import LINUX

if sys.platform == "win32":

    def process_usage() -> tuple[float, ...]:
        return (round(process_time() * 1e6),)

else:
    import resource

    def process_usage() -> tuple[float, ...]:
        """Microseconds of CPU time, minor and major page faults, and voluntary and involuntary switches.

        Windows gives only the first.
        """
        used = resource.getrusage(resource.RUSAGE_SELF)
        time_us = round((used.ru_utime + used.ru_stime) * 1e6)
        return time_us, used.ru_minflt, used.ru_majflt, used.ru_nvcsw, used.ru_nivcsw


def thread_page_faults() -> tuple[int, int]:
    """The calling thread's minor and major faults."""
    if sys.platform == "linux" and LINUX:
        used = resource.getrusage(resource.RUSAGE_THREAD)
        return used.ru_minflt, used.ru_majflt
    raise UsageError("Only Linux counts the page faults of a thread. Leave that instrument out.")
