"""The performance table of Rockchip's RKNN: from eval_perf(), RKNN_QUERY_PERF_DETAIL or the runtime's log."""

import re
from collections import defaultdict
from collections.abc import Callable
from dataclasses import dataclass, field
from functools import partial

from msgspec.structs import replace

from layerscope.errors import FormatError
from layerscope.formats.averaged import averaged_network
from layerscope.formats.balance import against_total
from layerscope.formats.profiles import CUT_SHORT, FRAGMENT, ProfileFormat
from layerscope.formats.saved_text import CELL_GAP, ROW_NUMBER, Columns, prefix_remover, whole_number
from layerscope.formats.source import Source
from layerscope.records.capture_data import CaptureData, Item, build_capture
from layerscope.records.definitions import Note
from layerscope.records.network import Layer, LayerAverage, Network, Tensor

_HEADER = re.compile(
    rf"(?i)\b(?:(?P<layers>ID{CELL_GAP}Op.?Type{CELL_GAP}Data.?Type{CELL_GAP}Target)"
    rf"|(?P<first_toolkit>Layer.ID{CELL_GAP}Name{CELL_GAP}(?:Operator{CELL_GAP}Uid{CELL_GAP})?Time.?\(us\))"
    rf"|(?P<types>Op.?Type{CELL_GAP}Call.?Number{CELL_GAP}CPU.?Time))"
)
_LAYER_ROW = re.compile(
    rf"\W*+(?P<id>\d{{1,9}}){CELL_GAP}(?P<op>\w{{1,100}}?)(?:{CELL_GAP})?(?P<type>(?:U?INT|B?FLOAT|TF)\d+|BOOL|UNDEFINED)"
    rf"{CELL_GAP}(?P<target>[A-Z]{{3}})\b(?P<rest>.*)"
)
_SHAPE = re.compile(r"\(([\d, ]*+)\)")
_SHAPES = re.compile(r'(?:[\s,;|"\\]|\.\.\.|\([\d, ]*+\))*+')
_TOTAL = re.compile(
    r"Total (?:Operator Elapsed (?:Per Frame )?)?Time ?\(us\)\W+(\d{1,3}(?:[., ]\d{3})+\b|\d{1,15})"
)
_DELIMITED = re.compile(r'(?i)"?ID"? *[,;\t|]')
_OUTPUT = "OutputOperator"
_MICROSECONDS = re.compile(r"\d{1,12}(?:\.\d+)?")
_NAME = re.compile(r'(?:^|[\s,;|"])(?!Up:)([\w/.][^\s,;|"]*+)[\s,;|"]*+$')
_BY_TYPE = Note(text="There is no table of layers, so each row is an operator type.", incomplete=True)
_DEBUG_MODE = "RKNN's per-layer timing slows the model, so these add up to more than a normal run takes."


@dataclass
class _Table:
    kind: str
    delimited: bool
    """Whether it is CSV or Markdown, and not laid out with spaces."""
    rows: list[tuple[Layer, float, int]] = field(default_factory=list)
    """Layers with their microseconds and calls."""
    ids: list[int] = field(default_factory=list)
    total_us: float | None = None

    def add(self, number: int, layer: Layer, microseconds: float) -> None:
        self.rows.append((replace(layer, name=layer.name or f"{layer.op} {number}"), microseconds, 1))
        self.ids.append(number)

    @property
    def has_ended(self) -> bool:
        """A spreadsheet of the rows may lack the total, but a model ends with an output."""
        return self.total_us is not None or (self.delimited and self.rows[-1][0].op == _OUTPUT)


_RowReader = Callable[[_Table, str, str], None]
"""Adds a line to a table, if it is a row. The last argument names the line in errors."""


def _recognises(source: Source) -> bool:
    return (source.mentions("optype") or source.mentions("(us)")) and bool(_HEADER.search(source.text_head))


def _read(source: Source) -> CaptureData:
    found = [table for table in _tables(source.text(), source.name) if table.rows]
    # Converting a model prints the same table, with no times or with zeros.
    timed = [table for table in found if any(time for _, time, _ in table.rows)]
    tables = [table for table in timed if table.kind != "types"] or timed
    if not tables:
        raise FormatError(
            f"{source.name} is an RKNN layer table with no times: it is from rknn.build(), or is cut short. "
            "Call init_runtime(target=..., perf_debug=True) and give the output of eval_perf()."
        )
    whole = [table for table in tables if table.has_ended]
    items: list[Item] = [_BY_TYPE] if tables[0].kind == "types" else [CUT_SHORT] * (len(whole) < len(tables))
    by_layers = defaultdict(list)
    for table in whole or tables:
        by_layers[tuple((layer.name, layer.op) for layer, _, _ in table.rows)].append(table)
        items += _missing(table)
    for number, runs in enumerate(by_layers.values()):
        rows = [
            (
                same[0][0],
                LayerAverage(mean_ns=sum(us for _, us, _ in same) * 1000 / len(runs), calls=same[0][2]),
            )
            for same in zip(*(run.rows for run in runs), strict=True)
        ]
        notes = (_DEBUG_MODE, *[f"Times are the mean of {len(runs):,} tables."] * (len(runs) > 1))
        network = Network(id=number, name=source.stem, engine="rknn", resolution_ns=1000, notes=notes)
        items += averaged_network(network, rows)
    return build_capture("rknn", items)


def _missing(table: _Table) -> list[Note]:
    if table.total_us is not None:
        return against_total(sum(time for _, time, _ in table.rows), table.total_us, len(table.rows))
    has_gaps = table.ids and (table.ids[0] > 1 or table.ids[-1] - table.ids[0] >= len(table.ids))
    return [FRAGMENT] if has_gaps else []


def _tables(text: str, name: str) -> list[_Table]:
    tables: list[_Table] = []
    add_row: _RowReader | None = None
    without_prefix = prefix_remover("")
    lines = text.split("\n")
    for number, line in enumerate(lines, 1):
        if header := _HEADER.search(line):
            headings = line[header.start() - line[: header.start()].endswith('"') :]
            tables.append(_Table(str(header.lastgroup), bool(_DELIMITED.match(headings))))
            without_prefix = prefix_remover(line[: header.start()].rstrip('"'))
            add_row = _row_reader(tables[-1], headings)
        elif tables and (total := _TOTAL.search(line)):
            if add_row and tables[-1].kind != "types":
                tables[-1].total_us = whole_number(f"{name}, line {number}", total[1])
            add_row = None
        # A printed row with no line break after it may be cut inside its time or its name.
        elif add_row and (number < len(lines) or tables[-1].kind == "types" or tables[-1].delimited):
            add_row(tables[-1], without_prefix(line), f"{name}, line {number}")
    return tables


def _row_reader(table: _Table, header: str) -> _RowReader | None:
    if table.kind != "layers":
        return _add_type if table.kind == "types" else _add_first_toolkit_row
    between = re.search(r"(?i)(?:Target|Output.?Shape)((?:(?!Shape).)*?)Time.?\(us\)", header)
    if not between:
        return None
    if table.delimited:
        return partial(_add_delimited_layer, Columns(header, "inputshape"))
    # The cycles are one column or three, depending on the release.
    return partial(_add_printed_layer, between[1].lower().count("cycles"))


def _add_delimited_layer(columns: Columns, table: _Table, line: str, where: str) -> None:
    cells = columns.cells(line)
    if ROW_NUMBER.fullmatch(cells.get("id", "")) and "timeus" in cells:
        shapes = f"{cells.get('inputshape', '')},{cells.get('outputshape', '')}"
        layer = _layer(cells["optype"], cells["datatype"], cells["target"], shapes, cells.get("fullname", ""))
        table.add(whole_number(where, cells["id"]), layer, whole_number(where, cells["timeus"]))


def _add_printed_layer(skipped: int, table: _Table, line: str, _: str) -> None:
    """Cells may be empty or touch each other, so they are found by their form."""
    if not (row := _LAYER_ROW.match(line)) or not (shapes := _SHAPES.match(row["rest"])):
        return
    cells = re.split(CELL_GAP, row["rest"][shapes.end() :], maxsplit=skipped + 1)
    if len(cells) <= skipped or not _MICROSECONDS.fullmatch(cells[skipped]):
        return
    found = _NAME.search(cells[-1][-1000:]) if len(cells) > skipped + 1 else None
    name = found[1] if found and re.search("[A-Za-z]", found[1]) else ""
    layer = _layer(row["op"], row["type"], row["target"], shapes[0], name)
    table.add(int(row["id"]), layer, float(cells[skipped]))


def _layer(op: str, data_type: str, target: str, shapes: str, name: str) -> Layer:
    tensors = [Tensor(shape=tuple(map(int, re.findall(r"\d{1,9}", each)))) for each in _SHAPE.findall(shapes)]
    inputs = len(tensors) - (op != _OUTPUT)
    source = name.partition(":")[2] or name
    return Layer(
        name=name,
        op=op,
        backend=target,
        sources=(source,) if source else (),
        inputs=tuple(tensors[:inputs]),
        outputs=tuple(tensors[inputs:]),
        parameters={"DataType": data_type},
    )


def _add_first_toolkit_row(table: _Table, line: str, _: str) -> None:
    """The toolkit for RK1808 and RV1126 continues a long name on the next lines."""
    cells = re.split(CELL_GAP, line.strip(' \t,;|"'))
    if len(cells) in (3, 5) and cells[0].isdecimal() and _MICROSECONDS.fullmatch(cells[-1]):
        table.rows.append(
            (Layer(name=cells[1], op=cells[2] if len(cells) == 5 else None), float(cells[-1]), 1)
        )
    elif len(cells) == 1 and re.search(r"\w", cells[0]) and table.rows:
        layer, time, calls = table.rows[-1]
        table.rows[-1] = replace(layer, name=(layer.name + cells[0])[:4096]), time, calls


def _add_type(table: _Table, line: str, _: str) -> None:
    """The type, its calls, its time on each kind of processor, its total time and its share."""
    cells = re.split(CELL_GAP, line.strip(' \t,;|"'))
    if len(cells) >= 6 and cells[-1].endswith("%") and all(map(_MICROSECONDS.fullmatch, cells[1:-1])):
        table.rows.append((Layer(name=cells[0], op=cells[0]), float(cells[-2]), int(float(cells[1]))))


FORMAT = ProfileFormat(title="RKNN's performance table", recognises=_recognises, read=_read)
