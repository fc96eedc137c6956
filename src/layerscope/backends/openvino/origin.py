"""Which file a program's model came from, and whether replaying that file does the same work."""

import os
from collections.abc import Hashable
from pathlib import Path
from typing import Any, NamedTuple

from layerscope.engine import Call


class Origin(NamedTuple):
    path: Path | None = None
    can_replay: bool = False


class Origins:
    def __init__(self) -> None:
        # By each model's unique name, since OpenVINO wraps and unwraps the objects.
        self._read: dict[str, tuple[Path, Hashable]] = {}
        self._has_extensions = False

    def model_read(self, call: Call) -> None:
        if isinstance(source := call.argument(1, "model"), str | os.PathLike):
            is_file_alone = not (call.argument(2, "weights") or call.argument(3, "config"))
            fingerprint = _fingerprint(call.result) if is_file_alone else None
            self._read[call.result.get_name()] = Path(source).absolute(), fingerprint

    def extension_added(self, call: Call) -> None:
        self._has_extensions = True

    def of(self, model: Any) -> Origin:
        """`model` is what the program is about to compile."""
        if isinstance(model, str | os.PathLike):
            path, is_as_read = Path(model).absolute(), True
        elif is_model(model) and model.get_name() in self._read:
            path, fingerprint = self._read[model.get_name()]
            is_as_read = fingerprint == _fingerprint(model)
        else:
            return Origin()
        return Origin(path, is_as_read and not self._has_extensions and _is_stateless_file(path))


def is_model(value: Any) -> bool:
    """`openvino.compile_model` unwraps a Model into an object of a private class."""
    return hasattr(value, "get_ordered_ops")


def _fingerprint(model: Any) -> Hashable:
    """It changes when a model is reshaped, gets pre-processing or outputs, or has a node replaced."""
    nodes = tuple(operation.get_instance_id() for operation in model.get_ordered_ops())
    inputs = (
        (str(port.get_partial_shape()), str(port.get_element_type()), *sorted(port.get_names()))
        for port in model.inputs
    )
    return hash((nodes, *inputs))


def _is_stateless_file(path: Path) -> bool:
    """A replay has the program's inputs but not its state, such as a key-value cache."""
    return path.is_file() and not (path.suffix.lower() == ".xml" and b'"ReadValue"' in path.read_bytes())
