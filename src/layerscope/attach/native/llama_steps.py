"""Describes llama.cpp's batches as generation steps. Requests and phases are recognised from those later."""

from collections.abc import Iterator
from typing import NamedTuple

from layerscope.engine import new_stream
from layerscope.records.generation import StatedPhase
from layerscope.records.tables import Table

_LONGEST_DRAFT = 64


class SequenceStep(NamedTuple):
    """The fields of STEPS that describe one sequence's part of a batch."""

    stream: int
    length: int
    past: int
    context: int
    logits: int
    stated_phase: StatedPhase


class Sequences:
    """Follows those of one context. A program uses a sequence id again, as a server does with its slots."""

    def __init__(self) -> None:
        self._latest: dict[int, SequenceStep] = {}

    def steps(self, batch: Table) -> Iterator[SequenceStep]:
        """`batch` holds rows of SEQUENCE. A model that has no cache gives no steps."""
        merged: dict[int, tuple[int, int, int]] = {}
        for id, tokens, outputs, context in batch.tolist():
            earlier = merged.get(id, (0, 0))
            merged[id] = earlier[0] + tokens, earlier[1] + outputs, context
        for id, (tokens, outputs, context) in merged.items():
            if context:
                self._latest[id] = _step(self._latest.get(id), tokens, outputs, context)
                yield self._latest[id]


def _step(before: SequenceStep | None, tokens: int, outputs: int, context: int) -> SequenceStep:
    past = max(context - tokens, 0)
    # The cache is cut back for a new request that shares a prefix, and also when draft tokens are rejected.
    was_draft = before is not None and before.stated_phase is StatedPhase.DECODE and before.past < past
    if before and not (past == before.context or (was_draft and past < before.context)):
        before = None
    follows_token = before is not None and before.logits > 0
    # llama-bench generates with no prompt at all.
    if (follows_token and outputs == tokens <= _LONGEST_DRAFT) or context == 1:
        phase = StatedPhase.DECODE
    else:  # A program that wants more outputs scores or embeds text.
        phase = StatedPhase.PREFILL if outputs <= 1 else StatedPhase.NONE
    return SequenceStep(before.stream if before else new_stream(), tokens, past, context, outputs, phase)
