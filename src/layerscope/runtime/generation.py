"""What a backend tells the kit about text generation: forward passes, requests, and the work between them."""

import itertools
import threading
from collections import deque
from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import NDArray

from layerscope.platforms.clock import monotonic_ns
from layerscope.recorder.tracks import current_track
from layerscope.records.generation import (
    ACTIVITIES,
    NO_STREAM,
    REQUESTS,
    STEPS,
    UNKNOWN_COUNT,
    Activity,
    StatedPhase,
)
from layerscope.records.network import Tensor
from layerscope.records.tables import NO_INFERENCE
from layerscope.service.network_log import NetworkLog

_MOST_WAITING_ACTIVITIES = 64

new_stream = itertools.count(NO_STREAM + 1).__next__
"""A number for `Step.stream` that has not been used."""


@dataclass(kw_only=True, slots=True)
class Step:
    """One forward pass of a language model. Counts of positions are for each sequence, and -1 is unknown."""

    sequences: int
    length: int
    """The positions that are fed to the model."""
    past: int = 0
    """The positions that earlier passes have seen."""
    context: int = 0
    """The positions after this pass, if that is not `past + length`."""
    tokens: int = UNKNOWN_COUNT
    """The new tokens in all the sequences, without padding."""
    logits: int = UNKNOWN_COUNT
    """The positions that get logits."""
    cache_bytes: int = UNKNOWN_COUNT
    copies_cache: bool = False
    stream: int = NO_STREAM
    """Equal for the passes that extend one cache. Without it, they are matched by their lengths."""
    ids: NDArray[Any] | None = None
    """For a pass with an empty cache or none: its token ids, which show if it repeats the pass before."""
    request: "Request | None" = None
    """By default, the one that the calling thread has entered."""

    def __post_init__(self) -> None:
        self.context = self.context or self.past + self.length

    @property
    def inputs(self) -> tuple[Tensor, ...]:
        """The input shapes to group this pass by.

        The cache's shape is left out, since it changes at every step.
        """
        return (Tensor(name="tokens", shape=(self.sequences, self.length)),)


class Request:
    """A call such as `generate()`, whose start and token counts are known. A plain loop needs none."""

    def __init__(self) -> None:
        self.stream, self.start_ns = new_stream(), monotonic_ns()
        self.has_token = False
        """Whether a token has been chosen, so that further passes decode."""
        self.context = self.prompt_context = 0
        self.sampling_began_ns = 0
        """When the latest logits were ready. It is 0 once a token has been chosen from them."""
        self._track = current_track()
        self._logs: dict[NetworkLog, None] = {}

    def end(self, *, sequences: int, prompt_tokens: int | None, generated_tokens: int | None) -> None:
        """Any thread may call this. Only the first call counts."""
        logs, self._logs = list(self._logs), {}
        # If one model reads the prompt and another decodes, each counts its own tokens.
        counts = (prompt_tokens, generated_tokens if len(logs) == 1 else None)
        for log in logs[:1]:
            span = self.start_ns, monotonic_ns() - self.start_ns, self._track
            known = (UNKNOWN_COUNT if count is None else count for count in counts)
            log.record_row(REQUESTS, (*span, log.network.id, self.stream, sequences, *known))


def record_step(log: NetworkLog, step: Step, start_ns: int, end_ns: int, number: int) -> None:
    """`number` is that of the inference which the calling thread has just recorded for this pass."""
    phase, request = StatedPhase.NONE, step.request
    if request:
        phase, step.stream = StatedPhase.DECODE if request.has_token else StatedPhase.PREFILL, request.stream
        request.context, request.sampling_began_ns = step.context, end_ns
        request.prompt_context = request.prompt_context if request.has_token else step.context
    if number == NO_INFERENCE:
        return
    if request:
        request._logs[log] = None
    where = start_ns, end_ns - start_ns, current_track(), log.network.id, number, step.stream
    sizes = step.sequences, step.length, step.past, step.context, step.tokens, step.logits
    log.record_row(STEPS, (*where, *sizes, step.cache_bytes, step.copies_cache, phase))


class _Thread(threading.local):
    def __init__(self) -> None:
        self.requests: list[Request] = []
        self.log: NetworkLog | None = None
        """Of the model that made this thread's latest pass."""
        self.waiting: deque[tuple[int, ...]] = deque(maxlen=_MOST_WAITING_ACTIVITIES)
        self.ids: NDArray[Any] | None = None


class Generating:
    """Each thread's request, and its work between passes. That is kept only on threads that run a decoder."""

    def __init__(self) -> None:
        self._thread = _Thread()

    @property
    def request(self) -> Request | None:
        """The innermost one that the calling thread has entered."""
        return requests[-1] if (requests := self._thread.requests) else None

    def enter(self, request: Request) -> None:
        """The calling thread's passes belong to `request`, until it calls `leave`."""
        self._thread.requests.append(request)

    def leave(self) -> None:
        self._thread.requests.pop()

    def spend(self, activity: Activity, start_ns: int, end_ns: int, request: Request | None = None) -> None:
        """Record some of the calling thread's work between passes. SAMPLING needs its `request`."""
        if request and activity == Activity.SAMPLING:
            request.has_token, request.sampling_began_ns = True, 0
        row = start_ns, end_ns - start_ns, current_track(), request.stream if request else NO_STREAM, activity
        if (log := self._thread.log) and not log.closed:
            log.record_row(ACTIVITIES, row)
        else:
            self._thread.waiting.append(row)

    def _end(self, log: NetworkLog) -> None:
        """The calling thread has made a pass of this model."""
        thread, self._thread.log = self._thread, log
        while thread.waiting:
            log.record_row(ACTIVITIES, thread.waiting.popleft())

    def _forget_model(self) -> None:
        """A forked child's model is a new network, once it has made a pass."""
        self._thread.log = None

    def _begin(self, step: Step) -> None:
        """Complete a step, before its pass, with what the passes before it show."""
        thread = self._thread
        if request := step.request or self.request:
            step.request = request
            if request.has_token and not step.past:  # There is no cache, or one that has no length.
                step.past, step.context = request.context, max(step.length, request.context + 1)
        elif step.ids is not None:
            ids, before, thread.ids = (
                step.ids[:, : step.context],
                thread.ids,
                step.ids[:, : step.context].copy(),
            )
            if before is not None and np.array_equal(ids[:, :-1], before):
                step.past, step.stream = step.context - 1, NO_STREAM
        step.ids = None  # Do not keep the program's array alive.
