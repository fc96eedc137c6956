"""Generates with a Hugging Face model, one forward pass at a time."""

import inspect
from typing import Any

import numpy as np
import torch
from numpy.typing import NDArray

from layerscope.backends.torch.inputs import Arguments
from layerscope.backends.torch.places import uncompiled
from layerscope.backends.torch.steps import CACHE_NAMES, StepReader, may_generate
from layerscope.engine import Call, Decoder, Step
from layerscope.errors import ModelError, UsageError


class TorchDecoder(Decoder):
    def __init__(self, module: Any, device: Any) -> None:
        model = uncompiled(module)
        config: Any = getattr(model, "config", None)
        if not (may_generate(model) and hasattr(config, "get_text_config")) or config.is_encoder_decoder:
            raise UsageError(
                "Only a Hugging Face causal language model can generate here. Leave out --prompt-tokens and "
                "--new-tokens, or profile a program that runs the model: layerscope record -- python app.py"
            )
        config, self._device = config.get_text_config(), device
        self.vocabulary = config.vocab_size
        self.context_limit = getattr(config, "max_position_embeddings", None)
        self._options: dict[str, Any] = {"use_cache": True}
        if "logits_to_keep" in inspect.signature(model.forward).parameters:  # As generate() does.
            self._options["logits_to_keep"] = 1

    def begin(self, prompt: NDArray[np.int64], positions: int) -> Arguments:
        return self._arguments(prompt, prompt.shape[1], {})

    def advance(self, bound: Arguments, outputs: Any, tokens: NDArray[np.int64]) -> Arguments:
        cache = {name: value for name, value in dict.items(outputs) if name in CACHE_NAMES}
        if not cache:
            raise ModelError("The model returned no cache. Profile a program that runs it: layerscope record")
        return self._arguments(tokens, bound.kwargs["attention_mask"].shape[1] + 1, cache)

    def last_logits(self, bound: Arguments, outputs: Any) -> NDArray[Any]:
        return np.asarray(outputs.logits[:, -1].float().cpu())

    def describe(self, bound: Arguments, outputs: Any) -> Step:
        sequences, length = bound.kwargs["input_ids"].shape
        step = Step(sequences=sequences, length=length, past=bound.kwargs["attention_mask"].shape[1] - length)
        StepReader().after(Call(id, (), {}, result=outputs), step)
        return step

    def _arguments(self, tokens: NDArray[np.int64], context: int, cache: dict[str, Any]) -> Arguments:
        ids = torch.tensor(tokens, device=self._device)
        inputs = {"input_ids": ids, "attention_mask": ids.new_ones((len(ids), context))}
        return Arguments((), inputs | cache | self._options)
