"""An imported profile whose figures contradict each other is not presented as sound."""

import json
from pathlib import Path

import pytest

import layerscope as ls

from support import profiles
from support.command import cli, cli_json
from support.profiles import summary_of

TFLITE = profiles.tflite([("CONV_2D", 9, 1, "[a]:0"), ("ADD", 0.5, 1, "[b]:1"), ("ADD", 0.5, 1, "[c]:2")])
OPENVINO = profiles.openvino([("a", "EXECUTED", "Convolution", 9), ("b", "EXECUTED", "Add", 1)])
KERNEL = {
    "ph": "X",
    "cat": "kernel",
    "name": "gemm",
    "pid": 0,
    "tid": 7,
    "dur": 1000,
    "args": {"correlation": 1},
}


def kernels(period):
    return json.dumps({"traceEvents": [KERNEL | {"ts": period * number} for number in range(5)]})


def armnn(wall):
    return profiles.armnn([profiles.armnn_event("NeonAdditionWorkload_Execute", 3, [1001, 2001], [wall] * 2)])


@pytest.mark.parametrize(
    ("sound", "unsound", "cause"),
    [
        (TFLITE, TFLITE.replace("avg=10000", "avg=2000"), "add up to 10.0 ms in a run of 2.00 ms"),
        (armnn(800), armnn(9000), "add up to 9.00 ms in a run of 900 µs"),
        (kernels(1000), kernels(10), "one device queue"),
        (OPENVINO, OPENVINO.replace("Total;;;;10", "Total;;;;50"), "to 20.0% of it"),
        (profiles.onnxruntime(), profiles.onnxruntime().replace('"dur" :20', '"dur" :?'), "was not read"),
    ],
    ids=["averages", "calls", "kernels", "total", "unread"],
)
def test_each_imbalance_is_told(sound, unsound, cause):
    assert summary_of(sound)["sound"]
    summary = summary_of(unsound)
    assert (summary["sound"], summary["complete"]) == (False, False)
    assert cause in " ".join(summary["notes"])


def test_no_view_presents_the_figures_as_sound():
    assert summary_of(TFLITE, "good.txt")["findings"]
    assert not summary_of(TFLITE.replace("avg=10000", "avg=2000"), "bad.txt")["findings"]
    ls.load("bad.txt").save("bad.lsc")
    for view in ("table", "markdown", "html"):
        cli("report", "bad.lsc", "--format", view, "-o", f"out.{view}")
        assert "Do not rely on these figures" in Path(f"out.{view}").read_text()
    assert "do not add up" in cli("report", "bad.lsc", "--format", "csv").stderr
    assert "of B do not add up" in " ".join(cli_json("diff", "good.txt", "bad.lsc")["warnings"])
