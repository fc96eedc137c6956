"""The converter names a fused operator after every node in it, joined with semicolons."""

from collections import Counter
from collections.abc import Iterable
from string import digits

from layerscope.graph import Node

# A word in the name of the node that does the operator's work.
_WORKERS = {
    "BATCH_MATMUL": "matmul",
    "CONV_2D": "conv",
    "CONV_3D": "conv",
    "DEPTHWISE_CONV_2D": "depthwise",
    "FULLY_CONNECTED": "matmul",
    "TRANSPOSE_CONV": "conv",
}


def add_labels(operators: Iterable[Node]) -> None:
    """Label each operator that has a joined name with the one node in it that does the operator's work.

    A joined name lists the activation first. It also lists unrelated nodes that share a constant, such as a
    bias of zeros. Those appear in other operators' names too, so the least used node is chosen.
    """
    nodes = {each: _nodes(each.name) for each in operators}
    uses = Counter(_stem(node) for joined in nodes.values() for node in joined)
    for operator, joined in nodes.items():
        if joined and ";" in operator.name:
            word = _WORKERS.get(operator.op, "")
            workers = [node for node in joined if word in node.rpartition("/")[2].lower()]
            operator.label = min(reversed(workers or joined), key=lambda node: uses[_stem(node)])


def _nodes(name: str) -> list[str]:
    return [part for part in name.split(";") if _stem(part)]


def _stem(node: str) -> str:
    """Remove a trailing number, which the converter adds only to make a name unique."""
    return node.rstrip(digits)
