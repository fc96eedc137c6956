"""Which existing files an output may replace.

A model's weights can have any name, so this goes by content wherever a name is not enough.
"""

import codecs
import os
import re
from pathlib import Path

from layerscope.errors import OutputError
from layerscope.formats.capture.reader import is_capture
from layerscope.protocol.stream import opening_order

MODEL_SUFFIXES = {".onnx", ".ort", ".tflite", ".pt", ".pt2", ".pth"}

_MODEL_PART_SUFFIXES = {
    ".bin", ".ckpt", ".data", ".gguf", ".npy", ".npz", ".onnx_data", ".pb", ".pbtxt", ".prototxt", ".ptd",
    ".pte", ".safetensors", ".xml",
}  # fmt: skip
_MODEL_PART_NAMES = re.compile(
    r"(\w+_)?config\.json|tokenizer\.json|vocab\.(json|txt)|merges\.txt|.+\.index\.json"
)
_PROGRAM_SUFFIXES = {".py", ".pyw", ".pyx", ".ipynb", ".sh", ".c", ".cc", ".cpp", ".h"}
_REPORT_SUFFIXES = {".csv", ".htm", ".html", ".json", ".log", ".md", ".txt"}
_CONTROL_BYTE = re.compile(rb"[\x00-\x08\x0e-\x1a]")
_HEAD_BYTES = 1 << 16
_PERFETTO_PACKET = re.compile(rb"\n([\x80-\xff]{0,2}[\x01-\x7f])")
_PERFETTO_PACKETS_CHECKED = 4


def check_replaceable(path: Path, *, capture: bool) -> None:
    """Raises OutputError if writing `path` would lose a file that is not an earlier output of ours."""
    if not os.path.isfile(path):  # noqa: PTH113 - Path.is_file raises for a name that is too long
        return
    try:
        with path.open("rb") as stream:
            head = stream.read(_HEAD_BYTES)
    except OSError as error:
        raise OutputError(
            f"Cannot write {path}: {error.strerror}. Choose another path for the output."
        ) from error
    if is_capture(head) if capture else _is_binary_export(head):
        return
    # Either end of a symbolic link can carry the name that says what the file is.
    names = [Path(each.name.lower()) for each in (path, path.resolve())]
    suffixes = {name.suffix for name in names}
    if suffixes & MODEL_SUFFIXES:
        what = "is a model"
    elif suffixes & _PROGRAM_SUFFIXES or head.startswith(b"#!"):
        what = "is part of a program"
    elif not head:
        return
    elif suffixes & _MODEL_PART_SUFFIXES or any(_MODEL_PART_NAMES.fullmatch(name.name) for name in names):
        what = "is a model's file"
    elif capture:
        what = "is not a capture"
    elif names[-1].suffix in _REPORT_SUFFIXES or _is_text(head):
        return
    else:
        what = "is not a report or an export"
    raise OutputError(f"{path} {what}, and would be lost. Choose another name for the output.")


def _is_text(head: bytes) -> bool:
    try:
        codecs.getincrementaldecoder("utf-8")().decode(head)
    except UnicodeDecodeError:
        return False
    return not _CONTROL_BYTE.search(head)


def _is_binary_export(head: bytes) -> bool:
    """An Arm NN stream or a Perfetto trace, which people name `.bin` and `.pb`."""
    if opening_order(head):
        return True
    offset = 0
    for _ in range(_PERFETTO_PACKETS_CHECKED):
        if not (packet := _PERFETTO_PACKET.match(head, offset)):
            return False
        offset = packet.end() + sum((byte & 0x7F) << 7 * place for place, byte in enumerate(packet[1]))
        if offset == len(head):
            break
    return not _is_text(head)
