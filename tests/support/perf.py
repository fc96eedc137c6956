"""Perf's software events, which run the code of the hardware ones on machines that have none."""

from layerscope.profiler import perf_events
from layerscope.profiler.perf_events import PERF_TYPE_SOFTWARE, PerfCounter, PerfError, PerfEvent

from support.needs import lacking

TASK_CLOCK = PerfEvent("Task clock", "ns", "Time", PERF_TYPE_SOFTWARE, perf_events.PERF_COUNT_SW_TASK_CLOCK)
PAGE_FAULTS = PerfEvent(
    "Faults", "faults", "Faults", PERF_TYPE_SOFTWARE, perf_events.PERF_COUNT_SW_PAGE_FAULTS
)


def need_perf():
    try:
        PerfCounter(TASK_CLOCK).close()
    except PerfError as error:
        lacking(str(error))
