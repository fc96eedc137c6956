"""Tables and logs as they reach us: through a logger that prefixes each line, or through a spreadsheet."""

import csv
import math
import re
from collections.abc import Callable, Sequence

from layerscope.errors import FormatError

CELL_GAP = r'[\s,;|"]++'
"""A pattern for the text between two cells of a printed, CSV or Markdown table."""
ROW_NUMBER = re.compile(r"\d[\d.,]{0,12}")
"""Matches a row's number, even if a spreadsheet has grouped its digits."""

_LONGEST_PREFIX = 200
_LONGEST_SECONDS = 1e6
_PADDING = ",;\t \xa0"
_SEPARATOR = re.compile(r"[;,\t|]")
_GROUPING = re.compile(r"[\s'’]")  # noqa: RUF001
_MAYBE_GROUPED = re.compile(r"[1-9]\d{0,2}([.,])\d{3}(\1\d{3})*")


def prefix_remover(example: str) -> Callable[[str], str]:
    """Takes a logger's prefix off a line, given one example of it: only its digits and padding vary."""
    words = re.findall(r"\d+|\S", example[-_LONGEST_PREFIX:])
    pattern = re.compile(
        "".join(r"\s*+" + (r"\d++" if each.isdigit() else re.escape(each)) for each in words)
    )
    return lambda line: line[found.end() :] if (found := pattern.match(line)) else line


def heading_key(heading: str) -> str:
    """`realTime (ms)`, `Real Time [ms]` and `real_time_ms` are one heading."""
    return re.sub(r"[^a-z%]", "", heading.lower())


class Columns:
    """Splits rows as their header is split. The tools do not quote, so one column may hold the separator."""

    def __init__(self, header: str, spilling: str) -> None:
        header = header.rstrip(_PADDING)
        self.separator = max(";,\t|", key=header.count)
        self.keys = [heading_key(each) for each in self._split(header)]
        self._spilling = self.keys.index(spilling) if spilling in self.keys else 0

    def cells(self, line: str, joiner: str | None = None) -> dict[str, str]:
        """By `heading_key`. A short row lacks the last ones."""
        cells, at = self._split(line), self._spilling
        if (surplus := len(cells) - len(self.keys)) > 0:
            cells[at : at + surplus + 1] = [(joiner or self.separator).join(cells[at : at + surplus + 1])]
        return dict(zip(self.keys, cells, strict=False))

    def _split(self, line: str) -> list[str]:
        try:
            cells = next(
                csv.reader([line.rstrip(_PADDING)], delimiter=self.separator, skipinitialspace=True), []
            )
            # A spreadsheet that expected another separator keeps the whole line in one cell.
            if len(cells) == 1 and _SEPARATOR.search(cells[0]):
                cells = next(csv.reader(cells, delimiter=self.separator, skipinitialspace=True))
        except csv.Error:
            return []
        cells = [cell.strip() for cell in cells]
        while cells and not cells[-1]:
            cells.pop()
        return cells


def nanoseconds(name: str, milliseconds: Sequence[tuple[int, str]]) -> list[float]:
    """Read one column of times, each given with its line number. All share one decimal mark."""
    texts = [_GROUPING.sub("", text).lower().removesuffix("ms") for _, text in milliseconds]
    plain = [text for text in texts if not _MAYBE_GROUPED.fullmatch(text)]
    marks = {found[-1] for text in plain if (found := re.findall("[.,]", text))}
    mark = "," if marks == {","} else "."
    times = []
    for (line, cell), text in zip(milliseconds, texts, strict=True):
        if "," in text and (len(marks) > 1 or not marks):
            raise FormatError(
                f"{name}, line {line}: the comma in {cell!r} could mark decimals or thousands. "
                "Use the tool's own file, or write every time with a decimal point and no grouping."
            )
        value = _number(text, mark)
        if not 0 <= value < _LONGEST_SECONDS * 1e3:
            raise FormatError(
                f"{name}, line {line}: {cell!r} is not a time in milliseconds. "
                "A spreadsheet may have changed it: use the tool's own file."
            )
        times.append(value * 1e6)
    return times


def whole_number(where: str, cell: str) -> int:
    """A count, which a spreadsheet may have saved with its thousands grouped."""
    text = _GROUPING.sub("", cell)
    text = re.sub("[.,]", "", text) if _MAYBE_GROUPED.fullmatch(text) else re.sub(r"[.,]0{1,2}$", "", text)
    if not (text.isdecimal() and len(text) < 19):
        raise FormatError(f"{where}: {cell!r} is not a whole number, 0 or more. Use the tool's own output.")
    return int(text)


def _number(text: str, mark: str) -> float:
    whole, _, decimals = text.partition(mark)
    if _MAYBE_GROUPED.fullmatch(whole):
        whole = re.sub("[.,]", "", whole)
    try:
        return float(f"{whole}.{decimals}" if mark in text else whole)
    except ValueError:
        return math.nan
