"""OpenVINO benchmark_app's performance counters: average, detailed and sorted."""

import collections
import re

from layerscope.errors import FormatError
from layerscope.formats.averaged import averaged_network
from layerscope.formats.balance import against_total
from layerscope.formats.profiles import CUT_SHORT, ProfileFormat
from layerscope.formats.profiles.openvino import tables
from layerscope.formats.profiles.openvino.tables import Counter, CounterTable
from layerscope.formats.source import Source
from layerscope.records.capture_data import CaptureData, Item, build_capture
from layerscope.records.definitions import Loss, Note
from layerscope.records.network import Layer, LayerAverage, Network

_READERS = {
    tables.CSV_HEADER: tables.csv_tables,
    tables.JSON_KEY: tables.json_tables,
    tables.LOG_ROW: tables.log_tables,
}
_NPU_UNITS = {"DPU", "Shave", "SW", "DMA"}
_MAYBE_COMPILERS_OWN = re.compile(r"([A-Z][A-Za-z]*_)?\d+|.*\.\.\.")
_COMPILERS_SUFFIX = re.compile(r"/(WithoutBiases|sink_port_\d+|(variance/)?Fused_Add_)$")
_ROUNDING_NS = 1000
_ROWS_UNREAD = Note(text="Some rows are damaged. The others were read.", incomplete=True)


def _recognises(source: Source) -> bool:
    is_likely = source.mentions("layer") or source.mentions("_performance")
    return is_likely and any(signature.search(source.text_head) for signature in _READERS)


def _read(source: Source) -> CaptureData:
    found = next(read for signature, read in _READERS.items() if signature.search(source.text_head))(source)
    whole = [table for table in found if table.closed]
    requests = whole or found
    totals: dict[tuple[str, int], Counter] = {}
    for table in requests:
        seen: collections.Counter[str] = collections.Counter()
        for row in (row for row in table.rows if row.executed):
            seen[row.name] += 1
            key = row.name, seen[row.name]
            totals[key] = row._replace(ns=row.ns + totals[key].ns) if key in totals else row
    if not totals:
        cause = "has no layer that was executed" if whole else "is cut short before its first executed layer"
        cause = "has no row with a readable realTime" if any(table.unread for table in found) else cause
        raise FormatError(
            f"{source.name} {cause}. Run benchmark_app again with -report_type average_counters."
        )
    names = {row.name for table in requests for row in table.rows}
    rows = [(_layer(row, names), LayerAverage(mean_ns=row.ns / len(requests))) for row in totals.values()]
    notes = (f"Times are the mean of {len(requests)} infer requests' counters.",) * (len(requests) > 1)
    items: list[Item] = [*averaged_network(Network(name=source.stem, engine="openvino", notes=notes), rows)]
    items += [CUT_SHORT] if len(whole) < len(found) else [note for each in whole for note in _mismatch(each)]
    if unread := sum(table.unread for table in found):
        items += [Loss(events=unread, reason="their rows have no readable time"), _ROWS_UNREAD]
    return build_capture("openvino", items)


def _mismatch(table: CounterTable) -> list[Note]:
    if table.total_ns is None:
        return []
    summed = sum(row.ns for row in table.rows)
    return against_total(summed, table.total_ns, _ROUNDING_NS * len(table.rows) + summed * 1e-5)


def _layer(row: Counter, names: set[str]) -> Layer:
    inserted = row.op.lower() == "reorder"
    return Layer(
        name=row.name,
        op=row.op or None,
        backend=row.kernel if row.kernel in _NPU_UNITS else None,
        sources=() if inserted or _MAYBE_COMPILERS_OWN.fullmatch(row.name) else (_source(row.name),),
        serves=_served(row.name, names) if inserted else (),
        parameters={"execType": row.kernel} if row.kernel else {},
    )


def _source(name: str) -> str:
    return _COMPILERS_SUFFIX.sub("", name)


def _served(reorder: str, names: set[str]) -> tuple[str, ...]:
    """The CPU plug-in names a reorder PRODUCER_LAYOUT_LAYOUT_CONSUMER."""
    endings = (reorder[found.end() :] for found in re.finditer("_", reorder[:4096]))
    return next(((_source(each),) for each in endings if each in names), ())


FORMAT = ProfileFormat(
    title="OpenVINO benchmark_app counters (CSV, JSON, -pc)", recognises=_recognises, read=_read
)
