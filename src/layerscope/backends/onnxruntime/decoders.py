"""Recognises a decoder from the names of its inputs and outputs, and reads each pass from its inputs."""

import re
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any, Self

import numpy as np

from layerscope.backends.onnxruntime.feeds import describe_value
from layerscope.engine import Call, ObjectMap, Step, new_stream
from layerscope.graph import tensor_bytes

_TOKEN_NAMES = ("decoder_input_ids", "input_ids", "inputs_embeds", "tokens", "idx")
_MASK_NAMES = ("decoder_attention_mask", "attention_mask")
_STAGE = re.compile(r"past_key_values|present_key_values|past|present|new_|_(in|out)(?![a-z])")
CACHE_SWITCH = "use_cache_branch"
POSITION_NAMES = ("position_ids", "cache_position")
LENGTH_NAMES = {
    "total_sequence_length": "context",
    "total_seq_len": "context",
    "seqlens_k": "last",
    "past_seq_len": "last",
    "past_sequence_length": "past",
}
"""Inputs that say how much of a fixed cache is in use: all positions, the last one, or the old ones."""


@dataclass(frozen=True, kw_only=True)
class DecoderLayout:
    tokens: str
    mask: str | None
    cache: dict[str, str]
    """Each input that holds part of the cache, and the output that replaces it."""
    logits: str
    declares_all_logits: bool
    """Whether its logits are declared with one position for each token."""
    vocabulary: int | None
    outputs: list[str]
    others: list[str]
    """The inputs that are none of the above, nor positions or lengths."""

    @classmethod
    def of(cls, session: Any) -> Self | None:
        inputs = {each.name: each.shape for each in session.get_inputs()}
        return cls.from_shapes(inputs, {each.name: each.shape for each in session.get_outputs()})

    @classmethod
    def from_shapes(
        cls, inputs: Mapping[str, Sequence[Any]], outputs: Mapping[str, Sequence[Any]]
    ) -> Self | None:
        """None unless the model maps tokens to logits, with a cache or for each position."""
        updates = {_STAGE.sub("", name): name for name in outputs}
        cache = {
            name: updates[stem]
            for name, shape in inputs.items()
            if (stem := _STAGE.sub("", name)) in updates and len(shape) >= 3 and ".encoder." not in name
        }
        tokens = next((name for name in _TOKEN_NAMES if name in inputs), None)
        logits = (
            "logits"
            if "logits" in outputs
            else next((name for name in outputs if name not in cache.values()), None)
        )
        if not (tokens and logits and (cache or (logits == "logits" and len(outputs[logits]) == 3))):
            return None
        mask = next((name for name in _MASK_NAMES if len(inputs.get(name, ())) == 2), None)
        known = {
            mask,
            CACHE_SWITCH,
            *cache,
            *POSITION_NAMES,
            *LENGTH_NAMES,
            len(inputs[tokens]) == 2 and tokens,
        }
        for_all = len(outputs[logits]) == 3 and outputs[logits][1:2] == inputs[tokens][1:2]
        return cls(
            tokens=tokens,
            mask=mask,
            cache=cache,
            logits=logits,
            declares_all_logits=for_all,
            vocabulary=next((size for size in outputs[logits][-1:] if isinstance(size, int)), None),
            outputs=list(outputs),
            others=[name for name in inputs if name not in known],
        )


class StepReader:
    def __init__(self, layout: DecoderLayout) -> None:
        self._layout = layout
        self._first_cache = next(iter(layout.cache), None)
        self._streams = ObjectMap[int]()

    def before(self, feed: Mapping[str, Any], *, is_bound: bool = False) -> Step | None:
        """`feed` holds arrays, OrtValues or, for bound memory, Tensors. Bound outputs may reuse the cache."""
        layout = self._layout
        shape = describe_value("", feed.get(layout.tokens)).shape or ()
        if len(shape) < 2:
            return None
        sequences, length = shape[:2]
        first = feed.get(self._first_cache or "")
        cache = describe_value("", first)
        room = cache.shape[-2] if cache.shape and len(cache.shape) > 1 else 0
        mask = _values(feed.get(layout.mask or ""))
        context = self._context(feed, mask, length) or room + length
        past = max(context - length, 0) if room and np.all(_values(feed.get(CACHE_SWITCH, [True]))) else 0
        step = Step(
            sequences=sequences, length=length, past=past, context=context if past else min(context, length)
        )
        if mask is not None and not past:
            step.tokens = int(np.count_nonzero(mask))
        if layout.declares_all_logits:
            step.logits = length
        if not past and len(shape) == 2:
            step.ids = _values(feed[layout.tokens])
        if room and (size := tensor_bytes(cache)):
            grows = room < context or describe_value("", feed.get(layout.mask or "")).shape == (
                sequences,
                room + length,
            )
            step.cache_bytes = round(size * len(layout.cache) * (1 + grows * length / room))
            step.copies_cache = grows or not is_bound
        step.stream = self._streams.get(id(first), step.stream) if past else step.stream
        return step

    def after(self, call: Call, step: Step) -> None:
        """A program that passes a cache on, as it is, shows which request each pass continues."""
        names, results = call.argument(1, "output_names"), call.result
        if not isinstance(results, list):
            return
        layout = self._layout
        outputs = dict(zip(names or layout.outputs, results, strict=False))
        if shape := describe_value("", outputs.get(layout.logits)).shape:
            step.logits = shape[1] if len(shape) == 3 else 1
        if (cache := outputs.get(layout.cache.get(self._first_cache or "", ""))) is not None:
            step.stream = step.stream if step.past else new_stream()
            self._streams.put(cache, step.stream)

    def _context(self, feed: Mapping[str, Any], mask: Any, length: int) -> int | None:
        """The positions of the longest sequence after this pass. A cache's shape may be only its capacity."""
        for name, meaning in LENGTH_NAMES.items():
            if name in feed and (values := _values(feed[name])) is not None:
                return int(values.max()) + {"context": 0, "last": 1, "past": length}[meaning]
        if mask is not None:
            return int(np.count_nonzero(mask) if len(mask) == 1 else np.count_nonzero(mask, axis=1).max())
        for name in POSITION_NAMES:
            if (values := _values(feed.get(name))) is not None:
                return int(values.max()) + 1
        return (describe_value("", feed.get(self._layout.mask or "")).shape or (None,))[-1]


def _values(value: Any) -> np.typing.NDArray[Any] | None:
    """None for a value that is missing, or not in the host's memory."""
    if isinstance(value, np.ndarray | list):
        return np.asarray(value)
    return value.numpy() if hasattr(value, "device_name") and value.device_name() == "cpu" else None
