"""Generates with an ONNX decoder: makes its empty cache, masks and positions, and carries the cache on."""

from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray

from layerscope.backends.onnxruntime.decoder_config import sizes_beside
from layerscope.backends.onnxruntime.decoders import CACHE_SWITCH, LENGTH_NAMES, DecoderLayout, StepReader
from layerscope.engine import Call, Decoder, InputRequest, InputSpec, Step
from layerscope.errors import ModelError, UsageError

Feed = dict[str, NDArray[Any]]

_OWN_LOOP = "Profile a program that runs it instead: layerscope record -- python app.py"


class OnnxFeed(Feed):
    context = 0
    """The positions of each sequence after the pass."""


class OnnxDecoder(Decoder):
    def __init__(
        self,
        layout: DecoderLayout | None,
        specs: Sequence[InputSpec],
        path: Path | None,
        request: InputRequest,
    ) -> None:
        if not layout or not layout.cache:
            raise UsageError(
                "This model is not a decoder with a key-value cache, so it cannot generate. Export it with "
                "its cache (past_key_values), or leave out --prompt-tokens and --new-tokens."
            )
        if layout.others:
            raise ModelError(
                f"Cannot generate text: the input '{layout.others[0]}' has no default. {_OWN_LOOP}"
            )
        self._layout, self._reader = layout, StepReader(layout)
        self._specs = {spec.name: spec for spec in specs}
        sizes = sizes_beside(path) if path else {}
        self._cache_shapes = _cache_shapes([self._specs[name] for name in layout.cache], sizes, request.dims)
        tokens = self._specs[layout.tokens]
        if isinstance((tokens.shape or (None,))[-1], int):
            raise ModelError(f"Cannot generate: '{tokens.name}' has a fixed length. {_OWN_LOOP}")
        self.vocabulary = layout.vocabulary or tokens.index_limit or sizes.get("vocabulary") or 2
        self._capacity = next(iter(self._cache_shapes.values()))[-2]
        self.context_limit = self._capacity or sizes.get("context")

    def begin(self, prompt: NDArray[np.int64], positions: int) -> OnnxFeed:
        cache = {
            name: np.zeros([len(prompt) if size is None else size for size in shape], self._specs[name].dtype)
            for name, shape in self._cache_shapes.items()
        }
        return self._feed(prompt, 0, cache)

    def advance(self, bound: OnnxFeed, outputs: list[Any], tokens: NDArray[np.int64]) -> OnnxFeed:
        by_name = dict(zip(self._layout.outputs, outputs, strict=True))
        return self._feed(
            tokens, bound.context, {old: by_name[new] for old, new in self._layout.cache.items()}
        )

    def last_logits(self, bound: OnnxFeed, outputs: list[Any]) -> NDArray[Any]:
        logits: NDArray[Any] = outputs[self._layout.outputs.index(self._layout.logits)]
        return logits[:, -1] if logits.ndim == 3 else logits

    def describe(self, bound: OnnxFeed, outputs: list[Any]) -> Step:
        step = self._reader.before(bound) or Step(sequences=1, length=1)
        self._reader.after(Call(id, (), {}, result=outputs), step)
        return step

    def _feed(self, tokens: NDArray[np.int64], past: int, cache: Feed) -> OnnxFeed:
        (sequences, length), layout = tokens.shape, self._layout
        context, width = (
            past + length,
            (self._specs[layout.mask].shape or (None,))[-1] if layout.mask else None,
        )
        values: dict[str, Any] = {
            layout.tokens: tokens,
            layout.mask or "": np.arange(width if isinstance(width, int) else context) < context,
            "position_ids": np.arange(past, context),
            "cache_position": np.arange(past, context),
            CACHE_SWITCH: past > 0,
            **{
                name: {"context": context, "last": context - 1, "past": past}[meaning]
                for name, meaning in LENGTH_NAMES.items()
            },
        }
        feed = OnnxFeed(cache)
        feed.context = context
        for name in self._specs.keys() - cache.keys():
            value, spec = np.asarray(values[name]), self._specs[name]
            # Axes that the value lacks are the batch's, unless the model fixes their size.
            leading = (spec.shape or ())[: max(len(spec.shape or ()) - value.ndim, 0)]
            shape = [size if isinstance(size, int) else sequences for size in leading]
            feed[name] = np.broadcast_to(value, (*shape, *value.shape)).astype(spec.dtype, order="C")
        return feed


def _cache_shapes(
    specs: list[InputSpec], sizes: Mapping[str, int], dims: Mapping[str, int]
) -> dict[str, list[int | None]]:
    """Empty caches, with None for the batch. The last axes are heads, positions and a head's size."""
    shapes: dict[str, list[int | None]] = {}
    missing: dict[str, None] = {}
    for spec in specs:
        shape = shapes[spec.name] = []
        declared = spec.shape or ()
        meanings = {-1: "head_size", -3: "kv_heads"} if len(declared) > 3 else {-1: "cache_width"}
        for axis, size in enumerate(declared, -len(declared)):
            if isinstance(size, int) or axis not in meanings:
                shape.append(size if isinstance(size, int) else 0 if axis == -2 else None)
                continue
            name = size or meanings[axis]
            shape.append(dims.get(name) or dims.get(meanings[axis]) or sizes.get(meanings[axis]))
            if not shape[-1]:
                missing[name] = None
    if missing:
        raise UsageError(
            "The model does not give the size of its cache, and nor does a config.json or genai_config.json "
            f"beside it. Add: {' '.join(f'--dim {name}=N' for name in missing)}"
        )
    return shapes
