"""Python functions and call stacks. These are stored in captures: only ever add fields, with defaults."""

from enum import StrEnum

from layerscope.records.network import Stored


class Origin(StrEnum):
    """Whose code a function is."""

    PROGRAM = "program"
    LIBRARY = "library"
    STANDARD = "standard"
    LAYERSCOPE = "layerscope"


class Function(Stored, frozen=True, kw_only=True, tag="function"):
    id: int
    name: str
    """Qualified, as in `Decoder.decode`."""
    file: str = ""
    line: int = 0
    """Where its definition begins."""
    origin: Origin = Origin.LIBRARY
    package: str | None = None
    """The top-level package or module, unless the function is the program's own."""


class Stack(Stored, frozen=True, kw_only=True, tag="stack"):
    """A function, called from the `parent` stack. Stacks thus share their outer calls."""

    id: int
    parent: int | None = None
    function: int | None = None
    """None if the stack's definition was lost."""
