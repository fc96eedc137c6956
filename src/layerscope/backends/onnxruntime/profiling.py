"""Reads the file that the engine's profiler writes."""

import json
import re
from pathlib import Path
from typing import Any, Protocol

import msgspec
import numpy as np
from msgspec.structs import replace

from layerscope.backends.onnxruntime.describe import GraphKnowledge
from layerscope.backends.onnxruntime.sessions import engine_release
from layerscope.engine import Column, Network, span_at
from layerscope.formats.profiles.onnxruntime.events import Event, EventReader, ParsedProfile

LARGEST_PROFILE_BYTES = 200 << 20
"""A program's own profile is not read while recording if it is larger."""
MOST_PROFILED_RUNS = 200_000
"""How many of a session's runs are remembered, to be matched with a profile that is written later."""

_CHUNK_BYTES = 1 << 20
_ESCAPES_NAMES = (1, 24)
_NAME = re.compile(rb'(?<="name" :)"(.*?)"(?=,"args" :)', re.DOTALL)
_THREAD_POOL = re.compile(rb'"thread_scheduling_stats" : (?:""|.*?"sub_threads": \{(.*?\})\})')
_ARENA_PEAK = re.compile(rb'"mem_in_use_peak" : "(\d+)"')
_LAST_EVENTS_BYTES = 1 << 14

_decode_events = msgspec.json.Decoder(list[Event]).decode


class ProfileReader:
    """Reads one model's profiles, in which its layers keep their positions."""

    def __init__(self, knowledge: GraphKnowledge, release: tuple[int, ...] = ()) -> None:
        """`release` is that of the engine that wrote them, if it is not the one that Python imports."""
        self._release = release or engine_release()
        self._knowledge, self._events = knowledge, EventReader()

    def read(
        self, path: Path, origin_ns: int, network: Network, context: Column | int | None = None
    ) -> tuple[ParsedProfile, Network]:
        """Also returns the network with what the profile adds to it.

        For a decoder, `context` is the positions of its cache that are in use, in all runs or in each.
        """
        arena_peak = 0
        with path.open("rb") as stream:
            # Each line is an event. Decoding them all at once would hold the GIL, and so stall the program.
            while lines := stream.read(_CHUNK_BYTES) + stream.readline():
                if network.threads is None and (pool := _THREAD_POOL.search(lines)):
                    network = replace(network, threads=1 + (pool[1] or b"").count(b"num_run"))
                if self._release < _ESCAPES_NAMES:
                    lines = _NAME.sub(
                        lambda name: json.dumps(name[1].decode(errors="replace")).encode(), lines
                    )
                # It only grows, so the last events have it.
                arena_peak = max([arena_peak, *map(int, _ARENA_PEAK.findall(lines[-_LAST_EVENTS_BYTES:]))])
                self._events.add(_decode_events(b"[%b]" % lines.strip(b"[],\r\n")))
        profile = self._events.take(origin_ns)
        known = network.footprint and network.footprint.allocator_bytes
        network = self._knowledge.describe(network, self._events, profile, context)
        if network.footprint and (peak := max(arena_peak, known or 0)):
            network = replace(network, footprint=replace(network.footprint, allocator_bytes=peak))
        return profile, network


class _RecordedNetwork(Protocol):
    def describe(self, **changes: Any) -> None: ...

    def add_note(self, text: str) -> None: ...


def update_network(recorded: _RecordedNetwork, known: Network) -> None:
    """Copy what `ProfileReader.read` has found out, and none of the fields that other threads may change."""
    recorded.describe(
        layers=known.layers,
        connections=known.connections,
        removed=known.removed,
        threads=known.threads,
        footprint=known.footprint,
    )
    for note in known.notes:
        recorded.add_note(note)


def inference_numbers(profile: ParsedProfile, runs: list[tuple[int, int, int, int]]) -> list[int]:
    """The number of our inference around each of the engine's runs, or -1 if it failed or was a parent's."""
    thread, start, end, number = np.array(runs).T
    middles = profile.inferences["start"] + profile.inferences["duration"] // 2
    numbers = np.full(len(middles), -1)
    for each in np.unique(thread):
        ours, theirs = np.flatnonzero(thread == each), np.flatnonzero(profile.inferences["track"] == each)
        around = span_at(middles[theirs], start[ours], (end - start)[ours])
        numbers[theirs] = np.append(number[ours], -1)[around]
    return list(numbers.tolist())
