"""Multiply-accumulates and bytes of LiteRT's operators."""

from collections.abc import Sequence
from math import prod

from layerscope.backends.litert.graph import Operator
from layerscope.records.network import Tensor
from layerscope.records.work import Shape, convolution_macs, matmul_macs, recurrent_macs, tensor_bytes

_COUNTED = {
    "BATCH_MATMUL", "CONV_2D", "CONV_3D", "CONV_3D_TRANSPOSE", "Convolution2DTransposeBias",
    "DEPTHWISE_CONV_2D", "FULLY_CONNECTED", "RNN", "TRANSPOSE_CONV", "UNIDIRECTIONAL_SEQUENCE_LSTM",
    "UNIDIRECTIONAL_SEQUENCE_RNN",
}  # fmt: skip
_UNCOUNTED = {
    "BIDIRECTIONAL_SEQUENCE_LSTM", "BIDIRECTIONAL_SEQUENCE_RNN", "LSTM", "STABLEHLO_COMPOSITE",
    "STABLEHLO_CONVOLUTION", "STABLEHLO_CUSTOM_CALL", "STABLEHLO_DOT_GENERAL", "SVDF", "UNKNOWN",
}  # fmt: skip
_TABLE_INPUT = {"GATHER": 0, "GATHER_ND": 0, "EMBEDDING_LOOKUP": 1}
_LSTM_WEIGHTS = (*range(1, 9), 16)


def has_products(operator: Operator) -> bool:
    return operator.op in _COUNTED


def count_macs(operator: Operator, tensors: Sequence[Tensor]) -> int | None:
    if operator.op not in _COUNTED:
        return None if operator.custom or operator.op in _UNCOUNTED else 0
    inputs = {at: tensors[each].shape for at, each in enumerate(operator.inputs) if each >= 0}
    known = {at: shape for at, shape in inputs.items() if shape is not None}
    output = tensors[operator.outputs[0]].shape
    return None if output is None or len(known) < len(inputs) else _products(operator, known, output)


def _products(operator: Operator, inputs: dict[int, tuple[int, ...]], output: Shape) -> int:
    weights = inputs[1]
    match operator.op:
        case "CONV_2D":
            return convolution_macs(output, weights[1:3], weights[3])
        case "DEPTHWISE_CONV_2D":
            return convolution_macs(output, weights[1:3], 1)
        case "CONV_3D":
            return convolution_macs(output, weights[:3], weights[3])
        case "TRANSPOSE_CONV":
            return convolution_macs(inputs[2], weights[1:3], weights[0])
        case "Convolution2DTransposeBias":
            return convolution_macs(inputs[0], weights[1:3], weights[0])
        case "CONV_3D_TRANSPOSE":
            return convolution_macs(inputs[2], weights[:3], weights[3])
        case "FULLY_CONNECTED":
            return matmul_macs(output, weights[-1])
        case "BATCH_MATMUL":
            return matmul_macs(output, inputs[0][-2 if operator.transposes_left else -1])
        case "UNIDIRECTIONAL_SEQUENCE_LSTM":
            # Each gate and the projection is optional, so count the matrices that are there.
            return matmul_macs(output[:-1], sum(prod(inputs[at]) for at in _LSTM_WEIGHTS if at in inputs))
        case _:
            return recurrent_macs(prod(output[:-1]), inputs[0][-1], output[-1], gates=1)


def count_bytes(operator: Operator, tensors: Sequence[Tensor]) -> float | None:
    touched = list(operator.inputs)
    if operator.op in _TABLE_INPUT:
        touched[_TABLE_INPUT[operator.op]] = operator.outputs[0]  # It reads only the rows that it picks.
    sizes = [tensor_bytes(tensors[each]) for each in (*touched, *operator.outputs) if each >= 0]
    return None if None in sizes else sum(filter(None, sizes))
