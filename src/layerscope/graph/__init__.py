"""One model graph for every engine.

A backend translates its model into a `Graph`, and gives each node a `Kind`. MACs, bytes, tensor lifetimes,
valid ranges for index inputs and the layer that an inserted node serves are then worked out here, once.
"""

from layerscope.graph.kinds import (
    Attention,
    Convolution,
    Copy,
    Einsum,
    Kind,
    Lookup,
    MatMul,
    NoData,
    ProjectedAttention,
    Recurrent,
    Rotary,
    Selection,
    Unknown,
    View,
)
from layerscope.graph.lifetimes import find_footprint, weight_bytes
from layerscope.graph.model import Graph, Node
from layerscope.graph.walks import find_connections, find_served, index_limits, nearest
from layerscope.graph.work import Work, count_work, tensor_bytes
from layerscope.records.network import Footprint, LiveTensor, Tensor

__all__ = [
    "Attention",
    "Convolution",
    "Copy",
    "Einsum",
    "Footprint",
    "Graph",
    "Kind",
    "LiveTensor",
    "Lookup",
    "MatMul",
    "NoData",
    "Node",
    "ProjectedAttention",
    "Recurrent",
    "Rotary",
    "Selection",
    "Tensor",
    "Unknown",
    "View",
    "Work",
    "count_work",
    "find_connections",
    "find_footprint",
    "find_served",
    "index_limits",
    "nearest",
    "tensor_bytes",
    "weight_bytes",
]
