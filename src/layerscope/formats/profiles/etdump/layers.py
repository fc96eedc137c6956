"""Turns the steps of a method's runs into layers and layer calls."""

import re
from collections.abc import Sequence
from typing import Any

import numpy as np

from layerscope.formats.models.executorch.method import Method, make_node
from layerscope.formats.profiles.etdump.assignment import assign_nodes
from layerscope.formats.profiles.etdump.events import DELEGATE_CALL, LikeRuns, Step
from layerscope.formats.xnnpack.layers import DelegatedLayers
from layerscope.graph import Footprint, Graph, Node, Unknown
from layerscope.records.tables import Table, make_executions

PORTABLE = "portable"
"""The backend of a kernel that the runtime calls itself, whichever library it is from."""

_XNNPACK_KERNEL = re.compile(r"(.+) #\d+")
_NO_NAMES = "For module names, give `run` or `report` the ETRecord of the export: --option etrecord=FILE"
_HIDDEN_TENSORS = "without the ETRecord, not all of its tensors are known"
_OTHER_CLOCK = "A delegate timed its own steps in another unit, so each of its calls is one layer."
_XNNPACK_ROUNDING = 1000


def fits(method: Method, steps: Sequence[Step]) -> bool:
    """Whether these steps can come from the method.

    Lowering replaces a few operators, so not every name has to match.
    """
    calls = {each.instruction: each.name for each in steps if not each.in_delegate}
    if any((name == DELEGATE_CALL) != (number in method.delegates) for number, name in calls.items()):
        return False
    kernels = [(name, method.nodes_of.get(at, ())) for at, name in calls.items() if name != DELEGATE_CALL]
    return 2 * sum(any(node.op == name for node in nodes) for name, nodes in kernels) >= len(kernels)


class MethodLayers:
    """A layer keeps its position from one batch of runs to the next."""

    def __init__(self, method: Method | None) -> None:
        self._method = method or Method(name="", graph=Graph(nodes=[]))
        self._layers = DelegatedLayers([self._method.graph], own_backend=PORTABLE)
        self._known: dict[Step, int] = {}
        self._notes = {} if any(node.name for node in self._method.graph.nodes) else {_NO_NAMES: None}

    def describe(self) -> dict[str, Any]:
        """Return the Network fields that describe these layers."""
        fields = self._layers.describe()
        method = self._method
        if not method.graph.nodes or not all(map(method.nodes_of.get, method.delegates)):
            fields["footprint"] = Footprint(unknown=_HIDDEN_TENSORS)
        return fields | {"notes": (*self._notes, *fields["notes"])}

    def executions(self, runs: LikeRuns) -> Table:
        """In the file's ticks, with the runs' own numbers."""
        layer_of: dict[int, int] = {}
        starts, inner, nodes_of = runs.starts.copy(), [], assign_nodes(self._method, runs.steps)
        for column, step in enumerate(runs.steps):
            if step.in_delegate:
                inner.append(column)
                continue
            nodes = nodes_of[step.instruction]
            inside, steps = runs.durations[:, inner], [runs.steps[each] for each in inner]
            slack = runs.durations[:, column] + _XNNPACK_ROUNDING * len(inner) - inside.sum(axis=1)
            if inner and slack.min() >= 0 and inside.min() >= 0:
                layer_of |= zip(inner, self._of_delegate(step, steps, nodes), strict=True)
                # A delegate's own clock may have another origin, so only its durations are used.
                starts[:, inner] = starts[:, [column]] + np.cumsum(inside, axis=1) - inside
            else:
                self._notes |= dict.fromkeys([_OTHER_CLOCK] * bool(inner))
                layer_of[column] = self._of_step(step, nodes)
            inner = []
        columns, layers, count = list(layer_of), list(layer_of.values()), len(runs.numbers)
        work = np.array([self._layers.work[each] for each in layers], np.float64).reshape(-1, 2)
        durations = runs.durations[:, columns].ravel()
        return make_executions(
            start=starts[:, columns].ravel(),
            duration=durations,
            self_time=durations,
            inference=np.repeat(runs.numbers, len(columns)),
            layer=np.tile(layers, count),
            macs=np.tile(work[:, 0], count),
            bytes=np.tile(work[:, 1], count),
        )

    def _of_delegate(self, call: Step, steps: list[Step], nodes: list[Node]) -> Sequence[int]:
        tags = [found[1] for each in steps if (found := _XNNPACK_KERNEL.fullmatch(each.name))]
        if len(tags) < len(steps):
            return [self._of_step(each, []) for each in steps]
        return self._layers.of_kernels(0, tags, nodes, call=call.instruction)

    def _of_step(self, step: Step, nodes: list[Node]) -> int:
        if step not in self._known:
            backend = self._method.delegates.get(step.instruction, "delegate")
            if step.in_delegate or step.name == DELEGATE_CALL:
                op = step.name if step.in_delegate else backend
                runs, others = Node(name="", op=op, kind=Unknown()), () if step.in_delegate else nodes
            else:
                runs = nodes[0] if nodes else _stand_in(step, self._method.nodes_of.get(step.instruction, ()))
                backend, others = PORTABLE, ()
            name = f"{runs.op}:{step.instruction}"
            self._known[step] = self._layers.add_call(0, runs, name=name, backend=backend, fused=others)
        return self._known[step]


def _stand_in(step: Step, nodes: Sequence[Node]) -> Node:
    """A placeholder node, with unknown shapes, for an operator that is not in the graph."""
    node = make_node("aten", step.name, (), ())
    if nodes:
        node.name, node.module = nodes[0].name, nodes[0].module
    return node
