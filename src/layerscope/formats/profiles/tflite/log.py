"""The Run Order tables of benchmark_model, in text or CSV, and what its log says around them."""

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
_SUBGRAPH = re.compile(r"Subgraph \(index: (\d+).{0,200}\) profile:")
_SETTING_UP = {"ModifyGraphWithDelegate", "AllocateTensors"}


class Row(NamedTuple):
    name: str
    op: str
    call_ns: float
    calls: int
    """In one run, rounded down."""
    share: float | None


@dataclass
class Section:
    kind: Literal["primary", "subgraph", "delegate", "setup"]
    subgraph: str | None = None
    rows: list[Row] = field(default_factory=list)
    nodes: int | None = None
    """How many rows there should be."""
    runs: int | None = None
    run_ns: float | None = None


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
        self._in_run_order = True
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
        if " std=" in unfinished:
            self._read_line(unfinished)
        self._end_table()
        return self._benchmarks, not (self._announced or self._setting_up or self._in_run_order)

    def _read_line(self, line: str) -> None:
        if title := _TITLE.search(line):
            self._end_table()
            self._in_run_order = title[1].lower() == "run order"
        elif HEADER.search(line):
            self._read_header(line)
        elif "Profiling Info for" in line:
            self._setting_up = "Initialization" in line
        elif subgraph := _SUBGRAPH.search(line):
            self._announced = Section("subgraph", subgraph[1])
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
        """The benchmark that is being set up: one that has its results is over."""
        if any(section.kind == "primary" for section in self._benchmarks[-1].sections):
            self._benchmarks.append(Benchmark())
        return self._benchmarks[-1]

    def _read_header(self, line: str) -> None:
        if not self._in_run_order or "count" in line.lower():
            return
        self._end_table()
        self._section = Section("setup") if self._setting_up else self._announced or Section("primary")
        inner = self._section.kind in ("subgraph", "delegate")
        (self._benchmarks[-1] if inner else self._current()).sections.append(self._section)
        self._announced, self._in_run_order, self._split = None, False, _splitter(line)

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
            self._section.rows.append(
                Row(row["name"], row["nodetype"], time, int(calls), share and share / 100)
            )
        if self._section.kind == "primary" and {row.op for row in self._section.rows} <= _SETTING_UP:
            self._section.kind = "setup"


def _splitter(header: str) -> Callable[[str], dict[str, str]]:
    """From a line to its cells, or to nothing if it is no row of the table."""
    start = found.start() if (found := HEADER.search(header)) else 0
    without_prefix = prefix_remover(header[:start])
    if re.search(r"\]\s+\[", header[start:]):
        leading = 1 + ("[start]" in header)
        return lambda line: _text_cells(without_prefix(line), leading)
    columns = Columns(header[start:], "nodetype")

    def csv_cells(line: str) -> dict[str, str]:
        cells = columns.cells(without_prefix(line).removeprefix(columns.separator), ", ")
        whole = {"nodetype", "avgms", "timescalled", "name"} <= cells.keys()
        return cells if whole and not HEADER.search(line) else {}

    return csv_cells


def _text_cells(line: str, leading: int) -> dict[str, str]:
    """Tabs may have become spaces, and types and names hold spaces, so the percentages anchor the row."""
    if not (found := _FIGURES.search(line)) or not (before := line[: found.start()].strip()):
        return {}
    op, name = before.rsplit(None, leading)[0], line[found.end() :].strip()
    return {**found.groupdict(), "%": f"{found['share']}%", "nodetype": op, "name": name}


def _float(text: str) -> float | None:
    try:
        return value if 0 <= (value := float(text)) < 1e15 else None
    except ValueError:
        return None
