"""The performance table of Rockchip's RKNN: from eval_perf(), RKNN_QUERY_PERF_DETAIL or the runtime's log."""

import re
from collections import defaultdict
from collections.abc import Callable
from dataclasses import dataclass, field

from msgspec.structs import replace

from layerscope.errors import FormatError
from layerscope.formats.averaged import averaged_network
from layerscope.formats.balance import against_total
from layerscope.formats.profiles import CUT_SHORT, FRAGMENT, ProfileFormat
from layerscope.formats.saved_text import prefix_remover
from layerscope.formats.source import Source
from layerscope.records.capture_data import CaptureData, Item, build_capture
from layerscope.records.definitions import Note
from layerscope.records.network import Layer, LayerAverage, Network, Tensor

_GAP = r'[\s,;|"]++'
"""Between two cells of the printed table, of eval_perf.csv, or of a Markdown table."""
_HEADER = re.compile(
    rf"(?i)\b(?:(?P<layers>ID{_GAP}Op.?Type{_GAP}Data.?Type{_GAP}Target)"
    rf"|(?P<first_toolkit>Layer.ID{_GAP}Name{_GAP}(?:Operator{_GAP}Uid{_GAP})?Time.?\(us\))"
    rf"|(?P<types>Op.?Type{_GAP}Call.?Number{_GAP}CPU.?Time))"
)
_LAYER_ROW = re.compile(
    rf"\W*+(?P<id>\d{{1,9}}){_GAP}(?P<op>\w{{1,100}}?)(?:{_GAP})?(?P<type>(?:U?INT|B?FLOAT|TF)\d+|BOOL|UNDEFINED)"
    rf"{_GAP}(?P<target>[A-Z]{{3}})\b(?P<rest>.*)"
)
_SHAPE = re.compile(r"\(([\d, ]*+)\)")
_SHAPES = re.compile(r'(?:[\s,;|"\\]|\.\.\.|\([\d, ]*+\))*+')
_TOTAL = re.compile(r"Total (?:Operator Elapsed (?:Per Frame )?)?Time ?\(us\)\W+(\d{1,15})")
_MICROSECONDS = re.compile(r"\d{1,12}(?:\.\d+)?")
_NAME = re.compile(r'(?:^|[\s,;|"])(?!Up:)([\w/.][^\s,;|"]*+)[\s,;|"]*+$')
_BY_TYPE = Note(text="There is no table of layers, so each row is an operator type.", incomplete=True)
_DEBUG_MODE = "RKNN's per-layer timing slows the model, so these add up to more than a normal run takes."


@dataclass
class _Table:
    kind: str
    rows: list[tuple[Layer, float, int]] = field(default_factory=list)
    """Layers with their microseconds and calls."""
    ids: list[int] = field(default_factory=list)
    total_us: float | None = None


def _recognises(source: Source) -> bool:
    return (source.mentions("optype") or source.mentions("(us)")) and bool(_HEADER.search(source.text_head))


def _read(source: Source) -> CaptureData:
    found = [table for table in _tables(source.text()) if table.rows]
    # Converting a model prints the same table, with no times or with zeros.
    timed = [table for table in found if any(time for _, time, _ in table.rows)]
    tables = [table for table in timed if table.kind != "types"] or timed
    if not tables:
        raise FormatError(
            f"{source.name} is an RKNN layer table with no times: it is from rknn.build(), or is cut short. "
            "Call init_runtime(target=..., perf_debug=True) and give the output of eval_perf()."
        )
    whole = [table for table in tables if table.total_us is not None]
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


def _tables(text: str) -> list[_Table]:
    tables: list[_Table] = []
    add_row: Callable[[_Table, str], None] | None = None
    without_prefix = prefix_remover("")
    lines = text.split("\n")
    if _LAYER_ROW.search(lines[-1][:1000]):
        lines.pop()  # With no line break after it, the row may be cut inside its time or its name.
    for line in lines:
        if header := _HEADER.search(line):
            tables.append(_Table(str(header.lastgroup)))
            without_prefix = prefix_remover(line[: header.start()].rstrip('"'))
            add_row = _row_reader(tables[-1].kind, line[header.start() :])
        elif tables and (total := _TOTAL.search(line)):
            if add_row and tables[-1].kind != "types":
                tables[-1].total_us = float(total[1])
            add_row = None
        elif add_row:
            add_row(tables[-1], without_prefix(line))
    return tables


def _row_reader(kind: str, header: str) -> Callable[[_Table, str], None] | None:
    if kind != "layers":
        return _add_type if kind == "types" else _add_first_toolkit_row
    between = re.search(r"(?i)(?:Target|Output.?Shape)((?:(?!Shape).)*?)Time.?\(us\)", header)
    if not between:
        return None
    # The cycles are one column or three, depending on the release.
    skipped = between[1].lower().count("cycles")
    return lambda table, line: _add_layer(table, line, skipped)


def _add_layer(table: _Table, line: str, skipped: int) -> None:
    if not (row := _LAYER_ROW.match(line)) or not (shapes := _SHAPES.match(row["rest"])):
        return
    cells = re.split(_GAP, row["rest"][shapes.end() :], maxsplit=skipped + 1)
    if len(cells) <= skipped or not _MICROSECONDS.fullmatch(cells[skipped]):
        return
    found = _NAME.search(cells[-1][-1000:]) if len(cells) > skipped + 1 else None
    name = found[1] if found and re.search("[A-Za-z]", found[1]) else ""
    tensors = [
        Tensor(shape=tuple(map(int, re.findall(r"\d{1,9}", each)))) for each in _SHAPE.findall(shapes[0])
    ]
    outputs = len(tensors) - (row["op"] != "OutputOperator")
    source = name.partition(":")[2] or name
    layer = Layer(
        name=name or f"{row['op']} {row['id']}",
        op=row["op"],
        backend=row["target"],
        sources=(source,) if source else (),
        inputs=tuple(tensors[:outputs]),
        outputs=tuple(tensors[outputs:]),
        parameters={"DataType": row["type"]},
    )
    table.rows.append((layer, float(cells[skipped]), 1))
    table.ids.append(int(row["id"]))


def _add_first_toolkit_row(table: _Table, line: str) -> None:
    """The toolkit for RK1808 and RV1126 continues a long name on the next lines."""
    cells = re.split(_GAP, line.strip(' \t,;|"'))
    if len(cells) in (3, 5) and cells[0].isdecimal() and _MICROSECONDS.fullmatch(cells[-1]):
        table.rows.append(
            (Layer(name=cells[1], op=cells[2] if len(cells) == 5 else None), float(cells[-1]), 1)
        )
    elif len(cells) == 1 and re.search(r"\w", cells[0]) and table.rows:
        layer, time, calls = table.rows[-1]
        table.rows[-1] = replace(layer, name=(layer.name + cells[0])[:4096]), time, calls


def _add_type(table: _Table, line: str) -> None:
    """The type, its calls, its time on each kind of processor, its total time and its share."""
    cells = re.split(_GAP, line.strip(' \t,;|"'))
    if len(cells) >= 6 and cells[-1].endswith("%") and all(map(_MICROSECONDS.fullmatch, cells[1:-1])):
        table.rows.append((Layer(name=cells[0], op=cells[0]), float(cells[-2]), int(float(cells[1]))))


FORMAT = ProfileFormat(title="RKNN's performance table", recognises=_recognises, read=_read)
