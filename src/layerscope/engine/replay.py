"""Saves a copy of a program's inputs, so that its model's layers can be measured after it has ended."""

import os
import sys
from collections.abc import Callable, Mapping
from functools import partial
from pathlib import Path
from typing import Any

import msgspec
import numpy as np
from numpy.typing import NDArray

from layerscope.engine.watched_process import WatchedProcess
from layerscope.runtime.inputs import MOST_SHAPES
from layerscope.service.network_log import NetworkLog, ShapeTag

_MOST_INPUT_ELEMENTS = 1 << 24
_MOST_MODEL_BYTES = 256 << 20


class ReplayRequest(msgspec.Struct, kw_only=True):
    """Stored as NAME.json, beside its inputs in NAME.npz."""

    replay_id: str
    shape: int
    """The id of the InputShape in the program's network."""
    input_shapes: dict[str, tuple[int, ...]]
    python: str
    engine: str
    model: str
    model_sha256: str | None
    threads: int | None
    options: dict[str, str]


class ReplayRequests:
    """The replay requests of one network: one for each of its first few shapes, then one for each doubling in
    size.
    """

    def __init__(
        self,
        process: WatchedProcess,
        log: NetworkLog,
        model: Path | bytes,
        options: Mapping[str, str],
    ) -> None:
        self._process, self._log, self._model, self._options = process, log, model, dict(options)
        self._id = os.urandom(8).hex()
        self._saved: set[tuple[int, int]] = set()

    def add(self, shape: ShapeTag, copy_inputs: Callable[[], Mapping[str, NDArray[Any]]]) -> None:
        key = (shape.id, 0) if shape.id <= MOST_SHAPES else (0, shape.size.bit_length())
        if key in self._saved:
            return
        self._saved.add(key)
        if not (folder := self._process.replay_folder):
            self._log.add_note("No layer times: there is no temporary folder for a copy of its inputs.")
        elif shape.size > _MOST_INPUT_ELEMENTS:
            self._log.add_note("Inputs of over 16 million elements have no layer times. Use: layerscope run")
        elif isinstance(self._model, bytes) and len(self._model) > _MOST_MODEL_BYTES:
            self._log.add_note("No layer times for a model of over 256 MB in memory. Load it from its file.")
        else:
            self._log.describe(replay_id=self._id)
            self._process.later(partial(self._save, folder, shape.id, copy_inputs()))

    def _save(self, folder: Path, shape: int, inputs: Mapping[str, NDArray[Any]]) -> None:
        if not folder.parent.is_dir():
            return  # The profile has ended, and this process has outlived it.
        folder.mkdir(exist_ok=True)
        path = self._model if isinstance(self._model, Path) else folder / f"{self._id}.model"
        if isinstance(self._model, bytes) and not path.exists():
            path.write_bytes(self._model)
        network, name = self._log.network, folder / f"{self._id}-{shape}"
        request = ReplayRequest(
            replay_id=self._id,
            shape=shape,
            input_shapes={name: each.shape for name, each in inputs.items()},
            python=sys.executable,
            engine=network.engine or "",
            model=str(path),
            model_sha256=network.model_sha256,
            threads=network.threads,
            options=self._options,
        )
        np.savez(name.with_suffix(".npz"), **inputs)  # type: ignore[arg-type]
        name.with_suffix(".json").write_bytes(msgspec.json.encode(request))
