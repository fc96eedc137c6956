"""One network's profile, whichever way Arm NN printed it, and the items that it becomes."""

import re
from collections.abc import Iterator
from dataclasses import dataclass, field

import numpy as np
from msgspec.structs import replace
from numpy.typing import NDArray

from layerscope.formats.averaged import ALL_ZERO
from layerscope.records.capture_data import Item
from layerscope.records.definitions import Label, Track
from layerscope.records.network import Layer, Network
from layerscope.records.tables import EXECUTIONS, INFERENCES, KERNELS, NO_INFERENCE, make_table

Times = NDArray[np.int64]

NOT_LAYERS = {
    "Working Memory Allocation", "PrepareInputs", "PrepareOutputs", "ImportInputs", "ImportOutputs",
}  # fmt: skip

WORKLOAD_ENDING = "_Execute"

_BACKENDS = {
    "Ref": "CpuRef",
    "Neon": "CpuAcc",
    "Cl": "GpuAcc",
    "GpuFsa": "GpuFsa",
    "TosaRef": "TosaRef",
    "EthosN": "EthosNAcc",
}
_WORKLOAD = re.compile(
    rf"(?:(?P<layer>.*)_)?(?:(?P<backend>{'|'.join(_BACKENDS)})(?=[A-Z]))?(?P<op>[A-Za-z0-9]+?)"
    r"(?:Float|Float32|Uint8)?(?:Workload|Generic)_Execute(?:_#\d+)?",
    re.DOTALL,
)
_FUSED = re.compile(r"fused-(.+?)-into-(.+)")
_HOST, _GPU, _NEON = 0, 1, 2
_TRACK_NAMES = {_HOST: "Arm NN", _GPU: "GPU kernels", _NEON: "Neon kernels"}


@dataclass
class Workload:
    """Each array has an entry for each of `runs`."""

    layer: Layer
    runs: Times
    duration: Times
    self_time: Times
    start: Times | None
    kernels: list[tuple[str, Times]] = field(default_factory=list)
    """Kernel times, by names such as `OpenClKernelTimer/0: im2col`.

    The array is shorter for a kernel that only the first runs had.
    """
    macs: int | None = None


@dataclass
class ParsedProfile:
    duration: Times
    start: Times | None
    workloads: list[Workload]
    load_ns: int | None = None
    notes: tuple[str, ...] = ()
    counted: bool = True
    """Whether the runs are inferences."""
    laid_out: bool = False


def without_runs(workloads: list[Workload], runs: int) -> ParsedProfile:
    """A profile of workloads whose inferences are not in the file."""
    duration = np.zeros(runs, np.int64)
    for workload in workloads:
        duration[workload.runs] += workload.self_time
    first = workloads[0]
    start = first.start if len(first.runs) == runs else None
    return ParsedProfile(duration, start, workloads, counted=False)


def describe(event: str, backend: str | None = None) -> Layer:
    """Workloads are named by their class and, since 2023, by their layer before that."""
    if not (found := _WORKLOAD.fullmatch(event)):
        return Layer(name=event, backend=backend)
    fused = _FUSED.fullmatch(found["layer"] or "")
    sources = (fused[2], fused[1]) if fused else (found["layer"],) if found["layer"] else ()
    return Layer(
        name=event, op=found["op"], backend=backend or _BACKENDS.get(found["backend"]), sources=sources
    )


def profile_items(profile: ParsedProfile, network: Network, labels: dict[str, int]) -> Iterator[Item]:
    """`labels` is shared by the networks of one file."""
    workloads, notes = profile.workloads, list(profile.notes)
    laid_out = profile.laid_out or profile.start is None or any(each.start is None for each in workloads)
    begin = _end_to_end(profile.duration) if profile.start is None else profile.start
    starts = _starts(workloads, begin)
    # Timelines cannot show negative times, which the clock gives on some 32-bit systems.
    earliest = min(0, *(int(each.min(initial=0)) for each in (begin, *starts)))
    begin, starts = begin - earliest, [each - earliest for each in starts]
    timed = any(each.duration.any() for each in workloads)
    counted = profile.counted and profile.duration.any()
    timers = {_timer(name) for each in workloads for name, times in each.kernels if times.any()}
    if workloads and not timed:
        notes.append(ALL_ZERO)
    notes += _kernel_notes(workloads, timers)
    tracks = {kind: network.id * len(_TRACK_NAMES) + kind for kind in (_HOST, *sorted(timers))}
    yield from (Track(id=track, name=_TRACK_NAMES[kind]) for kind, track in tracks.items())
    yield replace(
        network,
        layers=tuple(each.layer for each in workloads),
        load_ns=profile.load_ns or network.load_ns,
        laid_out=laid_out or bool(timers),
        host_kernels=timers == {_NEON},
        notes=tuple(notes),
    )
    ours = {"network": network.id, "track": tracks[_HOST]}
    if counted:
        yield make_table(
            INFERENCES,
            start=begin,
            duration=profile.duration,
            number=np.arange(len(begin)),
            profiled=True,
            **ours,
        )
    free = {kind: begin.copy() for kind in timers}
    for index, (workload, start) in enumerate(zip(workloads, starts, strict=True)):
        if timed:
            yield make_table(
                EXECUTIONS, start=start, duration=workload.duration, self_time=workload.self_time,
                layer=index, inference=workload.runs if counted else NO_INFERENCE,
                macs=workload.macs or np.nan, **ours,
            )  # fmt: skip
        for name, times in workload.kernels:
            if (kind := _timer(name)) not in timers:
                continue
            # A kernel starts no sooner than its workload, nor than the end of the kernel before it.
            runs, text = workload.runs[: len(times)], name.partition(": ")[2] or name
            began = np.maximum(free[kind][runs], start[: len(times)])
            free[kind][runs] = began + times
            yield Label(id=labels.setdefault(text, len(labels)), text=text)
            yield make_table(
                KERNELS, start=began, duration=times, track=tracks[kind], network=network.id, layer=index,
                inference=runs if counted else NO_INFERENCE, label=labels[text],
            )[times > 0]  # fmt: skip


def _timer(measurement: str) -> int:
    return _NEON if measurement.startswith("Neon") else _GPU


def _end_to_end(durations: Times) -> Times:
    return np.cumsum(durations) - durations


def _starts(workloads: list[Workload], begin: Times) -> list[Times]:
    reached, starts = begin.copy(), []
    for workload in workloads:
        starts.append(reached[workload.runs] if workload.start is None else workload.start)
        reached[workload.runs] = starts[-1] + workload.duration
    return starts


def _kernel_notes(workloads: list[Workload], timers: set[int]) -> Iterator[str]:
    listed = {_timer(name) for each in workloads for name, _ in each.kernels}
    for kind in sorted(listed - timers):
        yield f"Every timer of the {_TRACK_NAMES[kind]} reads zero, so kernel times are unavailable."
    if _GPU not in timers and any(each.layer.backend in ("GpuAcc", "GpuFsa") for each in workloads):
        yield (
            "Without kernel times, a GPU layer shows only the time to queue it, and the copy that waits for "
            "the GPU takes the blame. Print the JSON profile with GpuAcc's KernelProfilingEnabled option on."
        )
