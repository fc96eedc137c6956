"""Builds a model's layers from the profiler's events, as they turn up."""

from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import Any

from layerscope.backends.litert import alignment
from layerscope.engine import Layer
from layerscope.formats.wording import plural, tally
from layerscope.graph import Graph, Node, Work, find_connections, find_served

DELEGATE, BUILTIN = "XNNPACK", "builtin"

_INFERRED = (
    "XNNPACK's kernels are matched to your operators by order and kind. "
    "For exact names, on slower kernels: --option kernels=builtin"
)
_TOO_MANY = "Too many operators to match with XNNPACK's kernels. For names, use --option kernels=builtin."


@dataclass(eq=False, kw_only=True)
class _Kernel(Node):
    """What one layer runs: a builtin kernel, or one of XNNPACK's."""

    graph: Graph
    backend: str = DELEGATE
    candidates: list[Node] = field(default_factory=list)
    """The operator that it runs or, where that is ambiguous, all that it may be running."""
    fused: list[Node] = field(default_factory=list)
    serves: Node | None = None

    @property
    def covers(self) -> list[Node]:
        return self.candidates + sorted(self.fused, key=self.graph.position.__getitem__)


class Layers:
    def __init__(self, graphs: Sequence[Graph], *, delegated: bool) -> None:
        self._graphs, self._delegated = graphs, delegated
        self._kernels: list[_Kernel] = []
        self._known: dict[tuple[Any, ...], range] = {}
        self._notes: dict[str, None] = {}
        self.work: list[Work] = []

    def of_operator(self, subgraph: int, operator: Node) -> int:
        """The position of an operator that runs on a builtin kernel."""
        if (key := (operator,)) not in self._known:
            graph = self._graphs[subgraph]
            kernel = _Kernel(
                graph=graph, name=operator.name, op=operator.op, backend=BUILTIN, candidates=[operator]
            )
            self._known[key] = self._add([kernel])
        return self._known[key][0]

    def of_kernels(self, subgraph: int, tags: Sequence[str], operators: Sequence[Node]) -> range:
        """The positions of the kernels that run one delegated stretch of operators."""
        if (key := (subgraph, tuple(operators), *tags)) not in self._known:
            # Only their order is known, so each is taken to feed the next.
            kernels = [
                _Kernel(
                    graph=self._graphs[subgraph],
                    name=f"{tag}:{at}",
                    op=alignment.kernel_kind(tag),
                    inputs=(str(at),),
                    outputs=(str(at + 1),),
                )
                for at, tag in enumerate(tags)
            ]
            if fits := len(tags) * len(operators) <= alignment.MOST_PAIRS:
                _attribute(self._graphs[subgraph], kernels, operators)
            self._notes[_INFERRED if fits else _TOO_MANY] = None
            self._known[key] = self._add(kernels)
        return self._known[key]

    def describe(self) -> dict[str, Any]:
        """The fields of a Network that they give."""
        position: dict[Node, int] = {kernel: at for at, kernel in enumerate(self._kernels)}
        layer_of = {operator: position[kernel] for kernel in self._kernels for operator in kernel.covers}
        pairs = [
            pair for graph in self._graphs for pair in find_connections(graph, layer_of) if pair[0] < pair[1]
        ]
        served = ((position[each], position[each.serves]) for each in self._kernels if each.serves)
        # An operator is known to be gone only in a subgraph that ran, and whose kernels were matched.
        ran = set() if _TOO_MANY in self._notes else {kernel.graph for kernel in self._kernels}
        operators = (each for graph in self._graphs if graph in ran for each in graph.nodes)
        return {
            "layers": tuple(map(_layer, self._kernels)),
            "connections": tuple(sorted({*pairs, *((min(pair), max(pair)) for pair in served)})),
            "removed": tuple(each.name for each in operators if each not in layer_of),
            "laid_out": any(kernel.backend == DELEGATE for kernel in self._kernels),
            "notes": (*self._notes, *self._left_by_delegate()),
        }

    def _add(self, kernels: list[_Kernel]) -> range:
        self.work += map(_work, kernels)
        self._kernels += kernels
        return range(len(self._kernels) - len(kernels), len(self._kernels))

    def _left_by_delegate(self) -> tuple[str, ...]:
        left = [kernel.op for kernel in self._kernels if kernel.backend == BUILTIN]
        if not self._delegated or not left:
            return ()
        return (f"XNNPACK left {plural(len(left), 'operator')} to the builtin kernels: {tally(left)}.",)


def _layer(kernel: _Kernel) -> Layer:
    named = (kernel.serves if isinstance(kernel.serves, _Kernel) else kernel).covers
    names = tuple(dict.fromkeys(each.name for each in named))
    only = kernel.candidates[0] if len(kernel.candidates) == 1 else None
    return Layer(
        name=kernel.name,
        op=only.op if only else kernel.op,
        backend=kernel.backend,
        sources=() if kernel.serves else names,
        serves=names if kernel.serves else (),
        inferred=kernel.backend == DELEGATE and bool(names),
        label=named[0].label if named else None,
        module=(named[0].label or names[0]).rpartition("/")[0] if named else None,
        inputs=kernel.graph.tensors_of(only.inputs) if only else (),
        outputs=kernel.graph.tensors_of(only.outputs) if only else (),
    )


def _attribute(graph: Graph, kernels: list[_Kernel], operators: Sequence[Node]) -> None:
    home: dict[Node, _Kernel] = {}

    def fuse(operator: Node, hosts: list[_Kernel]) -> None:
        if hosts:
            home[operator] = hosts[-1]
            hosts[-1].fused.append(operator)

    for kernel, candidates in zip(
        kernels, alignment.align([each.op for each in kernels], operators), strict=True
    ):
        kernel.candidates = candidates
        home |= dict.fromkeys(candidates, kernel)
    for operator in operators:
        if operator not in home and operator.op in alignment.ACTIVATIONS:
            fuse(operator, [home[each] for each in graph.before(operator) if each in home])
    consumers: dict[Node, list[_Kernel]] = {}
    for operator in reversed(operators):
        if operator not in home and operator.op not in alignment.VIEWS:
            fuse(operator, consumers.get(operator, []))
        hosts = [home[operator]] if operator in home else consumers.get(operator, [])
        for producer in graph.before(operator):
            consumers.setdefault(producer, []).extend(hosts)
    named = {kernel for kernel in kernels if kernel.candidates}
    served = find_served(
        Graph(nodes=kernels), named, lambda kernel: alignment.follows_its_operator(kernel.op)
    )
    for kernel in kernels:
        kernel.serves = served.get(kernel)


def _work(kernel: _Kernel) -> Work:
    """Where it may be running any of several operators, only a figure on which they agree is known."""
    if not kernel.candidates:
        return Work(None if alignment.may_multiply(kernel.op) else 0, None)
    macs, sizes = map(set, zip(*map(kernel.graph.work, kernel.candidates), strict=True))
    has_macs = len(macs) == 1 and not any(each.kind.multiplies for each in kernel.fused)
    return Work(macs.pop() if has_macs else None, sizes.pop() if len(sizes) == 1 else None)
