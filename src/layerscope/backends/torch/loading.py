"""Finds the module in whatever the user names. Loading a PyTorch file runs the code in it."""

import importlib.util
import inspect
import sys
import traceback
import zipfile
from collections.abc import Iterator, Mapping
from contextlib import contextmanager, redirect_stdout
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

import torch

from layerscope.backends.torch.inputs import Arguments, as_arguments
from layerscope.backends.torch.places import class_name
from layerscope.engine import check_model_file
from layerscope.errors import LayerscopeError, ModelError

_WRITE_A_FUNCTION = (
    "Write a function that returns the module and its inputs, and name it: layerscope run file.py:function"
)
_ONLY_WEIGHTS = (
    "holds only weights (a state dict), and none of the code that runs them. Write a function that builds "
    "the module, loads these weights and returns the module and its inputs, then: layerscope run "
    "file.py:function. Or save the whole program with torch.export.save."
)


@dataclass(frozen=True, kw_only=True)
class Model:
    name: str
    module: Any
    example: Arguments | None = None
    path: Path | None = None


def find_model(model: Any) -> Model:
    if not isinstance(model, Path):
        return _from_object(model, "The object")
    file, colon, function = model.name.rpartition(":")
    if colon and file.endswith(".py"):
        return replace(_from_function(model.with_name(file), function), name=model.name, path=model)
    check_model_file(model)
    if model.suffix == ".py":
        raise ModelError(f"{model} is a Python file. {_WRITE_A_FUNCTION}")
    found = _from_object(_read(model), str(model))
    return replace(found, name=model.stem, path=model)


def reason(error: BaseException) -> str:
    """The gist of an error. TorchScript puts it after a traceback of its own."""
    lines = [line.strip() for line in str(error).splitlines() if line.strip()] or [""]
    if "TorchScript" in lines[0]:
        return lines[-1]
    return f"{type(error).__name__}: {lines[0]}".removesuffix(": ")


def _from_object(model: Any, what: str) -> Model:
    if isinstance(model, torch.export.ExportedProgram):
        example = Arguments(*model.example_inputs) if model.example_inputs else None
        module = model.module()
        return Model(name=class_name(module), module=module, example=example)
    if isinstance(model, torch.nn.Module):
        return Model(name=class_name(model), module=model)
    if isinstance(model, Mapping):
        for key, value in model.items():
            if isinstance(value, torch.nn.Module):
                raise ModelError(f"{what} is a checkpoint with a module under {key!r}. {_WRITE_A_FUNCTION}")
        raise ModelError(f"{what} {_ONLY_WEIGHTS}")
    raise ModelError(f"{what} is a {type(model).__name__}, not a torch.nn.Module. {_WRITE_A_FUNCTION}")


def _read(path: Path) -> Any:
    if path.suffix.lower() == ".safetensors":
        raise ModelError(f"{path} {_ONLY_WEIGHTS}")
    members = _members(path)
    if any(name.startswith("data/aotinductor/") for name in members):
        raise ModelError(
            f"{path} is an AOTInductor package: machine code, with no operators left to time. "
            "Give the program that it was compiled from, saved with torch.export.save."
        )
    device = None if torch.cuda.is_available() else "cpu"
    try:
        if members & {"archive_format", "serialized_exported_program.json"}:
            with path.open("rb") as stream:
                return torch.export.load(stream)
        if "constants.pkl" in members:
            return torch.jit.load(path, map_location=device)
        return torch.load(path, map_location=device, weights_only=False)
    except (ImportError, AttributeError) as error:
        raise ModelError(
            f"{path} needs code that is not in it ({reason(error)}). {_WRITE_A_FUNCTION}"
        ) from error
    except Exception as error:
        raise ModelError(
            f"PyTorch {torch.__version__} cannot load {path} ({reason(error)}). "
            "Check that it is a PyTorch model, saved by this release or an earlier one."
        ) from error


def _members(path: Path) -> set[str]:
    """The names in the archive, without the folder that holds them all. None if it is no archive."""
    try:
        with zipfile.ZipFile(path) as archive:
            return {name.partition("/")[2] or name for name in archive.namelist()}
    except zipfile.BadZipFile:
        with path.open("rb") as stream:
            if stream.read(2) == b"PK":
                raise ModelError(f"{path} is cut short or damaged. Download or save it again.") from None
        return set()


def _from_function(path: Path, name: str) -> Model:
    check_model_file(path)
    what = f"{path}:{name}"
    with _running(path):
        script = _imported(path)
        if not callable(function := getattr(script, name, None)):
            own = [
                key
                for key, value in vars(script).items()
                if inspect.isfunction(value) and value.__module__ == script.__name__
            ]
            fix = f"Use one of: {', '.join(own)}." if own else _WRITE_A_FUNCTION
            raise ModelError(f"{path} has no function '{name}'. {fix}")
        result = function if isinstance(function, torch.nn.Module) else function()
    match result:
        case [model, tuple(args), Mapping() as kwargs]:
            example = as_arguments(args)._replace(kwargs=as_arguments(kwargs).kwargs)
        case [model, *inputs] if inputs:
            example = as_arguments(inputs[0] if len(inputs) == 1 else inputs)
        case _:
            return _from_object(result, f"What {what} returns")
    return replace(_from_object(model, f"The first thing that {what} returns"), example=example)


def _imported(path: Path) -> Any:
    name = path.stem if path.stem not in sys.modules else f"_layerscope_{path.stem}"
    spec = importlib.util.spec_from_file_location(name, path.resolve())
    if not (spec and spec.loader):
        raise ImportError(path)
    # Dataclasses, pickle and TorchScript all look a class's module up by name.
    script = sys.modules[name] = importlib.util.module_from_spec(spec)
    spec.loader.exec_module(script)
    return script


@contextmanager
def _running(path: Path) -> Iterator[None]:
    """As `python file.py` would: it can import its neighbours, and sees none of our arguments."""
    folder, arguments = str(path.resolve().parent), sys.argv
    if folder not in sys.path:
        sys.path.insert(0, folder)
    sys.argv = [str(path)]
    try:
        # Standard output is for the report.
        with redirect_stdout(sys.stderr):
            yield
    except LayerscopeError:
        raise
    except (Exception, SystemExit) as error:
        frames = traceback.extract_tb(error.__traceback__)
        lines = [frame.lineno for frame in frames if frame.filename == str(path.resolve())]
        where = f" at line {lines[-1]}" if lines else ""
        raise ModelError(
            f"{path} failed{where}: {reason(error)}. Its function must run with no arguments."
        ) from error
    finally:
        sys.argv = arguments
