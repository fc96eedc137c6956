import csv
import io
from pathlib import Path

import pytest

from layerscope.errors import FormatError

from support.command import refusal
from support.profiles import column, network_of, summary_of, tflite, tflite_section

ROWS = [
    ("CONV_2D", 1.5, 1, "[a/Relu;a/Conv2D]:0"),
    ("Convolution (NHWC, F32) IGEMM", 0.25, 4, "Delegate/Convolution (NHWC, F32) IGEMM:1"),
    ("SPLIT", 0.5, 1, "[left, right]:2"),
]
PREFIXES = [
    "",
    "05-31 10:31:13.{n:03} {n:5} 21767 I tflite  : ",
    "I/tflite  ({n:5}): ",
    "2023-05-31 10:31:13.{n:03} 217-217/org.tensorflow.lite.benchmark I/tflite: ",
    "2018-09-10 12:36:37.{n:06}: I tensorflow/core/util/stat_summarizer.cc:85] ",
]


def check(text):
    summary = summary_of(text)
    (network,) = summary["networks"]
    assert summary["complete"]
    assert column(network, "op") == [row[0] for row in ROWS]
    assert column(network, "mean_us") == pytest.approx([1500, 1000, 500])
    assert column(network, "calls") == [50, 200, 50]
    assert list(map(list, column(network, "sources"))) == [["a/Relu", "a/Conv2D"], [], ["left", "right"]]
    assert (network["inferences"], network["profiled_us"], network["load_us"]) == (50, 3000, 2500)
    assert column(network, "median_us") == [None] * 3


@pytest.mark.parametrize("prefix", PREFIXES)
@pytest.mark.parametrize("options", [{}, {"start": True}, {"csv": True}, {"csv": True, "start": True}])
def test_each_layout_behind_each_logger(prefix, options):
    lines = tflite(ROWS, **options).splitlines(keepends=True)
    other_program = "05-31 10:31:13.100   99    99 W Thermal : 41.0, 12% of limit\n"
    check(
        "".join(prefix.format(n=7 * n) + line + other_program * bool(prefix) for n, line in enumerate(lines))
    )


def test_tabs_that_a_terminal_turned_into_spaces():
    check(tflite(ROWS).expandtabs())


@pytest.mark.parametrize(("separator", "mark"), [(",", "."), (";", ","), ("\t", ".")])
def test_a_csv_saved_again_by_a_spreadsheet(separator, mark):
    def cell(text):
        try:
            number = f"{float(text[:-1]):.2f}%" if text.endswith("%") else f"{float(text):g}"
        except ValueError:
            return text
        return number.replace(".", mark)

    rows = [[*map(cell, line.split(",")), *[""] * 9][:9] for line in tflite(ROWS, csv=True).splitlines()]
    text = io.StringIO()
    csv.writer(text, delimiter=separator).writerows(rows)
    check(text.getvalue())


def test_a_node_that_runs_only_sometimes_is_weighed_by_its_share():
    network = network_of(tflite([("ADD", 1, 1, "[a]:0"), ("MUL", 2, 0.5, "[b]:1"), ("SUB", 2, 1.5, "[c]:2")]))
    assert column(network, "mean_us") == pytest.approx([1000, 1000, 3000], rel=1e-4)


def test_the_first_versions_counted_no_calls():
    text = tflite_section([("ADD", 1.5, 1, "[a]")]).replace("             1\t[a]", "             0\t[a]")
    assert column(network_of(text), "mean_us") == [1500]


def test_subgraphs_do_not_count_twice():
    text = (
        "Primary graph (name: main) profile:\n"
        + tflite_section([("WHILE", 10, 1, "[loop]:0"), ("ADD", 1, 1, "[sum]:1")])
        + "Subgraph (index: 1, name: body) profile:\n"
        + tflite_section([("MUL", 2, 8, "[step]:0")], runs=25)
    )
    network = network_of(text)
    assert column(network, "mean_us") == pytest.approx([2000, 1000, 8000])
    assert network["unattributed_us"] == pytest.approx(0)


def test_delegate_kernels_do_not_count_twice():
    kernels = [("DelegateOpInvoke", 3, 1, "Delegate/Convolution (NHWC, F32):0")]
    text = (
        tflite([("TfLiteXNNPackDelegate", 4, 1, "[out]:9")])
        + "Delegate internal: \n"
        + tflite_section(kernels)
    )
    network = network_of(text)
    assert column(network, "mean_us") == pytest.approx([1000, 3000])
    assert column(network, "op") == ["TfLiteXNNPackDelegate", "Convolution (NHWC, F32)"]


def test_each_benchmark_of_a_log_is_a_network():
    logs = [f"INFO: Graph: [/data/m{n}.tflite]\nINFO: Num threads: [{n}]\n{tflite(ROWS[:n])}" for n in (1, 2)]
    networks = summary_of("".join(logs))["networks"]
    assert [(each["name"], each["threads"], len(each["layers"])) for each in networks] == [
        ("m1", 1, 1),
        ("m2", 2, 2),
    ]


def test_rows_that_logcat_dropped_are_missed():
    summary = summary_of("".join(line for line in tflite(ROWS).splitlines(True) if "SPLIT" not in line))
    assert not summary["complete"]
    assert "2 rows for its 3 nodes" in summary["notes"][0]


def test_initialisation_alone_is_no_profile():
    with pytest.raises(FormatError, match="initialisation"):
        summary_of(tflite(ROWS).partition("Operator-wise")[0])


def test_a_row_that_lacks_a_cell_is_refused():
    heading = "node type, first, avg_ms, %, cdf%, mem KB, times called, name"
    Path("a.csv").write_text(
        f"{heading}\nConvolution (NHWC, F32), 0.096, 0.13, 7.4%, 0, 1, Delegate/Conv:0\n\n"
    )
    assert "line 2: the row has fewer cells" in refusal("report", "a.csv")
