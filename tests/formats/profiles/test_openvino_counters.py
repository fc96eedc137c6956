import csv
import io
import json
import subprocess
import sys
from pathlib import Path

import pytest

from layerscope.errors import FormatError

from support.models import onnx_model
from support.needs import need_module
from support.profiles import column, network_of, openvino, summary_of

ROWS = [
    ("x", "NOT_RUN", "Parameter", 0),
    ("x_abcd_acdb_/a/Conv/WithoutBiases", "EXECUTED", "Reorder", 0.025),
    ("/a/Conv/WithoutBiases", "Status.EXECUTED", "Convolution", 1.552),
    ("relu", "OPTIMIZED_OUT", "Relu", 0),
    ("b/Relu;b/BiasAdd,1", "EXECUTED", "Add", 1200.5),
]


def resaved(separator, number=str, order=range(6)):
    """As a spreadsheet writes the table."""
    rows = [["layerName", "execStatus", "layerType", "execType", "realTime (ms)", "cpuTime (ms)"]]
    rows += [[name, status, op, "jit", number(ms), number(ms)] for name, status, op, ms in ROWS]
    rows += [[""] * 6, ["Total", "", "", "", number(1202.077), "0"]]
    text = io.StringIO()
    csv.writer(text, delimiter=separator).writerows([["My run"]] + [[row[n] for n in order] for row in rows])
    return text.getvalue()


@pytest.mark.parametrize(
    "text",
    [
        openvino(ROWS),
        openvino(ROWS, end=";"),
        openvino(ROWS, end=",,"),
        "".join(f'"{line}"\n' for line in openvino(ROWS).splitlines()),
        resaved(","),
        resaved("\t"),
        resaved(",", "{:,.3f}".format),
        resaved(";", lambda ms: str(ms).replace(".", ",")),
        resaved(";", lambda ms: f"{ms:,.3f}".translate(str.maketrans(",.", ".,"))),
        resaved(",", order=[4, 1, 0, 2, 3, 5]),
    ],
)
def test_the_table_however_it_was_saved(text):
    summary = summary_of(text)
    (network,) = summary["networks"]
    assert summary["complete"]
    assert column(network, "name") == [ROWS[1][0], ROWS[2][0], ROWS[4][0]]
    assert column(network, "mean_us") == pytest.approx([25, 1552, 1200500])
    assert (network["inferences"], network["layers"][1]["total_us"]) == (None, None)
    assert list(network["layers"][0]["serves"]) == list(network["layers"][1]["sources"]) == ["/a/Conv"]


def test_a_comma_that_could_be_either_is_refused():
    with pytest.raises(FormatError, match=r"line 2: the comma in '1,552'"):
        summary_of(openvino([("a", "EXECUTED", "Add", 1.552)]).replace(".", ","))


def test_a_time_that_became_a_date_is_refused():
    with pytest.raises(FormatError, match=r"line 2: '01. Mai' is not a time"):
        summary_of(openvino([("a", "EXECUTED", "Add", 1.5)]).replace("1.500", "01. Mai", 1))


def test_a_missing_column_is_named():
    with pytest.raises(FormatError, match="'layerName' is missing"):
        summary_of(resaved(",", order=range(1, 6)))


def test_rows_that_miss_their_total_are_reported():
    summary = summary_of(openvino(ROWS).replace(";1.552;", ";1552;"))
    assert not summary["complete"]
    assert "Total row" in summary["notes"][0]


def test_detailed_counters_are_the_mean_of_the_whole_requests():
    tables = [openvino([("a", "EXECUTED", "Add", ms), ("b", "EXECUTED", "Mul", 1)]) for ms in (1, 3, 50)]
    summary = summary_of("".join(tables)[:-40])
    assert column(summary["networks"][0], "mean_us") == [2000, 1000]
    assert summary["networks"][0]["inferences"] is None
    assert not summary["complete"]


def test_the_old_log_counts_microseconds():
    log = "conv1  EXECUTED  layerType: Conv  realTime: 706  cpu: 700  execType: jit\nTotal time: 706 us\n"
    assert column(network_of(log), "mean_us") == [706]


def test_the_average_json_of_the_cpp_tool():
    nodes = [{"name": "a", "status": "EXECUTED", "node_type": "Add", "real_time": 0.25, "exec_type": "jit"}]
    summary = summary_of(json.dumps({"avg_performance": {"nodes": nodes}, "report_type": "average"}))
    assert summary["complete"]
    assert column(summary["networks"][0], "mean_us") == [250]


def test_what_the_real_benchmark_app_writes():
    need_module("openvino")
    command = [sys.executable, "-c", "from openvino.tools.benchmark.main import main; main()"]
    command += ["-m", onnx_model("squeezenet"), "-niter", "2", "-nireq", "2", "-hint", "none"]
    command += ["-report_folder", ".", "-report_type", "detailed_counters", "-pc"]
    for extra, name in (([], "csv"), (["-json_stats"], "json")):
        log = subprocess.run(command + extra, capture_output=True, text=True, check=True).stdout
        from_log = column(network_of(log), "mean_us")
        text = Path(f"benchmark_detailed_counters_report.{name}").read_text()
        assert column(network_of(text), "mean_us") == pytest.approx(from_log)
        totals = [float(line.split()[2]) for line in log.splitlines() if line.startswith("Total time")]
        assert sum(from_log) == pytest.approx(sum(totals) / 2 * 1000)


def test_a_log_of_two_requests_behind_a_loggers_prefix():
    lines = [
        line
        for us in (400, 600)
        for line in (
            f"conv1   EXECUTED   layerType: Convolution   realTime: {us}   cpu: 86   execType: GPU",
            f"Total time: {us}   microseconds",
        )
    ]
    summary = summary_of("".join(f"[10:00:0{n}] {line}\n" for n, line in enumerate(lines)))
    (layer,) = summary["networks"][0]["layers"]
    assert (layer["name"], layer["mean_us"], summary["complete"]) == ("conv1", 500, True)
