"""Which layer feeds which, from the ids that the profiler gives to tensors' memory."""

from collections.abc import Iterator
from typing import Any

import numpy as np
from torch._C._profiler import _EventType
from torch.utils._pytree import tree_leaves

from layerscope.engine import Column, Table


def find_connections(tree: list[Any], ids: Column, executions: Table) -> tuple[tuple[int, int], ...]:
    """An operator produces what it allocates or changes in place. A view does neither."""
    producers: dict[int | None, int] = {}
    connections: dict[tuple[int, int], None] = {}
    for operator, allocations, layer in nests_of(tree, ids, executions):
        made = [each.extra_fields.id for each in allocations]
        read = [getattr(each, "id", None) for each in tree_leaves(operator.extra_fields.inputs)]
        if operator.name.endswith("_"):
            made += read[:1]
        connections |= {
            (producers[each], layer): None for each in read if producers.get(each, layer) != layer
        }
        producers |= {each: layer for each in made if each is not None}
    return tuple(connections)


def nests_of(tree: list[Any], ids: Column, executions: Table) -> Iterator[tuple[Any, list[Any], int]]:
    """Each outermost operator that allocates or works in place, with its allocations and its layer.

    Nested operators are represented by the one that does the work. `ids` are those of the rows.
    """
    row_of = {event: row for row, event in enumerate(ids.tolist())}
    for operator in _steps(tree, row_of):
        nest = list(with_descendants(operator))
        allocations = [
            each for each in nest if each.tag == _EventType.Allocation and each.extra_fields.alloc_size > 0
        ]
        if allocations or operator.name.endswith("_"):
            rows = [row_of[each.correlation_id] for each in nest if _is_operator(each, row_of)]
            yield operator, allocations, _worker(executions[rows])


def _is_operator(event: Any, row_of: dict[int, int]) -> bool:
    return event.tag == _EventType.TorchOp and event.correlation_id in row_of


def _steps(events: list[Any], row_of: dict[int, int]) -> Iterator[Any]:
    """The outermost operators, in order. Markers, scripts and compiled regions are looked into."""
    waiting = sorted(events, key=lambda event: -event.start_time_ns)
    while waiting:
        event = waiting.pop()
        if _is_operator(event, row_of) and "::" in event.name:
            yield event
        else:
            waiting += reversed(event.children)


def with_descendants(event: Any) -> Iterator[Any]:
    yield event
    for child in event.children:
        yield from with_descendants(child)


def _worker(nest: Table) -> int:
    """Choose the operator that represents a nest. It is chosen by work, not time, so that all runs agree."""
    for chosen in (nest[nest["macs"] != 0], nest[nest["bytes"] > 0], nest[np.isnan(nest["bytes"])][::-1]):
        if len(chosen):
            return int(chosen["layer"][0])
    return int(nest["layer"][0])
