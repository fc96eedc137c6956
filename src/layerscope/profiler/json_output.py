"""Arm NN's JSON: one tree of events, in which each measurement has a value for every run."""

import itertools
import json
import math
from array import array
from collections import Counter
from collections.abc import Iterable, Iterator, Mapping
from dataclasses import dataclass, field
from typing import IO, Any

from layerscope.profiler.events import INFERENCE, LOADING, Event, layer_label
from layerscope.records.network import Layer, Tensor

WALL_CLOCK = ("Wall clock time", "Wall clock time (Start)", "Wall clock time (Stop)")
INFERENCES_KEY, LOADING_KEY = "inference_measurements", "loaded_network_measurements"

_OPENING = {"Optimizer": "optimize_measurements", LOADING: LOADING_KEY}

# Arm NN's spellings, where they are not the usual one with a capital.
_DATA_TYPES = {"int32": "Signed32", "int64": "Signed64", "bool": "Boolean", "bfloat16": "BFloat16"}


@dataclass(eq=False)
class _Node:
    """One event of every run. Runs are matched by name, so a skipped layer does not shift the others."""

    label: str
    guid: int | None = None
    measurements: dict[tuple[str, str], "array[float]"] = field(default_factory=dict)
    children: dict[tuple[str, int | None, int], "_Node"] = field(default_factory=dict)

    def measure(self, event: Event) -> None:
        self.guid = event.guid
        wall_clock = zip(WALL_CLOCK, event.wall_clock, itertools.repeat("us"))
        for name, value, unit in (*event.measurements, *wall_clock):
            if math.isfinite(value):
                self.measurements.setdefault((name, unit), array("d")).append(value)


def write_json(
    networks: Iterable[Iterable[Event]], stream: IO[str], layers: Mapping[int, Layer] | None = None
) -> None:
    """Each of `networks` is its outermost events. `layers`, by GUID, are written as details.

    With no network at all, the details are the whole document.
    """
    numbers = itertools.count(1)
    members: list[Iterable[str]] = [_graph(layers)] if layers else []
    members += [_event(node, numbers, 2) for events in networks for node in _merge(events)]
    stream.write('{\n\t"ArmNN": {')
    for index, member in enumerate(members):
        stream.write(",\n" if index else "\n")
        for piece in member:
            stream.write(piece)
    stream.write("\n\t}\n}\n")


def _merge(events: Iterable[Event]) -> list[_Node]:
    """Merge events into Arm NN's top-level objects, and also collect those that Arm NN would omit."""
    known = {label: _Node(name) for label, name in (_OPENING | {INFERENCE: INFERENCES_KEY}).items()}
    others: dict[str, _Node] = {}
    for outermost in events:
        label = outermost.label
        pending = [(outermost, known.get(label) or others.setdefault(label, _Node(label)))]
        while pending:
            event, node = pending.pop()
            if event.end_ns is not None:
                node.measure(event)
            pending += reversed(list(_match_children(event, node, known)))
    # Without the first two this is Arm NN 20.08's layout, whose scripts need `inference_measurements_#1`.
    opened = any(known[label].measurements for label in _OPENING)
    return [*(known.values() if opened else [known[INFERENCE]]), *others.values()]


def _match_children(event: Event, node: _Node, known: Mapping[str, _Node]) -> Iterator[tuple[Event, _Node]]:
    seen: Counter[tuple[str, int | None]] = Counter()
    for child in event.children:
        seen[name := (child.label, child.guid)] += 1
        key = (*name, seen[name])
        found = known.get(child.label) or node.children.get(key)
        yield child, found or node.children.setdefault(key, _Node(child.label))


def _event(node: _Node, numbers: Iterator[int], depth: int) -> Iterator[str]:
    number, tabs = next(numbers), "\t" * depth
    yield f"{tabs}{json.dumps(f'{node.label}_#{number}')}: {{\n"
    if node.guid is not None:
        yield f'{tabs}\t"GUID": "{node.guid}",\n'
    yield f'{tabs}\t"type": "Event"'
    for (name, unit), values in node.measurements.items():
        raw = ",\n".join(f"{tabs}\t\t\t{value:.6f}" for value in values)
        yield (
            f",\n{tabs}\t{json.dumps(f'{name}_#{number}')}: {{\n"
            f'{tabs}\t\t"type": "Measurement",\n'
            f'{tabs}\t\t"raw": [\n{raw}\n{tabs}\t\t],\n'
            f'{tabs}\t\t"unit": {json.dumps(unit)}\n'
            f"{tabs}\t}}"
        )
    for child in node.children.values():
        yield ",\n"
        yield from _event(child, numbers, depth + 1)
    yield f"\n{tabs}}}"


def _graph(layers: Mapping[int, Layer]) -> Iterator[str]:
    yield '\t\t"Graph":[\n'
    yield ",\n".join(_details(guid, layer) for guid, layer in layers.items())
    yield "\n\t\t]"


def _details(guid: int, layer: Layer) -> str:
    fixed: dict[str, Any] = {"Name": layer_label(layer, "Construct"), "GUID": str(guid)}
    for side, tensors in (("Input", layer.inputs), ("Output", layer.outputs)):
        fixed |= {f"{side} {index}": _tensor(tensor) for index, tensor in enumerate(tensors)}
    members = [f"{json.dumps(key)}: {json.dumps(value, indent=chr(9))}" for key, value in fixed.items()]
    members += [
        f"{json.dumps(f'Parameter {key}' if key in fixed else key)} : {json.dumps(value)}"
        for key, value in layer.parameters.items()
    ]
    body = ",\n".join(members).replace("\n", "\n\t\t\t\t")
    return f"\t\t\t{{\n\t\t\t\t{body}\n\t\t\t}}"


def _tensor(tensor: Tensor) -> dict[str, str | None]:
    shape, dtype = tensor.shape, tensor.dtype
    return {
        "Shape": None if shape is None else f"[{','.join(map(str, shape))}]",
        "DataType": dtype and _DATA_TYPES.get(dtype, dtype[0].upper() + dtype[1:]),
        "Num Dims": None if shape is None else str(len(shape)),
    }
