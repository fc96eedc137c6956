"""RKNN's performance tables."""

import pytest

from layerscope.errors import FormatError

from support.profiles import column, network_of, rknn, summary_of

ROWS = [
    ("InputOperator", "CPU", 10, "image"),
    ("Conv", "NPU", 400, "/stem/Conv"),
    ("Softmax", "CPU", 90, "p"),
]
BY_TYPE = """\
OpType    CallNumber   CPUTime(us)  GPUTime(us)  NPUTime(us)  TotalTime(us)  TimeRatio(%)
Conv      2            0            0            400          400            80.00%
Softmax   1            100          0            0            100            20.00%
Total                  100          0            400          500
"""


def test_layers():
    network = network_of(rknn(ROWS) + BY_TYPE)
    assert column(network, "mean_us") == [10, 400, 90]
    assert column(network, "backend") == ["CPU", "NPU", "CPU"]
    assert column(network, "sources") == [["image"], ["/stem/Conv"], ["p"]]
    assert network["layers"][1]["outputs"][0]["shape"] == [1, 4, 8, 8]


def test_the_runtimes_log_has_a_table_for_each_run():
    prefix = "D RKNN: [05:07:06.566] "
    slower = [(op, target, 3 * us, name) for op, target, us, name in ROWS]
    assert column(network_of(rknn(ROWS, prefix) + rknn(slower, prefix)), "mean_us") == [20, 800, 180]


def test_older_releases_have_three_columns_of_cycles():
    text = rknn(ROWS).replace("Cycles(DDR/NPU/Total)", "DDR Cycles  NPU Cycles  Total Cycles")
    assert network_of(text.replace("700/900/900", "700   900   900")) == network_of(rknn(ROWS))


def test_the_first_toolkit_wraps_names():
    network = network_of(
        "Layer ID    Name          Operator       Uid    Time(us)\n"
        "0           net/stem/Rel  CONVOLUTION    1      920\n"
        "            u6_2\n"
        "1           net/pool      POOLING        3      80\n"
        "Total Time(us): 1000\n"
    )
    assert (column(network, "name"), column(network, "mean_us")) == (
        ["net/stem/Relu6_2", "net/pool"],
        [920, 80],
    )


@pytest.mark.parametrize(
    ("separator", "time", "shape"),
    [(",", "1400", "(1,4)"), (",", '"1,400"', '"(1,4)"'), (";", "1.400", "(1,4)"), (" | ", "1 400", "(1,4)")],
)
def test_a_spreadsheet(separator, time, shape):
    rows = [
        ["ID", "OpType", "DataType", "Target", "InputShape", "OutputShape", "Time(us)", "FullName", "Notes"],
        ["1", "Conv", "INT8", "NPU", shape, shape, time, "Conv:stem", "slow"],
        ["2", "OutputOperator", "INT8", "CPU", shape, "\\", "20", "OutputOperator:out", "ok"],
    ]
    text = "\n".join(map(separator.join, rows))
    summary = summary_of(text)
    stem, _ = summary["networks"][0]["layers"]
    assert (stem["name"], stem["mean_us"], stem["outputs"][0]["shape"]) == ("Conv:stem", 1400, [1, 4])
    assert summary["complete"]
    with pytest.raises(FormatError, match="line 2: 'n/a'"):
        summary_of(text.replace(time, "n/a"))


def test_the_ranking_table_alone():
    summary = summary_of(BY_TYPE)
    assert (column(summary["networks"][0], "mean_us"), summary["complete"]) == ([400, 100], False)


def test_rows_that_were_left_out_of_a_paste():
    summary = summary_of("".join(line for line in rknn(ROWS).splitlines(True) if "/stem" not in line))
    assert (summary["complete"], summary["sound"]) == (False, False)


def test_the_table_of_a_conversion_has_no_times():
    with pytest.raises(FormatError, match="perf_debug=True"):
        summary_of(rknn(ROWS).replace("Time(us)     ", ""))
