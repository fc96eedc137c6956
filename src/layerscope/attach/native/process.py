"""What the models of one native process share: their networks in the capture, and their threads."""

from collections.abc import Callable
from contextlib import suppress
from pathlib import Path
from typing import Any

import numpy as np

from layerscope.attach.native.channel import Message
from layerscope.recorder.tracks import MOST_REMEMBERED, storable
from layerscope.records.capture_data import Item
from layerscope.records.definitions import Track
from layerscope.records.network import Network
from layerscope.records.tables import INFERENCES, Table, make_table
from layerscope.service.network_log import NetworkLog
from layerscope.service.service import ProfilingService

Job = Callable[[], object]


class Process:
    def __init__(
        self, pid: int, folder: Path, service: ProfilingService, later: Callable[[Job], None]
    ) -> None:
        """`later` defers slow work, so that it does not compete with the program."""
        self.pid, self.folder, self.service, self.later = pid, folder, service, later
        self.program = ""
        self.shared: dict[Any, Any] = {}
        """For what several of its models have in common."""
        self._threads: set[int] = set()

    def define_threads(self, threads: list[int]) -> None:
        if len(self._threads) >= MOST_REMEMBERED:
            self._threads.clear()
        for thread in set(threads) - self._threads:
            self._threads.add(thread)
            name = ""
            with suppress(OSError):  # It may have ended.
                name = Path(f"/proc/{self.pid}/task/{thread}/comm").read_text(errors="replace").strip()
            name = "" if self.program.startswith(name) else name
            self.service.emit(Track(id=thread, name=name, pid=self.pid, tid=thread, process=self.program))


class NativeLog(NetworkLog):
    """A network whose runs were timed in another process, and come as whole tables."""

    def __init__(self, process: Process, fields: dict[str, str], **details: Any) -> None:
        """`fields` are those of the shim's message, and `details` are further fields of the Network."""
        path = model_path(fields)
        network = Network(
            name=storable(path.stem) if path else process.program,
            engine=fields["engine"],
            model_path=storable(str(path)) if path else None,
            load_ns=int(fields["load_ns"]) if "load_ns" in fields else None,
            **details,
        )
        super().__init__(network, lambda _: None)
        self._process, self._runs = process, 0
        process.service.adopt(self)

    @property
    def inferences(self) -> int:
        return self._runs

    def add_runs(self, runs: Table, shapes: Any) -> Table:
        """Store the shim's runs, with the ids of their shapes. Returns them as rows of INFERENCES."""
        self._process.define_threads(np.unique(runs["thread"]).tolist())
        rows = make_table(
            INFERENCES,
            start=runs["start"],
            duration=runs["end"] - runs["start"],
            track=runs["thread"],
            network=self.network.id,
            number=self._runs + np.arange(len(runs)),
            profiled=runs["profiled"],
            shape=shapes,
            size=runs["size"],
        )
        self._runs += len(rows)
        self.emit(rows)
        return rows

    def emit(self, item: Item) -> None:
        self._process.service.emit(item)


class Model:
    """An ONNX Runtime session or a llama.cpp context."""

    def receive(self, message: Message) -> None:
        raise NotImplementedError

    def add_runs(self, runs: Table) -> None:
        """The runs of this model in one delivery, if any. It is called after that delivery's messages."""

    def add_note(self, text: str) -> None:
        raise NotImplementedError

    def close(self) -> None:
        """The program has released it, or has ended."""


def model_path(fields: dict[str, str]) -> Path | None:
    return Path(fields["folder"], fields["path"]) if "path" in fields else None
