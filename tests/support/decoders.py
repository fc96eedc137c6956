"""Tiny language models with random weights."""

import json
from pathlib import Path

import numpy as np

BLOCKS, HEADS, KV_HEADS, HEAD_SIZE, FEED_FORWARD, VOCABULARY = 3, 4, 2, 16, 96, 300
WIDTH = HEADS * HEAD_SIZE


def decode_macs(context, *, blocks=BLOCKS, feed_forward_matrices=2):
    projections = WIDTH * HEAD_SIZE * (2 * HEADS + 2 * KV_HEADS)
    per_block = projections + feed_forward_matrices * WIDTH * FEED_FORWARD + 2 * WIDTH * context
    return blocks * per_block + WIDTH * VOCABULARY


def cache_bytes(positions):
    return 2 * BLOCKS * KV_HEADS * HEAD_SIZE * 4 * positions


def onnx_decoder(folder, *, feed_forward=FEED_FORWARD, capacity=None, config=True):
    """A folder as onnxruntime-genai's builder writes it. With `capacity`, the cache has a fixed size."""
    import onnx
    from onnx import TensorProto, helper, numpy_helper

    random, weights, nodes = np.random.default_rng(0), [], []

    def node(op, name, *inputs, more=(), **attributes):
        nodes.append(helper.make_node(op, inputs, [f"{name}/out", *more], name, **attributes))
        return f"{name}/out"

    def constant(array):
        weights.append(numpy_helper.from_array(array, f"constant{len(weights)}"))
        return weights[-1].name

    def linear(name, x, *shape):
        return node("MatMul", f"{name}/MatMul", x, constant(random.normal(0, 0.1, shape).astype(np.float32)))

    def cache(stage, length):
        shape = ["batch_size", KV_HEADS, capacity or length, "kv_cache_dim"]
        names = (f"{stage}.{block}.{part}" for block in range(BLOCKS) for part in ("key", "value"))
        return [helper.make_tensor_value_info(name, TensorProto.FLOAT, shape) for name in names]

    used = node("ReduceSum", "/mask/ReduceSum", "attention_mask", constant(np.array([1])), keepdims=0)
    last = node("Cast", "/mask/Cast", node("Sub", "/mask/Sub", used, constant(np.array([1]))), to=6)
    total = node("Cast", "/mask/Total", node("ReduceMax", "/mask/ReduceMax", used, keepdims=0), to=6)
    table = constant(random.normal(size=(VOCABULARY, WIDTH)).astype(np.float32))
    x = node("Gather", "/model/embed_tokens/Gather", table, "input_ids")
    for block in range(BLOCKS):
        at = f"/model/layers.{block}"
        packed = linear(f"{at}/attn/qkv_proj", x, WIDTH, (HEADS + 2 * KV_HEADS) * HEAD_SIZE)
        past, present = (
            [f"{stage}.{block}.{part}" for part in ("key", "value")]
            for stage in ("past_key_values", "present")
        )
        attended = node(
            "GroupQueryAttention",
            f"{at}/attn/GroupQueryAttention",
            *(packed, "", "", *past, last, total),
            more=present,
            domain="com.microsoft",
            num_heads=HEADS,
            kv_num_heads=KV_HEADS,
        )
        x = node("Add", f"{at}/Add", x, linear(f"{at}/attn/o_proj", attended, WIDTH, WIDTH))
        hidden = node("Tanh", f"{at}/mlp/Tanh", linear(f"{at}/mlp/up_proj", x, WIDTH, feed_forward))
        x = node("Add", f"{at}/Add_1", x, linear(f"{at}/mlp/down_proj", hidden, feed_forward, WIDTH))
    linear("/lm_head", x, WIDTH, VOCABULARY)
    nodes[-1].output[0] = "logits"
    value, tokens = helper.make_tensor_value_info, ["batch_size", "sequence_length"]
    inputs = [
        value("input_ids", TensorProto.INT64, tokens),
        value("attention_mask", TensorProto.INT64, ["batch_size", "total_sequence_length"]),
        *cache("past_key_values", "past_sequence_length"),
    ]
    outputs = [
        value("logits", TensorProto.FLOAT, [*tokens, VOCABULARY]),
        *cache("present", "total_sequence_length"),
    ]
    opsets = [helper.make_opsetid("", 17), helper.make_opsetid("com.microsoft", 1)]
    graph = helper.make_graph(nodes, "decoder", inputs, outputs, weights)
    (folder := Path(folder)).mkdir(exist_ok=True)
    onnx.save(helper.make_model(graph, opset_imports=opsets, ir_version=9), folder / "model.onnx")
    if config:
        write_genai_config(folder, BLOCKS, HEADS, KV_HEADS, HEAD_SIZE, VOCABULARY)
    return folder


def write_genai_config(folder, blocks, heads, kv_heads, head_size, vocabulary, *, shares_buffer=True):
    decoder = {
        "filename": "model.onnx",
        "head_size": head_size,
        "hidden_size": heads * head_size,
        "num_attention_heads": heads,
        "num_key_value_heads": kv_heads,
        "num_hidden_layers": blocks,
    }
    model = {"type": "llama", "vocab_size": vocabulary, "context_length": 1024, "decoder": decoder}
    model |= {"bos_token_id": 1, "eos_token_id": 2, "pad_token_id": 0}
    search = {"max_length": 1024, "past_present_share_buffer": shares_buffer}
    Path(folder, "genai_config.json").write_text(json.dumps({"model": model, "search": search}))


def tiny_llama(seed=0):
    import torch
    from transformers import LlamaConfig, LlamaForCausalLM

    torch.manual_seed(seed)
    config = LlamaConfig(
        vocab_size=VOCABULARY,
        hidden_size=WIDTH,
        intermediate_size=FEED_FORWARD,
        num_hidden_layers=BLOCKS,
        num_attention_heads=HEADS,
        num_key_value_heads=KV_HEADS,
        pad_token_id=0,
    )
    return LlamaForCausalLM(config).eval()
