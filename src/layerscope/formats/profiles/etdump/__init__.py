"""ExecuTorch's ETDump."""

import zipfile
from collections.abc import Mapping, Sequence
from pathlib import Path

import numpy as np
from msgspec.structs import replace

from layerscope.errors import FormatError, UsageError
from layerscope.formats.averaged import averaged_network
from layerscope.formats.models.executorch.etrecord import read_etrecord
from layerscope.formats.models.executorch.method import Method
from layerscope.formats.models.executorch.program import read_program
from layerscope.formats.profiles import ProfileFormat
from layerscope.formats.profiles.etdump.events import LikeRuns, is_etdump, read_runs
from layerscope.formats.profiles.etdump.layers import MethodLayers, fits
from layerscope.formats.source import Source
from layerscope.records.capture_data import CaptureData, Item, build_capture
from layerscope.records.definitions import Track
from layerscope.records.network import LayerAverage, Network
from layerscope.records.tables import INFERENCES, Table, make_table

_NANOSECONDS = {"ns": 1, "us": 1000, "ms": 1_000_000, "s": 1_000_000_000}
_CYCLES = "cycles"
_ASSUMED_UNIT = (
    "An ETDump does not state its unit. It was read as nanoseconds, which the runtime uses on Linux, Android "
    "and Apple's systems. For a microcontroller, add: --option time_unit=cycles"
)


def read_etdump(source: Source, model: Path | None = None, options: Mapping[str, str] = {}) -> CaptureData:
    """`model` is the .pte file or the ETRecord."""
    if unknown := options.keys() - {"etrecord", "time_unit"}:
        raise UsageError(f"An ETDump has no option '{min(unknown)}'. Use etrecord or time_unit.")
    if (unit := options.get("time_unit", "ns").lower()) not in (*_NANOSECONDS, _CYCLES):
        raise UsageError(f"There is no time unit '{unit}'. Use one of: {', '.join(_NANOSECONDS)}, {_CYCLES}.")
    if not (groups := read_runs(source.read(), source.name)):
        raise FormatError(
            f"{source.name} is an ETDump with no inference in it. Build the runtime with "
            "EXECUTORCH_ENABLE_EVENT_TRACER, and write the dump after the method has run."
        )
    model = Path(options["etrecord"]) if "etrecord" in options else model
    methods = _read_methods(model, is_etrecord="etrecord" in options) if model else []
    items: list[Item] = [Track(id=0, name="ExecuTorch")]
    for number, runs in enumerate(_by_method(groups)):
        method = next((each for each in methods if all(fits(each, like.steps) for like in runs)), None)
        if model and not method:
            raise UsageError(f"{source.name} is not of the program in {model}. Give the one that was run.")
        layers = MethodLayers(method)
        executions = np.concatenate([layers.executions(each) for each in runs])
        fields = layers.describe()
        fields["notes"] += (_ASSUMED_UNIT,) * ("time_unit" not in options)
        name = f"{source.stem}:{method.name}" if method and len(methods) > 1 else source.stem
        network = Network(id=number, name=name, engine="executorch", **fields)
        items += (
            _in_cycles(network, runs, executions)
            if unit == _CYCLES
            else _timed(network, runs, executions, unit)
        )
    return build_capture("etdump", items)


def _read_methods(model: Path, *, is_etrecord: bool) -> Sequence[Method]:
    is_program = (
        not is_etrecord and model.is_file() and model.stat().st_size and not zipfile.is_zipfile(model)
    )
    return read_program(model) if is_program else read_etrecord(model)


def _by_method(groups: list[LikeRuns]) -> list[list[LikeRuns]]:
    """Group runs by method.

    The file does not name it, so runs whose instructions agree are taken to be one method.
    """
    methods: list[tuple[dict[int, list[str]], list[LikeRuns]]] = []
    for runs in groups:
        own: dict[int, list[str]] = {}
        for step in dict.fromkeys(runs.steps):
            own.setdefault(step.instruction, []).append(step.name)
        agreeing = (each for each in methods if all(each[0].get(at, own[at]) == own[at] for at in own))
        if not (method := next(agreeing, None)):
            methods.append(method := ({}, []))
        method[0].update(own)
        method[1].append(runs)
    return [runs for _, runs in methods]


def _timed(network: Network, groups: list[LikeRuns], executions: Table, unit: str) -> list[Item]:
    inferences = make_table(
        INFERENCES,
        start=np.concatenate([runs.starts[:, -1] for runs in groups]),
        duration=np.concatenate([runs.durations[:, -1] for runs in groups]),
        number=np.concatenate([runs.numbers for runs in groups]),
        profiled=True,
    )
    for table in (inferences, executions):
        table["network"] = network.id
        for column in {"start", "duration", "self_time"}.intersection(table.dtype.names or ()):
            table[column] *= _NANOSECONDS[unit]
    return [network, inferences, executions]


def _in_cycles(network: Network, groups: list[LikeRuns], executions: Table) -> list[Item]:
    count = sum(len(runs.numbers) for runs in groups)
    cycles, macs, sizes, calls = (
        np.bincount(executions["layer"], weights, len(network.layers)) / count
        for weights in (executions["duration"], executions["macs"], executions["bytes"], None)
    )
    averages = [
        LayerAverage(
            mean_ns=None,
            ticks=float(cycles[at]),
            calls=float(calls[at]),
            macs=None if np.isnan(macs[at]) else float(macs[at]),
            bytes=None if np.isnan(sizes[at]) else float(sizes[at]),
        )
        for at in range(len(network.layers))
    ]
    rows = list(zip(network.layers, averages, strict=True))
    return list(averaged_network(replace(network, tick_unit=_CYCLES), rows, count))


FORMAT = ProfileFormat(
    title="ExecuTorch's ETDump", recognises=lambda source: is_etdump(source.head), read=read_etdump
)
