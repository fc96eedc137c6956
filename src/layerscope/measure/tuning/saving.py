"""The size of a model's files, and saving them as one."""

import shutil
from pathlib import Path

from layerscope.extras import require


def file_bytes(model: object) -> int | None:
    """With the files that hold its weights."""
    if not isinstance(model, Path) or not model.is_file() or model.suffix == ".py":
        return None
    return sum(each.stat().st_size for each in (model, *_weight_files(model)) if each.is_file())


def _weight_files(model: Path) -> set[Path]:
    """The files beside a model that hold its weights."""
    if model.suffix.lower() == ".xml":
        return {model.with_suffix(".bin")}
    if model.suffix.lower() != ".onnx":
        return set()
    helper = require("onnx.external_data_helper", "onnx")
    graph = require("onnx", "onnx").load(model, format="protobuf", load_external_data=False).graph
    outside = filter(helper.uses_external_data, graph.initializer)
    return {model.parent / helper.ExternalDataInfo(each).location for each in outside}


def save_model(model: Path, draft: Path) -> None:
    """Write an ONNX model as one file."""
    if not _weight_files(model):
        shutil.copyfile(model, draft)
        return
    onnx = require("onnx", "onnx")
    onnx.save(onnx.load(model, format="protobuf"), draft, format="protobuf")
