"""Rules on a language model's phases."""

from layerscope.analysis.findings.case import Case, Lead, lead, name_of, share_of
from layerscope.analysis.findings.quantisation import is_quantised
from layerscope.analysis.generation.summarise import OTHER_REQUESTS, OTHER_WORK
from layerscope.analysis.generation.summary import Generation
from layerscope.analysis.network_summary import LayerSummary
from layerscope.formats.wording import duration, percent, quantity

_MOSTLY_WEIGHTS = 0.6
_FEW_SEQUENCES = 2
_LARGE_WEIGHTS_BYTES = 32e6
"""Smaller weights may stay in the processor's caches."""
_MUCH_FASTER = 2
_DOMINANT_HEAD = 0.3
_WASTED_ON_LOGITS = 0.05
_WASTED_ON_COPIES = 0.05
_MUCH_OUTSIDE = 0.2
_LEAST_OUTSIDE_US = 500
_FEWEST_STEPS = 4
_ADVICE_OUTSIDE = {
    "logits processing": "Drop the logits processors that are not needed. Top-p sorts the whole vocabulary, "
    "so put top-k before it.",
    "sampling": "Sample from the top-k logits instead of the whole vocabulary, or use fewer beams.",
    "cache handling": "Beam search reorders the whole cache at each step. Use fewer beams.",
    "tokenising": "Decode only the new token at each step, and not the whole text so far.",
    "streaming": "Hand each token to another thread, so that the next step does not wait for it.",
}


def weight_traffic(case: Case, generation: Generation) -> Lead | None:
    """With one or two sequences, each weight is read for one or two MACs, so memory sets the speed."""
    if not (
        generation.uses_cache and generation.bytes_per_token and generation.bytes_per_s and case.runs.steps
    ):
        return None
    steps = case.runs.steps
    products = [layer for layer, kind in case.timed if kind == "matmul" and layer.bytes]
    moved, share = sum(layer.bytes or 0 for layer in products), share_of(products)
    fed = (steps.rows["sequences"] * steps.rows["length"])[steps.is_decode].mean()
    if fed > _FEW_SEQUENCES or moved < _LARGE_WEIGHTS_BYTES or share < _MOSTLY_WEIGHTS:
        return None
    comparison = ""
    if (prefill := generation.prefill_tokens_per_s) and (decode := generation.decode_tokens_per_s):
        if prefill < _MUCH_FASTER * decode:
            return None  # Batching tokens gains little here, so compute is the limit and not memory.
        comparison = f" A prompt's tokens share one read, and go {prefill / decode:.0f} times as fast."
    is_small = share_of(filter(is_quantised, products)) > share / 2
    return lead(
        "weight-traffic",
        case.stake(share) / 2,
        "Each token reads all the weights once, so memory bandwidth limits its speed.",
        evidence=f"A step moves {quantity(generation.bytes_per_token, 'B')}, at "
        f"{quantity(generation.bytes_per_s, 'B/s')}. Matrix products move {quantity(moved, 'B')} of it "
        f"and take {percent(share)} of the layer time.{comparison}",
        next_step=("Use a smaller model" if is_small else "Quantise the weights to 8 or 4 bits")
        + ", or batch requests so that one read serves several tokens.",
        layers=products,
    )


def output_head(case: Case, generation: Generation) -> Lead | None:
    if (
        not (head := _head(case))
        or (share := share_of([head])) < _DOMINANT_HEAD
        or not case.undisturbed([head])
    ):
        return None
    moved = f" and moves {quantity(head.bytes, 'B')}" if head.bytes else ""
    return lead(
        "output-head",
        case.stake(share),
        f"The output head, {name_of(head)}, takes {percent(share)} of a token's layer time.",
        evidence=f"It takes {duration(case.time_us([head]))} for {quantity(head.macs, 'MAC')}{moved}, "
        "to score the whole vocabulary.",
        next_step=("Cut" if is_quantised(head) else "Quantise the head, or cut")
        + " the vocabulary to the tokens that your task can produce.",
        layers=[head],
    )


def prompt_logits(case: Case, generation: Generation) -> Lead | None:
    if not (head := _head(case)) or (generation.prompt_logits or 0) < 1 or not case.runs.group:
        return None
    positions = case.runs.group.median_size or 1
    if positions < _FEWEST_STEPS or (share := share_of([head])) < _WASTED_ON_LOGITS:
        return None
    return lead(
        "prompt-logits",
        case.stake(share),
        "Logits are computed for every position of the prompt, and generation uses only the last.",
        evidence=f"For about {positions:,} positions, {name_of(head)} takes "
        f"{duration(case.time_us([head]))}, or {percent(share)} of the layer time.",
        next_step="Keep only the last hidden state before the head: pass logits_to_keep=1 in transformers, "
        "or build with prune_lm_head=true for onnxruntime-genai.",
        layers=[head],
    )


def no_cache(case: Case, generation: Generation) -> Lead | None:
    if generation.uses_cache is not False or len(case.runs.every) < _FEWEST_STEPS:
        return None
    first, last = generation.by_context[0], generation.by_context[-1]
    growth = ""
    if first is not last and first.per_token_us and last.per_token_us:
        growth = f" A token goes from {duration(first.per_token_us)} to {duration(last.per_token_us)}."
    return lead(
        "no-cache",
        case.stake(1),
        "The key-value cache is not used, so each token runs the whole text through the model again.",
        evidence=f"Steps are fed {first.min_context:,} to {last.max_context:,} positions; only one is new."
        + growth,
        next_step="Pass use_cache=True, or export the model with past_key_values and feed each step's "
        "cache to the next.",
    )


def cache_copied(case: Case, generation: Generation) -> Lead | None:
    cache_bytes = max((each.cache_bytes or 0 for each in generation.by_context), default=0)
    if not generation.copies_cache or not cache_bytes:
        return None
    attention = {layer.module for layer, kind in case.timed if kind in ("attention", "softmax")}
    copies = [layer for layer, kind in case.timed if kind == "concat" and layer.module in attention]
    if (share := share_of(copies)) >= _WASTED_ON_COPIES:
        cost = f"Concatenating takes {duration(case.time_us(copies))}, or {percent(share)} of the layer time."
    elif not copies and generation.bytes_per_token:
        # A fused attention layer copies the cache itself, so only the bytes can be told apart.
        sizes = [(each.cache_bytes or 0) * each.steps for each in generation.by_context]
        mean_bytes = sum(sizes) / sum(each.steps for each in generation.by_context)
        share = min(2 * mean_bytes / generation.bytes_per_token, 1)
        cost = f"Reading and writing it is about {share:.0%} of the bytes that a step moves."
    if share < _WASTED_ON_COPIES:
        return None
    return lead(
        "cache-copied",
        case.stake(share),
        "The whole key-value cache is copied at every step.",
        evidence=f"It reaches {quantity(cache_bytes, 'B')}. {cost}",
        next_step="Use a cache of fixed size that is updated in place: cache_implementation='static' in "
        "transformers, past_present_share_buffer in onnxruntime-genai, or one buffer bound as both past "
        "and present.",
        layers=copies,
    )


def token_outside_model(case: Case, generation: Generation) -> Lead | None:
    parts = [each for each in generation.outside if each.name != OTHER_REQUESTS]
    share, time_us = sum(each.share for each in parts), sum(each.mean_us for each in parts)
    per_token = generation.per_token
    if (
        share < _MUCH_OUTSIDE
        or time_us < _LEAST_OUTSIDE_US
        or not per_token
        or per_token.count < _FEWEST_STEPS
    ):
        return None
    if per_token.median_us - (generation.model_us or 0) < _MUCH_OUTSIDE * per_token.median_us:
        return None  # The mean is dominated by a few long pauses.
    named = ", ".join(f"{each.name} {duration(each.mean_us)}" for each in parts[:3])
    function = next(
        (f"{each.name} ({each.source or 'a package'})" for each in generation.outside_functions), None
    )
    return lead(
        "token-outside-model",
        time_us * len(case.runs.every),
        f"{percent(share)} of each token's time is outside the model.",
        evidence=f"That is {duration(time_us)} of {duration(per_token.mean_us)}"
        + ("." if named.startswith(OTHER_WORK) and len(parts) == 1 else f": {named}."),
        next_step=_ADVICE_OUTSIDE.get(
            parts[0].name,
            f"Speed up the loop around the model{f', starting with {function}' if function else ''}.",
        ),
    )


def _head(case: Case) -> LayerSummary | None:
    """The last matrix product that runs, if it is in no block."""
    products = [
        layer for layer, kind in zip(case.network.layers, case.kinds, strict=True) if kind == "matmul"
    ]
    last = next((layer for layer in reversed(products) if layer.macs and layer.share), None)
    return last if last and last.block is None and any(layer.block for layer in products) else None
