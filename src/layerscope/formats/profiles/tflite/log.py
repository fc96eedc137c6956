"""The tables of benchmark_model, in text or CSV, and what its log says around them."""

import re
from collections.abc import Callable
from dataclasses import dataclass, field
from typing import Literal, NamedTuple

from layerscope.errors import FormatError
from layerscope.formats.saved_text import Columns, nanoseconds, prefix_remover

HEADER = re.compile(r"(?i)[\[\"]?node[ _-]?type(?=.{0,200}times[ _-]?called)(?=.{0,200}avg[ _-]?ms)")

_TITLE = re.compile(r"(?i)={5} ([a-z ]+) ={5}")
_FIGURES = re.compile(
    r"\s(?P<avgms>[\d.,]++)\s++(?P<share>\S+)%\s++\S+%\s++-?[\d.,]++\s++(?P<timescalled>\d++)(?:\s++|$)"
)
_TIMINGS = re.compile(
    r"Timings \(microseconds\): count=(\d{1,15})(?:.{0,200} avg=(\S+) std| curr=(\d{1,15}))?"
)
_NODE_COUNT = re.compile(r"Number of nodes executed: (\d{1,9})")
_SETTINGS = re.compile(
    r"Graph: \[(?P<graph>.+)\]|Num threads: \[(?P<threads>\d{1,5})\]"
    r"|Initialized session in (?P<load>\d+\.?\d*)ms"
)
_GRAPH = re.compile(
    r"(?:Primary graph|Subgraph \(index: (?P<index>\d+))(?:.{0,9}?name: (?P<name>.{0,200}))?\)? profile:"
)
_WHOLE_ROW = re.compile(r"(?::\d+|%\W+[\d.,]+\W+\d+)\W*$")
_SETTING_UP = {"ModifyGraphWithDelegate", "AllocateTensors"}

Listing = Literal["run order", "by type", "slowest"]
_LISTINGS: tuple[Listing, ...] = ("run order", "by type", "slowest")
"""The tables that a section has, the most useful first."""
_TITLES: dict[str, Listing] = {
    "run order": "run order",
    "summary by node type": "by type",
    "top by computation time": "slowest",
}


class Row(NamedTuple):
    name: str
    op: str
    call_ns: float
    calls: int
    """In one run, rounded down."""
    share: float | None


@dataclass
class Section:
    """The tables of one subgraph, of the delegates' kernels, or of the initialisation."""

    kind: Literal["primary", "subgraph", "delegate", "setup"]
    subgraph: str | None = None
    name: str | None = None
    tables: dict[Listing, list[Row]] = field(default_factory=dict)
    nodes: int | None = None
    """How many rows there should be."""
    runs: int | None = None
    run_ns: float | None = None

    @property
    def listing(self) -> Listing:
        return next((each for each in _LISTINGS if self.tables.get(each)), "run order")

    @property
    def rows(self) -> list[Row]:
        return self.tables.get(self.listing, [])


@dataclass
class Benchmark:
    settings: dict[str, str] = field(default_factory=dict)
    sections: list[Section] = field(default_factory=list)


class LogReader:
    def __init__(self, name: str) -> None:
        self._name = name
        self._benchmarks = [Benchmark()]
        self._announced: Section | None = None
        self._setting_up = False
        self._listing: Listing | None = "run order"
        """Which table the next header starts. A file may start without the title."""
        self._rows: list[Row] = []
        self._section: Section | None = None
        self._split: Callable[[str], dict[str, str]] | None = None
        self._cells: list[tuple[int, dict[str, str]]] = []

    def read(self, text: str) -> tuple[list[Benchmark], bool]:
        """The benchmarks in the log, and whether it ends where no more was announced."""
        *lines, unfinished = text.split("\n")
        for number, line in enumerate(lines, 1):
            if self._split and (cells := self._split(line)):
                self._cells.append((number, cells))
            else:
                self._read_line(line)
        # A last line with no line break is whole in a paste, but may be cut inside a number or a name.
        if self._split and _WHOLE_ROW.search(unfinished) and (cells := self._split(unfinished)):
            self._cells.append((len(lines) + 1, cells))
        elif " std=" in unfinished:
            self._read_line(unfinished)
        self._end_table()
        return self._benchmarks, not (self._announced or self._setting_up or self._listing == "run order")

    def _read_line(self, line: str) -> None:
        if title := _TITLE.search(line):
            self._end_table()
            self._listing = _TITLES.get(title[1].lower())
        elif HEADER.search(line):
            self._read_header(line)
        elif "Profiling Info for" in line:
            self._setting_up = "Initialization" in line
        elif graph := _GRAPH.search(line):
            name = (graph["name"] or "").removesuffix(")").strip() or None
            self._announced = Section("subgraph" if graph["index"] else "primary", graph["index"], name)
        elif "Delegate internal:" in line:
            self._announced = Section("delegate")
        elif (nodes := _NODE_COUNT.search(line)) and self._section:
            self._end_table()
            self._section.nodes = int(nodes[1])
        elif (timings := _TIMINGS.search(line)) and self._section:
            self._end_table()
            mean = _float(timings[2] or timings[3] or "")
            self._section.runs, self._section.run_ns = int(timings[1]), mean and mean * 1000
            self._section = None
        elif setting := _SETTINGS.search(line):
            self._current().settings[str(setting.lastgroup)] = setting[str(setting.lastgroup)]

    def _current(self) -> Benchmark:
        """Return the benchmark that is being read. A new one starts once the last has its results."""
        if any(section.kind == "primary" for section in self._benchmarks[-1].sections):
            self._benchmarks.append(Benchmark())
        return self._benchmarks[-1]

    def _read_header(self, line: str) -> None:
        self._end_table()
        listing: Listing | None = "by type" if "count" in line.lower() else self._listing
        self._listing = None
        if listing is None:
            return
        if listing == "run order" or not self._section or self._announced or listing in self._section.tables:
            self._section = Section("setup") if self._setting_up else self._announced or Section("primary")
            inner = self._section.kind in ("subgraph", "delegate")
            (self._benchmarks[-1] if inner else self._current()).sections.append(self._section)
            self._announced = None
        if not self._section.tables.get("run order"):
            self._rows = self._section.tables[listing] = []
            self._split = _splitter(line, named=listing != "by type")

    def _end_table(self) -> None:
        cells, self._cells, self._split = self._cells, [], None
        if not (cells and self._section):
            return
        times = nanoseconds(self._name, [(number, row["avgms"]) for number, row in cells])
        for (number, row), time in zip(cells, times, strict=True):
            if row["nodetype"].count("(") > row["nodetype"].count(")"):
                raise FormatError(
                    f"{self._name}, line {number}: the row has fewer cells than its heading. "
                    "Use benchmark_model's own file."
                )
            calls, percent = _float(row["timescalled"].replace(",", ".")), row.get("%", "").replace(",", ".")
            if calls is None or not calls.is_integer():
                raise FormatError(
                    f"{self._name}, line {number}: {row['timescalled']!r} is not a number of calls. "
                    "Use benchmark_model's own file."
                )
            share = _float(percent.removesuffix("%")) if percent.endswith("%") else None
            name = row.get("name", row["nodetype"])
            self._rows.append(Row(name, row["nodetype"], time, int(calls), share and share / 100))
        if self._section.kind == "primary" and {row.op for row in self._section.rows} <= _SETTING_UP:
            self._section.kind = "setup"


def _splitter(header: str, named: bool) -> Callable[[str], dict[str, str]]:
    """Return a function that splits a line into cells.

    It returns nothing for a line that is not a table row.
    """
    start = found.start() if (found := HEADER.search(header)) else 0
    without_prefix = prefix_remover(header[:start])
    if re.search(r"\]\s+\[", header[start:]):
        leading = 1 + ("[start]" in header)
        return lambda line: _text_cells(without_prefix(line), leading, named)
    columns = Columns(header[start:], "nodetype")

    def csv_cells(line: str) -> dict[str, str]:
        cells = columns.cells(without_prefix(line).removeprefix(columns.separator), ", ")
        whole = {"nodetype", "avgms", "timescalled", *["name"] * named} <= cells.keys()
        return cells if whole and not HEADER.search(line) else {}

    return csv_cells


def _text_cells(line: str, leading: int, named: bool) -> dict[str, str]:
    """Tabs may have become spaces, and types and names hold spaces, so the percentages anchor the row."""
    if not (found := _FIGURES.search(line)) or not (before := line[: found.start()].strip()):
        return {}
    op = before.rsplit(None, leading)[0]
    name = line[found.end() :].strip() if named else op
    return {**found.groupdict(), "%": f"{found['share']}%", "nodetype": op, "name": name}


def _float(text: str) -> float | None:
    try:
        return value if 0 <= (value := float(text)) < 1e15 else None
    except ValueError:
        return None
