"""Loads a local Hugging Face folder. Code in the folder runs only if the user asks for that."""

import json
from collections.abc import Mapping
from contextlib import ExitStack
from pathlib import Path
from typing import Any

from layerscope.errors import ModelError, UsageError
from layerscope.extras import require

OPTIONS = ("dtype", "trust_remote_code")

_WEIGHTS = ("model*.safetensors", "pytorch_model*.bin")
_CAUSAL = ("ForCausalLM", "LMHeadModel")
_DTYPES = ("auto", "float32", "float16", "bfloat16")


def is_pretrained(path: Path) -> bool:
    return (path / "config.json").is_file() and any(any(path.glob(pattern)) for pattern in _WEIGHTS)


def is_causal(folder: Path) -> bool:
    return _architecture(_config(folder)).endswith(_CAUSAL)


def load_pretrained(folder: Path, options: Mapping[str, str]) -> Any:
    transformers, config = require("transformers", "transformers"), _config(folder)
    is_trusted = options.get("trust_remote_code", "").lower() in ("1", "true", "yes")
    if (dtype := options.get("dtype", "auto").lower().removeprefix("torch.")) not in _DTYPES:
        raise UsageError(f"There is no dtype '{dtype}'. Choose from: {', '.join(_DTYPES)}.")
    own_class: Any = getattr(transformers, _architecture(config), None)
    is_built_in = isinstance(own_class, type) and issubclass(own_class, transformers.PreTrainedModel)
    if not is_trusted and (_names_a_kernel(config) or ("auto_map" in config and not is_built_in)):
        raise ModelError(
            f"{folder} needs code of its own, which was not run. If you trust that code, add: "
            "--option trust_remote_code=true"
        )
    loader = (
        transformers.AutoModelForCausalLM
        if is_causal(folder)
        else own_class
        if is_built_in
        else transformers.AutoModel
    )
    with ExitStack() as undo:
        if transformers.logging.is_progress_bar_enabled():
            transformers.logging.disable_progress_bar()
            undo.callback(transformers.logging.enable_progress_bar)
        try:
            return loader.from_pretrained(
                folder, dtype=dtype, local_files_only=True, trust_remote_code=is_trusted
            )
        except Exception as error:  # Its errors share no base.
            reason = str(error).partition("\n")[0]
            raise ModelError(
                f"transformers {transformers.__version__} cannot load {folder}: {reason} "
                "Download the model again, or upgrade transformers."
            ) from error


def _config(folder: Path) -> dict[str, Any]:
    try:
        return dict(json.loads((folder / "config.json").read_bytes()))
    except (OSError, TypeError, ValueError) as error:
        raise ModelError(
            f"Cannot read {folder / 'config.json'}: {error}. Download the model again."
        ) from error


def _architecture(config: dict[str, Any]) -> str:
    return str((config.get("architectures") or [""])[0])


def _names_a_kernel(config: dict[str, Any]) -> bool:
    """An implementation such as `owner/flash-attn` is code that transformers would fetch from the Hub."""
    return any(
        ("_implementation" in key and "/" in str(value))
        or (isinstance(value, dict) and _names_a_kernel(value))
        for key, value in config.items()
    )
