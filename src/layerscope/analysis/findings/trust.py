"""Rules on whether the profile itself can be believed."""

import math

import numpy as np

from layerscope.analysis.findings.case import Case, Lead, during, lead, readings
from layerscope.analysis.statistics import FEWEST_RUNS
from layerscope.analysis.summary import Summary
from layerscope.formats.wording import duration, percent, plural
from layerscope.records.capture_data import CaptureData
from layerscope.records.system_counters import CORE_LOAD, CPU_TIME
from layerscope.records.tables import Table

_ENOUGH_OF_THE_CORES = 0.75
_FEWEST_SAMPLES = 4
_PREEMPTIONS_A_SECOND = 10
_HIGH_OVERHEAD = 1.5
_LONG_CALL_US = 300.0
_MUCH_UNATTRIBUTED = 0.3
_PROFILER_US_AN_EVENT = 10.0
"""What a profiler may take to write a run's or a call's events, where no plain run shows its cost."""
_OUTSIDE_LAYERS = {
    "torch": "Look at the Python that runs outside modules, and at waits for a device.",
    "armnn": "Look at GPU waits and at copies of inputs and outputs. Importing the tensors avoids copies.",
}


def busy_machine(case: Case) -> Lead | None:
    runs = case.steady_runs
    loads, used = _sampled(case, CORE_LOAD), _sampled(case, CPU_TIME)
    if not loads or not used or case.network.basis == "device":
        return None
    # Several processes may each report the same core.
    idle = sum({core: 1 - float(np.mean(each["value"])) / 100 for core, each in loads}.values())
    own = sum(each["value"][1:].sum() * 1000 / np.ptp(each["time"]) for _, each in used)
    cores = len({core for core, _ in loads})
    # An engine that chooses its own threads may choose one.
    got = (own + idle) / min(case.network.threads or 1, cores)
    preemptions = case.preemptions(runs)
    if got >= _ENOUGH_OF_THE_CORES or preemptions < _PREEMPTIONS_A_SECOND * runs["duration"].sum() / 1e9:
        return None
    return lead(
        "busy-machine",
        case.stake(1 - got),
        "Other programs kept the cores busy, so these times are too high.",
        evidence=f"They took {cores - idle - own:.1f} of {plural(cores, 'core')} and this program {own:.1f}. "
        f"It was preempted {plural(round(preemptions), 'time')}.",
        next_step="Measure again on an idle machine, or give the process cores of its own.",
    )


def _sampled(case: Case, name: str) -> list[tuple[int | None, Table]]:
    """The core and the samples of each series of a counter, if it was read often during the runs."""
    if not len(runs := case.steady_runs):
        return []
    found = [
        (series.core, during(samples, runs))
        for series in case.capture.series
        if series.name == name
        for samples in readings(case.capture, [series])
    ]
    return [(core, each) for core, each in found if len(np.unique(each["time"])) >= _FEWEST_SAMPLES]


def high_overhead(case: Case) -> Lead | None:
    network = case.network
    if not network.overhead_ratio or network.overhead_ratio < _HIGH_OVERHEAD:
        return None
    if min(len(case.runs.plain), len(case.runs.profiled)) < FEWEST_RUNS:
        return None
    # No profiler adds this much to calls this long, so other load on the machine must have met those runs.
    if case.timed and case.run_us > _LONG_CALL_US * sum(case.calls(layer) for layer, _ in case.timed):
        return None
    corrected = network.basis == "corrected"
    return lead(
        "profiler-overhead",
        # After correction, only the error of the correction can affect the figures.
        case.stake((1 - 1 / network.overhead_ratio) * (0.25 if corrected else 1)),
        f"The profiler makes a run {network.overhead_ratio:.1f} times as long, "
        "so short layers' times are rough.",
        evidence=f"A run takes {duration(case.run_us * network.overhead_ratio)} with it, "
        f"and {duration(case.run_us)} without.",
        next_step="Judge a change by its latency, with layerscope diff, and read layers in groups: --by op.",
    )


def unattributed_time(case: Case) -> Lead | None:
    network = case.network
    if (
        not network.unattributed_us
        or not network.profiled_us
        or network.basis == "device"
        or high_overhead(case)
        or case.means_are_disturbed
        or _rests_on_a_few_stalls(case)
    ):
        return None
    # The profiler's own work between layers is not part of the model's time.
    if network.overhead_ratio:
        added = network.profiled_us * max(1 - 1 / network.overhead_ratio, 0)
    else:
        added = _PROFILER_US_AN_EVENT * (1 + sum(case.calls(layer) for layer, _ in case.timed))
    outside = max(network.unattributed_us - added, 0)
    if not outside or (share := outside / (network.profiled_us - added)) < _MUCH_UNATTRIBUTED:
        return None
    return lead(
        "unattributed-time",
        case.stake(share),
        f"{percent(network.unattributed_us / network.profiled_us)} of a profiled run is outside all layers.",
        evidence=f"That is {duration(network.unattributed_us)} of {duration(network.profiled_us)}.",
        next_step=_OUTSIDE_LAYERS.get(
            network.engine or "",
            "Look at copies of inputs and outputs, at allocation, and at waits for a device.",
        ),
    )


def _rests_on_a_few_stalls(case: Case) -> bool:
    """Whether a few long pauses, such as waits for the GIL, make up much of the mean profiled run."""
    if not len(runs := case.runs.profiled) or case.network.shapes_vary:
        return False
    durations = case.at_one_size(runs)["duration"]
    return bool(np.median(durations) < (1 - _MUCH_UNATTRIBUTED / 2) * durations.mean())


def lost_events(capture: CaptureData, summary: Summary) -> Lead | None:
    if not summary.lost_events:
        return None
    return lead(
        "lost-events",
        math.inf,  # Listed first, because all other figures depend on these.
        f"The capture lacks {plural(summary.lost_events, 'event')}, so its totals are too low.",
        evidence=f"They were lost because: {summary.loss_reasons}.",
        next_step="Remove that cause and record again. Until then, read the totals as lower bounds.",
    )
