"""Gathers, in the `record` process, what the shim copies out of each native process."""

import logging
import os
import threading
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from functools import partial
from pathlib import Path

import numpy as np

from layerscope.armnn.client.connect import Connect, connector_for
from layerscope.attach.control_folder import OwnPart
from layerscope.attach.native.channel import USAGE, Channel, Message, MessageKind
from layerscope.attach.native.counters import NativeCounters
from layerscope.attach.native.llama import LlamaContext
from layerscope.attach.native.ort import OrtSession
from layerscope.attach.native.problems import explain
from layerscope.attach.native.process import Job, Model, Process
from layerscope.platforms.clock import monotonic
from layerscope.recorder.tracks import storable
from layerscope.records.definitions import Loss, Note
from layerscope.records.lookup import group_rows
from layerscope.runtime.registry import BackendRegistry
from layerscope.runtime.runtime import Runtime
from layerscope.service.service import ProfilingService

_POLL_SECONDS = 0.2
"""Each poll may briefly take a core from the program.

If both processes are killed, one poll's data is lost.
"""
_COUNTER_SECONDS = 0.5
_LONGEST_DELAY_SECONDS = 30.0
"""Slow work waits this long, so that a short program has ended before it starts. A live host cannot wait."""
_MODELS: dict[str, Callable[[Process, dict[str, str]], Model]] = {
    "onnxruntime": OrtSession,
    "llama.cpp": LlamaContext,
}

log = logging.getLogger(__name__)


class ProcessReader:
    def __init__(self, channel: Channel, process: Process, counters: NativeCounters) -> None:
        self._channel, self._process, self._counters = channel, process, counters
        self._models: dict[int, Model] = {}
        self._released: list[int] = []

    def poll(self) -> None:
        messages, runs, lost = self._channel.take()
        # A model is closed one poll late, since its last runs can come after word of its release.
        released, self._released = self._released, []
        for message in messages:
            self._receive(message)
        groups = group_rows(runs["model"]) if len(runs) else ()
        by_model = {int(runs["model"][rows[0]]): runs[rows] for rows in groups}
        for id in {*by_model, *released, *(each.model for each in messages)}:
            if id in self._models:
                self._models[id].add_runs(by_model.get(id, runs[:0]))
            else:
                lost += len(by_model.get(id, ()))
        for id in released:
            self._models.pop(id).close()
        if lost:
            self._process.service.emit(Loss(events=lost, reason="a native program's buffer was full"))

    def close(self) -> None:
        self._channel.close()
        for model in self._models.values():
            model.close()

    def _receive(self, message: Message) -> None:
        model = self._models.get(message.model)
        if message.kind is MessageKind.MODEL:
            fields = message.fields()
            self._process.program = storable(fields["program"])
            self._models[message.model] = _MODELS[fields["engine"]](self._process, fields)
        elif message.kind is MessageKind.PROBLEM:
            text = storable(explain(*message.fields().popitem()))
            model.add_note(text) if model else self._process.service.emit(Note(text=text))
        elif message.kind is MessageKind.USAGE:
            self._counters.add_last_usage(self._process.pid, np.frombuffer(message.body, USAGE)[0])
        elif model and message.kind is MessageKind.RELEASED:
            self._released.append(message.model)
        elif model:
            model.receive(message)


class NativeReader:
    """It adds its own part to the capture, once some process uses an engine."""

    def __init__(
        self, folder: Path, capture: Path, connect: Connect | None, own_part: Callable[[int], OwnPart]
    ) -> None:
        self._folder, self._capture = folder, capture
        # Waiting for a host would leave the program's buffer unread.
        self._connect = connect and Connect(connect.socket, any_user=connect.any_user)
        self._runtime: Runtime | None = None
        self._readers: dict[Channel, ProcessReader] = {}
        self._counters, self._counters_due = NativeCounters(own_part), 0.0
        self._newest_at = 0.0
        self._jobs: list[Job] = []
        self._jobs_due, self._delay = 0.0, 0.0 if connect else _LONGEST_DELAY_SECONDS
        self._worker = ThreadPoolExecutor(1)
        self._stopping = threading.Event()
        self._thread = threading.Thread(target=self._run, daemon=True)
        self._thread.start()

    @property
    def met_an_engine(self) -> bool:
        return self._runtime is not None

    def close(self) -> None:
        self._stopping.set()
        self._thread.join()
        self._attempt(self._poll)
        for reader in self._readers.values():
            self._attempt(reader.close)
        for path in self._folder.glob("unopened-*"):
            text = explain("no_channel", path.name.split("-")[1])
            self._service().emit(Note(text=text, incomplete=True))
        try:
            self._start_jobs(len(self._jobs))
            self._worker.shutdown()
        finally:  # From here on, Ctrl-C loses only the layer times.
            self._worker.shutdown(wait=False, cancel_futures=True)
            self._counters.close()
            if self._runtime:
                self._runtime.close()

    def _run(self) -> None:
        while not self._stopping.wait(_POLL_SECONDS):
            # A job waits for one more poll, which brings the runs that it is about.
            ready = len(self._jobs) if monotonic() >= self._jobs_due else 0
            if not self._attempt(self._poll):
                return
            self._start_jobs(ready)

    def _poll(self) -> None:
        with suppress(FileNotFoundError):  # Something has cleaned TMPDIR.
            for name in sorted(os.listdir(self._folder)):  # noqa: PTH208 - this runs often
                if name.startswith("channel-"):
                    self._open(Channel(self._folder / name))
        for channel, reader in list(self._readers.items()):
            has_ended = channel.has_ended()
            if not self._attempt(reader.poll) or has_ended:
                self._attempt(self._readers.pop(channel).close)
        if self._runtime and (monotonic() >= self._counters_due or self._stopping.is_set()):
            # A short program gets a sample at every poll.
            self._counters_due = monotonic() + min((monotonic() - self._newest_at) / 10, _COUNTER_SECONDS)
            for item in self._counters.sample():
                self._runtime.service.emit(item)
        if self._runtime:
            self._runtime.service.wake()

    def _open(self, channel: Channel) -> None:
        self._counters.follow(channel.pid)
        self._counters_due = self._newest_at = monotonic()
        process = Process(channel.pid, self._folder, self._service(), self._later)
        self._readers[channel] = ProcessReader(channel, process, self._counters)

    def _service(self) -> ProfilingService:
        if not self._runtime:
            self._runtime = Runtime(
                self._capture,
                registry=BackendRegistry(),
                join=True,
                connector=connector_for(self._connect),
                period_ms=1000 * _COUNTER_SECONDS,
            )
            if not self._connect:
                self._runtime.service.drain_less_often(2 * _POLL_SECONDS)
        return self._runtime.service

    def _later(self, job: Job) -> None:
        if not self._jobs:
            self._jobs_due = monotonic() + self._delay
        self._jobs.append(job)

    def _start_jobs(self, count: int) -> None:
        if count:
            jobs, self._jobs = self._jobs[:count], self._jobs[count:]
            self._jobs_due = monotonic() + self._delay
            for job in jobs:
                self._worker.submit(partial(self._attempt, job))

    def _attempt(self, step: Job) -> bool:
        """Run one step and catch our own bugs.

        They may lose part of the profile, but not the program's exit status.
        """
        try:
            step()
        except Exception as error:
            log.exception("A fault in layerscope stopped part of the profile. Please report it.")
            if self._runtime:
                text = f"Part of the profile stopped on a fault: {error!r}."
                self._runtime.service.emit(Note(text=text, incomplete=True))
            return False
        return True
