"""Checks that every engine needs on a model file, so that each gives the same clear messages."""

import hashlib
from pathlib import Path

from layerscope.errors import ModelError

_LFS_POINTER = b"version https://git-lfs"


def check_model_file(path: Path) -> None:
    try:
        with path.open("rb") as stream:
            head = stream.read(len(_LFS_POINTER))
    except FileNotFoundError:
        raise ModelError(f"There is no file {path}. Check the path.") from None
    except IsADirectoryError:
        raise ModelError(f"{path} is a folder. Name the model file inside it.") from None
    except OSError as error:
        raise ModelError(f"Cannot read {path}: {error.strerror}. Check its permissions.") from error
    if not head:
        raise ModelError(f"{path} is empty. Download or export the model again.")
    if head == _LFS_POINTER:
        raise ModelError(f"{path} is a Git LFS pointer, not the model itself. Fetch it with: git lfs pull")


def file_sha256(path: Path) -> str:
    with path.open("rb") as stream:
        return hashlib.file_digest(stream, "sha256").hexdigest()
