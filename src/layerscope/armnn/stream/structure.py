"""Reads networks, layers and workloads out of the relationships that describe them."""

from collections.abc import Iterator
from dataclasses import dataclass, field
from itertools import islice
from typing import Any

from layerscope.armnn.stream.text import INCOMPLETE, INPUT, OUTPUT
from layerscope.profiler.events import LAID_OUT_ENDING
from layerscope.protocol.columns import Rows
from layerscope.protocol.messages import EventClass, Label, RelationshipKind
from layerscope.protocol.vocabulary import Word
from layerscope.records.network import Layer, Network

_REMEMBERED = 1 << 16
_MOST_GAPS = 20
_WORDS = frozenset(Word)
# Each inference repeats these, and an enum's members are slow to look up.
_TYPE, _WORKLOAD, _BACKEND, _CHILD = (
    each.value for each in (Word.TYPE, Word.WORKLOAD, Word.BACKEND, Word.CHILD)
)


def forget_oldest(entries: dict[int, Any]) -> None:
    """Limit the size of a mapping that grows with each inference and whose old entries are not needed."""
    if len(entries) > 2 * _REMEMBERED:
        for key in list(islice(entries, len(entries) - _REMEMBERED)):
            del entries[key]


class Names:
    """The text of labels and event classes. Their GUIDs differ between builds of Arm NN."""

    def __init__(self) -> None:
        self.texts: dict[int, str] = {}
        self.gaps: dict[str, None] = {}
        """What the sender says that the stream lacks."""
        self._guids: dict[str, set[int]] = {word: set() for word in Word}

    def add(self, message: Label | EventClass) -> None:
        text = message.text if isinstance(message, Label) else self.texts.get(message.name, "")
        self.texts[message.guid] = text
        if text in _WORDS:
            self._guids[text].add(message.guid)
        elif text.startswith(INCOMPLETE) and len(self.gaps) < _MOST_GAPS:
            self.gaps[text.removeprefix(INCOMPLETE)] = None

    def guids(self, word: Word) -> list[int]:
        return list(self._guids[word])


@dataclass(eq=False)
class _Network:
    id: int
    positions: dict[int, int] = field(default_factory=dict)
    backends: dict[int, str] = field(default_factory=dict)
    connections: dict[tuple[int, int], None] = field(default_factory=dict)
    latest: int | None = None
    """The layer that was last declared or given a workload."""


@dataclass(eq=False)
class _Layer:
    name: str | None = None
    networks: list[_Network] = field(default_factory=list)
    """The same graph can be loaded several times. The last to declare the layer comes last."""
    backend: str | None = None
    declared_at: int = 0
    has_workload: bool = False
    on_boundary: bool = False


class Structure:
    def __init__(self, names: Names) -> None:
        self._names = names
        self.living: set[int] = set()
        """The GUIDs of the networks whose end of life has not come."""
        self._networks: dict[int, _Network] = {}
        self._layers: dict[int, _Layer] = {}
        self._owners: dict[int, int] = {}
        self._passing_owners: dict[int, int] = {}
        self._entity_names: dict[int, str] = {}
        self._workloads: dict[int, str | None] = {}
        self._changed: dict[_Network, None] = {}

    def add(self, relationships: Rows) -> None:
        text, labelling = self._names.texts.get, RelationshipKind.LABEL.value
        columns = (relationships[name].tolist() for name in ("kind", "guid", "head", "tail", "attribute"))
        for kind, guid, head, tail, attribute in zip(*columns, strict=True):
            role = text(attribute)
            if kind == labelling:
                self._label(head, role, text(tail))
            elif role == _CHILD and tail in self._workloads:
                self._claim(head, tail)
            elif role == _CHILD and tail in self._layers:
                self._declare(self._network(head), tail, guid)
            elif role == Word.CONNECTION and (layer := self._layers.get(tail)) and layer.networks:
                layer.networks[-1].connections[head, tail] = None
                self._changed[layer.networks[-1]] = None
            elif role == Word.END:
                self.living.discard(head)

    def tidy(self) -> None:
        for entries in (self._passing_owners, self._entity_names, self._workloads):
            forget_oldest(entries)

    def network_id(self, guid: int) -> int:
        return self._network(guid).id

    def locate(self, workload: int, network_guid: int | None, *, insist: bool) -> tuple[int, int] | None:
        """The network's id and the layer's position. With `insist`, an undescribed layer gets a place."""
        guid = self._owners.get(workload, self._passing_owners.get(workload, workload))
        layer = self._layers.get(guid)
        if network_guid is not None:
            network = self._network(network_guid)
        elif layer and layer.networks:
            network = layer.networks[-1]
        else:
            return None
        if guid not in network.positions:
            if not insist:
                return None
            self._layers.setdefault(guid, _Layer())
            self._place(network, guid)
        return network.id, network.positions[guid]

    @property
    def undescribed(self) -> int:
        """How many layers ran and have no name."""
        placed = (guid for network in self._networks.values() for guid in network.positions)
        return sum(self._layers[guid].name is None for guid in placed)

    def changes(self, template: Network) -> Iterator[Network]:
        """The networks that changed since the last call. The wire gives them no names: `template` does."""
        changed, self._changed = self._changed, {}
        return (self._definition(network, template) for network in changed)

    def _network(self, guid: int) -> _Network:
        if guid not in self._networks:
            self._networks[guid] = network = _Network(len(self._networks))
            self._changed[network] = None
        return self._networks[guid]

    def _label(self, entity: int, role: str | None, text: str | None) -> None:
        if role == _TYPE and text == _WORKLOAD:
            self._workloads.setdefault(entity, None)
        elif role == _BACKEND:
            self._workloads[entity] = text
        elif role == Word.TYPE and text == Word.NETWORK:
            self._network(entity)
            self.living.add(entity)
        elif role == Word.TYPE and text == Word.LAYER:
            layer = self._layers.setdefault(entity, _Layer())
            layer.name = self._entity_names.pop(entity, layer.name)
        elif role == Word.NAME and text is not None:
            self._entity_names[entity] = text
            if entity in self._layers:
                self._layers[entity].name = text

    def _place(self, network: _Network, guid: int) -> None:
        if guid not in network.positions:
            network.positions[guid] = len(network.positions)
            self._layers[guid].networks.append(network)
        self._changed[network] = None

    def _declare(self, network: _Network, guid: int, at: int) -> None:
        self._place(network, guid)
        layer = self._layers[guid]
        if layer.networks[-1] is not network:
            layer.networks.remove(network)
            layer.networks.append(network)
        layer.declared_at, layer.has_workload, network.latest = at, False, guid

    def _claim(self, guid: int, workload: int) -> None:
        layer = self._layers.setdefault(guid, _Layer())
        network = layer.networks[-1] if layer.networks else None
        if workload < layer.declared_at:
            # The workload is older than this description, so the timeline was activated after loading. Arm NN
            # then links every workload to every layer, in execution order. A layer's real workload is the
            # first that no other layer has taken.
            if layer.has_workload or self._owners.setdefault(workload, guid) != guid:
                return
        elif network and network.latest == guid and not layer.has_workload:
            self._owners[workload] = guid
        else:
            self._passing_owners[workload] = guid
            if not layer.on_boundary:
                layer.on_boundary, layer.backend = True, self._workloads[workload]
                self._changed.update(dict.fromkeys(layer.networks))
            if network:
                network.latest = guid
            layer.has_workload = True
            return
        layer.has_workload = True
        if network and (backend := self._workloads[workload]):
            network.backends[guid] = backend
            self._changed[network] = None

    def _definition(self, network: _Network, template: Network) -> Network:
        positions = network.positions
        pairs = [(positions[a], positions[b]) for a, b in network.connections if a in positions]
        producers, consumers = {a for a, _ in pairs}, {b for _, b in pairs}
        layers, laid_out = [], False
        for guid, position in positions.items():
            layer, op = self._layers[guid], None
            backend = network.backends.get(guid, layer.backend) or ""
            laid_out |= backend.endswith(LAID_OUT_ENDING)
            if layer.on_boundary and layer.name is not None:
                op = INPUT if position not in consumers else None if position in producers else OUTPUT
            name = f"<undescribed {guid}>" if layer.name is None else layer.name
            layers.append(Layer(name=name, op=op, backend=backend.removesuffix(LAID_OUT_ENDING) or None))
        return Network(
            id=network.id,
            name=f"{template.name} #{network.id + 1}" if network.id else template.name,
            engine=template.engine,
            engine_version=template.engine_version,
            layers=tuple(layers),
            connections=tuple(pairs),
            laid_out=laid_out,
        )
