"""Turns a sampler's batches into the items of a capture."""

import os
import sys
import threading
from collections.abc import Iterator, Sequence
from pathlib import Path

import numpy as np

from layerscope.attach.stacks.batch import Batch
from layerscope.formats.capture import CaptureWriter
from layerscope.recorder.tracks import FIRST_TASK_TRACK, MOST_REMEMBERED, storable
from layerscope.records.capture_data import Item
from layerscope.records.definitions import Loss, Track
from layerscope.records.stacks import Function, Origin, Stack
from layerscope.records.tables import STACK_SAMPLES
from layerscope.service.threads import own_threads

_OWN_FOLDER = f"{Path(__file__).parents[2]}{os.sep}"
_STANDARD_FOLDER = f"{Path(os.__file__).parent}{os.sep}"
_PACKAGE_FOLDERS = (f"{os.sep}site-packages{os.sep}", f"{os.sep}dist-packages{os.sep}")
_TYPED_IN = ("<stdin>", "<python-input", "<ipython-input")


class StackItems:
    def __init__(self) -> None:
        self._threads: set[int] = set()
        self._pid = os.getpid()

    def of(self, batch: Batch) -> Iterator[Item]:
        for id, name, file, line in batch.functions:
            origin, package = _origin(file)
            yield Function(
                id=id, name=storable(name), file=storable(file), line=line, origin=origin, package=package
            )
        for id, parent, function in batch.stacks:
            yield Stack(id=id, parent=parent or None, function=function)
        rows = np.frombuffer(batch.rows, STACK_SAMPLES)
        rows = rows[np.array([tid not in own_threads for tid in rows["track"].tolist()], bool)]
        if len(rows):
            yield from self._new_tracks(set(rows["track"].tolist()))
            rows["track"] %= FIRST_TASK_TRACK
            yield rows
        if batch.lost:
            yield Loss(events=batch.lost, reason="stack samples waited too long to be written")

    def _new_tracks(self, native_ids: set[int]) -> Iterator[Track]:
        if new := native_ids - self._threads:
            self._threads = native_ids if len(self._threads) > MOST_REMEMBERED else self._threads | new
            names = {thread.native_id: storable(thread.name) for thread in threading.enumerate()}
            for tid in sorted(new):
                yield Track(id=tid % FIRST_TASK_TRACK, name=names.get(tid, ""), pid=self._pid, tid=tid)


def add_to_capture(path: str, items: Sequence[Item]) -> None:
    writer = CaptureWriter(Path(path), join=True)
    try:
        writer.write(items)
        writer.close()
    finally:
        writer.abandon()


def _origin(file: str) -> tuple[Origin, str | None]:
    """Whose code a file holds and, unless it is the program's, the top-level package or module."""
    if file.startswith(_OWN_FOLDER):
        return Origin.LAYERSCOPE, "layerscope"
    for folder in _PACKAGE_FOLDERS:
        if folder in file:
            return Origin.LIBRARY, _top_level(file.rpartition(folder)[2])
    if file.startswith(_STANDARD_FOLDER):
        return Origin.STANDARD, _top_level(file.removeprefix(_STANDARD_FOLDER))
    if file.startswith("<frozen "):
        return Origin.STANDARD, file.removeprefix("<frozen ").removesuffix(">").partition(".")[0]
    if Path(file).parent == Path(sys.executable).parent and not file.endswith(".py"):
        return Origin.LIBRARY, storable(Path(file).name)  # An installed command, such as uvicorn.
    typed_in = file.startswith(_TYPED_IN) or (file == "<string>" and sys.argv[:1] == ["-c"])
    # Other names in angle brackets are of generated code, such as a dataclass's methods.
    return (Origin.LIBRARY, None) if file.startswith("<") and not typed_in else (Origin.PROGRAM, None)


def _top_level(relative: str) -> str:
    return storable(relative.partition(os.sep)[0].removesuffix(".py"))
