"""The operator profile of TFLite's and LiteRT's benchmark_model, as text or CSV."""

from collections.abc import Iterator
from pathlib import PureWindowsPath

from layerscope.errors import FormatError
from layerscope.formats.averaged import averaged_network
from layerscope.formats.profiles import CUT_SHORT, ProfileFormat
from layerscope.formats.profiles.tflite.graphs import Graph, entry_graphs
from layerscope.formats.profiles.tflite.log import HEADER, Benchmark, LogReader, Section
from layerscope.formats.source import Source
from layerscope.records.capture_data import CaptureData, Item, build_capture
from layerscope.records.definitions import Note
from layerscope.records.network import Averages, Network

_WITHOUT_RUN_ORDER = {
    "by type": "There is no Run Order table, so each row is an operator type and not a layer.",
    "slowest": "There is no Run Order table, so only the slowest layers are listed, and shares are of those.",
}


def _recognises(source: Source) -> bool:
    return source.mentions("called") and bool(HEADER.search(source.text_head))


def _read(source: Source) -> CaptureData:
    benchmarks, ended = LogReader(source.name).read(source.text())
    items: list[Item] = []
    count = 0
    for benchmark in benchmarks:
        sections = [each for each in benchmark.sections if each.kind != "setup" and each.rows]
        graphs = entry_graphs(sections)
        for graph in graphs:
            items += _network(count, benchmark, graph, source.stem, len(graphs) > 1)
            count += 1
        items += (note for section in sections for note in _missing(section))
    if not items:
        raise FormatError(
            f"{source.name} has no whole row of the regular runs: it is cut short, or holds only the "
            "initialisation. Give all that --enable_op_profiling=true writes."
        )
    return build_capture("tflite", items + [CUT_SHORT] * (not ended))


def _missing(section: Section) -> Iterator[Note]:
    if text := _WITHOUT_RUN_ORDER.get(section.listing):
        yield Note(text=text, incomplete=True)
    elif section.nodes is not None and section.nodes != len(section.rows):
        text = (
            f"A table has {len(section.rows):,} rows for its {section.nodes:,} nodes. logcat drops the end "
            "of long messages: --profiling_output_csv_file=FILE writes them all."
        )
        yield Note(text=text, incomplete=True)
    elif section.runs is None:
        yield CUT_SHORT


def _network(
    number: int, benchmark: Benchmark, graph: Graph, stem: str, is_one_of_several: bool
) -> tuple[Network, Averages]:
    settings, entry = benchmark.settings, graph.entry
    name = PureWindowsPath(settings["graph"]).stem if "graph" in settings else stem
    if is_one_of_several:
        part = "delegate kernels" if entry.kind == "delegate" else f"subgraph {entry.subgraph or 0}"
        name = entry.name or f"{name} {part}"
    setup_ns = next((each.run_ns for each in benchmark.sections if each.kind == "setup"), None)
    load_ns = float(settings["load"]) * 1e6 if "load" in settings else setup_ns
    rows, run_ns, notes = graph.layers()
    network = Network(
        id=number,
        name=name,
        engine="litert",
        threads=int(settings.get("threads", 0)) or None,
        load_ns=None if load_ns is None else round(min(load_ns, 1e18)),
        notes=tuple(notes),
    )
    return averaged_network(network, rows, entry.runs, run_ns)


FORMAT = ProfileFormat(
    title="TFLite and LiteRT benchmark_model (text, CSV)",
    recognises=_recognises,
    read=_read,
)
