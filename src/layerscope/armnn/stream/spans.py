"""Joins the scattered messages of each inference and workload execution into one row.

Rows are picked with `take` and `compress`, which copy whole records. Indexing copies them field by field.
"""

import numpy as np

from layerscope.armnn.stream.structure import Names, Structure, forget_oldest
from layerscope.protocol.columns import Rows, row_type
from layerscope.protocol.messages import Event, RelationshipKind
from layerscope.protocol.vocabulary import Word
from layerscope.records.lookup import find_in_ordered
from layerscope.records.tables import EXECUTIONS, INFERENCES, NO_INFERENCE, Table, make_table

LATEST_TIME = 1 << 62

_NOBODY = (1 << 64) - 1
_NEVER = -1
_MOST_WAITING = 1 << 15
_SPAN = np.dtype(
    [
        ("guid", "u8"),
        ("is_inference", "?"),
        ("profiled", "?"),
        ("subject", "u8"),  # The network or workload that is executed.
        ("parent", "u8"),
        ("start", "i8"),
        ("end", "i8"),
        ("thread", "u8"),
    ],
    align=True,
)


class Spans:
    """Buffers each span until all its messages have arrived: threads interleave, and an inference can span
    packets.
    """

    def __init__(self, names: Names, structure: Structure) -> None:
        self.broken = 0
        """The number of spans with a missing message."""
        self.tracks: dict[int, int] = {}
        """The track of each thread id."""
        self._names, self._structure = names, structure
        self._waiting: Rows = np.empty(0, _SPAN)
        self._events: Rows = np.empty(0, row_type(Event, thread_bytes=8))
        self._networks: dict[int, int] = {}

    def add(self, links: Rows, events: Rows) -> Rows:
        """Take the relationships that concern spans, and return the others."""
        retains, labels = links["kind"] == RelationshipKind.RETENTION, links["kind"] == RelationshipKind.LABEL
        typing = labels & self._is(links["attribute"], Word.TYPE)
        inferences = typing & self._is(links["tail"], Word.INFERENCE)
        opening = inferences | typing & self._is(links["tail"], Word.EXECUTION)
        self._open(links["head"][opening], inferences[opening])
        spans = self._waiting
        head, head_known = find_in_ordered(spans["guid"], links["head"])
        tail, tail_known = find_in_ordered(spans["guid"], links["tail"])

        executes = retains & self._is(links["attribute"], Word.EXECUTION_OF)
        self.broken += int(np.count_nonzero(executes & ~tail_known))
        spans["subject"][tail[executes & tail_known]] = links["head"][executes & tail_known]
        inside = retains & tail_known & self._is(links["attribute"], Word.CHILD)
        spans["parent"][tail[inside]] = links["head"][inside]
        spans["profiled"][head[head_known & (inside | labels & self._is(links["attribute"], Word.NAME))]] = (
            True
        )

        timing = links["kind"] == RelationshipKind.EXECUTION
        self._stamp(links.compress(timing), np.where(head_known, head, -1)[timing], events)
        named = spans.compress(spans["is_inference"] & (spans["subject"] != _NOBODY))
        self._networks.update(zip(named["guid"].tolist(), named["subject"].tolist(), strict=True))
        others: Rows = links.compress((retains | labels | timing) & ~(head_known | tail_known | executes))
        return others

    def take(self, *, last: bool) -> tuple[Table, Table]:
        """Return the inferences and executions that are complete. With `last`, return everything."""
        spans = self._waiting
        overdue = np.full(len(spans), last)
        if len(spans) > _MOST_WAITING:
            overdue[: -_MOST_WAITING // 2] = True
        whole = (spans["subject"] != _NOBODY) & (spans["start"] != _NEVER) & (spans["end"] >= spans["start"])
        runs = whole & spans["is_inference"]
        # An asynchronous inference ends before its executions are sent, so one without executions may still
        # get some.
        runs &= overdue | spans["profiled"] | _followed(spans)
        # Self times are computed from nesting, so an inference's executions must be returned together.
        running = spans["guid"][spans["is_inference"] & ~runs & ~overdue]
        ready = np.flatnonzero(
            whole & ~spans["is_inference"] & (overdue | ~find_in_ordered(running, spans["parent"])[1])
        )
        places = self._locate(spans.take(ready), overdue[ready])
        located = places[:, 0] >= 0
        gone = runs.copy()
        gone[ready[located]] = True
        self.broken += int(np.count_nonzero(overdue & ~gone))
        self._waiting = spans.compress(~(gone | overdue))
        forget_oldest(self._networks)
        executions = self._executions(spans.take(ready[located]), places[located])
        return self._inferences(spans.compress(runs)), executions

    def _is(self, guids: Rows, word: Word) -> Rows:
        known = np.array(self._names.guids(word), np.uint64)
        return guids == known[0] if len(known) == 1 else np.isin(guids, known)

    def _open(self, guids: Rows, are_inferences: Rows) -> None:
        new = np.zeros(len(guids), _SPAN)
        new["guid"], new["is_inference"] = guids, are_inferences
        new["subject"] = new["parent"] = _NOBODY
        new["start"] = new["end"] = _NEVER
        spans = np.concatenate([self._waiting, new])
        self._waiting = spans.take(np.unique(spans["guid"], return_index=True)[1])

    def _stamp(self, links: Rows, owners: Rows, events: Rows) -> None:
        events = np.concatenate([self._events, events.compress(events["timestamp"] < LATEST_TIME)])
        events = events.take(np.argsort(events["guid"], kind="stable"))
        event, found = find_in_ordered(events["guid"], links["tail"])
        for word, column in ((Word.END, "end"), (Word.START, "start")):
            chosen = found & (owners >= 0) & self._is(links["attribute"], word)
            self._waiting[column][owners[chosen]] = events["timestamp"][event[chosen]]
            if word is Word.START:
                self._waiting["thread"][owners[chosen]] = events["thread"][event[chosen]]
        self._events = np.delete(events, event[found])[-_MOST_WAITING:]

    def _locate(self, executions: Rows, overdue: Rows) -> Rows:
        """A row of network id and layer position for each, or of -1 while its description may yet come."""
        parents, parent = np.unique(executions["parent"], return_inverse=True)
        guids = np.array([self._networks.get(each, _NOBODY) for each in parents.tolist()], np.uint64)
        networks, network = np.unique(guids, return_inverse=True)
        workloads, workload = np.unique(executions["subject"], return_inverse=True)
        keys = (network[parent] * len(workloads) + workload) * 2 + ~overdue
        _, firsts, case = np.unique(keys, return_index=True, return_inverse=True)
        cases = (networks[network[parent[firsts]]], executions["subject"][firsts], overdue[firsts])
        places = [
            self._structure.locate(subject, None if guid == _NOBODY else guid, insist=insist) or (-1, -1)
            for guid, subject, insist in zip(*(each.tolist() for each in cases), strict=True)
        ]
        return np.array(places, np.int64).reshape(-1, 2)[case]

    def _inferences(self, spans: Rows) -> Table:
        guids, which = np.unique(spans["subject"], return_inverse=True)
        ids = np.array([self._structure.network_id(guid) for guid in guids.tolist()], np.uint32)
        columns = {"network": ids[which], "number": _numbers(spans["guid"]), "profiled": spans["profiled"]}
        return make_table(INFERENCES, **self._times(spans), **columns)

    def _executions(self, spans: Rows, places: Rows) -> Table:
        inference = np.where(spans["parent"] == _NOBODY, NO_INFERENCE, _numbers(spans["parent"]))
        columns = {"network": places[:, 0], "layer": places[:, 1], "inference": inference}
        return make_table(EXECUTIONS, **self._times(spans), **columns)

    def _times(self, spans: Rows) -> dict[str, Rows]:
        threads, which = np.unique(spans["thread"], return_inverse=True)
        ids = [self.tracks.setdefault(thread, len(self.tracks)) for thread in threads.tolist()]
        track = np.array(ids, np.uint32)[which]
        return {"start": spans["start"], "duration": spans["end"] - spans["start"], "track": track}


def _followed(spans: Rows) -> Rows:
    """Whether each is an inference whose thread has started another since."""
    followed = spans["is_inference"].copy()
    backwards = np.flatnonzero(followed)[::-1]
    followed[backwards[np.unique(spans["thread"][backwards], return_index=True)[1]]] = False
    return followed


def _numbers(guids: Rows) -> Rows:
    """An inference's GUID is its number: unique, and known to each of its executions."""
    return (guids & np.uint64((1 << 63) - 1)).astype(np.int64)
