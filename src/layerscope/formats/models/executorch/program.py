"""A .pte file. It holds operators and shapes, except inside a delegate, and no names.

Field numbers are positions in ExecuTorch's schema/program.fbs.
"""

from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np

from layerscope.errors import ModelError
from layerscope.formats.flatbuffer import Tables
from layerscope.formats.models.executorch.method import Method, make_node
from layerscope.graph import Graph, Tensor

_IDENTIFIER = b"ET12"
_INT, _BOOL, _DOUBLE, _TENSOR, _TENSOR_LIST = 2, 3, 4, 5, 10
_KERNEL_CALL, _DELEGATE_CALL = 1, 2
_DTYPES = {
    0: "uint8", 1: "int8", 2: "int16", 3: "int32", 4: "int64", 5: "float16", 6: "float32", 7: "float64",
    11: "bool", 15: "bfloat16", 27: "uint16", 28: "uint32", 29: "uint64",
}  # fmt: skip


@dataclass(eq=False, kw_only=True)
class ProgramMethod(Method):
    inputs: list[Any]
    """For each, the key of a tensor or else the value that the method was exported with."""
    largest_shapes: dict[str, tuple[int, ...]]
    """Of every tensor. Where the shape is dynamic, the graph has none."""


def read_program(path: Path) -> list[ProgramMethod]:
    data = np.memmap(path, np.uint8, "r")  # The weights are never read.
    if data[4:8].tobytes() != _IDENTIFIER:
        raise ModelError(f"{path} is not an ExecuTorch model. Save one with to_executorch().buffer.")
    try:
        plans = Tables.root(data).tables(1)
        return [_method(plans[at]) for at in range(len(plans))]
    except IndexError:
        raise ModelError(f"{path} is cut short or damaged. Export or copy the model again.") from None


def _method(plan: Tables) -> ProgramMethod:
    stored = plan.tables(2)
    values, positions = _values(stored), np.flatnonzero(stored.numbers(0, "u1") == _TENSOR)
    keys, tensors = list(map(str, positions)), stored[positions].table(1)
    shapes = dict(zip(keys, map(tuple, tensors.lists(2, "<i4")), strict=True))
    facts = zip(keys, tensors.numbers(0, "i1").tolist(), tensors.numbers(8, "i1").tolist(), strict=True)
    inputs = [values[at] for at in plan.lists(3, "<i4")[0]]
    # A tensor that is neither an input nor given a place in the planned memory is a weight.
    weights = {key for key, planned in zip(keys, tensors.table(6).present, strict=True) if not planned}
    operators, delegates = plan.tables(6).strings(0), plan.tables(7).strings(0)
    instructions = plan.tables(5)[:1].tables(2)
    nodes_of, delegate_of = {}, {}
    for kind in (_KERNEL_CALL, _DELEGATE_CALL):
        calls = instructions[numbers := np.flatnonzero(instructions.numbers(0, "u1") == kind)].table(1)
        rows = zip(numbers.tolist(), calls.numbers(0, "<i4").tolist(), calls.lists(1, "<i4"), strict=True)
        for number, target, arguments in rows:
            if kind == _DELEGATE_CALL:
                delegate_of[number] = delegates[target]
                continue
            # A call lists its arguments, which include the tensors to write to, and then its result.
            *given, result = (values[at] for at in arguments)
            outputs = result if isinstance(result, tuple) else (result,) * isinstance(result, str)
            namespace, _, op = operators[target].rpartition("::")
            read = [None if each in outputs or each == outputs else each for each in given]
            nodes_of[number] = [make_node(namespace, op, read, outputs)]
    graph = Graph(
        nodes=[nodes[0] for nodes in nodes_of.values()],
        tensors={
            key: Tensor(dtype=_DTYPES.get(dtype), shape=None if is_dynamic else shapes[key])
            for key, dtype, is_dynamic in facts
        },
        constants=frozenset(weights.difference(inputs, *(nodes[0].outputs for nodes in nodes_of.values()))),
        inputs=tuple(each for each in inputs if isinstance(each, str)),
    )
    return ProgramMethod(
        name=plan.strings(0)[0],
        graph=graph,
        nodes_of=nodes_of,
        delegates=delegate_of,
        inputs=inputs,
        largest_shapes=shapes,
    )


def _values(stored: Tables) -> list[Any]:
    """A number as itself, a tensor as its key, a list of tensors as a tuple of keys, and all else as None."""
    kinds, values = stored.numbers(0, "u1"), dict[int, Any]()
    for kind, dtype, convert in ((_INT, "<i8", int), (_BOOL, "u1", bool), (_DOUBLE, "<f8", float)):
        rows = np.flatnonzero(kinds == kind)
        values |= zip(rows.tolist(), map(convert, stored[rows].table(1).numbers(0, dtype)), strict=True)
    values |= {at: str(at) for at in np.flatnonzero(kinds == _TENSOR).tolist()}
    rows = np.flatnonzero(kinds == _TENSOR_LIST)
    for at, items in zip(rows.tolist(), stored[rows].table(1).lists(0, "<i4"), strict=True):
        values[at] = tuple(map(str, items))
    return [values.get(at) for at in range(len(stored))]
