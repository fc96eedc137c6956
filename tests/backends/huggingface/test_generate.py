"""The ways of calling generate()."""

import time
from concurrent.futures import ThreadPoolExecutor

import pytest

import layerscope as ls

from support import decoders
from support.needs import need_module

torch, transformers = need_module("torch"), need_module("transformers")

PROMPT = torch.tensor([[5, 6, 7, 8, 9]])
EIGHT = {"max_new_tokens": 8, "min_new_tokens": 8}


@pytest.fixture(scope="module")
def model():
    return decoders.tiny_llama()


def generations(program):
    with ls.profile("app.lsc", layer_runs=0):
        result = program()
    summary = ls.load("app.lsc").summary(warmup=0)
    assert summary.notes == []
    return summary.generation, result


def counts(found):
    return found.requests, found.sequences, found.prompt_tokens, found.generated_tokens


@pytest.mark.parametrize(
    ("options", "sequences"),
    [
        ({"num_beams": 3}, 1),
        ({"num_beams": 3, "num_return_sequences": 2}, 2),
        ({"use_cache": False}, 1),
        ({"cache_implementation": "static"}, 1),
        ({"prefill_chunk_size": 2}, 1),
        ({"prompt_lookup_num_tokens": 3}, 1),
        ({"return_dict_in_generate": True}, 1),
    ],
    ids=str,
)
def test_each_way_of_decoding_has_exact_counts(model, options, sequences):
    (found,), _ = generations(lambda: model.generate(PROMPT, **EIGHT, **options))
    assert counts(found) == (1, sequences, 5, 8 * sequences)
    assert found.uses_cache == options.get("use_cache", True)
    assert found.copies_cache == ("use_cache" not in options and "cache_implementation" not in options)
    assert ("cache handling" in [each.name for each in found.outside]) or "num_beams" not in options


def test_a_batch_counts_neither_its_padding_nor_what_follows_an_end_token(model):
    ids = torch.tensor([[5, 6, 7, 8], [0, 0, 11, 12]])
    arguments = {"input_ids": ids, "attention_mask": (ids != 0).long(), "max_new_tokens": 8}
    free = model.generate(**arguments, eos_token_id=None)[:, 4:].tolist()
    end = next(token for token in free[0][1:] if token not in free[1])
    (found,), _ = generations(lambda: model.generate(**arguments, eos_token_id=end))
    assert counts(found) == (1, 2, 6, free[0].index(end) + 1 + 8)


def test_requests_on_several_threads_stay_apart(model):
    def program():
        with ThreadPoolExecutor(3) as pool:
            list(
                pool.map(
                    lambda new: model.generate(PROMPT, max_new_tokens=new, min_new_tokens=new), (4, 6, 9)
                )
            )

    (found,), _ = generations(program)
    assert sorted(each.generated_tokens for each in found.request_list) == [4, 6, 9]


def test_a_slow_logits_processor_is_named(model):
    def slow(ids, scores):
        time.sleep(0.02)
        return scores

    (found,), _ = generations(lambda: model.generate(PROMPT, logits_processor=[slow], **EIGHT))
    assert found.outside[0].name == "logits processing"
    assert min(found.outside[0].mean_us, found.first_token.min_us, found.per_token.min_us) >= 20_000


def test_a_request_that_fails_keeps_the_tokens_until_then(model):
    def failing(ids, scores):
        if ids.shape[1] == 8:
            raise KeyError("the program's own")
        return scores

    def program():
        with pytest.raises(KeyError):
            model.generate(PROMPT, logits_processor=[failing], **EIGHT)
        model.generate(PROMPT, **EIGHT)

    (found,), _ = generations(program)
    assert [each.generated_tokens for each in found.request_list] == [4, 8]


def test_a_loop_of_the_programs_own_is_recognised(model):
    def program():
        for _ in range(2):
            ids, cache = PROMPT, transformers.DynamicCache(config=model.config)
            for _ in range(5):
                ids = model(ids, cache=cache).logits[:, -1:].argmax(-1)

    (found,), _ = generations(torch.no_grad()(program))
    assert (counts(found), found.prompt_logits) == ((2, 2, 10, 10), 1)


def test_an_encoder_decoder_counts_the_encoders_input_as_its_prompt():
    config = transformers.T5Config(
        vocab_size=50, d_model=16, d_kv=8, d_ff=16, num_layers=1, num_heads=2, decoder_start_token_id=0
    )
    model = transformers.T5ForConditionalGeneration(config).eval()
    (found,), _ = generations(lambda: model.generate(PROMPT, **EIGHT))
    assert (found.network, counts(found)) == ("T5ForConditionalGeneration", (1, 1, 5, 8))
