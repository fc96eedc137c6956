"""Runs a model at a fixed rate, as a camera or microphone would drive it."""

import math
from collections.abc import Callable
from contextlib import suppress
from time import process_time_ns, sleep

from layerscope.errors import UsageError
from layerscope.platforms.clock import monotonic
from layerscope.platforms.procfs import scheduler_times
from layerscope.records.network import Pacing
from layerscope.service.threads import own_threads


def check_rate(rate: object) -> None:
    if not isinstance(rate, int | float) or not 0 < rate < math.inf:
        raise UsageError(f"The rate cannot be {rate!r}. Give inferences a second, above 0, such as 30.")


def run_paced(run: Callable[[], object], rate: float, seconds: float, most: float = math.inf) -> Pacing:
    """Make at least one run, and stop after `seconds` or `most` runs.

    A frame arrives in each period, and its deadline is the next one's arrival. After a late run, the next
    starts at once on the newest frame, and older frames are dropped.
    """
    period = 1 / rate
    sleep(period)  # The first run must find the caches as cold as the others do.
    cpu_ns, began = _model_cpu_ns(), monotonic()
    frames = runs = on_time = 0
    while not runs or (runs < most and frames * period < seconds):
        run()
        runs += 1
        newest = int((monotonic() - began) / period)
        on_time += newest <= frames
        frames = max(frames + 1, newest)
        sleep(max(began + frames * period - monotonic(), 0))
    return Pacing(
        rate_hz=rate, frames=frames, missed=frames - on_time, runs=runs, cpu_ns=_model_cpu_ns() - cpu_ns
    )


def added(a: Pacing | None, b: Pacing) -> Pacing:
    if a is None:
        return b
    counts = {name: getattr(a, name) + getattr(b, name) for name in ("frames", "missed", "runs", "cpu_ns")}
    return Pacing(rate_hz=b.rate_hz, **counts)


def _model_cpu_ns() -> int:
    """The CPU time of the whole process, since an engine's threads spin between runs.

    On Linux, ours are subtracted.
    """
    ours = 0
    for thread in tuple(own_threads):
        with suppress(OSError):
            ours += scheduler_times(thread)[0]
    return process_time_ns() - ours
