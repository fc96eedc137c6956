"""The dimensions that a decoder's config file gives, for those that its graph leaves open."""

import json
from pathlib import Path
from typing import Any

from layerscope.errors import ModelError


def read_config(path: Path) -> dict[str, Any]:
    try:
        config = json.loads(path.read_bytes())
    except (OSError, ValueError) as error:
        raise ModelError(f"Cannot read {path}: {error}. Download or export the model again.") from error
    if not isinstance(config, dict):
        raise ModelError(f"{path} does not hold a model's config. Download or export the model again.")
    return config
