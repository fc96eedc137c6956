"""Reads a language model's forward pass from its arguments and result, in Hugging Face's conventions."""

from collections.abc import Iterator, Mapping
from typing import Any

import torch

from layerscope.engine import Call, ObjectMap, Step, new_stream

CACHE_NAMES = ("cache", "past_key_values", "cache_params")
_TOKEN_NAMES = ("decoder_input_ids", "decoder_inputs_embeds", "input_ids", "inputs_embeds")


def may_generate(module: Any) -> bool:
    return (
        callable(getattr(type(module), "generate", None)) and getattr(module, "can_generate", lambda: True)()
    )


class StepReader:
    def __init__(self) -> None:
        self._streams = ObjectMap[int]()

    def before(self, positional: tuple[Any, ...], named: Mapping[str, Any]) -> Step | None:
        candidates = (*map(named.get, _TOKEN_NAMES), *positional[:1])
        tokens = next((each for each in candidates if isinstance(each, torch.Tensor)), None)
        if tokens is None or tokens.dim() != 2 + tokens.is_floating_point():
            return None
        cache = _cache_among(named)
        mask: Any = named.get("attention_mask")
        step = Step(sequences=tokens.shape[0], length=tokens.shape[1], past=_length_of(cache))
        step.stream = self._streams.get(id(cache), step.stream)
        # Reading the values of a tensor on a device would wait for the device.
        has_mask = isinstance(mask, torch.Tensor) and mask.shape == (step.sequences, step.context)
        if tokens.is_cpu and step.length > 1 and has_mask:
            step.tokens = int(mask[:, step.past :].count_nonzero())
        if tokens.is_cpu and not step.past and type(tokens) is torch.Tensor and tokens.dim() == 2:
            step.ids = tokens.numpy()
        return step

    def after(self, call: Call, step: Step) -> None:
        result = call.result
        # A ModelOutput's own lookup warns about the cache's old name.
        fields = dict(dict.items(result)) if isinstance(result, dict) else {}
        logits = fields.get("logits", result[0] if isinstance(result, tuple) else result)
        if isinstance(logits, torch.Tensor) and logits.dim() == 3:
            step.logits = logits.shape[1]
        if (cache := _cache_among(fields)) is None:
            return
        if tensors := list(_tensors_of(cache)):
            step.cache_bytes = sum(each.nbytes for each in tensors)
            # A cache that is exactly full has just been concatenated, unless its size is fixed.
            step.copies_cache = tensors[0].shape[-2] == step.context and not getattr(
                cache, "is_compileable", False
            )
        if not (isinstance(cache, tuple | list) or step.stream or step.past):
            step.stream = self._streams.put(cache, new_stream())


def _cache_among(named: Mapping[str, Any]) -> Any:
    return next((named[name] for name in CACHE_NAMES if named.get(name) is not None), None)


def _length_of(cache: Any) -> int:
    if isinstance(cache, tuple | list):
        return next((int(each.shape[-2]) for each in _tensors_of(cache)), 0)
    try:
        return int(cache.get_seq_length())
    except (AttributeError, ValueError):  # A recurrent model's state has no length.
        return 0


def _tensors_of(cache: Any) -> Iterator[Any]:
    cache = getattr(cache, "self_attention_cache", cache)
    for layer in cache if isinstance(cache, tuple | list) else getattr(cache, "layers", ()):
        pair = layer if isinstance(layer, tuple | list) else map(vars(layer).get, ("keys", "values"))
        yield from (each for each in pair if isinstance(each, torch.Tensor) and each.dim() > 1)
