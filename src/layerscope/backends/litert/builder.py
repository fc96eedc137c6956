"""Writes small .tflite models, such as the chain on which the profiler is calibrated."""

from collections.abc import Sequence
from typing import Any

import numpy as np
from numpy.typing import NDArray

from layerscope.extras import require
from layerscope.formats.models.tflite import schema

_LAST_OLD_CODE = 127


class ModelBuilder:
    """`model` and `subgraph` are the schema's own objects, to be filled further if need be."""

    def __init__(self) -> None:
        self.model = schema().ModelT()
        self.model.version, self.model.buffers = 3, [schema().BufferT()]
        self.model.operatorCodes, self.model.subgraphs = [], []
        self.add_subgraph()

    def add_subgraph(self) -> None:
        self.subgraph = schema().SubGraphT()
        self.subgraph.tensors, self.subgraph.operators = [], []
        self.model.subgraphs.append(self.subgraph)

    def tensor(self, name: str, shape: Sequence[int], dtype: str = "float32") -> int:
        tensor = schema().TensorT()
        tensor.name, tensor.shape, tensor.type = name, shape, getattr(schema().TensorType, dtype.upper())
        self.subgraph.tensors.append(tensor)
        return len(self.subgraph.tensors) - 1

    def constant(self, name: str, values: NDArray[Any]) -> int:
        index, buffer = self.tensor(name, list(values.shape), values.dtype.name), schema().BufferT()
        buffer.data = np.ascontiguousarray(values).reshape(-1).view(np.uint8)
        self.subgraph.tensors[index].buffer = len(self.model.buffers)
        self.model.buffers.append(buffer)
        return index

    def operator(self, op: str, inputs: Sequence[int], *outputs: int, options: Any = None) -> int:
        """Returns the first output."""
        number, codes = getattr(schema().BuiltinOperator, op), self.model.operatorCodes
        if number not in (each.builtinCode for each in codes):
            codes.append(schema().OperatorCodeT())
            codes[-1].builtinCode, codes[-1].deprecatedBuiltinCode = number, min(number, _LAST_OLD_CODE)
        operator = schema().OperatorT()
        operator.opcodeIndex = [each.builtinCode for each in codes].index(number)
        operator.inputs, operator.outputs, operator.builtinOptions = list(inputs), list(outputs), options
        if options is not None:
            operator.builtinOptionsType = getattr(schema().BuiltinOptions, type(options).__name__[:-1])
        self.subgraph.operators.append(operator)
        return outputs[0]

    def connect(self, inputs: Sequence[int], outputs: Sequence[int]) -> None:
        self.subgraph.inputs, self.subgraph.outputs = list(inputs), list(outputs)

    def content(self) -> bytes:
        # Size the buffer in advance. Growing it by doubling takes seconds for a large matrix.
        weights = sum(len(each.data) for each in self.model.buffers if each.data is not None)
        packer = require("flatbuffers", "litert").Builder(weights + (1 << 16))
        packer.Finish(self.model.Pack(packer), file_identifier=b"TFL3")
        return bytes(packer.Output())


def tiny_chain(length: int) -> bytes:
    builder = ModelBuilder()
    last = first = builder.tensor("x", [1, 4])
    for index in range(length):
        # Alternating, so that no rewrite can merge neighbours.
        last = builder.operator(("ABS", "NEG")[index % 2], [last], builder.tensor(f"t{index}", [1, 4]))
    builder.connect([first], [last])
    return builder.content()
