"""What every engine does with a model's file, so that each gives the same names and messages."""

import hashlib
from pathlib import Path

from msgspec.structs import replace

from layerscope.errors import ModelError
from layerscope.formats.unknown import IS_LFS_POINTER, LFS_POINTER
from layerscope.records.network import Network

KNOWN_SHA256: dict[Path, str] = {}
"""For a caller that loads one file many times: hashing it can take as long as loading it."""


def check_model_file(path: Path) -> None:
    try:
        with path.open("rb") as stream:
            head = stream.read(len(LFS_POINTER))
    except FileNotFoundError:
        raise ModelError(f"There is no file {path}. Check the path.") from None
    except IsADirectoryError:
        raise ModelError(f"{path} is a folder. Name the model file inside it.") from None
    except OSError as error:
        raise ModelError(f"Cannot read {path}: {error.strerror}. Check its permissions.") from error
    if not head:
        raise ModelError(f"{path} is empty. Download or export the model again.")
    if head == LFS_POINTER:
        raise ModelError(f"{path} {IS_LFS_POINTER}")


def file_sha256(path: Path) -> str:
    if path in KNOWN_SHA256:
        return KNOWN_SHA256[path]
    with path.open("rb") as stream:
        return hashlib.file_digest(stream, "sha256").hexdigest()


def named_after(network: Network, path: Path) -> Network:
    return replace(network, name=path.stem, model_path=str(path.absolute()))


def with_file(network: Network, path: Path) -> Network:
    return replace(named_after(network, path), model_sha256=file_sha256(path))
