"""The dimensions that a decoder's config file gives, for those that its graph leaves open."""

import json
from pathlib import Path
from typing import Any

from layerscope.errors import ModelError

GENAI_CONFIG = "genai_config.json"


def read_config(path: Path) -> dict[str, Any]:
    try:
        config = json.loads(path.read_bytes())
    except (OSError, ValueError) as error:
        raise ModelError(f"Cannot read {path}: {error}. Download or export the model again.") from error
    if not isinstance(config, dict):
        raise ModelError(f"{path} does not hold a model's config. Download or export the model again.")
    return config


def sizes_beside(model: Path) -> dict[str, int]:
    """Hugging Face keeps ONNX files in a folder named onnx, under the one that has the config."""
    folders = [model.parent, *([model.parent.parent] if model.parent.name == "onnx" else [])]
    files = (folder / name for folder in folders for name in (GENAI_CONFIG, "config.json"))
    config = next((read_config(file) for file in files if file.is_file()), {})
    for section in ("model", "decoder", "text_config"):
        config |= config[section] if isinstance(config.get(section), dict) else {}

    def first(*keys: str) -> int:
        return next((config[key] for key in keys if isinstance(config.get(key), int)), 0)

    heads = first("num_attention_heads", "n_head")
    sizes = {
        "head_size": first("head_size", "head_dim") or (heads and first("hidden_size", "n_embd") // heads),
        "kv_heads": first("num_key_value_heads") or heads,
        "context": first("context_length", "max_position_embeddings", "n_positions"),
        "vocabulary": first("vocab_size"),
    }
    return {name: size for name, size in sizes.items() if size > 0}
