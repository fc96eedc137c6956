"""The kind of each of LiteRT's operators."""

from functools import partial
from typing import Any

from layerscope import graph

_Convolution = partial(graph.Convolution, channel_axis=-1)
_FIXED = {
    op: kind
    for ops, kind in {
        "CONV_2D CONV_3D DEPTHWISE_CONV_2D": _Convolution(),
        "CONV_3D_TRANSPOSE TRANSPOSE_CONV": _Convolution(data=2, transposed=True),
        "Convolution2DTransposeBias": _Convolution(transposed=True),
        "FULLY_CONNECTED": graph.MatMul(operand=1),
        "RNN UNIDIRECTIONAL_SEQUENCE_RNN": graph.Recurrent(),
        "UNIDIRECTIONAL_SEQUENCE_LSTM": graph.Recurrent(weights=(*range(1, 9), 16)),
        "EMBEDDING_LOOKUP": graph.Lookup(tables=(1,), indices=0),
        "EXPAND_DIMS RESHAPE SQUEEZE": graph.View(),
        "IF RANK SHAPE WHILE": graph.NoData(),
        "BROADCAST_TO CAST TRANSPOSE": graph.Copy(),
        "GATHER_ND SLICE STRIDED_SLICE": graph.Selection(),
        "BIDIRECTIONAL_SEQUENCE_LSTM BIDIRECTIONAL_SEQUENCE_RNN LSTM STABLEHLO_COMPOSITE "
        "STABLEHLO_CONVOLUTION STABLEHLO_CUSTOM_CALL STABLEHLO_DOT_GENERAL SVDF UNKNOWN": graph.Unknown(),
    }.items()
    for op in ops.split()
}


def kind_of(op: str, options: Any, *, custom: bool) -> graph.Kind:
    if op == "BATCH_MATMUL":
        return graph.MatMul(axis=-2 if getattr(options, "adjX", False) else -1)
    if op == "GATHER":
        return graph.Lookup(axis=getattr(options, "axis", 0))
    return _FIXED.get(op, graph.Unknown() if custom else graph.Kind())
