"""The table that torch.profiler's `key_averages().table()` prints."""

import re
from collections import Counter, defaultdict
from collections.abc import Callable, Iterator
from dataclasses import dataclass, field
from typing import NamedTuple

from layerscope.errors import FormatError
from layerscope.formats.averaged import averaged_network
from layerscope.formats.balance import against_total
from layerscope.formats.profiles import CUT_SHORT, ProfileFormat
from layerscope.formats.profiles.torch_trace.kernels import CPU_WORK_NS
from layerscope.formats.saved_text import CELL_GAP, prefix_remover
from layerscope.formats.source import Source
from layerscope.records.capture_data import CaptureData, Item, build_capture
from layerscope.records.definitions import Note
from layerscope.records.network import Layer, LayerAverage, Network

_HEADER = re.compile(rf"Name{CELL_GAP}(?:Overload Name{CELL_GAP})?(?=Self CPU (?:total )?%)")
_HEADING = re.compile(
    r"(?P<memory>(?:Self )?\w+ Mem)|(?P<share>Self \w+(?: total)? %|\w+ total %)"
    r"|(?P<calls>(?:#|Number) of Calls)"
    r"|(?P<self>Self \w+)(?: total)?|(?P<whole>\w+ total)|(?P<mean>\w+ time avg)"
)
_TIME = r"\d{1,12}(?:[.,]\d{1,3})? ?[umµ]?s"
_CELLS = {
    "memory": r"-?\d+(?:\.\d+)? ?[KMG]?[bB]",
    "share": r"-?\d+(?:[.,]\d+)? ?%|NaN|0",
    "calls": r"\d{1,15}",
}
_FIRST_CELLS = re.compile(rf'(?<![^\s,;|"])(?:{_CELLS["share"]}){CELL_GAP}{_TIME}')
_TOTAL = re.compile(rf"(?:Self )?(\w+) time total:\s*({_TIME})")
_UNITS = {"us": 1e3, "µs": 1e3, "ms": 1e6, "s": 1e9}
_STEP = re.compile(r"ProfilerStep ?[*#]\d*")
_ROUNDING = 0.001
"""Times have three decimals in a unit that makes them at least 1."""
_MORE_ROWS = "Shares are of the rows shown: print them all with table(row_limit=-1)."


class _Row(NamedTuple):
    name: str
    self_ns: float
    whole_ns: float
    device_ns: float
    """Of the kernels that it launched itself."""
    whole_device_ns: float
    calls: int | None

    @property
    def is_device_event(self) -> bool:
        """A kernel's row repeats time that is also in the row of the operator that launched it."""
        return self.device_ns > 0 and not self.whole_ns


@dataclass
class _Table:
    rows: Counter[_Row] = field(default_factory=Counter)
    host_ns: float | None = None
    device_ns: float | None = None


def _recognises(source: Source) -> bool:
    return "Self CPU" in source.text_head and bool(_HEADER.search(source.text_head))


def _read(source: Source) -> CaptureData:
    # People print one profile several times, sorted in different ways.
    tables: dict[float | None, _Table] = {}
    for table in _tables(source.text()):
        if table.rows:
            tables.setdefault(table.host_ns, table).rows |= table.rows
    if not tables:
        raise FormatError(
            f"{source.name} has the heading of torch.profiler's table, but no whole row. If a terminal "
            "wrapped the lines, write the table to a file, or use export_chrome_trace()."
        )
    items = [
        item for number, table in enumerate(tables.values()) for item in _items(number, table, source.stem)
    ]
    return build_capture("torch-table", items)


def _items(number: int, table: _Table, name: str) -> Iterator[Item]:
    rows = list(table.rows.elements())
    on_host = [row for row in rows if not row.is_device_event]
    steps = [row for row in on_host if _STEP.fullmatch(row.name)]
    count = sum(row.calls or 0 for row in steps)
    shown = [row for row in on_host if row not in steps]
    if not any(row.device_ns for row in shown):
        # Only the device was profiled, or no operator's row made it into the table.
        ranges = {row.name for row in on_host}
        shown += [
            row
            for row in rows
            if row.is_device_event and row.name not in ranges and not _STEP.fullmatch(row.name)
        ]
    by_name = defaultdict(list)  # group_by_input_shape and group_by_stack_n give an operator several rows.
    for row in shown:
        by_name[row.name].append(row)
    device_ns = sum(row.device_ns for row in shown)
    layers = [_layer(same, count or 1, bool(device_ns)) for same in by_name.values()]
    network = Network(id=number, name=name, engine="torch")
    step_ns = sum(row.whole_ns for row in steps) / count if count else None
    # Operators on other threads, such as the backward pass, run beside the step and not inside it.
    if step_ns and sum(row.self_ns for row in on_host) > step_ns * count * (1 + _ROUNDING):
        step_ns = None
    yield from averaged_network(network, layers, count or None, step_ns, totals=not count)
    yield from _missing(table, sum(row.self_ns for row in on_host), device_ns)


def _missing(table: _Table, host_ns: float, device_ns: float) -> list[Note]:
    if table.host_ns is None:
        return [CUT_SHORT]
    summed, total = (
        (device_ns, table.device_ns) if device_ns and table.device_ns else (host_ns, table.host_ns)
    )
    return against_total(summed, total, total * _ROUNDING, _MORE_ROWS)


def _layer(rows: list[_Row], inferences: int, beside_device: bool) -> tuple[Layer, LayerAverage]:
    name, device_ns = rows[0].name, sum(row.device_ns for row in rows) / inferences
    # Calls of the device's runtime, such as cudaMalloc, have rows of their own and no namespace.
    cpu_work_ns = sum(
        row.self_ns
        for row in rows
        if beside_device
        and "::" in name
        and not row.whole_device_ns
        and row.self_ns >= CPU_WORK_NS * (row.calls or 1)
    )
    is_kernel = all(row.is_device_event for row in rows)
    layer = Layer(
        name=name,
        op=None if is_kernel else name,
        backend="GPU" if device_ns > cpu_work_ns / inferences else "CPU",
        module="",
        cpu_work_ns=cpu_work_ns / inferences or None,
    )
    calls = sum(row.calls or 0 for row in rows) / inferences
    host_ns = None if is_kernel else sum(row.self_ns for row in rows) / inferences
    return layer, LayerAverage(mean_ns=host_ns, calls=calls or None, device_ns=device_ns or None)


def _tables(text: str) -> list[_Table]:
    tables: list[_Table] = []
    read_row = None
    for line in text.split("\n"):
        if header := _HEADER.search(line):
            tables.append(_Table())
            read_row = _row_reader(line[: header.start()], line[header.end() :])
        elif tables and (total := _TOTAL.search(line)):
            setattr(tables[-1], "host_ns" if total[1] == "CPU" else "device_ns", _nanoseconds(total[2]))
            read_row = None
        elif read_row and (row := read_row(line)):
            tables[-1].rows[row] += 1
    return tables


def _row_reader(prefix: str, headings: str) -> Callable[[str], _Row | None]:
    """Names hold spaces and commas, and pasting may change the gaps, so cells are found by their form."""
    columns = [(str(each.lastgroup), "CPU" in each[0]) for each in _HEADING.finditer(headings)]
    cells = re.compile(CELL_GAP.join(f"({_CELLS.get(kind, _TIME)})" for kind, _ in columns))
    without_prefix = prefix_remover(prefix.rstrip('"'))

    def read_row(line: str) -> _Row | None:
        line = without_prefix(line)
        if not ((first := _FIRST_CELLS.search(line)) and (found := cells.match(line, first.start()))):
            return None
        row = dict(zip(columns, found.groups(), strict=True))
        host, whole, device, whole_device = (
            _nanoseconds(row.get((kind, on_host), "0s"))
            for on_host in (True, False)
            for kind in ("self", "whole")
        )
        calls = row.get(("calls", False))
        name = line[: first.start()].strip(' \t\xa0,;|"')
        # An overload's name has a column of its own.
        name = re.sub(r"^(\w+::\w+)\s+\w+$", r"\1", name)
        return _Row(name, host, whole, device, whole_device, int(calls) if calls else None)

    return read_row


def _nanoseconds(cell: str) -> float:
    number = cell.rstrip("umµs ")
    return float(round(float(number.replace(",", ".")) * _UNITS[cell[len(number) :].strip()]))


FORMAT = ProfileFormat(title="torch.profiler's key_averages() table", recognises=_recognises, read=_read)
