"""Inference engines that no backend can see into. A report that lacks their layers must say why."""

import os
from collections.abc import Callable
from types import ModuleType

from layerscope.attach.wrapping import Undo, call_before

OPAQUE_ENGINES = {
    "MNN": "MNN",
    "ctranslate2": "CTranslate2",
    "cv2": "OpenCV's DNN module",
    "hailo_platform": "HailoRT",
    "jax": "JAX",
    "llama_cpp": "llama.cpp",
    "mediapipe": "MediaPipe",
    "mlx.core": "MLX",
    "mxnet": "MXNet",
    "ncnn": "ncnn",
    "paddle": "PaddlePaddle",
    "rknnlite": "RKNN",
    "sherpa_onnx": "sherpa-onnx",
    "tensorflow": "TensorFlow (other than tf.lite)",
    "tensorrt": "TensorRT",
    "tvm": "TVM",
}
"""By the module that a program imports."""
_ON_NATIVE_ENGINES = ("llama_cpp", "sherpa_onnx")
"""These load llama.cpp or ONNX Runtime as a shared library, which the shim that `record` preloads can see."""


def announce(name: str, module: ModuleType, note: Callable[[str], None]) -> list[Undo]:
    """Call `note` with one sentence, now or when the engine is first used."""
    if name in _ON_NATIVE_ENGINES and os.environ.get("LAYERSCOPE_NATIVE"):
        return []
    text = (
        f"The program loaded {OPAQUE_ENGINES[name]}, which layerscope cannot see into, "
        "so its inferences and layers are not listed."
    )
    if name != "cv2":
        note(text)
        return []
    # Most programs import OpenCV only to handle images, so wait until one reads a network.
    if (dnn := getattr(module, "dnn", None)) is None:
        return []
    return [call_before(dnn, each, lambda *_: note(text)) for each in dir(dnn) if each.startswith("readNet")]
