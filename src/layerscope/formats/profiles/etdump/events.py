"""The timed events of an ETDump. Field numbers are positions in ExecuTorch's etdump_schema_flatcc.fbs."""

from collections import defaultdict
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from layerscope.errors import FormatError
from layerscope.formats.flatbuffer import Tables
from layerscope.records.lookup import Column

DELEGATE_CALL = "DELEGATE_CALL"

_IDENTIFIER = b"ED00"
_RUN, _KERNEL_PREFIX = "Method::execute", "native_call_"


class Step(NamedTuple):
    instruction: int
    name: str
    """An operator, DELEGATE_CALL, or what a delegate calls one of its own kernels."""
    in_delegate: bool


@dataclass(frozen=True)
class LikeRuns:
    """The runs that took the same steps. A delegate's own steps come before its DELEGATE_CALL."""

    steps: list[Step]
    numbers: Column
    """The position of each run in the file."""
    starts: Column
    durations: Column
    """In ticks. Each has a row for each run, with a column for each step and then one for the whole run."""


def is_etdump(head: bytes) -> bool:
    """Whether `head` starts an ETDump, which the runtime writes with a size prefix."""
    return _IDENTIFIER in (head[4:8], head[8:12])


def read_runs(data: bytes, name: str) -> list[LikeRuns]:
    try:
        root = Tables.root(np.frombuffer(data, np.uint8), 0 if data[4:8] == _IDENTIFIER else 4)
        events = root.tables(1).tables(3).table(0)
        return _group(events[events.present])
    except IndexError:
        raise FormatError(
            f"{name} is an ETDump that is cut short or damaged. Copy the whole file again, as binary."
        ) from None


def _group(events: Tables) -> list[LikeRuns]:
    (name_of, names), (kernel_of, kernels) = events.texts(0), events.texts(4)
    kernel_number, instruction = events.numbers(3, "<i4", -1), events.numbers(2, "<i4", -1)
    start = events.numbers(6, "<i8")
    duration = events.numbers(7, "<i8") - start
    in_delegate = (kernel_of > 0) | (kernel_number >= 0)
    # OPERATOR_CALL covers the same time as the native_call_ event inside it, which also names the operator.
    is_step = np.array([each == DELEGATE_CALL or each.startswith(_KERNEL_PREFIX) for each in names])
    is_run = np.array([each == _RUN for each in names])[name_of]
    kept = np.flatnonzero(is_step[name_of] | in_delegate | is_run)
    identity = np.stack([instruction, name_of, kernel_of, kernel_number], axis=1)
    # An event is written when it ends, so a run follows its steps.
    by_steps = defaultdict(list)
    for number, rows in enumerate(np.split(kept, np.flatnonzero(is_run[kept]) + 1)[:-1]):
        by_steps[identity[rows[:-1]].tobytes()].append((number, rows))

    def step(row: int) -> Step:
        if in_delegate[row]:
            return Step(int(instruction[row]), kernels[kernel_of[row]] or f"step {kernel_number[row]}", True)
        op = names[name_of[row]].removeprefix(_KERNEL_PREFIX).partition(".")[0]
        return Step(int(instruction[row]), op, False)

    groups = []
    for runs in by_steps.values():
        numbers, rows = map(np.array, zip(*runs, strict=True))
        groups.append(LikeRuns(list(map(step, rows[0, :-1])), numbers, start[rows], duration[rows]))
    return groups
