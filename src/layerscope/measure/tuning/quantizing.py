"""Calls to ONNX Runtime's quantiser. They run in a worker process.

They are written as a script, which is both run and shown to the user, so that the two cannot differ.
"""

import inspect
import logging
from collections.abc import Sequence
from pathlib import Path

from layerscope.analysis.diff.agreement import Arrays
from layerscope.analysis.tuning.result import Quantization
from layerscope.backends.onnxruntime.sessions import engine_reason
from layerscope.errors import ModelError
from layerscope.extras import require

QUANTIZER = "onnxruntime.quantization"
DYNAMIC_OPS = ("MatMul", "Attention", "LSTM")
"""The quantiser's default adds Conv, whose dynamic kernel is slower than the float one."""

_PER_CHANNEL_OPSET = 13
_IMPORTS = ["import onnx", "from onnxruntime import quantization as q"]


def prepare(model: Path, prepared: Path) -> list[str]:
    """Write the model in the form that the quantiser needs. Return the steps that this one took."""
    onnx = require("onnx", "onnx")
    proto = onnx.load(model, format="protobuf", load_external_data=False)
    steps = []
    if any(
        each.domain in ("", "ai.onnx") and each.version < _PER_CHANNEL_OPSET for each in proto.opset_import
    ):
        steps.append(f"model = onnx.version_converter.convert_version(model, {_PER_CHANNEL_OPSET})")
    if len({node.name for node in proto.graph.node} - {""}) < len(proto.graph.node):
        steps += ["for at, node in enumerate(model.graph.node):", '    node.name += f"_{at}"']
    _run([*_IMPORTS, *_preparing(model, steps, prepared)])
    return steps


def quantize(prepared: Path, output: Path, how: Quantization, samples: Sequence[Arrays]) -> None:
    extra = []
    if "calibration_cache_path" in inspect.signature(require(QUANTIZER, "onnx").quantize_static).parameters:
        extra = [f"calibration_cache_path={str(prepared.with_suffix('.ranges'))!r}"]
    _run([*_IMPORTS, *_quantizing(prepared, output, how, extra)], samples=samples)
    nodes = require("onnx", "onnx").load(output).graph.node
    if not any("Quant" in node.op_type or node.op_type == "QAttention" for node in nodes):
        raise ModelError(f"The model has no layer that {how.mode} quantisation applies to.")


def script(model: Path, steps: Sequence[str], how: Quantization, output: Path) -> list[str]:
    """All that leads from the user's model to the quantised one."""
    prepared = output.with_name(f"{model.stem}.prepared.onnx")
    return [*_IMPORTS, *_preparing(model, steps, prepared), *_quantizing(prepared, output, how)]


def _preparing(model: Path, steps: Sequence[str], prepared: Path) -> list[str]:
    return [
        f"model = onnx.load({str(model)!r})",
        *steps,
        f"onnx.save(model, {str(prepared)!r})",
        f"q.quant_pre_process({str(prepared)!r}, {str(prepared)!r}, skip_symbolic_shape=True)",
    ]


def _quantizing(prepared: Path, output: Path, how: Quantization, extra: Sequence[str] = ()) -> list[str]:
    kind = f"q.QuantType.{'QInt8' if how.signed else 'QUInt8'}"
    common = [f"per_channel={how.per_channel}"]
    common += [f"nodes_to_exclude={list(how.float_layers)!r}"] if how.float_layers else []
    files = f"{str(prepared)!r}, {str(output)!r}"
    if how.mode == "dynamic":
        arguments = [f"weight_type={kind}", f"op_types_to_quantize={list(DYNAMIC_OPS)!r}", *common]
        return [f"q.quantize_dynamic({files},", f"    {', '.join(arguments)})"]
    return [
        "remaining = iter(samples)  # Dictionaries of inputs, for calibration.",
        "class Reader(q.CalibrationDataReader):",
        "    def get_next(self): return next(remaining, None)",
        f"q.quantize_static({files}, Reader(),",
        f"    {', '.join([f'activation_type={kind}', *common, *extra])})",
    ]


def _run(lines: Sequence[str], **names: object) -> None:
    require(QUANTIZER, "onnx")
    logging.getLogger().setLevel(logging.CRITICAL)  # It logs advice for each tensor.
    try:
        exec("\n".join(lines), names)  # Every name in it has been through `repr`.
    except Exception as error:
        raise ModelError(f"ONNX Runtime's quantiser failed: {engine_reason(error) or repr(error)}") from error
