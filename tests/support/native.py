"""Native engines, programs that use them, and GGUF models."""

import os
import shutil
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest

from layerscope.attach.native.preload import find_shim

from support.models import CACHE
from support.needs import lacking, need_module, need_program

ENGINES = Path(os.environ.get("LAYERSCOPE_NATIVE_ENGINES", CACHE / "native-engines"))
"""A conda environment with llama.cpp and onnxruntime-cpp, as .ci/native-engines makes it."""

TINY = {"blocks": 3, "width": 64, "heads": 2, "hidden": 128, "vocabulary": 259}


def engine_file(pattern):
    need_program("gcc")
    if sys.platform != "linux":
        pytest.skip("native programs are recorded only on Linux", allow_module_level=True)
    if not find_shim():
        lacking("the shim for native programs is not built: install the package again")
    if found := sorted(ENGINES.glob(pattern)):
        return found[0]
    reason = f"{ENGINES} has no {pattern}: install micromamba, and run .ci/native-engines"
    return lacking(reason) if shutil.which("micromamba") else pytest.skip(reason, allow_module_level=True)


def compile_c(output, *arguments):
    command = [need_program("gcc"), "-g", "-o", output, *arguments]
    result = subprocess.run(list(map(str, command)), capture_output=True, text=True)
    assert result.returncode == 0, result.stderr
    return Path(output).absolute()


def ort_headers():
    return engine_file("include/onnxruntime/**/onnxruntime_c_api.h").parent


def linking(library):
    folder = engine_file(f"lib/lib{library}.so").parent
    return [f"-L{folder}", f"-l{library}", f"-Wl,-rpath,{folder}", "-Wl,--allow-shlib-undefined"]


def build_ort_app(output, *flags, linked=True):
    library = linking("onnxruntime") if linked else ["-DOPEN_LIBRARY"]
    source = Path(__file__).with_name("ort_app.c")
    return compile_c(output, source, f"-I{ort_headers()}", *flags, "-pthread", *library, "-ldl")


def tiny_gguf(path):
    """A Llama with random weights and a token for each byte."""
    blocks, width, heads, hidden, vocabulary = TINY.values()
    gguf = need_module("gguf")
    writer = llama_writer(path, blocks=blocks, width=width, heads=heads, key_heads=heads, hidden=hidden)
    writer.add_tokenizer_model("llama")
    writer.add_token_list(["<unk>", "<s>", "</s>", *(f"<0x{byte:02X}>" for byte in range(256))])
    writer.add_token_scores([0.0] * vocabulary)
    kinds = gguf.TokenType
    writer.add_token_types([kinds.UNKNOWN, kinds.CONTROL, kinds.CONTROL] + [kinds.BYTE] * 256)
    return finish_with_random_weights(writer, path, blocks, width, width, hidden, vocabulary)


def smollm_shaped_gguf(path):
    """SmolLM2-135M's dimensions, with random weights. llama-bench needs no tokenizer."""
    writer = llama_writer(path, blocks=30, width=576, heads=9, key_heads=3, hidden=1536)
    writer.add_tokenizer_model("no_vocab")
    writer.add_vocab_size(49152)
    return finish_with_random_weights(writer, path, 30, 576, 192, 1536, 49152)


def llama_writer(path, *, blocks, width, heads, key_heads, hidden):
    writer = need_module("gguf").GGUFWriter(path, "llama")
    writer.add_context_length(1024)
    writer.add_block_count(blocks)
    writer.add_embedding_length(width)
    writer.add_feed_forward_length(hidden)
    writer.add_head_count(heads)
    writer.add_head_count_kv(key_heads)
    writer.add_layer_norm_rms_eps(1e-5)
    return writer


def finish_with_random_weights(writer, path, blocks, width, key_width, hidden, vocabulary):
    in_a_block = {
        **dict.fromkeys(["attn_norm", "ffn_norm"], (width,)),
        **dict.fromkeys(["attn_q", "attn_output"], (width, width)),
        **dict.fromkeys(["attn_k", "attn_v"], (key_width, width)),
        **dict.fromkeys(["ffn_gate", "ffn_up"], (hidden, width)),
        "ffn_down": (width, hidden),
    }
    shapes = {"token_embd": (vocabulary, width), "output_norm": (width,)}
    shapes |= {f"blk.{block}.{name}": shape for block in range(blocks) for name, shape in in_a_block.items()}
    random = np.random.default_rng(0)
    for name, shape in shapes.items():
        matrix = (random.random(shape, np.float32) - 0.5) / 8
        writer.add_tensor(f"{name}.weight", matrix.astype(np.float16) if len(shape) == 2 else matrix + 1)
    writer.write_header_to_file()
    writer.write_kv_data_to_file()
    writer.write_tensors_to_file()
    writer.close()
    return Path(path)


def quantised(model, kind):
    path = model.with_stem(kind.lower())
    subprocess.run(
        [engine_file("bin/llama-quantize"), model, path, kind, "1"], capture_output=True, check=True
    )
    return path
