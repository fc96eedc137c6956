"""A report as headings, facts, tables and remarks, which the terminal and Markdown views lay out."""

from dataclasses import dataclass, field
from typing import Literal

Tone = Literal["plain", "quiet", "warning"]


@dataclass(frozen=True)
class Heading:
    text: str
    detail: str = ""


@dataclass(frozen=True)
class Remark:
    text: str
    tone: Tone = "plain"


@dataclass(frozen=True)
class Facts:
    """Labelled lines."""

    lines: list[tuple[str, str]]


@dataclass(frozen=True)
class Column:
    title: str
    kind: Literal["name", "text", "number", "bar"] = "number"
    """A name takes the room that is left, and a bar's cells are fractions of its full length."""


@dataclass(frozen=True)
class Row:
    cells: list[str | float]
    tone: Tone = "plain"


@dataclass(frozen=True)
class Grid:
    columns: list[Column]
    rows: list[Row] = field(default_factory=list)


@dataclass(frozen=True)
class Code:
    """Python to copy, so its lines are never wrapped."""

    text: str


Element = Heading | Remark | Facts | Grid | Code


def bar(fraction: float, width: int) -> str:
    full, eighths = divmod(round(min(max(fraction, 0.0), 1.0) * width * 8), 8)
    return "█" * full + " ▏▎▍▌▋▊▉"[eighths].strip()
