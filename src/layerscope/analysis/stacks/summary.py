"""The stack samples' part of the summary, which is also its JSON. Times are microseconds."""

from pathlib import PureWindowsPath
from typing import Literal

from msgspec import Struct

from layerscope.records.stacks import Function, Origin


class FunctionSummary(Struct, kw_only=True):
    name: str
    qualified_name: str
    file: str
    line: int
    origin: Origin
    self_us: float = 0.0
    """Running in its own code, or in C code that it calls, other than a model."""
    total_us: float = 0.0
    """Running in it or in anything that it calls, models included."""
    model_us: float = 0.0
    """The part of `total_us` that is in models."""
    waiting_us: float = 0.0
    """Blocked in it or in anything that it calls. This is not part of `total_us`."""


class TimePart(Struct, kw_only=True):
    """Something that takes time: a line of the split, or a node of the call tree."""

    kind: Literal["function", "package", "model", "layer", "waiting", "imports", "profiler"]
    name: str
    file: str | None = None
    line: int | None = None
    time_us: float = 0.0

    @property
    def source(self) -> str:
        """Such as `camera.py:12`. A capture from any platform may be read on any other."""
        return f"{PureWindowsPath(self.file).name}:{self.line}" if self.file else ""


class Call(TimePart, kw_only=True):
    """A node of the call tree, which is a list in depth-first order. `time_us` includes its children's."""

    depth: int
    self_us: float = 0.0


class TimeSplit(Struct, kw_only=True):
    """Each list is longest first. Threads that run at once add up, so the whole can exceed elapsed time."""

    models: list[TimePart]
    functions: list[TimePart]
    """Outside the models. Each of the program's own functions includes the libraries that it calls."""
    waiting: list[TimePart]
    """While no thread of the process had anything to do, by where the last one stopped."""
    models_us: float
    functions_us: float
    waiting_us: float
    imports_us: float
    profiler_us: float
    """Loading models, and layerscope's own work on the program's threads."""
    samples: int
    """Those of running threads, on which the precision of the shares rests."""
    took_gil: bool
    """The portable sampler took them, so Python code's time may be charged to the next NumPy or I/O call."""
    per_inference_of: str | None
    inferences: int | None
    """The count of that network's runs, if it has enough for a time per inference to mean something."""

    @property
    def total_us(self) -> float:
        """Without start-up."""
        return self.models_us + self.functions_us + self.waiting_us


def bare_name(function: Function) -> str:
    return function.name.rpartition(".")[2]


def display_name(function: Function) -> str:
    return function.name.rpartition("<locals>.")[2]
