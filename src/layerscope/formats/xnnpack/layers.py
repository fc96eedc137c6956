"""Builds the layers of a model that runs partly on XNNPACK, as the profiler's events turn up."""

from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import Any

from layerscope.formats.wording import plural, tally
from layerscope.formats.xnnpack import alignment
from layerscope.graph import Footprint, Graph, Node, Work, find_connections, find_footprint, find_served
from layerscope.records.network import Layer

DELEGATE = "XNNPACK"

_INFERRED = "XNNPACK's kernels are matched to your operators by order and kind."
_TOO_MANY = "Too many operators to match with XNNPACK's kernels."


@dataclass(eq=False, kw_only=True)
class _Kernel(Node):
    """What one layer runs: one of the engine's own kernels, or one of XNNPACK's."""

    graph: Graph
    backend: str = DELEGATE
    candidates: list[Node] = field(default_factory=list)
    """The operator that it runs or, where that is ambiguous, all that it may be running."""
    fused: list[Node] = field(default_factory=list)
    serves: Node | None = None

    @property
    def covers(self) -> list[Node]:
        return self.candidates + sorted(self.fused, key=self.graph.position.__getitem__)


class DelegatedLayers:
    def __init__(self, graphs: Sequence[Graph], *, own_backend: str, advice: str = "") -> None:
        """`own_backend` names the engine's own kernels. `advice` says how to get exact names."""
        self._graphs, self._own_backend, self._advice = graphs, own_backend, advice
        self._kernels: list[_Kernel] = []
        self._known: dict[tuple[Any, ...], range] = {}
        self._notes: dict[str, None] = {}
        self.work: list[Work] = []

    def of_operator(self, subgraph: int, operator: Node) -> int:
        """The position of an operator that runs on one of the engine's own kernels."""
        if (key := (operator,)) not in self._known:
            position = self.add_call(subgraph, operator, name=operator.name, backend=self._own_backend)
            self._known[key] = range(position, position + 1)
        return self._known[key][0]

    def add_call(
        self, subgraph: int, operator: Node, *, name: str, backend: str, fused: Sequence[Node] = ()
    ) -> int:
        """Add a layer that is known to run this operator, and return its position."""
        graph = self._graphs[subgraph]
        kernel = _Kernel(
            graph=graph, name=name, op=operator.op, backend=backend, candidates=[operator], fused=list(fused)
        )
        return self._add([kernel])[0]

    def of_kernels(
        self, subgraph: int, tags: Sequence[str], operators: Sequence[Node], call: int = 0
    ) -> range:
        """The positions of the kernels that run one delegated stretch of operators.

        `call` tells stretches apart where their operators are unknown.
        """
        if (key := (subgraph, call, tuple(operators), *tags)) not in self._known:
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
            if len(tags) * len(operators) > alignment.MOST_PAIRS:
                self._notes[_TOO_MANY] = None
            elif operators:
                _attribute(self._graphs[subgraph], kernels, operators)
                self._notes[_INFERRED] = None
            self._known[key] = self._add(kernels)
        return self._known[key]

    def describe(self) -> dict[str, Any]:
        """Return the Network fields that describe these layers."""
        position: dict[Node, int] = {kernel: at for at, kernel in enumerate(self._kernels)}
        layer_of = {operator: position[kernel] for kernel in self._kernels for operator in kernel.covers}
        pairs = [
            pair for graph in self._graphs for pair in find_connections(graph, layer_of) if pair[0] < pair[1]
        ]
        served = ((position[each], position[each.serves]) for each in self._kernels if each.serves)
        # An operator is known to be gone only in a subgraph that ran, and whose kernels were matched.
        ran = set() if _TOO_MANY in self._notes else {kernel.graph for kernel in self._kernels}
        names = dict.fromkeys(each.name for graph in self._graphs if graph in ran for each in graph.nodes)
        covered = {"", *(each.name for each in layer_of)}
        notes = [f"{note} {self._advice}".strip() for note in self._notes]
        return {
            "layers": tuple(map(_layer, self._kernels)),
            "connections": tuple(sorted({*pairs, *((min(pair), max(pair)) for pair in served)})),
            "removed": tuple(name for name in names if name not in covered),
            "footprint": _footprint(ran, layer_of),
            "laid_out": any(kernel.backend == DELEGATE for kernel in self._kernels),
            "notes": (*notes, *self._left_by_delegate()),
        }

    def _add(self, kernels: list[_Kernel]) -> range:
        self.work += map(_work, kernels)
        self._kernels += kernels
        return range(len(self._kernels) - len(kernels), len(self._kernels))

    def _left_by_delegate(self) -> tuple[str, ...]:
        left = [kernel.op for kernel in self._kernels if kernel.backend == self._own_backend]
        if not left or all(kernel.backend != DELEGATE for kernel in self._kernels):
            return ()
        count = plural(len(left), "operator")
        return (f"XNNPACK left {count} to the {self._own_backend} kernels: {tally(left)}.",)


def _footprint(ran: set[Graph], layer_of: dict[Node, int]) -> Footprint:
    if len(ran) == 1:
        return find_footprint(next(iter(ran)), layer_of)
    return Footprint(unknown="the model runs several subgraphs" if ran else "its kernels match no operators")


def _layer(kernel: _Kernel) -> Layer:
    covered = (kernel.serves if isinstance(kernel.serves, _Kernel) else kernel).covers
    named = [each for each in covered if each.name]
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
        module=_module(named[0]) if named else None,
        inputs=kernel.graph.tensors_of(only.inputs) if only else (),
        outputs=kernel.graph.tensors_of(only.outputs) if only else (),
    )


def _module(operator: Node) -> str:
    return (
        (operator.label or operator.name).rpartition("/")[0] if operator.module is None else operator.module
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
        if operator not in home and alignment.op_of(operator) in alignment.EPILOGUES:
            fuse(operator, [home[each] for each in graph.before(operator) if each in home])
    consumers: dict[Node, list[_Kernel]] = {}
    for operator in reversed(operators):
        if operator not in home and alignment.op_of(operator) not in alignment.VIEWS:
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
    """Return a kernel's work.

    If it has several candidate operators, a figure is known only where they all agree.
    """
    if not kernel.candidates:
        return Work(None if alignment.may_multiply(kernel.op) else 0, None)
    macs, sizes = map(set, zip(*map(kernel.graph.work, kernel.candidates), strict=True))
    has_macs = len(macs) == 1 and not any(each.kind.multiplies for each in kernel.fused)
    return Work(macs.pop() if has_macs else None, sizes.pop() if len(sizes) == 1 else None)
