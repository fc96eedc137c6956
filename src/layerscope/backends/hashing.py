"""Hashes a program's model file off the program's own threads."""

from pathlib import Path

from layerscope.engine.watching import Watcher
from layerscope.runtime.model_files import file_sha256
from layerscope.service.network_log import NetworkLog


def hash_later(watcher: Watcher, recorder: NetworkLog) -> None:
    def add_hash() -> None:
        # The program may have removed the file once it was loaded.
        if (name := recorder.network.model_path) and (path := Path(name)).is_file():
            recorder.describe(model_sha256=file_sha256(path))

    watcher.later(add_hash)
