"""The operator profile of TFLite's and LiteRT's benchmark_model, as text or CSV."""

import re
from collections.abc import Callable
from pathlib import PureWindowsPath

from msgspec.structs import replace

from layerscope.errors import FormatError
from layerscope.formats.averaged import averaged_network
from layerscope.formats.profiles import CUT_SHORT, ProfileFormat
from layerscope.formats.profiles.tflite.log import HEADER, Benchmark, LogReader, Row, Section
from layerscope.formats.source import Source
from layerscope.records.capture_data import CaptureData, Item, build_capture
from layerscope.records.definitions import Note
from layerscope.records.network import Averages, Layer, LayerAverage, Network

_OUTPUTS = re.compile(r"\[(.*)\](?::\d+)?")
_CONTROL_FLOW = {"WHILE", "IF", "CALL_ONCE", "STABLEHLO_WHILE", "STABLEHLO_COMPOSITE", "STABLEHLO_CASE"}
_KERNEL = "DelegateOpInvoke"
_TIME_ROUNDING_NS = 500
_SHARE_ROUNDING = 1e-4
"""A spreadsheet keeps two decimals of a percentage."""

_Timed = tuple[Layer, LayerAverage]


def _recognises(source: Source) -> bool:
    return source.mentions("called") and bool(HEADER.search(source.text_head))


def _read(source: Source) -> CaptureData:
    benchmarks, ended = LogReader(source.name).read(source.text())
    items: list[Item] = []
    for number, benchmark in enumerate(benchmarks):
        if sections := [each for each in benchmark.sections if each.kind != "setup" and each.rows]:
            items += _network(number, benchmark, sections, source.stem)
            items += filter(None, map(_missing, sections))
    if not items:
        raise FormatError(
            f"{source.name} has no whole row of the Run Order table of the regular runs: it is cut short, or "
            "holds only the initialisation or the summaries. Give all that --enable_op_profiling=true writes."
        )
    return build_capture("tflite", items + [CUT_SHORT] * (not ended))


def _missing(section: Section) -> Note | None:
    if section.nodes is not None and section.nodes != len(section.rows):
        text = (
            f"A table has {len(section.rows):,} rows for its {section.nodes:,} nodes. logcat drops the end "
            "of long messages: --profiling_output_csv_file=FILE writes them all."
        )
        return Note(text=text, incomplete=True)
    return CUT_SHORT if section.runs is None else None


def _network(
    number: int, benchmark: Benchmark, sections: list[Section], stem: str
) -> tuple[Network, Averages]:
    main, settings = sections[0], benchmark.settings
    timed = [(section, each) for section in sections for each in _timed_layers(section, main)]
    rows, notes = [each for _, each in timed], []
    in_subgraphs = [each for section, each in timed if section.kind == "subgraph" and section is not main]
    kernels = [(layer, time) for layer, time in rows if layer.parameters.get("node type") == _KERNEL]
    for holds, inner, what in (
        (lambda layer: layer.op in _CONTROL_FLOW, in_subgraphs, "the subgraphs of control-flow nodes"),
        (_is_delegate_node, kernels, "the kernels inside delegate nodes"),
    ):
        notes += _take_out(rows, holds, inner, what)
    setup_ns = next((each.run_ns for each in benchmark.sections if each.kind == "setup"), None)
    load_ns = float(settings["load"]) * 1e6 if "load" in settings else setup_ns
    network = Network(
        id=number,
        name=PureWindowsPath(settings["graph"]).stem if "graph" in settings else stem,
        engine="litert",
        threads=int(settings.get("threads", 0)) or None,
        load_ns=None if load_ns is None else round(min(load_ns, 1e18)),
        notes=tuple(notes),
    )
    return averaged_network(network, rows, main.runs, main.run_ns)


def _timed_layers(section: Section, main: Section) -> list[_Timed]:
    """A subgraph's table is per run in which it was entered."""
    scale = section.runs / main.runs if section.runs and main.runs else 1.0
    uncounted = not any(row.calls for row in section.rows)  # As in every file of 2018.
    rows = []
    for row in section.rows:
        calls = (1.0 if uncounted else _calls(row, section.run_ns)) * scale
        rows.append((_layer(row, section), LayerAverage(mean_ns=row.call_ns * calls, calls=calls)))
    return rows


def _calls(row: Row, run_ns: float | None) -> float:
    """The column is rounded down, so the share tells better how often a node ran that ran unevenly."""
    if not (run_ns and row.share and row.call_ns):
        return row.calls
    rounding = _TIME_ROUNDING_NS * row.calls + _SHARE_ROUNDING * run_ns if row.calls else 0
    if row.share * run_ns <= row.call_ns * row.calls + rounding:
        return row.calls
    return min(row.share * run_ns / row.call_ns, row.calls + 1)


def _layer(row: Row, section: Section) -> Layer:
    layer = Layer(
        name=row.name, op=row.op, parameters={"subgraph": section.subgraph} if section.subgraph else {}
    )
    if row.name.startswith("Delegate/"):
        kernel = row.name.removeprefix("Delegate/").rpartition(":")[0].replace("\t", ",")
        layer = replace(layer, op=kernel or row.op, backend="delegate")
        return replace(layer, parameters={"node type": row.op}) if row.op == _KERNEL else layer
    if _is_delegate_node(layer):
        return replace(layer, backend="delegate")
    # A node is named by its outputs, and the converter joins the names of what it fused with semicolons.
    outputs = _OUTPUTS.fullmatch(row.name)
    sources = filter(None, re.split(r";|[,\t] ", outputs[1])) if outputs else ()
    return replace(layer, backend="CPU", sources=tuple(dict.fromkeys(sources)))


def _is_delegate_node(layer: Layer) -> bool:
    return "delegate" in (layer.op or "").lower() and layer.name.startswith("[")


def _take_out(
    rows: list[_Timed], holds: Callable[[Layer], bool], inner: list[_Timed], what: str
) -> list[str]:
    """Leave the outer nodes their self time, so that nothing counts twice. Returns the notes."""
    outer = [index for index, (layer, _) in enumerate(rows) if holds(layer)]
    outer_ns = sum(rows[index][1].mean_ns or 0 for index in outer)
    if not (inner and outer_ns):
        return []
    kept = max(1 - sum(time.mean_ns or 0 for _, time in inner) / outer_ns, 0)
    for index in outer:
        layer, time = rows[index]
        rows[index] = layer, replace(time, mean_ns=(time.mean_ns or 0) * kept)
    shared = ", in proportion: the file does not say which holds which" * (len(outer) > 1)
    return [f"The time of {what} is listed apart and taken off those nodes{shared}."]


FORMAT = ProfileFormat(
    title="TFLite and LiteRT benchmark_model (text, CSV)",
    recognises=_recognises,
    read=_read,
)
