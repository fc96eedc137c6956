import pytest

from layerscope.formats.profiles.trtexec.names import describe

from support.profiles import column, network_of, summary_of, trtexec


def test_averages_stay_averages():
    network = network_of(trtexec([("Conv_0 + Relu_1", 2.0), ("Reshape_2", 0)]))
    assert network["inferences"] == 4
    assert column(network, "mean_us") == [500, 0]
    assert column(network, "total_us") == [2000, 0]
    assert column(network, "median_us") == [250, 0]
    assert column(network, "p95_us") == [None, None]
    assert network["latency"] is network["profiled_us"] is None


def test_a_repeated_name_is_one_layer_with_no_median():
    (layer,) = network_of(trtexec([("copy", 2.0), ("copy", 1.0)]))["layers"]
    assert (layer["calls"], layer["total_us"], layer["median_us"]) == (8, 3000, None)


def test_all_zero_timers_are_unavailable():
    text = trtexec([("a", 0), ("b", 0)]).replace('"percentage" : 1', '"percentage" : -nan')
    summary = summary_of(text)
    assert summary["complete"]
    assert column(summary["networks"][0], "mean_us") == [None, None]
    assert "unavailable" in summary["networks"][0]["notes"][0]


def test_a_row_that_is_no_json_is_counted_and_the_rest_are_read():
    summary = summary_of(trtexec([("a", 1), ('b", "timeMs" : 1.2.3, "c', 1), ("c\x1fd", 1)]))
    assert column(summary["networks"][0], "name") == ["a", "c\x1fd"]
    assert (summary["complete"], summary["lost_events"]) == (False, 1)


def test_names_are_read_though_nothing_in_them_is_escaped():
    names = ['say "b"', r"C:\Users\x", '"last", "one"']
    summary = summary_of(trtexec([(name, 1) for name in names]))
    assert (column(summary["networks"][0], "name"), summary["complete"]) == (names, True)


LOGGED = """=== Profile (200 iterations ) ===
   Time(ms)     Avg.(ms)   Median(ms)   Time(%)   Layer
      40.00       0.2000       0.1900      80.0   Conv_0
      10.00       0.0500       0.0500      20.0   Gemm_2
      50.00       0.2500       0.2400     100.0   Total
"""


@pytest.mark.parametrize(
    ("text", "warning"),
    [
        (LOGGED.rstrip(), None),
        ("".join(f"\x1b[38;5;40m{line}\x1b[0m\n" for line in LOGGED.splitlines()), None),
        (LOGGED.replace("0.0500      20.0", "0.05\n00      20.0"), "do not add up"),
        (LOGGED * 2, "Only the last"),
    ],
)
def test_a_log_says_what_was_left_unread(text, warning):
    summary = summary_of(text)
    assert summary["networks"][0]["layers"][0]["name"] == "Conv_0"
    assert summary["complete"] == (warning is None)
    assert warning is None or warning in summary["notes"][0]


@pytest.mark.parametrize(
    "table",
    [
        [
            "   Time(ms)     Avg.(ms)   Median(ms)   Time(%)   Layer",
            "      40.00       0.2000       0.1900      80.0   Conv_0 + Relu_1",
            "      10.00       0.0500       0.0500      20.0   Gemm_2",
            "      50.00       0.2500       0.2400     100.0   Total",
        ],
        [
            "           Layer   Time (ms)   Avg. Time (ms)   Time %",
            " Conv_0 + Relu_1       40.00             0.20     80.0",
            "          Gemm_2       10.00             0.05     20.0",
            "           Total       50.00             0.25    100.0",
        ],
    ],
)
def test_the_logged_table(table):
    lines = ["=== Profile (200 iterations ) ===", *table]
    summary = summary_of("".join(f"[01/20/2024-20:25:3{n}] [I] {line}\n" for n, line in enumerate(lines)))
    assert summary["complete"]
    assert column(summary["networks"][0], "name") == ["Conv_0 + Relu_1", "Gemm_2"]
    assert column(summary["networks"][0], "mean_us") == pytest.approx([200, 50])


@pytest.mark.parametrize(
    ("name", "op", "sources", "serves"),
    [
        ("Conv_5 + Add_6 + Relu_7", "Conv", ["Conv_5", "Add_6", "Relu_7"], []),
        ("c.weight + QuantizeLinear_7 + Conv_9", "Conv", ["Conv_9", "QuantizeLinear_7", "c.weight"], []),
        ("/a/Conv + PWN(PWN(/a/Sigmoid), /a/Mul)", "Conv", ["/a/Conv", "/a/Sigmoid", "/a/Mul"], []),
        ("Conv_1 + Relu_2 || Conv_3", "Conv", ["Conv_1", "Conv_3", "Relu_2"], []),
        ("Gemm_4 + (Unnamed Layer* 3) [Shuffle]", "Gemm", ["Gemm_4"], []),
        ("/q/MatMul+/k/MatMul_myl2_4", "MatMul", ["/q/MatMul", "/k/MatMul"], []),
        ("__myl_AddResMea_myl2_5", "Myelin", [], []),
        ("{ForeignNode[/a/Add.../b/Mul]}", "Myelin", ["/a/Add", "/b/Mul"], []),
        ("Reformatting CopyNode for Input Tensor 1 to Conv_5 + Add_6", "Reformat", [], ["Conv_5", "Add_6"]),
        ("Reformatting CopyNode for Output Tensor 0 to reshape_after_Gemm_4", "Reformat", [], ["Gemm_4"]),
        ("conv1 + relu1 input reformatter 0", "Reformat", [], ["conv1", "relu1"]),
        ("reshape_after_Gemm_4", "Shuffle", [], ["Gemm_4"]),
        ("stage1_conv0_fwd", None, ["stage1_conv0_fwd"], []),
    ],
)
def test_names(name, op, sources, serves):
    layer = describe(name)
    assert (layer.name, layer.op, list(layer.sources), list(layer.serves)) == (name, op, sources, serves)
