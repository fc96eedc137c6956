"""The counter tables in benchmark_app's CSV and JSON reports, and in its log."""

import json
import re
from dataclasses import dataclass, field
from typing import NamedTuple

from msgspec import Struct

from layerscope.errors import FormatError
from layerscope.formats.json_array import JsonArray
from layerscope.formats.saved_text import Columns, heading_key, nanoseconds, prefix_remover
from layerscope.formats.source import Source

CSV_HEADER = re.compile(
    r"(?im)^(?=.{0,200}layer[ _-]?(?:name|type))(?=.{0,200}exec[ _-]?(?:status|type)\b(?!:)).{0,200}[;,\t|]"
)
JSON_KEY = re.compile(r'"(?:avg|detailed)_performance"\s*:')
LOG_ROW = re.compile(r"(EXECUTED|NOT_RUN|OPTIMIZED_OUT)\s*+layerType:\s*+(.{0,80}?)\s*(?=execType|realTime)")

_CLOCK = r"(?P<hours>\d{1,3}):(?P<minutes>\d\d):(?P<seconds>\d\d(?:\.\d+)?)"
"""Python's benchmark_app of 2022 prints a timedelta."""
_LOG_TIME = re.compile(rf"realTime(?P<ms> \(ms\))?:\s*(?:{_CLOCK}|(?P<number>[\d.]+))\s*cpu")
_LOG_TOTAL = re.compile(rf"Total time:\s*(?:{_CLOCK}|(?P<number>\d{{1,15}}(?:\.(?P<decimals>\d+))?))")
_LOG_KERNEL = re.compile(r"execType: *(\S+)")
_BROKEN_HEADING = '"proportion (%)'  # It holds a line break.
_NEEDED = ("layerName", "execStatus", "realTime (ms)")
_STATUSES = {"executed", "notrun", "optimizedout", "invalidstatus"}


class Counter(NamedTuple):
    name: str
    executed: bool
    op: str
    kernel: str
    ns: float


@dataclass
class CounterTable:
    """The counters of one infer request, or their average."""

    rows: list[Counter] = field(default_factory=list)
    closed: bool = False
    total_ns: float | None = None
    unread: int = 0
    """Rows whose time could not be read."""


def _status(text: str) -> str:
    return heading_key(text.rpartition(".")[2])


def csv_tables(source: Source) -> list[CounterTable]:
    tables: list[CounterTable] = []
    found: list[tuple[CounterTable, int, dict[str, str]]] = []
    columns = None
    lines = source.text().split("\n")
    for number, line in enumerate(lines, 1):
        if CSV_HEADER.match(line):
            columns = Columns(line.removesuffix(_BROKEN_HEADING) + " ", "layername")
            columns.keys += ["proportion"] * line.endswith(_BROKEN_HEADING)
            missing = [each for each in _NEEDED if heading_key(each) not in columns.keys]
            if missing and number < len(lines):
                raise FormatError(
                    f"{source.name}, line {number}: the column '{missing[0]}' is missing. "
                    "Use benchmark_app's own file."
                )
            if not tables or tables[-1].closed:
                tables.append(CounterTable())
        elif columns and (cells := columns.cells(line)):
            status, name = _status(cells.get("execstatus", "")), cells.get("layername", "").lower()
            cut = number == len(lines) and len(cells) < len(columns.keys)
            if not status and name.startswith("total"):
                if "realtimems" in cells and not (cut or tables[-1].closed):
                    found.append((tables[-1], number, cells))
                tables[-1].closed = tables[-1].closed or not cut
            elif status in _STATUSES and not cut:
                found.append((tables[-1], number, cells))
    times = nanoseconds(source.name, [(number, cells.get("realtimems", "")) for _, number, cells in found])
    for (table, _, cells), time in zip(found, times, strict=True):
        if status := _status(cells.get("execstatus", "")):
            op, kernel = cells.get("layertype", ""), cells.get("exectype", "")
            table.rows.append(Counter(cells.get("layername", ""), status == "executed", op, kernel, time))
        else:
            table.total_ns = time
    return tables


class _Node(Struct):
    name: str
    status: str
    real_time: float | str
    node_type: str = ""
    exec_type: str = ""


class _Request(Struct):
    nodes: list[_Node]


def json_tables(source: Source) -> list[CounterTable]:
    """Nodes are streamed, so that a file cut inside its first table still gives them."""
    requests = JsonArray(source, _Request, "detailed_performance")
    if tables := [_table(source, each.nodes, True) for batch in requests for each in batch]:
        return tables + [CounterTable()] * (not requests.closed or requests.skipped > 0)
    nodes = JsonArray(source, _Node, "nodes")
    rows = [node for batch in nodes for node in batch]
    if len(rows) == 1 and nodes.closed and rows[0].node_type in ("Parameter", "Input"):
        raise FormatError(
            f"{source.name} holds the model's input alone: the Python benchmark_app drops the other layers "
            "from its average JSON report. Leave out -json_stats, or use -report_type detailed_counters."
        )
    return [
        _table(source, rows, nodes.closed and not nodes.skipped and "avg_performance" in source.text_head)
    ]


def _table(source: Source, nodes: list[_Node], closed: bool) -> CounterTable:
    times = nanoseconds(source.name, [(1, json.dumps(node.real_time).strip('"')) for node in nodes])
    rows = [
        Counter(node.name, _status(node.status) == "executed", node.node_type, node.exec_type, time)
        for node, time in zip(nodes, times, strict=True)
    ]
    return CounterTable(rows, closed)


def log_tables(source: Source) -> list[CounterTable]:
    """What -pc prints. Before 2022.2 its times were microseconds."""
    tables: list[CounterTable] = []
    lines = source.text().split("\n")
    # A row starts with an arbitrary name, so a logger's prefix can be identified only from the total line.
    total = next(filter(None, map(_LOG_TOTAL.search, lines)), None)
    without_prefix = prefix_remover(total.string[: total.start()] if total else "")
    for number, line in enumerate(map(without_prefix, lines), 1):
        if row := LOG_ROW.search(line):
            if not tables or tables[-1].closed:
                tables.append(CounterTable())
            if not (time := _LOG_TIME.search(line)):
                tables[-1].unread += number < len(lines)
                continue
            name = line[: row.start()].removesuffix("Status.").strip()
            kernel = _LOG_KERNEL.search(line)
            if time["number"]:
                ns = nanoseconds(source.name, [(number, time["number"])])[0] / (1 if time["ms"] else 1000)
            else:
                ns = _clock_ns(time)
            tables[-1].rows.append(
                Counter(name, row[1] == "EXECUTED", row[2], kernel[1] if kernel else "", ns)
            )
        elif tables and not tables[-1].closed and (total := _LOG_TOTAL.search(line)):
            tables[-1].closed = True
            if line[total.end() :].startswith((" ", "\t")):  # Otherwise the number may be cut short.
                tables[-1].total_ns = _total_ns(total, sum(each.ns for each in tables[-1].rows))
    return tables


def _clock_ns(time: re.Match[str]) -> float:
    return float(
        round(((int(time["hours"]) * 60 + int(time["minutes"])) * 60 + float(time["seconds"])) * 1e9)
    )


def _total_ns(total: re.Match[str], summed_ns: float) -> float | None:
    """The unit after the total is wrong in several releases, so the one that fits best is taken."""
    if not total["number"]:
        return _clock_ns(total)
    value, step = float(total["number"]), 10.0 ** -len(total["decimals"] or "")
    if not value:
        return None
    unit = min(
        (1e3, 1e6, 1e9), key=lambda each: max(value * each, summed_ns) / (min(value * each, summed_ns) or 1)
    )
    return None if abs(value * unit - summed_ns) <= step * unit / 2 else value * unit
