"""The Parquet export, as DuckDB reads it."""

import re
from pathlib import Path

from support.command import cli
from support.export_samples import ODD_NAME, averages, timeline
from support.needs import ROOT, need_module

duckdb = need_module("duckdb")
parquet = need_module("pyarrow.parquet")


def export(capture):
    cli("export", capture, "--format", "parquet", "-o", "fleet")


def rows(sql):
    return duckdb.sql(sql).fetchall()


def test_the_documented_query_over_a_fleet():
    for host, scale in (("board-1", 1), ("board-2", 3), ("board-2", 3)):
        export(timeline("app.lsc", host, scale))
    (query,) = re.findall(r"```sql\n(.*?)```", (ROOT / "docs/exports.md").read_text(), re.S)
    assert rows(query) == [
        ("board-2", "net", 270, "conv", 150),
        ("board-1", "net", 90, "conv", 50),
    ]


def test_spans_and_samples():
    export(timeline())
    assert rows(
        "select kind, name, count(*), sum(duration_ns), sum(self_ns), sum(macs), max(inference)"
        " from 'fleet/spans/*.parquet' group by all order by 4"
    ) == [
        ("layer", "reorder", 3, 30_000, 30_000, 0, 4),
        ("layer", ODD_NAME, 3, 60_000, 60_000, None, 4),
        ("layer", "conv_fused", 3, 150_000, 150_000, 1800, 4),
        ("inference", "net", 6, 570_000, None, None, 5),
        ("scope", "frame", 3, 750_000, None, None, None),
    ]
    assert rows(
        "select name, units, kind, list(value order by time_ns) from 'fleet/samples/*.parquet' group by all"
    ) == [("Power", "W", "absolute", [1, 2, 3])]
    for table in ("spans", "layers", "samples", "networks"):
        origin = f"select distinct capture, host, cpu, cores from 'fleet/{table}/*.parquet'"
        assert rows(origin) == [("app.lsc", "board-1", "Cortex-A76", 4)]


def test_averages_sit_beside_timelines_in_the_same_columns():
    export(timeline())
    export(averages())
    assert rows(
        "select sources, mean_us, median_us, host from 'fleet/layers/*.parquet' where layer = 0 order by 2"
    ) == [
        (["conv", "relu"], 5, None, None),
        (["conv", "relu"], 50, 50, "board-1"),
    ]
    for folder in Path("fleet").iterdir():
        first, second = map(parquet.read_schema, folder.iterdir())
        assert first == second
        assert {str(field.type) for field in first} <= {
            "string",
            "int64",
            "double",
            "bool",
            "list<element: string>",
        }
