"""Parquet tables, a folder for each, to which any number of captures can be added and queried together.

Every file of a table has the same columns, of types that Spark reads: none unsigned, no nanosecond dates.
"""

import hashlib
import re
from collections.abc import Iterable, Iterator, Sequence
from pathlib import Path
from typing import Any

import msgspec
import numpy as np

from layerscope.analysis.network_summary import NetworkSummary
from layerscope.analysis.summarise import summarise
from layerscope.exports import Export, ExportFormat
from layerscope.extras import require
from layerscope.records.capture_data import CaptureData
from layerscope.records.definitions import Machine
from layerscope.records.tables import SPAN_KINDS, Table

_ROW_GROUP = 250_000

_ORIGIN = {
    "string": "capture capture_id host cpu architecture system recorded_at",
    "int64": "cores",
    "bool": "complete",
}
_COLUMNS = {
    "networks": {
        "string": "network engine engine_version model_sha256 basis",
        "int64": "network_id threads inferences profiled_inferences warmup macs latency_count",
        "double": "latency_median_us latency_p95_us latency_p99_us latency_min_us profiled_us "
        "unattributed_us overlap_us load_us first_run_us",
    },
    "layers": {
        "string": "network engine basis name op backend module",
        "strings": "sources serves",
        "int64": "network_id layer calls macs bytes",
        "double": "share total_us mean_us median_us p95_us corrected_us device_us",
        "bool": "inferred",
    },
    "spans": {
        "string": "kind name network op thread",
        "int64": "network_id layer inference pid tid start_ns duration_ns self_ns",
        "double": "macs bytes",
        "bool": "profiled laid_out",
    },
    "samples": {
        "string": "category name units kind device",
        "int64": "core pid time_ns",
        "double": "value",
    },
}

Columns = dict[str, Any]


def write(export: Export, folder: Path) -> None:
    arrow, capture = require("pyarrow", "parquet"), export.capture
    origin = msgspec.structs.asdict(capture.machine or Machine())
    origin |= {"capture": export.name, "capture_id": _identity(capture), "complete": capture.complete}
    # Spark passes over files whose names start with a dot or an underscore.
    stem = re.sub(r"[^\w-]+", "-", Path(export.name).stem).strip("_-")[:50] or "capture"
    networks = summarise(capture).networks
    tables = {
        "networks": _by_column([_network_row(number, each) for number, each in enumerate(networks)]),
        "layers": _by_column(list(_layer_rows(networks))),
        "spans": _spans(arrow, capture),
        "samples": _samples(arrow, capture),
    }
    for name, chunks in tables.items():
        (folder / name).mkdir()
        path = folder / name / f"{stem}-{origin['capture_id']}.parquet"
        _write_table(arrow, path, _COLUMNS[name], origin, chunks)


def _identity(capture: CaptureData) -> str:
    """Derive an id from the content, since captures can share names and one exported twice must not count
    twice.
    """
    digest = hashlib.sha256()
    for item in capture.items():
        digest.update(item.tobytes() if isinstance(item, np.ndarray) else msgspec.msgpack.encode(item))
    return digest.hexdigest()[:16]


def _fields(arrow: Any, columns: dict[str, str]) -> list[Any]:
    types = {kind: arrow.list_(arrow.string()) if kind == "strings" else kind for kind in columns}
    return [arrow.field(name, types[kind]) for kind, names in columns.items() for name in names.split()]


def _write_table(
    arrow: Any, path: Path, columns: dict[str, str], origin: Columns, chunks: Iterable[Columns]
) -> None:
    """A column that a chunk lacks is null."""
    common, own = _fields(arrow, _ORIGIN), _fields(arrow, columns)
    schema = arrow.schema(common + own)
    with require("pyarrow.parquet", "parquet").ParquetWriter(path, schema, compression="zstd") as writer:
        for chunk in chunks:
            count = len(next(iter(chunk.values())))
            arrays = [arrow.repeat(arrow.scalar(origin[field.name], field.type), count) for field in common]
            for field in own:
                values = chunk.get(field.name, arrow.nulls(count))
                is_array = isinstance(values, arrow.Array)
                arrays.append(values.cast(field.type) if is_array else arrow.array(values, field.type))
            writer.write_table(arrow.table(arrays, schema=schema))


def _by_column(rows: list[Columns]) -> list[Columns]:
    names = dict.fromkeys(name for row in rows for name in row)
    return [{name: [row.get(name) for row in rows] for name in names}] if rows else []


def _network_row(number: int, network: NetworkSummary) -> Columns:
    latency = msgspec.structs.asdict(network.latency) if network.latency else {}
    row = msgspec.structs.asdict(network) | {"network_id": number, "network": network.name}
    return row | {f"latency_{name}": value for name, value in latency.items()}


def _layer_rows(networks: list[NetworkSummary]) -> Iterator[Columns]:
    for number, network in enumerate(networks):
        common = {
            "network_id": number,
            "network": network.name,
            "engine": network.engine,
            "basis": network.basis,
        }
        for position, layer in enumerate(network.layers):
            yield common | msgspec.structs.asdict(layer) | {"layer": position}


def _groups(table: Table, time: str) -> Iterator[Table]:
    order = np.argsort(table[time], kind="stable")
    return (table[order[at : at + _ROW_GROUP]] for at in range(0, len(table), _ROW_GROUP))


def _looked_up(arrow: Any, definitions: Sequence[Any], positions: Any, **fields: str) -> Columns:
    """For each column, a field of the definition at each position."""
    return {
        column: arrow.array([getattr(each, field) for each in definitions]).take(positions.astype(np.int64))
        for column, field in fields.items()
    }


def _spans(arrow: Any, capture: CaptureData) -> Iterator[Columns]:
    layers = [layer for network in capture.networks for layer in network.layers]
    first_layer = np.cumsum([0, *(len(network.layers) for network in capture.networks)])
    for table, kind in SPAN_KINDS.items():
        for rows in _groups(getattr(capture, table), "start"):
            chunk = {
                "kind": arrow.repeat(kind, len(rows)),
                "start_ns": rows["start"],
                "duration_ns": rows["duration"],
            }
            chunk |= _looked_up(arrow, capture.tracks, rows["track"], thread="name", pid="pid", tid="tid")
            if kind != "scope":
                chunk |= _looked_up(arrow, capture.networks, rows["network"], network="name", name="name")
                chunk["network_id"] = rows["network"].astype(np.int64)
            if kind == "inference":
                chunk |= {"inference": rows["number"], "profiled": rows["profiled"]}
            if kind in ("layer", "kernel"):
                chunk |= _looked_up(
                    arrow, layers, first_layer[rows["network"]] + rows["layer"], name="name", op="op"
                )
                chunk |= _looked_up(arrow, capture.networks, rows["network"], laid_out="laid_out")
                chunk["layer"] = rows["layer"].astype(np.int64)
                chunk["inference"] = arrow.array(rows["inference"], mask=rows["inference"] < 0)
            if kind == "layer":
                chunk["self_ns"] = rows["self_time"]
                chunk |= {name: arrow.array(rows[name], from_pandas=True) for name in ("macs", "bytes")}
            if kind in ("scope", "kernel"):
                chunk |= _looked_up(arrow, capture.labels, rows["label"], name="text")
            yield chunk


def _samples(arrow: Any, capture: CaptureData) -> Iterator[Columns]:
    multipliers = np.array([series.multiplier for series in capture.series])
    fields = {name: name for name in ("category", "name", "units", "kind", "device", "core", "pid")}
    for rows in _groups(capture.samples, "time"):
        values = arrow.array(rows["value"] * multipliers[rows["series"]], from_pandas=True)
        yield {"time_ns": rows["time"], "value": values} | _looked_up(
            arrow, capture.series, rows["series"], **fields
        )


FORMAT = ExportFormat(write=write, folder=True)
