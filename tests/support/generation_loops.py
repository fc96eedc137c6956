"""Programs that generate text as users write them, on their own clock. They do not import layerscope.

As a script: generation_loops.py STACK FOLDER REQUESTS PROMPT_TOKENS NEW_TOKENS
Once it has loaded, it prints its process id and waits for a line. At the end it prints JSON.
"""

import json
import os
import sys
from pathlib import Path
from time import perf_counter, process_time

import numpy as np


class Clock:
    """A request's start, and the time and value of each token. It also serves as a Hugging Face streamer."""

    def __init__(self):
        self.start, self.times, self.tokens = perf_counter(), [], []

    def put(self, token):
        if np.ndim(token) < 2:  # A streamer is given the prompt first.
            self.times.append(perf_counter())
            self.tokens.append(int(np.ravel(token)[0]))

    def end(self):
        pass


def config_of(folder):
    """The number of blocks, key-value heads and their size."""
    decoder = json.loads(Path(folder, "genai_config.json").read_text())["model"]["decoder"]
    return decoder["num_hidden_layers"], decoder["num_key_value_heads"], decoder["head_size"]


def sample(logits, random):
    best = np.argpartition(logits, -20)[-20:]
    weights = np.exp(logits[best].astype(np.float64) - logits[best].max())
    return random.choice(best, p=weights / weights.sum())


def hugging_face(folder, threads):
    import torch
    from transformers import AutoModelForCausalLM

    torch.set_num_threads(threads)
    torch.manual_seed(0)
    model = AutoModelForCausalLM.from_pretrained(folder, dtype=torch.float32)

    def generate(prompt, new):
        ids = torch.tensor([prompt])
        options = {"max_new_tokens": new, "min_new_tokens": new, "do_sample": True, "pad_token_id": 0}
        model.generate(ids, attention_mask=torch.ones_like(ids), streamer=(clock := Clock()), **options)
        return clock

    return generate


def open_session(folder, threads):
    import onnxruntime

    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads = threads
    return onnxruntime.InferenceSession(Path(folder, "model.onnx"), options)


def growing_steps(session, folder, prompt, random):
    """Yields each token. Each run returns a cache that is one position longer."""
    _, heads, size = config_of(folder)
    names = [each.name for each in session.get_inputs()]
    cache = {name: np.zeros((1, heads, 0, size), np.float32) for name in names if name.startswith("past")}
    ids, seen = np.array([prompt]), 0
    while True:
        feed = {"input_ids": ids, "attention_mask": np.ones((1, seen + ids.size), np.int64)} | cache
        if "position_ids" in names:
            feed["position_ids"] = np.arange(seen, seen + ids.size)[None]
        logits, *present = session.run(None, feed)
        cache, seen = dict(zip(cache, present, strict=True)), seen + ids.size
        ids = np.array([[sample(logits[0, -1], random)]])
        yield ids[0]


def onnx_growing(folder, threads):
    session, random = open_session(folder, threads), np.random.default_rng(0)

    def generate(prompt, new):
        clock, steps = Clock(), growing_steps(session, folder, prompt, random)
        for _ in range(new):
            clock.put(next(steps))
        return clock

    return generate


def onnx_fixed(folder, threads, capacity=2048):
    """One buffer is bound as both the old cache and the new, so the cache's shape never changes."""
    from onnxruntime import OrtValue

    session, random = open_session(folder, threads), np.random.default_rng(0)
    blocks, heads, size = config_of(folder)
    binding, buffers = session.io_binding(), []
    binding.bind_output("logits")
    for name in (f"{block}.{part}" for block in range(blocks) for part in ("key", "value")):
        buffers.append(OrtValue.ortvalue_from_numpy(np.zeros((1, heads, capacity, size), np.float32)))
        binding.bind_ortvalue_input(f"past_key_values.{name}", buffers[-1])
        binding.bind_ortvalue_output(f"present.{name}", buffers[-1])

    def generate(prompt, new, buffers=buffers):
        clock, ids = Clock(), np.array([prompt])
        for made in range(new):
            binding.bind_cpu_input("input_ids", ids)
            binding.bind_cpu_input("attention_mask", np.ones((1, len(prompt) + made), np.int64))
            binding.bind_output("logits")
            session.run_with_iobinding(binding)
            ids = np.array([[sample(binding.get_outputs()[0].numpy()[0, -1], random)]])
            clock.put(ids[0])
        return clock

    return generate


def genai(folder, threads):
    import onnxruntime_genai as og

    config = og.Config(str(folder))
    config.overlay(json.dumps({"model": {"decoder": {"session_options": {"intra_op_num_threads": threads}}}}))
    model = og.Model(config)

    def generate(prompt, new):
        parameters, length = og.GeneratorParams(model), len(prompt) + new
        parameters.set_search_options(max_length=length, min_length=length, do_sample=True, random_seed=1)
        generator, clock = og.Generator(model, parameters), Clock()
        generator.append_tokens(prompt)
        while not generator.is_done():
            generator.generate_next_token()
            clock.put(generator.get_next_tokens())
        return clock

    return generate


STACKS = {each.__name__: each for each in (hugging_face, onnx_growing, onnx_fixed, genai)}


def serve(stack, folder, requests, prompt_tokens, new_tokens, threads=1, wait=lambda: None):
    generate, random = STACKS[stack](folder, threads), np.random.default_rng(1)
    wait()
    began = process_time()
    clocks = [generate(random.integers(3, 90, prompt_tokens).tolist(), new_tokens) for _ in range(requests)]
    return {
        "cpu_seconds": process_time() - began,
        "first_token_us": [(each.times[0] - each.start) * 1e6 for each in clocks],
        "per_token_us": [float(step) * 1e6 for each in clocks for step in np.diff(each.times)],
        "tokens": [token for each in clocks for token in each.tokens],
    }


def wait_for_turn():
    print(os.getpid(), flush=True)
    sys.stdin.readline()


if __name__ == "__main__":
    print(
        json.dumps(serve(sys.argv[1], sys.argv[2], *map(int, sys.argv[3:]), wait=wait_for_turn)), flush=True
    )
