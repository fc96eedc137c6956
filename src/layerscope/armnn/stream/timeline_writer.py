"""Describes networks and their runs as timeline packets, in Arm NN's order."""

from collections import defaultdict
from collections.abc import Iterable, Iterator
from dataclasses import dataclass, field
from itertools import pairwise
from typing import NamedTuple

import numpy as np

from layerscope.armnn.stream.text import INCOMPLETE, INPUT, OUTPUT, PROFILED, wire_text
from layerscope.profiler.events import backend_label
from layerscope.protocol import Encoder, static_guid, vocabulary
from layerscope.protocol.columns import Rows, Runs, encode_runs, pack_runs
from layerscope.protocol.messages import Entity, Label, Message
from layerscope.protocol.packets import ARMNN_PACKET_BYTES, Header, TimelineDirectory
from layerscope.protocol.stream import HEADER_BYTES, framed
from layerscope.protocol.timeline import encode_message
from layerscope.protocol.vocabulary import Word, happened, kept, tagged, typed
from layerscope.records.definitions import Track
from layerscope.records.network import Network
from layerscope.records.tables import Table, owning_inferences

_LONGEST_BACKEND = 200
_BATCH_SPANS = 1 << 13

# The parts of an inference in the order in which they are sent, and how many GUIDs each takes.
_NEW_WORKLOAD, _START, _MARK, _EXECUTION, _END = range(5)
_GUIDS = np.array([4, 5, 1, 8, 2])


class Moment(NamedTuple):
    time_ns: int
    thread: int


@dataclass(eq=False)
class _Loaded:
    guid: int
    since: Moment
    network: Network
    layers: list[int] = field(default_factory=list)
    """Each layer's GUID. Its workload has the next."""
    connections: set[tuple[int, int]] = field(default_factory=set)


class TimelineWriter:
    """Each method returns whole packets. GUIDs are stable, so definitions can be sent again to a new host."""

    def __init__(self, pid: int) -> None:
        self.offset_ns = 0
        """Added to every time."""
        self._pid = pid
        self._next_guid = 0
        self._loaded: dict[int, _Loaded] = {}
        self._earlier: dict[int, _Loaded] = {}
        self._threads: dict[int, int] = {}

    def opening(self) -> bytes:
        """Return the standard labels for a newly connected host.

        Each loaded network must then be defined again.
        """
        self._earlier, self._loaded = self._loaded, {}
        return Encoder().encode(TimelineDirectory()) + Encoder().encode(vocabulary.well_known())

    def add_track(self, track: Track) -> None:
        self._threads[track.id] = (track.id if track.tid is None else track.tid) & 0xFFFFFFFF

    def thread_of(self, track: int) -> int:
        return self._threads.get(track, track)

    def define(self, network: Network, now: Moment) -> bytes:
        """Describe a network, or what has been added to it."""
        if loaded := self._loaded.get(network.id):
            messages, described = [], len(loaded.layers)
        else:
            loaded = self._earlier.pop(network.id, None) or _Loaded(self._take(), now, network)
            self._loaded[network.id] = loaded
            loaded.connections.clear()
            messages, described = self._birth(loaded), 0
        loaded.network = network
        loaded.layers += [self._take(2) for _ in network.layers[len(loaded.layers) :]]
        return pack_messages([*messages, *self._layers(loaded, described)])

    def unload(self, network_id: int, now: Moment) -> bytes:
        if not (loaded := self._loaded.pop(network_id, None)):
            return b""
        return pack_messages(
            happened(self._take(2), loaded.guid, Word.END, self._time(now.time_ns), now.thread)
        )

    def unload_all(self, now: Moment) -> bytes:
        return b"".join(self.unload(each, now) for each in list(self._loaded))

    def runs(self, inferences: Table, executions: Table) -> Iterator[bytes]:
        """Encode inferences and their executions in batches.

        An execution without an inference is sent alone.
        """
        if not len(inferences) and not len(executions):
            return
        inferences = inferences[np.isin(inferences["network"], list(self._loaded))]
        inferences = inferences[np.argsort(inferences["start"], kind="stable")]
        executions = executions[np.isin(executions["network"], list(self._loaded))]
        owners = owning_inferences(inferences, executions)
        # Those that belong to no inference come last, each as a run of its own.
        owners[owners < 0] = len(inferences) + np.arange(np.count_nonzero(owners < 0))
        order = np.lexsort((-executions["duration"], executions["start"], owners))
        executions, owners = executions[order], owners[order]
        spans_before = np.cumsum(np.bincount(owners, minlength=len(inferences)) + 1)
        cuts = [
            *np.flatnonzero(np.diff(spans_before // _BATCH_SPANS, prepend=-1)).tolist(),
            len(spans_before),
        ]
        for first, end in pairwise(cuts):
            low, high = np.searchsorted(owners, [first, end])
            yield self._batch(inferences[first:end], executions[low:high], owners[low:high] - first)

    def _take(self, count: int = 1) -> int:
        self._next_guid += count
        return self._next_guid - count

    def _time(self, time_ns: vocabulary.Numbers) -> vocabulary.Numbers:
        return np.maximum(time_ns + self.offset_ns, 0)

    def _birth(self, loaded: _Loaded) -> list[Message]:
        guid, (time_ns, thread) = loaded.guid, loaded.since
        return [
            Entity(guid),
            *typed(self._take(), guid, Word.NETWORK),
            *happened(self._take(2), guid, Word.START, self._time(time_ns), thread),
            *tagged(self._take(), guid, str(self._pid), Word.PROCESS),
        ]

    def _layers(self, loaded: _Loaded, first: int) -> Iterator[Message]:
        network, guids = loaded.network, loaded.layers
        # A connection is sent with whichever of its two layers is declared last.
        links = defaultdict(list)
        for pair in network.connections:
            if pair not in loaded.connections and max(pair) < len(guids):
                links[max(*pair, first - 1)].append(pair)

        def connections(position: int) -> Iterator[Message]:
            for producer, consumer in links[position]:
                loaded.connections.add((producer, consumer))
                yield from kept(self._take(), guids[producer], guids[consumer], Word.CONNECTION)

        yield from connections(first - 1)
        for position, layer in enumerate(network.layers[first:], first):
            guid = guids[position]
            yield Entity(guid)
            yield from tagged(self._take(), guid, wire_text(layer.name) or vocabulary.UNNAMED, Word.NAME)
            yield from typed(self._take(), guid, Word.LAYER)
            yield from kept(self._take(), loaded.guid, guid, Word.CHILD)
            yield from connections(position)
            if layer.op not in (INPUT, OUTPUT):
                yield from vocabulary.workload(self._take(3), guid + 1, guid, _backend(network, position))

    def _batch(self, inferences: Table, executions: Table, owners: Rows) -> bytes:
        """`executions` are in order, and `owners` are their rows of `inferences`, or past its end."""
        workloads, renewed = self._workloads(executions)
        fresh = np.sort(np.concatenate([np.empty(0, np.intp), *(rows for _, _, rows in renewed)]))
        runs = np.arange(len(inferences))
        bare = np.flatnonzero(inferences["profiled"] & ~np.isin(runs, owners))
        parts = [owners[fresh], runs, bare, owners, runs]
        kinds = np.repeat(np.arange(len(parts)), [len(part) for part in parts])
        order = np.argsort(np.concatenate(parts), kind="stable")
        places = np.empty_like(order)
        places[order] = np.arange(len(order))
        counts = _GUIDS[kinds[order]]
        guids = self._take(int(counts.sum())) + np.cumsum(counts) - counts
        at = [places[kinds == kind] for kind in range(len(parts))]

        workloads[fresh] = guids[at[_NEW_WORKLOAD]]
        groups = []
        for layer, backend, rows in renewed:
            phrase = vocabulary.workload(workloads[rows] + 1, workloads[rows], layer, backend)
            groups.append(encode_runs(phrase, at[_NEW_WORKLOAD][np.searchsorted(fresh, rows)]))
        run_guids = guids[at[_START]]
        groups += self._inference_runs(inferences, at[_START], at[_END], guids)
        groups.append(encode_runs(tagged(guids[at[_MARK]], run_guids[bare], PROFILED, Word.NAME), at[_MARK]))
        start, end, thread = self._stamps(executions)
        for rows in (np.flatnonzero(owners < len(inferences)), np.flatnonzero(owners >= len(inferences))):
            if len(rows):
                place = at[_EXECUTION][rows]
                parent = run_guids[owners[rows]] if owners[rows[0]] < len(inferences) else None
                times = start[rows], end[rows], thread[rows]
                groups.append(
                    encode_runs(vocabulary.execution(guids[place], parent, workloads[rows], *times), place)
                )
        return pack_runs(groups, np.isin(kinds[order], (_NEW_WORKLOAD, _START)))

    def _inference_runs(self, inferences: Table, starts: Rows, ends: Rows, guids: Rows) -> list[Runs]:
        ids, which = np.unique(inferences["network"], return_inverse=True)
        networks = np.array([self._loaded[each].guid for each in ids.tolist()], np.int64)[which]
        start, end, thread = self._stamps(inferences)
        return [
            encode_runs(vocabulary.inference_start(guids[starts], networks, start, thread), starts),
            encode_runs(happened(guids[ends], guids[starts], Word.END, end, thread), ends),
        ]

    def _workloads(self, executions: Table) -> tuple[Rows, list[tuple[int, str, Rows]]]:
        """Each execution's workload, and the GUID, backend and rows of each layer that needs new ones."""
        keys = executions["network"].astype(np.int64) << 32 | executions["layer"]
        distinct, which = np.unique(keys, return_inverse=True)
        guids, renewed = [], []
        for index, key in enumerate(distinct.tolist()):
            loaded, position = self._loaded[key >> 32], key & 0xFFFFFFFF
            guids.append(loaded.layers[position])
            if loaded.network.layers[position].op in (INPUT, OUTPUT):
                renewed.append(
                    (guids[-1], _backend(loaded.network, position), np.flatnonzero(which == index))
                )
        return np.array(guids, np.int64)[which] + 1, renewed

    def _stamps(self, spans: Table) -> tuple[Rows, Rows, Rows]:
        tracks, which = np.unique(spans["track"], return_inverse=True)
        threads = np.array([self.thread_of(track) for track in tracks.tolist()], np.uint32)
        start = self._time(spans["start"])
        return start, start + spans["duration"], threads[which]


def pack_messages(messages: Iterable[Message]) -> bytes:
    """Timeline packets no larger than Arm NN's."""
    bodies = [bytearray()]
    for encoded in map(encode_message, messages):
        if HEADER_BYTES + len(bodies[-1]) + len(encoded) > ARMNN_PACKET_BYTES:
            bodies.append(bytearray())
        bodies[-1] += encoded
    return b"".join(framed(Header.TIMELINE, bytes(body)) for body in bodies if body)


def incomplete(reason: str) -> bytes:
    """Encode a label that describes missing data, since the protocol has no message for that."""
    text = wire_text(INCOMPLETE + reason)
    return pack_messages([Label(static_guid(text), text)])


def _backend(network: Network, position: int) -> str:
    return wire_text(backend_label(network, network.layers[position]), _LONGEST_BACKEND)
