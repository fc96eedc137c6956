"""Recognises requests and phases in a network's forward passes. Every engine relies on this one place."""

from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from layerscope.records.capture_data import CaptureData
from layerscope.records.generation import NO_STREAM, StatedPhase
from layerscope.records.lookup import Column
from layerscope.records.network import Network
from layerscope.records.tables import Table

FIRST = -1
"""In `Steps.previous`: the step begins a request."""


@dataclass(frozen=True, kw_only=True, eq=False)
class Steps:
    """A network's rows of STEPS in time order, and columns with an entry for each."""

    rows: Table
    request: Column
    """Requests are numbered from 0, in the order in which they begin."""
    previous: Column
    """The position of the step before it in its request, or FIRST."""
    is_decode: Column

    @property
    def uses_cache(self) -> bool | None:
        """Whether decode steps use a key-value cache. None if there are no decode steps."""
        decodes = self.rows[self.is_decode]
        return bool(np.mean(decodes["length"] < decodes["context"]) >= 0.5) if len(decodes) else None


class _Step(NamedTuple):
    track: int
    stream: int
    sequences: int
    past: int
    context: int
    logits: int
    stated_phase: int


def recognise(capture: CaptureData, network: Network) -> Steps | None:
    """None if the network does not generate: a language model may also just score or embed text."""
    rows = capture.steps[capture.steps["network"] == network.id]
    rows = rows[np.argsort(rows["start"], kind="stable")]
    steps = list(map(_Step._make, rows[list(_Step._fields)].tolist()))
    request: list[int] = []
    previous: list[int] = []
    is_decode: list[bool] = []
    latest, requests = _LatestSteps(steps), 0
    for position, step in enumerate(steps):
        before = latest.take_for(step)
        decodes = _is_decode(step, None if before == FIRST else steps[before])
        # A long prompt may be fed in chunks. More prompt after an answer is the next turn of a chat.
        is_chunk = before != FIRST and not is_decode[before] and step.past == steps[before].context
        if not (decodes or is_chunk):
            before = FIRST
        request.append(requests if before == FIRST else request[before])
        requests += before == FIRST
        previous.append(before)
        is_decode.append(decodes)
        latest.add(position)
    is_stated = rows["stated_phase"].any() or (steps and np.any(capture.requests["network"] == network.id))
    if not (any(is_decode) or is_stated):
        return None
    return Steps(
        rows=rows, request=np.array(request), previous=np.array(previous), is_decode=np.array(is_decode)
    )


def _is_decode(step: _Step, before: _Step | None) -> bool:
    if step.stated_phase != StatedPhase.NONE:
        return step.stated_phase == StatedPhase.DECODE
    return step.past > 0 and step.context - step.past == 1 and (before is None or before.logits != 0)


class _LatestSteps:
    """The last step so far of each request, which a later step may continue."""

    def __init__(self, steps: list[_Step]) -> None:
        self._steps = steps
        self._by_stream: dict[int, int] = {}
        self._by_context: dict[int, dict[int, None]] = {}

    def add(self, position: int) -> None:
        step = self._steps[position]
        self._by_context.setdefault(step.context, {})[position] = None
        if step.stream != NO_STREAM:
            self._by_stream[step.stream] = position

    def take_for(self, step: _Step) -> int:
        if step.stream != NO_STREAM:
            found = self._by_stream.get(step.stream, FIRST)
        else:
            found = self._ending_where_it_starts(step)
        if found != FIRST:
            self._by_context[self._steps[found].context].pop(found, None)
        return found

    def _ending_where_it_starts(self, step: _Step) -> int:
        """The latest such step of the same thread or, since a pool moves work between threads, of any."""
        candidates = self._by_context.get(step.past, {})
        on_its_track = (each for each in reversed(candidates) if self._steps[each].track == step.track)
        return next(on_its_track, next(reversed(candidates), FIRST))
