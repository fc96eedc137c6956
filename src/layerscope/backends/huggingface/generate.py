"""Makes each call of `generate()` a request, and counts its tokens."""

from typing import Any

import numpy as np

from layerscope.engine import Activity, Call, Request, Watcher, monotonic_ns


def watch_generate(module: Any, watcher: Watcher) -> None:
    def token_chosen(call: Call) -> None:
        """Sampling has no function of its own. It lies between the logits processors and the stop check."""
        if (request := watcher.generating.request) and request.sampling_began_ns:
            watcher.generating.spend(Activity.SAMPLING, request.sampling_began_ns, monotonic_ns(), request)

    watcher.time_requests(module.GenerationMixin, "generate", _end)
    watcher.hook(module.StoppingCriteriaList, "__call__", before=token_chosen)


def _end(request: Request, arguments: tuple[Any, ...], named: dict[str, Any], result: Any) -> None:
    call, model = Call(id, arguments, named), arguments[0]
    given = [call.argument(1, "inputs"), named.get("input_ids")]
    prompt = next((each for each in given if each is not None and not each.is_floating_point()), None)
    mask = named.get("attention_mask")
    sequences = getattr(result, "sequences", result)
    if getattr(sequences, "ndim", None) != 2:
        return  # The request was cut short, or makes something other than text. Its passes give its counts.
    if model.config.is_encoder_decoder:
        prompt_length = request.prompt_context
    elif prompt is not None:
        prompt_length = prompt.shape[1]
    else:  # The result starts with the start token, unless the prompt was given as embeddings.
        prompt_length = int(named.get("inputs_embeds") is None)
    request.end(
        sequences=len(sequences),
        prompt_tokens=None if prompt is None else prompt.numel() if mask is None else int(mask.sum()),
        generated_tokens=_count_generated(np.array(sequences[:, prompt_length:].tolist()), call),
    )


def _count_generated(new: np.typing.NDArray[Any], call: Call) -> int:
    """A sequence that ends before the others is padded. Its end token counts, and its padding does not."""
    if len(new) == 1 or not new.size:
        return int(new.size)
    is_end, is_padding = (np.isin(new, _token_ids(call, name)) for name in ("eos_token_id", "pad_token_id"))
    is_padding = np.logical_and.accumulate(is_padding[:, ::-1], axis=1)[:, ::-1] & ~is_end
    has_ended = np.cumsum(is_end, axis=1) - is_end > 0
    return int(np.count_nonzero(~(has_ended | is_padding)))


def _token_ids(call: Call, name: str) -> list[int]:
    configs = (call.argument(2, "generation_config"), call.arguments[0].generation_config)
    values = [call.named[name]] if name in call.named else [getattr(each, name, None) for each in configs]
    value: Any = next((each for each in values if each is not None), [])
    return list(np.ravel(value.tolist() if hasattr(value, "tolist") else value))
