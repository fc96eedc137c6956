"""Reads the file that the engine's profiler writes."""

import json
import re
from pathlib import Path

import msgspec
from msgspec.structs import replace

from layerscope.backends.onnxruntime.describe import GraphKnowledge
from layerscope.backends.onnxruntime.sessions import engine_release
from layerscope.engine import Network
from layerscope.formats.profiles.onnxruntime.events import Event, EventReader, ParsedProfile

_CHUNK_BYTES = 1 << 20
_ESCAPES_NAMES = (1, 24)
_NAME = re.compile(rb'(?<="name" :)"(.*?)"(?=,"args" :)', re.DOTALL)
_THREAD_POOL = re.compile(rb'"thread_scheduling_stats" : (?:""|.*?"sub_threads": \{(.*?\})\})')

_decode_events = msgspec.json.Decoder(list[Event]).decode


class ProfileReader:
    """Reads one model's profiles, in which its layers keep their positions."""

    def __init__(self, knowledge: GraphKnowledge) -> None:
        self._knowledge, self._events = knowledge, EventReader()

    def read(self, path: Path, origin_ns: int, network: Network) -> tuple[ParsedProfile, Network]:
        """Also returns the network with what the profile adds to it."""
        with path.open("rb") as stream:
            # Each line is an event. Decoding them all at once would hold the GIL, and so stall the program.
            while lines := stream.read(_CHUNK_BYTES) + stream.readline():
                if network.threads is None and (pool := _THREAD_POOL.search(lines)):
                    network = replace(network, threads=1 + (pool[1] or b"").count(b"num_run"))
                if engine_release() < _ESCAPES_NAMES:
                    lines = _NAME.sub(
                        lambda name: json.dumps(name[1].decode(errors="replace")).encode(), lines
                    )
                self._events.add(_decode_events(b"[%b]" % lines.strip(b"[],\r\n")))
        profile = self._events.take(origin_ns)
        return profile, self._knowledge.describe(network, self._events, profile)
