"""Programs that generate text on each stack, against their own counts and the model's config."""

import time
from itertools import islice
from pathlib import Path

import numpy as np
import pytest

import layerscope as ls
from layerscope.api.readers import read_profile

from support import decoders, generation_loops
from support.needs import need_module

NEEDS = {"hugging_face": "transformers", "genai": "onnxruntime_genai"}


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    need_module("onnxruntime")
    return decoders.onnx_decoder(tmp_path_factory.mktemp("models") / "tiny")


def generation_of(program):
    with ls.profile("app.lsc"):
        result = program()
    summary = ls.load("app.lsc").summary()
    assert summary.notes == []
    (generation,) = summary.generation
    return generation, summary, result


@pytest.mark.parametrize("stack", generation_loops.STACKS)
def test_a_program_is_counted_exactly_and_generates_the_same_tokens(stack, folder):
    need_module(NEEDS.get(stack, "onnxruntime"))
    if stack == "hugging_face":
        decoders.tiny_llama().save_pretrained(folder := "llama")
    found, summary, own = generation_of(lambda: generation_loops.serve(stack, folder, 3, 20, 41))
    assert own["tokens"] == generation_loops.serve(stack, folder, 3, 20, 41)["tokens"]
    assert (found.requests, found.prompt_tokens, found.generated_tokens) == (3, 60, len(own["tokens"]))
    assert [(each.phase, each.inferences) for each in summary.networks[0].shape_groups] == [
        ("prefill", 3),
        ("decode", 120),
    ]
    for request, own_us in zip(found.request_list, own["first_token_us"], strict=True):
        assert 0 < request.first_token_us <= own_us
    matrices = 3 if stack == "hugging_face" else 2
    # With a single profiled step, the figure is that of its context: between 21 and 60.
    least, most = (decoders.decode_macs(context, feed_forward_matrices=matrices) for context in (21, 61))
    assert least <= found.macs_per_token <= most
    positions = {"onnx_fixed": 2048, "genai": 61}.get(stack, 60)
    assert found.by_context[-1].cache_bytes == decoders.cache_bytes(positions)
    assert (found.uses_cache, found.copies_cache) == (True, stack in ("hugging_face", "onnx_growing"))
    assert found.prompt_logits == (1 / 20 if stack == "hugging_face" else 1)
    assert "mlp" in summary.render(phase="decode", width=200)


@pytest.mark.parametrize("stack", ["onnx_growing", "onnx_fixed"])
def test_attention_counts_only_the_part_of_the_cache_in_use(stack, folder):
    with ls.profile("app.lsc", layer_runs=100):
        generation_loops.serve(stack, folder, 1, 20, 12)
    # Which steps count as warm-up depends on the clock, and must not change the work.
    for warmup in ("auto", 0, 7, 11):
        (found,) = ls.load("app.lsc").summary(warmup=warmup).generation
        assert found.macs_per_token == decoders.decode_macs(26), warmup


def test_reading_genais_layers_delays_no_other_step(folder, monkeypatch):
    need_module("onnxruntime_genai")
    monkeypatch.setattr("layerscope.engine.watched_model._MOST_ROWS_READ_AT_ONCE", 0)  # As for a real model.
    with ls.profile("app.lsc", layer_runs=5):
        generation_loops.serve("genai", folder, 1, 20, 200)
    runs = read_profile(Path("app.lsc")).inferences
    assert np.flatnonzero(runs["profiled"]).tolist() == [0, 1, 2, 3, 4]


def test_requests_of_one_length_that_take_turns_on_a_thread_stay_apart(folder):
    def program():
        session, random = generation_loops.open_session(folder, 1), np.random.default_rng(0)
        streams = [generation_loops.growing_steps(session, folder, [5, 6, 7], random) for _ in range(2)]
        for which in (0, 1, 0, 1, 0, 1, 0, 0, 0):
            next(streams[which])

    found = generation_of(program)[0]
    assert ([each.generated_tokens for each in found.request_list], found.most_at_once) == ([6, 3], 2)


def test_slow_work_in_a_loop_of_the_programs_own_is_named(folder):
    def detokenise():
        until = time.monotonic() + 0.02
        while time.monotonic() < until:
            pass

    def program():
        session = generation_loops.open_session(folder, 1)
        for _ in islice(generation_loops.growing_steps(session, folder, [5], np.random.default_rng(0)), 40):
            detokenise()

    found, summary, _ = generation_of(program)
    assert found.outside_us >= 20_000
    assert "detokenise" in found.outside_functions[0].name
    (finding,) = [each for each in summary.findings if each.id == "token-outside-model"]
    assert "detokenise" in finding.next_step


def generate_without_cache(folder, prompt, new):
    session = generation_loops.open_session(folder, 1)
    for _ in range(new):
        steps = generation_loops.growing_steps(session, folder, prompt, np.random.default_rng(0))
        prompt = [*prompt, *next(steps)]


def test_a_loop_that_never_passes_the_cache_on_is_seen_to_generate_without_it(folder):
    found = generation_of(lambda: generate_without_cache(folder, [5, 6, 7], 6))[0]
    assert (found.requests, found.prompt_tokens, found.generated_tokens, found.uses_cache) == (1, 3, 6, False)


@pytest.mark.parametrize("layer_runs", [4, 100])
def test_work_without_a_cache_grows_with_the_square_of_the_context(layer_runs, folder):
    with ls.profile("app.lsc", layer_runs=layer_runs):
        generate_without_cache(folder, [5, 6, 7], 12)
    (found,) = ls.load("app.lsc").summary().generation
    assert found.macs_per_token == 9 * decoders.decode_macs(9)


def test_scoring_texts_that_happen_to_grow_is_not_generation(folder):
    with ls.profile("app.lsc"):
        session, random = generation_loops.open_session(folder, 1), np.random.default_rng(0)
        for length in range(3, 8):
            next(generation_loops.growing_steps(session, folder, random.integers(3, 90, length), random))
    summary = ls.load("app.lsc").summary()
    assert (summary.generation, len(summary.networks[0].shape_groups)) == ([], 5)


def test_a_genai_chat_has_a_request_for_each_turn_however_it_asks_for_logits(folder):
    og = need_module("onnxruntime_genai")

    def program():
        parameters = og.GeneratorParams(model := og.Model(str(folder)))
        parameters.set_search_options(max_length=100, min_length=100)
        generator = og.Generator(model, parameters)
        for pieces, new in (([[5, 6], [7, 8, 9]], 4), ([[10, 11]], 3)):
            for piece in pieces:
                generator.append_tokens(piece)
            for _ in range(new):
                generator.get_logits()
                generator.generate_next_token()
        return generator

    found, summary, _ = generation_of(program)
    assert [(each.prompt_tokens, each.generated_tokens) for each in found.request_list] == [(5, 4), (2, 3)]
    assert [each.inferences for each in summary.networks[0].shape_groups] == [3, 5]


def test_a_genai_batch_counts_no_padding(folder):
    og = need_module("onnxruntime_genai")

    def program():
        parameters = og.GeneratorParams(model := og.Model(str(folder)))
        parameters.set_search_options(max_length=9, min_length=9, batch_size=2)
        generator = og.Generator(model, parameters)
        generator.append_tokens(np.array([[5, 6, 7, 8], [5, 6, 0, 0]]))
        while not generator.is_done():
            generator.generate_next_token()

    found = generation_of(program)[0]
    assert (found.requests, found.sequences, found.prompt_tokens, found.generated_tokens) == (1, 2, 6, 10)
