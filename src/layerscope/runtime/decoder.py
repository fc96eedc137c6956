"""How `run` and `diff` generate text with a loaded language model."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Sequence
from dataclasses import replace
from typing import Any

import numpy as np
from numpy.typing import NDArray

from layerscope.errors import UsageError
from layerscope.records.network import Tensor
from layerscope.runtime.generated_inputs import MAX_GENERATED_ELEMENTS
from layerscope.runtime.generation import Step
from layerscope.runtime.inputs import InputRequest, Inputs

DEFAULT_PROMPT_TOKENS, DEFAULT_NEW_TOKENS = 128, 32
BATCH_NAMES = ("batch_size", "batch")

_MOST_TOKENS = 1 << 20
_SPECIAL_IDS = 4
"""The lowest ids usually mark padding, or the start or end of a text."""


class Decoder(ABC):
    """Makes the inputs of each pass, for its Executable to run. Running them again must do the same work."""

    vocabulary: int
    context_limit: int | None = None

    @abstractmethod
    def begin(self, prompt: NDArray[np.int64], positions: int) -> Any:
        """The inputs that read a batch of prompts into an empty cache, which will reach `positions`."""

    @abstractmethod
    def advance(self, bound: Any, outputs: Any, tokens: NDArray[np.int64]) -> Any:
        """The inputs of the next pass, which feeds one more token to each sequence."""

    @abstractmethod
    def last_logits(self, bound: Any, outputs: Any) -> NDArray[Any]:
        """A row for each sequence."""

    @abstractmethod
    def describe(self, bound: Any, outputs: Any) -> Step:
        """The pass that has just run."""


def prompt_for(decoder: Decoder, request: InputRequest) -> tuple[NDArray[np.int64], int]:
    """A seeded batch of prompts, and the number of tokens to generate after each."""
    limit = decoder.context_limit or _MOST_TOKENS
    new = request.new_tokens or min(DEFAULT_NEW_TOKENS, max(limit // 2, 1))
    length = request.prompt_tokens or min(DEFAULT_PROMPT_TOKENS, max(limit - new, 1))
    if length + new > limit:
        raise UsageError(
            f"{length:,} prompt tokens and {new:,} new ones do not fit in the model's context of {limit:,}. "
            "Give a smaller --prompt-tokens or --new-tokens."
        )
    batch = next((request.dims[name] for name in BATCH_NAMES if name in request.dims), 1)
    if not 0 < batch * (length + new) * decoder.vocabulary <= 8 * MAX_GENERATED_ELEMENTS:
        raise UsageError(
            f"Cannot generate for a batch of {batch:,} prompts of {length:,} tokens. Give other sizes."
        )
    least = _SPECIAL_IDS if decoder.vocabulary > 2 * _SPECIAL_IDS else 0
    return np.random.default_rng(0).integers(least, decoder.vocabulary, (batch, length + new))[
        :, :length
    ], new


def by_phase(request: InputRequest) -> list[InputRequest]:
    """Split a request to generate text into one request for each phase, each a repeatable single pass."""
    phases = ("prefill",) if request.new_tokens == 1 else ("prefill", "decode")
    return [replace(request, phase=phase) for phase in phases]


def phase_weights(requests: Sequence[InputRequest]) -> dict[Any, int]:
    """For each of the phases that `by_phase` gave, its passes in a request."""
    return {
        each.phase: 1 if each.phase == "prefill" else (each.new_tokens or DEFAULT_NEW_TOKENS) - 1
        for each in requests
        if each.phase
    }


def phase_inputs(decoder: Decoder, request: InputRequest, run: Callable[[Any], Any]) -> Inputs:
    """One pass that stands for a phase: reading the prompt, or the step halfway through the new tokens."""
    prompt, new = prompt_for(decoder, request)
    bound = decoder.begin(fed := prompt, prompt.shape[1] + new)
    if request.phase == "decode":
        context = np.pad(prompt, ((0, 0), (0, new // 2)), "wrap")
        bound, fed = decoder.begin(context, prompt.shape[1] + new + 1), prompt[:, :1]
        bound = decoder.advance(bound, run(bound), fed)
    return Inputs(values=bound, tensors=(Tensor(name="tokens", dtype="int64", shape=fed.shape),))
