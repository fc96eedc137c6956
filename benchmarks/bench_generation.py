"""Language models under `record`, on each stack, against the program's own clock and the model's config.

python benchmarks/bench_generation.py [--models ...] [--stacks ...] [--parts accuracy,cost] [--folder DIR]

It downloads the models and exports them once, into --folder. For the cost, each program generates 1,000
tokens with and without `record`. The two take turns of 0.1 s, so that a drift in its speed hits both alike.
"""

import argparse
import json
import os
import select
import signal
import subprocess
import sys
import tempfile
import time
from pathlib import Path

import numpy as np
from harness import result

import layerscope as ls

from support import decoders, generation_loops

MODELS = {"distilgpt2": "distilbert/distilgpt2", "SmolLM2": "HuggingFaceTB/SmolLM2-135M-Instruct"}
FILES = (
    "config.json",
    "generation_config.json",
    "model.safetensors",
    "tokenizer.json",
    "tokenizer_config.json",
)
PROMPT_TOKENS = 64
SLICE_SECONDS = 0.1


def macs_from_config(config, context):
    width, blocks = (
        config.get("hidden_size") or config["n_embd"],
        config.get("num_hidden_layers") or config["n_layer"],
    )
    if config["model_type"] == "gpt2":
        weights = 4 * width * width + 2 * width * 4 * width
    else:
        narrow = width * config["num_key_value_heads"] // config["num_attention_heads"]
        weights = 2 * width * (width + narrow) + 3 * width * config["intermediate_size"]
    return blocks * (weights + 2 * width * context) + width * config["vocab_size"]


def download(name, folder):
    from huggingface_hub import hf_hub_download

    folder.mkdir(parents=True, exist_ok=True)
    for file in FILES:
        if not (folder / file).exists():
            (folder / file).symlink_to(hf_hub_download(MODELS[name], file))
    return folder


def export_gpt2(source, folder):
    """onnxruntime-genai's builder has no GPT-2, so this is PyTorch's export, with a growing cache."""
    import torch
    from transformers import AutoModelForCausalLM, DynamicCache

    model = AutoModelForCausalLM.from_pretrained(source, attn_implementation="eager")
    config = model.config

    class WithCache(torch.nn.Module):
        def __init__(self):
            super().__init__()
            self.transformer, self.lm_head = model.transformer, model.lm_head

        def forward(self, ids, mask, positions, *past):
            cache = DynamicCache(config=config)
            for block, layer in enumerate(cache.layers):
                layer.lazy_initialization(past[2 * block], past[2 * block + 1])
                layer.keys, layer.values = past[2 * block : 2 * block + 2]
            is_hidden = (torch.arange(mask.shape[1]) > positions[:, None, :, None]) | (
                mask[:, None, None] == 0
            )
            hidden = self.transformer(
                ids, cache=cache, attention_mask=is_hidden * -1e9, position_ids=positions
            )[0]
            return self.lm_head(hidden), *(
                each for layer in cache.layers for each in (layer.keys, layer.values)
            )

    parts = [f"{block}.{part}" for block in range(config.n_layer) for part in ("key", "value")]
    head_size = config.n_embd // config.n_head
    inputs = {
        "input_ids": (torch.ones(1, 3, dtype=torch.long), {1: "sequence_length"}),
        "attention_mask": (torch.ones(1, 5, dtype=torch.long), {1: "total_sequence_length"}),
        "position_ids": (torch.arange(2, 5)[None], {1: "sequence_length"}),
    } | {
        f"past_key_values.{part}": (torch.zeros(1, config.n_head, 2, head_size), {2: "past_sequence_length"})
        for part in parts
    }
    outputs = {"logits": {1: "sequence_length"}} | {
        f"present.{part}": {2: "total_sequence_length"} for part in parts
    }
    axes = {name: axes for name, (_, axes) in inputs.items()} | outputs
    folder.mkdir(exist_ok=True)
    torch.onnx.export(
        WithCache().eval(),
        tuple(value for value, _ in inputs.values()),
        folder / "model.onnx",
        input_names=list(inputs),
        output_names=list(outputs),
        dynamic_axes={name: {0: "batch_size"} | each for name, each in axes.items()},
        dynamo=False,
    )
    sizes = config.n_layer, config.n_head, config.n_head, head_size, config.vocab_size
    decoders.write_genai_config(folder, *sizes, shares_buffer=False)


def exported(name, source, folder):
    if not (folder / "genai_config.json").exists():
        if name == "distilgpt2":
            export_gpt2(source, folder)
        else:
            builder = [sys.executable, "-m", "onnxruntime_genai.models.builder", "-p", "int4", "-e", "cpu"]
            subprocess.run(
                [*builder, "-i", source, "-o", folder, "-c", folder / "cache"],
                check=True,
                capture_output=True,
            )
    return folder


def in_turn(commands):
    """Each program's result, and the seconds that it was given. While one runs, the others are stopped."""
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "stderr": subprocess.DEVNULL, "text": True}
    programs = [subprocess.Popen(list(map(str, command)), **pipes) for command in commands]
    waiting, seconds, results = {}, [0.0] * len(programs), [None] * len(programs)
    try:
        waiting = {at: int(program.stdout.readline()) for at, program in enumerate(programs)}
        for at, pid in waiting.items():
            os.kill(pid, signal.SIGSTOP)
            print(file=programs[at].stdin, flush=True)
        while waiting:
            for at, pid in list(waiting.items()):
                began = time.monotonic()
                os.kill(pid, signal.SIGCONT)
                is_done = select.select(
                    [programs[at].stdout], [], [], SLICE_SECONDS if len(waiting) > 1 else None
                )[0]
                seconds[at] += time.monotonic() - began
                if is_done:
                    results[at] = json.loads(programs[at].stdout.readline()) | {"seconds": seconds[at]}
                    del waiting[at]
                    programs[at].wait()
                else:
                    os.kill(pid, signal.SIGSTOP)
        return results
    finally:
        for pid in waiting.values():
            os.kill(pid, signal.SIGKILL)


def program(stack, folder, requests, new_tokens, capture=None):
    record = [sys.executable, "-m", "layerscope", "record", "-o", capture, "--"] if capture else []
    return [
        *record,
        sys.executable,
        generation_loops.__file__,
        stack,
        folder,
        requests,
        PROMPT_TOKENS,
        new_tokens,
    ]


def accuracy(what, stack, folder, config, capture, requests=12, new_tokens=20):
    (own,) = in_turn([program(stack, folder, requests, new_tokens, capture)])
    (found,) = ls.load(capture).summary().generation
    for title, ours, theirs in (
        ("first token", found.first_token, own["first_token_us"]),
        ("per token", found.per_token, own["per_token_us"]),
    ):
        ratio, detail = ours.median_us / np.median(theirs), f"{ours.median_us / 1000:.1f} ms"
        result(f"{what}: {title} over the program's clock", ratio, at_least=0.95, at_most=1.05, detail=detail)
    wrong = abs(found.generated_tokens - len(own["tokens"])) + abs(
        found.prompt_tokens - requests * PROMPT_TOKENS
    )
    result(f"{what}: miscounted tokens", wrong, at_most=0, unit="")
    macs = found.macs_per_token / macs_from_config(config, PROMPT_TOKENS + new_tokens / 2)
    result(f"{what}: decode MACs over the config's", macs, at_least=0.98, at_most=1.02)


def cost(what, stack, folder, config, capture, requests=5, new_tokens=200):
    alone, own = in_turn([program(stack, folder, requests, new_tokens, each) for each in (None, capture)])
    detail = f"over {len(own['tokens']):,} tokens"
    result(f"{what}: tokens/s with record", alone["seconds"] / own["seconds"], at_least=0.97, detail=detail)
    result(f"{what}: tokens per CPU second with record", alone["cpu_seconds"] / own["cpu_seconds"])
    changed = sum(first != second for first, second in zip(alone["tokens"], own["tokens"], strict=True))
    result(f"{what}: tokens that record changed", changed, at_most=0, unit="")


PARTS = {"accuracy": accuracy, "cost": cost}


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--models", default=",".join(MODELS))
    parser.add_argument("--stacks", default=",".join(generation_loops.STACKS))
    parser.add_argument("--folder", type=Path, default=Path(tempfile.gettempdir(), "layerscope-decoders"))
    parser.add_argument("--parts", default=",".join(PARTS))
    given = parser.parse_args()
    for name in given.models.split(","):
        source = download(name, given.folder / name)
        config = json.loads((source / "config.json").read_text())
        for stack in given.stacks.split(","):
            # Only GroupQueryAttention, which GPT-2's export lacks, can update a cache in place.
            if (name, stack) != ("distilgpt2", "onnx_fixed"):
                folder = (
                    source
                    if stack == "hugging_face"
                    else exported(name, source, given.folder / f"{name}-onnx")
                )
                capture = given.folder / f"{name}-{stack}.lsc"
                for part in given.parts.split(","):
                    PARTS[part](f"{name}, {stack}", stack, folder, config, capture)


if __name__ == "__main__":
    main()
