"""Kinds of operator, each with its rules for multiply-accumulates (MACs) and for how much it reads.

Only convolutions, matrix products, recurrent cells and attention have MACs, so that engines can be compared.
A field that names an input, such as `weights`, holds that input's position.
"""

from collections.abc import Mapping
from dataclasses import dataclass
from math import prod
from typing import ClassVar

Shapes = Mapping[int, tuple[int, ...]]
"""By position. A tensor that is left out, or whose shape is unknown, is missing."""


@dataclass(frozen=True)
class Kind:
    """An ordinary operator, such as an activation: it has no MACs, and reads all of its inputs.

    A rule may raise LookupError where a shape that it needs is missing. The result is then unknown.
    """

    multiplies: ClassVar[bool] = False
    keeps_values: ClassVar[bool] = False
    """Its output holds only values of its first input, so indices are still indices after it."""

    def macs(self, inputs: Shapes, outputs: Shapes) -> int | None:
        return 0

    def fractions_read(self, inputs: Shapes, outputs: Shapes) -> Mapping[int, float] | None:
        """The inputs that it reads only a part of, with that part. None if that is unknown."""
        return {}


class Unknown(Kind):
    """An operator whose work cannot be counted, such as a custom one."""

    def macs(self, inputs: Shapes, outputs: Shapes) -> None:
        return None

    def fractions_read(self, inputs: Shapes, outputs: Shapes) -> None:
        return None


class NoData(Kind):
    """An operator that touches no tensor data, such as one that reads a shape or runs a subgraph."""


class View(NoData):
    """An operator whose output is its input with another shape, such as Reshape."""

    keeps_values = True


class Copy(Kind):
    """An operator that changes a tensor's type or layout."""

    keeps_values = True


class Selection(Copy):
    """An operator that reads only as many elements of its first input as it writes, such as Slice."""

    def fractions_read(self, inputs: Shapes, outputs: Shapes) -> Mapping[int, float]:
        return {0: prod(outputs[0]) / max(prod(inputs[0]), 1)}


@dataclass(frozen=True, kw_only=True)
class Lookup(Kind):
    """An operator that reads the rows that its indices name, such as Gather."""

    tables: tuple[int, ...] = (0,)
    """The table, and then any others with the same rows, such as its quantisation scales."""
    indices: int = 1
    axis: int = 0

    def fractions_read(self, inputs: Shapes, outputs: Shapes) -> Mapping[int, float]:
        rows = inputs[self.tables[0]][self.axis]
        return dict.fromkeys(self.tables, prod(inputs[self.indices]) / max(rows, 1))


@dataclass(frozen=True, kw_only=True)
class Rotary(Kind):
    """A rotary position embedding. It reads one row of its cosine and sine tables for each token."""

    tables: tuple[int, ...]

    def fractions_read(self, inputs: Shapes, outputs: Shapes) -> Mapping[int, float]:
        tokens = inputs[0][0] * inputs[0][-2]
        return {at: tokens / inputs[at][0] for at in self.tables if len(inputs.get(at, ())) == 2}


@dataclass(frozen=True, kw_only=True)
class Convolution(Kind):
    multiplies = True

    data: int = 0
    weights: int = 1
    channel_axis: int = 1
    transposed: bool = False

    def macs(self, inputs: Shapes, outputs: Shapes) -> int:
        # Every weight is used once at each position, however the weights are grouped or laid out.
        positions = list(inputs[self.data] if self.transposed else outputs[0])
        del positions[self.channel_axis]
        return prod(positions) * prod(inputs[self.weights])


@dataclass(frozen=True, kw_only=True)
class MatMul(Kind):
    multiplies = True

    operand: int = 0
    axis: int | None = -1
    """The axis of that operand which is summed over. None if the engine does not say which it is."""

    def macs(self, inputs: Shapes, outputs: Shapes) -> int:
        operand, output = inputs[self.operand], outputs[0]
        if len(operand) == 1:
            summed = operand[0]
        elif self.axis is not None:
            summed = operand[self.axis]
        elif len(other := inputs[self.operand + 1]) == 1:
            summed = other[0]
        else:  # Of its last two axes, one gives the output's rows and the other is summed over.
            summed = operand[-1] * operand[-2] // max(output[-2], 1)
        return prod(output) * summed


@dataclass(frozen=True, kw_only=True)
class Einsum(Kind):
    multiplies = True

    equation: str

    def macs(self, inputs: Shapes, outputs: Shapes) -> int | None:
        terms, arrow, result = self.equation.replace(" ", "").partition("->")
        if terms.count(",") != 1:
            # With more than two operands, the count depends on the order of the products.
            return None if "," in terms else 0
        sizes: dict[str, int] = {}
        for at, term in enumerate(terms.split(",")):
            head, _, tail = term.partition("...")
            sizes |= zip(head, inputs[at], strict=False)
            sizes |= zip(reversed(tail), reversed(inputs[at]), strict=False)
        summed = [axis for axis in sizes if (axis not in result if arrow else terms.count(axis) > 1)]
        return prod(outputs[0]) * prod(sizes[axis] for axis in summed) if summed else 0


@dataclass(frozen=True, kw_only=True)
class Recurrent(Kind):
    multiplies = True

    weights: tuple[int, ...] = (1, 2)
    """Its matrices, of which some may be left out. Each is used once for each step of each sequence."""

    def macs(self, inputs: Shapes, outputs: Shapes) -> int:
        return prod(inputs[0][:-1]) * sum(prod(inputs[at]) for at in self.weights if at in inputs)


@dataclass(frozen=True, kw_only=True)
class Attention(Kind):
    """Its first inputs are the queries, keys and values, or one tensor that packs all three."""

    multiplies = True

    cache: int | None = None
    """The cached keys. The cached values follow them, and its next two outputs are the updated cache."""
    rotary_tables: tuple[int, ...] = ()

    def macs(self, inputs: Shapes, outputs: Shapes) -> int | None:
        keys = self._keys(inputs, outputs)
        queries = inputs[0] if 1 in inputs else outputs[0]
        return None if keys is None else keys * (prod(queries) + prod(outputs[0]))

    def fractions_read(self, inputs: Shapes, outputs: Shapes) -> Mapping[int, float] | None:
        if self._keys(inputs, outputs) is None:
            return None
        return Rotary(tables=self.rotary_tables).fractions_read(inputs, outputs)

    def _keys(self, inputs: Shapes, outputs: Shapes) -> int | None:
        """None for a cache of a fixed size, since its shape does not show how much of it is in use."""
        key = inputs.get(1, inputs[0])
        new = key[1] if len(key) == 5 else key[-2]  # With five axes, it packs the values too.
        if self.cache is None or self.cache not in inputs:
            return new
        keys = inputs[self.cache][-2] + new
        return keys if 1 not in outputs or outputs[1][-2] == keys else None


@dataclass(frozen=True, kw_only=True)
class ProjectedAttention(Kind):
    """Attention that makes its own queries, keys and values, with the weights in its second input."""

    multiplies = True

    widths: tuple[int, ...] = ()
    """Of the queries, keys and values, where they differ."""

    def macs(self, inputs: Shapes, outputs: Shapes) -> int:
        (batch, length, width), projected = inputs[0], inputs[1][1]
        _, key_width, value_width = self.widths or [projected // 3] * 3
        keys = outputs[1][3] if 1 in outputs else length
        return batch * length * (width * projected + keys * (key_width + value_width))
