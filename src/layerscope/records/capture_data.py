"""A whole capture in memory, and the builder through which every source makes one."""

from collections import defaultdict
from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from typing import Any

import numpy as np
from msgspec.structs import replace

from layerscope.records.definitions import CounterKind, Definition, Label, Loss, Machine, Note, Series, Track
from layerscope.records.network import Averages, InputShape, Layer, Network, Replay
from layerscope.records.stacks import Function, Stack
from layerscope.records.tables import TABLES, Table, kind_of

Item = Definition | Table
"""What flows from a source to a sink."""

_FOUND_BY_REPLAY = ("layers", "connections", "removed", "resolution_ns", "footprint")
_LOST_NAME = "<name lost>"
_ID_COLUMNS = {
    Track: "track",
    Label: "label",
    Series: "series",
    Network: "network",
    Function: "function",
    Stack: "stack",
}


@dataclass(frozen=True, kw_only=True, eq=False)
class CaptureData:
    """Here every id is a position: `tracks[row["track"]]`, `networks[row["network"]]`, and so on.

    Rows are in no particular order.
    """

    format: str
    machine: Machine | None
    tracks: list[Track]
    labels: list[Label]
    series: list[Series]
    networks: list[Network]
    shapes: dict[int, dict[int, InputShape]]
    """By network, and then by shape id."""
    averages: dict[int, dict[int, Averages]]
    """By network, and then by shape id."""
    losses: list[Loss]
    notes: list[Note]
    scopes: Table
    inferences: Table
    executions: Table
    kernels: Table
    steps: Table
    requests: Table
    activities: Table
    samples: Table
    functions: list[Function]
    stacks: list[Stack]
    stack_samples: Table

    @property
    def complete(self) -> bool:
        return not any(note.incomplete for note in self.notes)

    @property
    def sound(self) -> bool:
        return not any(note.unsound for note in self.notes)

    @property
    def lost_events(self) -> int:
        return sum(loss.events for loss in self.losses)

    def was_replayed(self, network: Network) -> bool:
        """Whether its layer times were measured afterwards, on a copy of the program's inputs."""
        return any(each.replayed for each in self.averages.get(network.id, {}).values())

    def items(self) -> Iterator[Item]:
        """The items that build this capture again."""
        if self.machine:
            yield self.machine
        for definitions in (self.tracks, self.labels, self.series, self.networks, self.losses, self.notes):
            yield from definitions
        yield from self.functions
        yield from self.stacks
        yield from (each for by_id in self.shapes.values() for each in by_id.values())
        yield from (each for by_shape in self.averages.values() for each in by_shape.values())
        yield from (getattr(self, kind) for kind in TABLES)


class CaptureBuilder:
    """Gathers items in any order. Each `writer`, such as a process, has ids of its own."""

    def __init__(self) -> None:
        self._machine: Machine | None = None
        self._positions: dict[str, dict[tuple[int, int], int]] = defaultdict(dict)
        self._defined: dict[str, list[Any]] = defaultdict(list)
        self._shapes: dict[int, dict[int, InputShape]] = {}
        self._averages: dict[int, dict[int, Averages]] = {}
        self._losses: list[Loss] = []
        self._notes: dict[Note, None] = {}
        # A bytearray grows in place, where joining a list of tables would hold every row twice.
        self._rows = {kind: bytearray() for kind in TABLES}

    def add(self, item: Item, writer: int = 0) -> None:
        match item:
            case np.ndarray():
                self._add_table(item, writer)
            case Machine():
                self._machine = self._machine or item
            case Averages():
                position = self._position("network", writer, item.network)
                self._averages.setdefault(position, {})[item.shape] = replace(item, network=position)
            case InputShape():
                position = self._position("network", writer, item.network)
                self._shapes.setdefault(position, {})[item.id] = replace(item, network=position)
            case Replay():
                self._add_replay(item)
            case Loss():
                self._losses.append(item)
            case Note():
                self._notes[item] = None
            case Stack():
                self._add_stack(item, writer)
            case Track(name=""):  # A thread that has ended has no name, and must keep the one it had.
                position = self._position("track", writer, item.id)
                tracks = self._defined["track"]
                tracks[position] = replace(item, id=position, name=tracks[position].name)
            case _:
                column = _ID_COLUMNS[type(item)]
                position = self._position(column, writer, item.id)
                self._defined[column][position] = replace(item, id=position)

    def build(self, format: str) -> CaptureData:
        """Return the capture. It takes ownership of the rows, so nothing can be added afterwards."""
        tables = {kind: np.frombuffer(rows, TABLES[kind]) for kind, rows in self._rows.items()}
        return CaptureData(
            format=format,
            machine=self._machine,
            tracks=self._defined["track"],
            labels=self._defined["label"],
            series=self._defined["series"],
            networks=self._networks_covering(tables["executions"], tables["kernels"]),
            shapes=self._shapes,
            averages=self._averages,
            losses=self._losses,
            notes=list(self._notes),
            functions=self._defined["function"],
            stacks=self._defined["stack"],
            **tables,
        )

    def _add_stack(self, stack: Stack, writer: int) -> None:
        parent = None if stack.parent is None else self._position("stack", writer, stack.parent)
        function = None if stack.function is None else self._position("function", writer, stack.function)
        position = self._position("stack", writer, stack.id)
        self._defined["stack"][position] = Stack(id=position, parent=parent, function=function)

    def _add_replay(self, replay: Replay) -> None:
        """It is written last, so its network is already known."""
        found, networks = replay.network, self._defined["network"]
        for position, own in enumerate(networks):
            if own.replay_id == found.replay_id:
                measured = {name: getattr(found, name) for name in _FOUND_BY_REPLAY if replay.averages}
                networks[position] = replace(own, **measured, notes=own.notes + found.notes)
                for each in replay.averages:
                    self._averages.setdefault(position, {})[each.shape] = replace(each, network=position)

    def _add_table(self, table: Table, writer: int) -> None:
        if not len(table):
            return
        table = table.copy()
        for column in set(_ID_COLUMNS.values()).intersection(table.dtype.names or ()):
            ids = table[column]
            # Neighbouring rows mostly share an id, so sorting only the ids that change is much faster.
            distinct = np.unique(ids[np.append(True, ids[1:] != ids[:-1])])
            positions = np.array([self._position(column, writer, each) for each in distinct.tolist()])
            table[column] = positions[np.searchsorted(distinct, ids)]
        self._rows[kind_of(table)] += table.view(np.uint8).data

    def _position(self, column: str, writer: int, own_id: int) -> int:
        positions = self._positions[column]
        if (writer, own_id) not in positions:
            positions[writer, own_id] = len(positions)
            self._defined[column].append(_placeholder(column, len(positions) - 1))
        return positions[writer, own_id]

    def _networks_covering(self, *tables: Table) -> list[Network]:
        """The networks, with a placeholder for each layer whose definition was in a damaged block."""
        networks: list[Network] = self._defined["network"]
        needed = np.zeros(len(networks), np.uint32)
        for table in tables:
            np.maximum.at(needed, table["network"], table["layer"] + 1)
        for position, by_shape in self._averages.items():
            needed[position] = max(needed[position], *(len(each.layers) for each in by_shape.values()))
        return [
            replace(each, layers=each.layers + (Layer(name=_LOST_NAME),) * (count - len(each.layers)))
            for each, count in zip(networks, needed.tolist(), strict=True)
        ]


def build_capture(format: str, items: Iterable[Item]) -> CaptureData:
    """A capture of one writer's items."""
    builder = CaptureBuilder()
    for item in items:
        builder.add(item)
    return builder.build(format)


def _placeholder(column: str, position: int) -> Definition:
    """A stand-in for an id whose definition has not arrived yet, or was lost."""
    name = f"{_LOST_NAME} {position}"
    match column:
        case "track":
            return Track(id=position)
        case "label":
            return Label(id=position, text=name)
        case "series":
            return Series(id=position, category=_LOST_NAME, name=name, kind=CounterKind.ABSOLUTE)
        case "function":
            return Function(id=position, name=name)
        case "stack":
            return Stack(id=position)
        case _:
            return Network(id=position, name=name)
