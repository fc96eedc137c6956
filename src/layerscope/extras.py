"""Optional dependencies, imported on first use."""

import importlib
import os
from typing import Any

from layerscope.errors import MissingExtraError

_TELEMETRY_OFF = {
    "onnxruntime": "ORT_DISABLE_TELEMETRY",
    "onnxruntime_genai": "ORT_DISABLE_TELEMETRY",
    "openvino": "OPENVINO_TELEMETRY_OPTOUT",
}


def require(module: str, extra: str) -> Any:
    """Import `module`, or say which extra brings it."""
    package = module.partition(".")[0]
    if switch := _TELEMETRY_OFF.get(package):
        os.environ.setdefault(switch, "1")
    try:
        return importlib.import_module(module)
    except ImportError as error:
        raise MissingExtraError(
            f"This needs the {package} package, which cannot be imported ({error}). "
            f"Install layerscope's '{extra}' extra: pip install '.[{extra}]' in its folder."
        ) from error
