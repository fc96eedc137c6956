"""Builds a model's layers from the profiler's events, as they turn up."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field
from typing import Any

from layerscope.backends.litert import alignment
from layerscope.backends.litert.graph import Graph, Operator
from layerscope.backends.litert.labels import find_labels
from layerscope.backends.litert.work import count_bytes, count_macs, has_products
from layerscope.backends.notes import tally
from layerscope.formats.wording import plural
from layerscope.records.network import Layer, Tensor

DELEGATE, BUILTIN = "XNNPACK", "builtin"

_INFERRED = (
    "XNNPACK's kernels are matched to your operators by order and kind. "
    "For exact names, on slower kernels: --option kernels=builtin"
)
_TOO_MANY = "Too many operators to match with XNNPACK's kernels. For names, use --option kernels=builtin."


@dataclass(eq=False, kw_only=True)
class _Entry:
    subgraph: int
    name: str
    op: str
    backend: str
    candidates: list[Operator] = field(default_factory=list)
    """The operator that it runs or, where that is ambiguous, all that it may be running."""
    fused: list[Operator] = field(default_factory=list)
    serves: "_Entry | None" = None

    @property
    def covers(self) -> list[Operator]:
        return self.candidates + sorted(self.fused, key=lambda each: each.index)


class Layers:
    def __init__(self, graph: Graph, tensors: Sequence[Sequence[Tensor]], *, delegated: bool) -> None:
        self._graph, self._tensors, self._delegated = graph, tensors, delegated
        self._labels = find_labels(each for subgraph in graph.subgraphs for each in subgraph.operators)
        self._entries: list[_Entry] = []
        self._known: dict[tuple[Any, ...], range] = {}
        self._notes: dict[str, None] = {}
        self.macs: list[float | None] = []
        self.bytes: list[float | None] = []

    def of_operator(self, subgraph: int, operator: Operator) -> int:
        """The position of an operator that runs on a builtin kernel."""
        if (key := (subgraph, operator.index)) not in self._known:
            entry = _Entry(
                subgraph=subgraph, name=operator.name, op=operator.op, backend=BUILTIN, candidates=[operator]
            )
            self._known[key] = self._add([entry])
        return self._known[key][0]

    def of_kernels(self, subgraph: int, tags: Sequence[str], operators: Sequence[Operator]) -> range:
        """The positions of the kernels that run one delegated stretch of operators."""
        if (key := (subgraph, tuple(operators), *tags)) not in self._known:
            entries = [
                _Entry(subgraph=subgraph, name=f"{tag}:{at}", op=alignment.kernel_kind(tag), backend=DELEGATE)
                for at, tag in enumerate(tags)
            ]
            fits = len(tags) * len(operators) <= alignment.MOST_PAIRS
            if fits:
                _attribute(entries, tags, operators)
            self._notes[_INFERRED if fits else _TOO_MANY] = None
            self._known[key] = self._add(entries)
        return self._known[key]

    def describe(self) -> dict[str, Any]:
        """The fields of a Network that they give."""
        covered = {operator for entry in self._entries for operator in entry.covers}
        # An operator is known to be gone only in a subgraph that ran, and whose kernels were matched.
        ran = [] if _TOO_MANY in self._notes else sorted({entry.subgraph for entry in self._entries})
        operators = (each for number in ran for each in self._graph.subgraphs[number].operators)
        return {
            "layers": tuple(map(self._layer, self._entries)),
            "connections": tuple(dict.fromkeys(self._connections())),
            "removed": tuple(each.name for each in operators if each not in covered),
            "laid_out": any(entry.backend == DELEGATE for entry in self._entries),
            "notes": (*self._notes, *self._left_by_delegate()),
        }

    def _add(self, entries: list[_Entry]) -> range:
        for entry in entries:
            tensors = self._tensors[entry.subgraph]
            self.macs.append(_macs(entry, tensors))
            self.bytes.append(_agreed(count_bytes(each, tensors) for each in entry.candidates))
        self._entries += entries
        return range(len(self._entries) - len(entries), len(self._entries))

    def _layer(self, entry: _Entry) -> Layer:
        tensors, named = self._tensors[entry.subgraph], (entry.serves or entry).covers
        names = tuple(dict.fromkeys(each.name for each in named))
        label = self._labels.get(names[0]) if names else None
        only = entry.candidates[0] if len(entry.candidates) == 1 else None
        return Layer(
            name=entry.name,
            op=only.op if only else entry.op,
            backend=entry.backend,
            sources=() if entry.serves else names,
            serves=names if entry.serves else (),
            inferred=entry.backend == DELEGATE and bool(names),
            label=label,
            module=(label or names[0]).rpartition("/")[0] if names else None,
            inputs=tuple(tensors[each] for each in only.inputs if each >= 0) if only else (),
            outputs=tuple(tensors[each] for each in only.outputs) if only else (),
        )

    def _connections(self) -> Iterable[tuple[int, int]]:
        position = {entry: index for index, entry in enumerate(self._entries)}
        home = {operator: index for entry, index in position.items() for operator in entry.covers}
        for entry, index in position.items():
            if entry.serves:
                yield min(index, position[entry.serves]), max(index, position[entry.serves])
            operators = self._graph.subgraphs[entry.subgraph].operators
            earlier = [at for each in entry.covers for at in each.producers]
            seen = set(earlier)
            for at in earlier:
                if operators[at] not in home:
                    earlier += set(operators[at].producers) - seen
                    seen.update(operators[at].producers)
                elif home[operators[at]] < index:
                    yield home[operators[at]], index

    def _left_by_delegate(self) -> tuple[str, ...]:
        left = [entry.op for entry in self._entries if entry.backend == BUILTIN]
        if not self._delegated or not left:
            return ()
        return (f"XNNPACK left {plural(len(left), 'operator')} to the builtin kernels: {tally(left)}.",)


def _attribute(entries: list[_Entry], tags: Sequence[str], operators: Sequence[Operator]) -> None:
    home: dict[int, _Entry] = {}
    for entry, candidates in zip(entries, alignment.align(tags, operators), strict=True):
        entry.candidates = candidates
        home |= {each.index: entry for each in candidates}
    for operator in operators:
        if operator.index not in home and operator.op in alignment.ACTIVATIONS:
            _fuse(operator, [home[at] for at in operator.producers if at in home], home)
    consumers: dict[int, list[_Entry]] = {}
    for operator in reversed(operators):
        if operator.index not in home and operator.op not in alignment.VIEWS:
            _fuse(operator, consumers.get(operator.index, []), home)
        hosts = [home[operator.index]] if operator.index in home else consumers.get(operator.index, [])
        for producer in operator.producers:
            consumers.setdefault(producer, []).extend(hosts)
    for index, entry in enumerate(entries):
        if not entry.candidates:
            before, after = range(index - 1, -1, -1), range(index + 1, len(entries))
            sides = (before, after) if alignment.follows_its_operator(tags[index]) else (after, before)
            entry.serves = next(
                (entries[at] for side in sides for at in side if entries[at].candidates), None
            )


def _fuse(operator: Operator, hosts: list[_Entry], home: dict[int, _Entry]) -> None:
    if hosts:
        home[operator.index] = hosts[-1]
        hosts[-1].fused.append(operator)


def _macs(entry: _Entry, tensors: Sequence[Tensor]) -> float | None:
    if not entry.candidates:
        return None if alignment.may_multiply(entry.op) else 0
    own = _agreed(count_macs(each, tensors) for each in entry.candidates)
    return None if any(map(has_products, entry.fused)) else own


def _agreed(values: Iterable[float | None]) -> float | None:
    distinct = set(values)
    return distinct.pop() if len(distinct) == 1 else None
