"""Turns the steps of a llama.cpp context into inferences and layer calls."""

from collections.abc import Sequence
from functools import lru_cache, partial
from typing import NamedTuple

import numpy as np

from layerscope.attach.native.channel import EVENT, GRAPH_TENSOR, SEQUENCE, STEP, Message, MessageKind
from layerscope.attach.native.ggml_graph import read_graph
from layerscope.attach.native.ggml_layers import GgmlLayers
from layerscope.attach.native.llama_steps import Sequences, SequenceStep
from layerscope.attach.native.process import Model, NativeLog, Process
from layerscope.records.generation import STEPS, UNKNOWN_COUNT
from layerscope.records.network import Tensor
from layerscope.records.tables import Table, make_table

_read_graph = lru_cache(8)(read_graph)
"""A server goes back and forth between a few graphs."""


class _Network(NamedTuple):
    log: NativeLog
    layers: GgmlLayers


class _Computation(NamedTuple):
    graph: bytes
    events: Table


class _Step(NamedTuple):
    network: _Network
    header: bytes
    sequences: Table
    computations: list[_Computation]


class LlamaContext(Model):
    """Contexts that run one model in the same way share a network: llama-bench makes one for each test."""

    def __init__(self, process: Process, fields: dict[str, str]) -> None:
        self._process, self._fields = process, fields
        self._graph = b""
        self._settings: dict[str, str] = {}
        self._computations: list[_Computation] = []
        self._steps: list[_Step] = []
        self._notes: list[str] = []
        self._sequences, self._cache_bytes = Sequences(), UNKNOWN_COUNT

    def receive(self, message: Message) -> None:
        if message.kind is MessageKind.GGML_GRAPH:
            self._graph = message.body
            if not self._settings:
                self._settings, self._cache_bytes = _read_cache(self._graph)
        elif message.kind is MessageKind.GGML_EVENTS and self._graph:
            self._computations.append(_Computation(self._graph, np.frombuffer(message.body, EVENT)))
        elif message.kind is MessageKind.LLAMA_STEP:
            step = np.frombuffer(message.body, STEP, 1)[0]
            # Earlier computations belong to steps that failed.
            own = [each for each in self._computations if each.events["time"][0] >= step["run"]["start"]]
            sequences = np.frombuffer(message.body, SEQUENCE, offset=STEP.itemsize)
            network = self._network(int(step["threads"]), int(step["batch_threads"]))
            self._steps.append(_Step(network, message.body[: STEP.itemsize], sequences, own))
            self._computations = []

    def add_note(self, text: str) -> None:
        self._notes.append(text)

    def add_runs(self, runs: Table) -> None:
        """Ignore `runs`: llama.cpp runs arrive as messages.

        Store them in one batch, since each table has a fixed cost.
        """
        steps, self._steps = self._steps, []
        for network in dict.fromkeys(step.network for step in steps):
            self._store(network, [step for step in steps if step.network is network])
            for note in self._notes:
                network.log.add_note(note)

    def _network(self, threads: int, batch_threads: int) -> _Network:
        fields = self._fields
        key = (fields.get("loaded_at"), fields["summary"], threads, batch_threads, *self._settings.values())
        if key not in self._process.shared:
            settings = {"model": fields["summary"], **self._settings}
            settings |= {"batch_threads": str(batch_threads)} if batch_threads != threads else {}
            version = f"ggml {fields['version']}" if fields["version"] else None
            log = NativeLog(self._process, fields, engine_version=version, threads=threads, settings=settings)
            self._process.shared[key] = _Network(log, GgmlLayers(log))
        network: _Network = self._process.shared[key]
        return network

    def _store(self, network: _Network, steps: list[_Step]) -> None:
        log = network.log
        headers = np.frombuffer(b"".join(step.header for step in steps), STEP)
        sizes = headers["run"]["size"].tolist()
        shapes = {
            size: log.tag_shape((Tensor(name="tokens", dtype="int32", shape=(size,)),)).id
            for size in set(sizes)
        }
        inferences = log.add_runs(headers["run"], [shapes[size] for size in sizes])
        parts = [
            (at, *part)
            for at in np.flatnonzero(headers["warmup"] == 0).tolist()
            for part in self._sequences.steps(steps[at].sequences)
        ]
        if parts:
            log.emit(_generation_steps(parts, inferences, self._cache_bytes))
        for at, step in enumerate(steps):
            if step.computations:
                self._process.later(partial(_store_layers, step, inferences[at]))


def _generation_steps(parts: Sequence[tuple[int, ...]], inferences: Table, cache_bytes: int) -> Table:
    """Each part is a position in `inferences`, and then the fields of a SequenceStep."""
    positions, *values = zip(*parts, strict=True)
    columns, runs = dict(zip(SequenceStep._fields, values, strict=True)), inferences[list(positions)]
    return make_table(
        STEPS,
        **columns,
        **{name: runs[name] for name in ("start", "duration", "track", "network")},
        inference=runs["number"],
        sequences=1,
        tokens=columns["length"],
        cache_bytes=cache_bytes,
    )


def _read_cache(graph: bytes) -> tuple[dict[str, str], int]:
    """The context's options that change its work, and the memory of its cache, as its graph shows them."""
    tensors = np.frombuffer(graph, GRAPH_TENSOR)
    settings = {"flash_attention": "on" if b"FLASH_ATTN_EXT" in tensors["op"] else "off"}
    caches = tensors[(tensors["op"] == b"NONE") & np.char.startswith(tensors["name"], b"cache_")]
    caches = caches[np.unique(caches["address"], return_index=True)[1]]
    settings |= sorted(
        {(name[:7].decode(), kind.decode().upper()) for name, kind in caches[["name", "type"]].tolist()}
    )
    return settings, int(
        caches["row_bytes"].astype(np.int64) @ caches["dimensions"][:, 1:].prod(axis=1)
    ) or UNKNOWN_COUNT


def _store_layers(step: _Step, inference: np.void) -> None:
    log, layers = step.network
    keys = round(np.average(step.sequences["length"], weights=step.sequences["tokens"]))
    for each in step.computations:
        device_end = inference["start"] + inference["duration"] if each is step.computations[-1] else 0
        rows = layers.calls(_read_graph(each.graph), each.events, keys, device_end)
        rows["track"], rows["inference"] = inference["track"], inference["number"]
        rows["network"] = log.network.id
        log.emit(rows)
