"""A torch.profiler trace as a capture. A layer is an operator's name, and a step is an inference."""

import re
from collections import Counter
from collections.abc import Iterator
from typing import Any

import numpy as np

from layerscope.errors import FormatError
from layerscope.formats.json_array import JsonArray
from layerscope.formats.profiles.torch_trace.events import Event, Trace
from layerscope.formats.profiles.torch_trace.kernels import CPU_WORK_NS, launchers, without_device
from layerscope.formats.profiles.torch_trace.operators import Operators, by_first_appearance
from layerscope.formats.source import Source
from layerscope.formats.wording import plural
from layerscope.records.capture_data import CaptureData, Item, build_capture
from layerscope.records.definitions import CounterKind, Label, Loss, Machine, Series, Track
from layerscope.records.lookup import Column, group_rows, span_at
from layerscope.records.network import Layer, Network
from layerscope.records.tables import INFERENCES, KERNELS, NO_INFERENCE, SAMPLES, SCOPES, Table, make_table

FORMAT_NAME = "torch"

_EVENT_START = re.compile(r'\{\s*(?:"(?:name|cat)"\s*:\s*"[^"\n]*+"\s*,\s*)?"ph"\s*:')
# By c10::DeviceType.
_DEVICES = {0: "CPU", 1: "GPU", 6: "GPU", 12: "XPU", 13: "MPS", 15: "HPU", 19: "MTIA"}


def read_trace(source: Source) -> CaptureData:
    is_object = any(f'"{key}"' in source.text_head for key in ("traceEvents", "schemaVersion"))
    events, trace = (
        JsonArray(source, Event, "traceEvents" if is_object else None, start=_EVENT_START),
        Trace(),
    )
    for batch in events:
        for event in batch:
            trace.add(event)
    if not (trace.tracks or trace.memory):
        reason = "Record one around the model's calls" if events.closed else "It is cut short: copy it again"
        raise FormatError(f"{source.name} is a torch.profiler trace with no operator or kernel. {reason}.")
    return build_capture(FORMAT_NAME, _items(trace, source.stem, events))


def _items(trace: Trace, name: str, events: JsonArray[Event]) -> Iterator[Item]:
    header = events.siblings()
    if isinstance(host := header.get("host_name"), str):
        yield Machine(host=host)
    yield from events.remarks()
    if trace.unusable:
        yield Loss(events=trace.unusable, reason="they have no usable time")
    yield from _tracks(trace)
    yield from (Label(id=number, text=text) for text, number in trace.labels.items())
    yield from _network(trace, name, header)
    scopes = trace.spans("scopes")
    yield make_table(SCOPES, **_span(scopes), label=scopes["key"])
    yield from _memory(trace)


def _span(rows: Column) -> dict[str, Column]:
    return {name: rows[name] for name in ("start", "duration", "track")}


def _tracks(trace: Trace) -> Iterator[Track]:
    for (process, thread), number in trace.tracks.items():
        label = trace.names.get(("process_labels", process, ""), "CPU")
        name = trace.names.get(("thread_name", process, thread), thread)
        if label != "CPU" or not (process.isdecimal() and thread.isdecimal()):
            # A device's number and a stream's are written as if they were a process and a thread.
            yield Track(id=number, name=f"{process if label == 'CPU' else label} {name}")
        else:
            program = trace.names.get(("process_name", process, ""))
            yield Track(id=number, name=name, pid=int(process), tid=int(thread), process=program)


def _network(trace: Trace, name: str, header: dict[str, Any]) -> Iterator[Item]:
    rows, steps = trace.spans("operators"), _Steps(trace)
    operators = Operators(calls=trace.calls, call=rows["key"], **_span(rows))
    executions = operators.executions()
    executions["inference"] = steps.at(rows)
    names: dict[str, int] = {}
    name_of_call = np.array([names.setdefault(call.name, len(names)) for call in trace.calls], np.int64)
    firsts, executions["layer"] = by_first_appearance(name_of_call[rows["key"]], rows["start"])
    kernels, own_layers, launcher = _kernels(trace, executions, len(firsts), steps)
    cpu_work: dict[int, float] = {}
    on_device = np.bincount(kernels["layer"], minlength=len(firsts)) > 0
    if len(kernels):
        on_cpu = without_device(rows, operators.parent, trace.spans("launches"), launcher)
        cpu_work = _cpu_work(executions, on_cpu, len(steps.rows))
        # An operator that ran on both is listed under the one where it spent longer.
        device_ns = np.bincount(kernels["layer"], kernels["duration"], len(firsts)) / (len(steps.rows) or 1)
        on_device[[layer for layer, work_ns in cpu_work.items() if work_ns > device_ns[layer]]] = False
    variants = Counter(call.name for call in trace.calls)
    layers = [
        Layer(
            name=call.name,
            op=call.name,
            backend="GPU" if on_device[position] else "CPU",
            module="",
            cpu_work_ns=cpu_work.get(position),
            inputs=call.tensors() if variants[call.name] == 1 else (),
        )
        for position, call in enumerate(trace.calls[key] for key in rows["key"][firsts])
    ]
    notes = []
    if len(steps.rows) and (outside := int((executions["inference"] == NO_INFERENCE).sum())):
        notes.append(f"Left out, as they are in no profiler step: {plural(outside, 'operator call')}.")
    if own_layers:
        notes.append("Kernels that no operator launched are listed under their own names.")
    yield Network(
        name=name,
        engine="torch",
        settings=_settings(header),
        layers=(*layers, *own_layers),
        resolution_ns=1 if (rows["duration"] % 1000).any() else 1000,
        notes=tuple(notes),
    )
    yield make_table(INFERENCES, **_span(steps.rows), number=np.arange(len(steps.rows)), profiled=True)
    yield from (executions, kernels)


class _Steps:
    def __init__(self, trace: Trace) -> None:
        self.rows = np.sort(trace.spans("steps"), order="start")
        self._process = np.unique([process for process, _ in trace.tracks], return_inverse=True)[1]

    def at(self, events: Column) -> Column:
        """The step that each event starts in. A step covers every thread of its process."""
        result = np.full(len(events), NO_INFERENCE)
        own, processes = self._process[events["track"]], self._process[self.rows["track"]]
        for process in np.unique(processes):
            steps = np.flatnonzero(processes == process)
            mine = (own == process) | ~np.isin(own, processes)
            found = span_at(events["start"][mine], self.rows["start"][steps], self.rows["duration"][steps])
            result[mine] = np.where(found >= 0, steps[found], result[mine])
        return result


def _cpu_work(executions: Table, on_cpu: Column, steps: int) -> dict[int, float]:
    """By layer, the time per step (or in all) of its calls that computed on the CPU."""
    counted = executions["inference"] != NO_INFERENCE if steps else np.ones(len(executions), bool)
    with_device = set(np.unique(executions["layer"][counted & ~on_cpu]).tolist())
    calls = executions[counted & on_cpu]
    work = {}
    for rows in group_rows(calls["layer"]):
        layer, times = int(calls["layer"][rows[0]]), calls["self_time"][rows]
        if times.mean() >= CPU_WORK_NS:
            # The summary caps this at the layer's host time. The total thus stands for all of that time,
            # whichever steps are left out as warm-up.
            work[layer] = float(times.sum()) / (steps if steps and layer in with_device else 1)
    return work


def _kernels(
    trace: Trace, executions: Table, layer_count: int, steps: _Steps
) -> tuple[Table, list[Layer], Column]:
    """The kernels and copies, a layer for each kind that no operator launched, and each one's operator."""
    rows, launches = trace.spans("kernels"), trace.spans("launches")
    kernels = make_table(KERNELS, **_span(rows), label=rows["key"], inference=steps.at(rows))
    if not len(rows):
        return kernels, [], np.zeros(0, np.int64)
    operator, launch = launchers(rows, launches, trace.spans("operators"))
    # A device runs behind the host, so a kernel belongs to the step that asked for it.
    kernels["inference"][launch >= 0] = steps.at(launches[launch[launch >= 0]])
    tied = operator >= 0
    for column in ("layer", "inference"):
        kernels[column][tied] = executions[column][operator[tied]]
    firsts, numbers = by_first_appearance(rows["key"][~tied], rows["start"][~tied])
    kernels["layer"][~tied] = layer_count + numbers
    labels = list(trace.labels)
    own_layers = [Layer(name=labels[key], backend="GPU", module="") for key in rows["key"][~tied][firsts]]
    return kernels, own_layers, operator


def _settings(header: dict[str, Any]) -> dict[str, str]:
    settings = {}
    match header.get("deviceProperties"):
        case [{"name": str(device)}, *_]:
            settings["device"] = device
    match header.get("distributedInfo"):
        case {"rank": int(rank)}:
            settings["rank"] = str(rank)
    return settings


def _memory(trace: Trace) -> Iterator[Item]:
    count = 0
    for (kind, number), (times, sizes) in trace.memory.items():
        device = _DEVICES.get(kind, f"device type {kind}") + (f" {number}" if number >= 0 else "")
        order = np.argsort(times, kind="stable")
        change, allocated, reserved = np.reshape(sizes, (-1, 3))[order].T
        levels = {"allocated": allocated, "reserved": reserved}
        if np.isnan(allocated).all():
            levels = {"allocated since the start": np.cumsum(change)}
        for what, values in levels.items():
            # The CPU's allocator reserves nothing, and writes 0.
            if what != "reserved" or (values > 0).any():
                name = f"{device} memory {what}"
                yield Series(
                    id=count,
                    category="PyTorch",
                    name=name,
                    kind=CounterKind.ABSOLUTE,
                    units="B",
                    stepped=True,
                )
                yield make_table(SAMPLES, time=np.asarray(times)[order], series=count, value=values)
                count += 1
