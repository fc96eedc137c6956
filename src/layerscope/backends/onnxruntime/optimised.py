"""Gets the graph that a session runs, by having another session with the same settings save it."""

import os
from collections.abc import Callable
from contextlib import suppress
from typing import Any

from layerscope.formats.models.onnx import read_graph
from layerscope.formats.scratch import scratch_folder
from layerscope.graph import Graph

_WEIGHTS_FILE = "weights"
_SAVE_WEIGHTS_APART = {
    "session.optimized_model_external_initializers_file_name": _WEIGHTS_FILE,
    "session.optimized_model_external_initializers_min_size_in_bytes": "1024",
    "session.disable_prepacking": "1",
}


def optimised_graph(options: Any, open_session: Callable[[], object]) -> Graph | None:
    """`open_session` must use `options`, which cannot be used again afterwards."""
    with scratch_folder() as folder:
        path = folder / "optimised.onnx"
        options.optimized_model_filepath = str(path)
        # With its weights apart, the graph is quick to read, and a model over 2 GB can be saved at all.
        for key, value in _SAVE_WEIGHTS_APART.items():
            options.add_session_config_entry(key, value)
        with suppress(OSError):  # Nobody reads the weights, so they are discarded where links can be made.
            (folder / _WEIGHTS_FILE).symlink_to(os.devnull)
        try:
            open_session()
        except Exception:
            return None  # Providers that compile the graph cannot save it. The engine's errors share no base.
        return read_graph(path) if path.exists() else None
