"""Time by function, and the split of the whole into models, functions and waiting."""

from collections import Counter, defaultdict
from collections.abc import Iterable, Sequence

import numpy as np

from layerscope.analysis.stacks.sampled_time import Activity, SampledTime
from layerscope.analysis.stacks.summary import FunctionSummary, TimePart, TimeSplit, bare_name, display_name
from layerscope.records.capture_data import CaptureData
from layerscope.records.stacks import Function, Origin

_FEWEST_INFERENCES = 10
_OWN_LINE_SHARE = 0.1
"""A library function with less of the time outside the models is counted under its package."""
_EVENT_LOOPS = ("asyncio", "uvloop", "trio")
_NO_FUNCTION = Function(id=0, name="(Python itself)", origin=Origin.STANDARD)


def summarise_functions(sampled: SampledTime) -> list[FunctionSummary]:
    """By self time, so that threads which only wait come last."""
    summaries: dict[Function, FunctionSummary] = {}
    for (calls, activity, _), time_us in sampled.by_place(sampled.thread_ns):
        for function in dict.fromkeys(calls):  # A recursive function counts once.
            if not (summary := summaries.get(function)):
                summary = summaries[function] = FunctionSummary(
                    name=bare_name(function),
                    qualified_name=function.name,
                    file=function.file,
                    line=function.line,
                    origin=function.origin,
                )
            if activity is Activity.WAITING:
                summary.waiting_us += time_us
            else:
                summary.total_us += time_us
            if activity is Activity.MODEL:
                summary.model_us += time_us
        if calls and activity is Activity.RUNNING:
            summaries[calls[-1]].self_us += time_us
    return sorted(summaries.values(), key=lambda each: (-each.self_us, -each.total_us, -each.waiting_us))


def split_time(capture: CaptureData, sampled: SampledTime) -> TimeSplit:
    """For the time between two moments, give it `sampled.during(...)`."""
    models: dict[str, float] = defaultdict(float)
    by_function: dict[Activity, dict[Function, float]] = {each: defaultdict(float) for each in Activity}
    for (calls, activity, network), time_us in sampled.by_place(sampled.process_ns):
        by_function[activity][responsible(calls)] += time_us
        if network is not None:
            models[capture.networks[network].name] += time_us
    totals = {activity: float(sum(times.values())) for activity, times in by_function.items()}
    runs = Counter[str]()
    for network, count in enumerate(np.bincount(capture.inferences["network"]).tolist()):
        runs[capture.networks[network].name] += count
    repeated = [name for name, count in runs.items() if count >= _FEWEST_INFERENCES]
    busiest = max(repeated, key=lambda name: models.get(name, 0.0), default=None)
    return TimeSplit(
        models=_longest_first(
            TimePart(kind="model", name=name, time_us=time) for name, time in models.items()
        ),
        functions=_parts(by_function[Activity.RUNNING]),
        waiting=_parts(by_function[Activity.WAITING]),
        models_us=totals[Activity.MODEL],
        functions_us=totals[Activity.RUNNING],
        waiting_us=totals[Activity.WAITING],
        imports_us=totals[Activity.IMPORTS],
        profiler_us=totals[Activity.PROFILER],
        samples=int(np.count_nonzero(sampled.thread_ns[sampled.rows["running"]])),
        took_gil=bool(sampled.rows["took_gil"].any()),
        per_inference_of=busiest,
        inferences=None if busiest is None else runs[busiest],
    )


def responsible(calls: Sequence[Function]) -> Function:
    """The innermost of the program's own functions or, failing that, of a library's.

    The function that started an event loop is not responsible for everything that the loop then runs.
    """
    for depth in reversed(range(len(calls))):
        if calls[depth].origin is Origin.PROGRAM:
            return calls[depth]
        if calls[depth].package in _EVENT_LOOPS and bare_name(calls[depth]) in ("run", "run_forever"):
            calls = calls[depth:]
            break
    in_libraries = [each for each in calls if each.origin is Origin.LIBRARY and each.package]
    return (in_libraries or calls or [_NO_FUNCTION])[-1]


def _parts(times: dict[Function, float]) -> list[TimePart]:
    least_us = _OWN_LINE_SHARE * sum(times.values())
    parts: list[TimePart] = []
    packages: dict[str, float] = defaultdict(float)
    for each, time_us in times.items():
        if each.package and time_us < least_us:
            packages[each.package] += time_us
        else:
            file, line = each.file or None, each.line or None
            parts.append(
                TimePart(kind="function", name=display_name(each), file=file, line=line, time_us=time_us)
            )
    parts += [TimePart(kind="package", name=name, time_us=time_us) for name, time_us in packages.items()]
    return _longest_first(parts)


def _longest_first(parts: Iterable[TimePart]) -> list[TimePart]:
    return sorted(parts, key=lambda part: -part.time_us)
