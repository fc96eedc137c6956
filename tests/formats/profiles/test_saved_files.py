"""Every text format, saved in each way that people save files, and cut short at any place."""

import gzip
import json
import os
import threading
import zlib
from pathlib import Path

import pytest
from hypothesis import HealthCheck, given, settings
from hypothesis import strategies as st

import layerscope as ls
from layerscope.api.readers import is_profile
from layerscope.errors import FormatError
from layerscope.formats import source

from support import profiles
from support.command import cli, refusal
from support.models import onnx_model
from support.needs import ROOT
from support.profiles import column, summary_of

DATA = ROOT / "tests/armnn/profiler_output"
TFLITE_ROWS = [("CONV_2D", 1.5, 1, "[é]:0"), ("ADD", 0.25, 2, "[b]:1")]
OPENVINO_ROWS = [("é", "EXECUTED", "Convolution", 1.5), ("b", "EXECUTED", "Add", 0.25)]
NCNN_ROWS = [("Convolution", "é", 1.5, ""), ("ReLU", "b", 0.25, "")]
TORCH_EVENTS = [
    {"ph": "X", "cat": "cpu_op", "name": f"aten::{op}", "pid": 1, "tid": 1, "ts": 100 * n, "dur": 50 + n}
    for n, op in enumerate(["conv2d", "relu"])
]
SAMPLES = {
    "armnn-json": (DATA / "profiler.json").read_text(),
    "armnn-text": (DATA / "profiler.txt").read_text(),
    "ncnn": "loop_count = 1\n" + profiles.ncnn(NCNN_ROWS) + "net  min = 2.00  max = 2.00  avg = 2.00\n",
    "onnxruntime": profiles.onnxruntime(),
    "rknn": profiles.rknn([("Conv", "NPU", 1500, "é"), ("Add", "CPU", 250, "b")]),
    "tflite-micro": '"Unique Tag","Total ticks"\nCONV_2D, 900\nADD, 100\n"total number of ticks", 1000\n',
    "torch-table": (Path(__file__).with_name("cases") / "torch-table.txt").read_text(),
    "openvino": profiles.openvino(OPENVINO_ROWS),
    "tflite-text": profiles.tflite(TFLITE_ROWS),
    "tflite-csv": profiles.tflite(TFLITE_ROWS, csv=True),
    "torch": json.dumps({"schemaVersion": 1, "traceEvents": TORCH_EVENTS}, indent=1),
    "trtexec": profiles.trtexec([("é", 1.5), ("b", 0.25)]),
}
LOG = '[12:00:01] [I] loading {"model": [{"id": 1}]} \n'
WAYS = {
    "crlf": lambda text: text.replace("\n", "\r\n").encode(),
    "adb on windows": lambda text: text.replace("\n", "\r\r\n").encode(),
    "bom": lambda text: text.encode("utf-8-sig"),
    "powershell": lambda text: text.replace("\n", "\r\n").encode("utf-16"),
    "gzip": lambda text: gzip.compress(text.encode()),
    "gzipped utf-16": lambda text: gzip.compress(text.encode("utf-16")),
    "log": lambda text: f"{LOG}{text}\n{LOG}".encode(),
    "long log": lambda text: f"{'0.000 ' * 300_000}\n{text}".encode(),
}


@pytest.mark.parametrize("way", WAYS)
@pytest.mark.parametrize("sample", SAMPLES)
def test_the_same_result_however_it_was_saved(sample, way):
    clean = summary_of(SAMPLES[sample])
    assert clean["complete"]
    assert len(clean["networks"][0]["layers"]) >= 2
    assert summary_of(WAYS[way](SAMPLES[sample])) == clean


@pytest.mark.parametrize("sample", SAMPLES)
def test_a_cut_file_gives_true_figures_and_says_so(sample):
    text = SAMPLES[sample]
    whole, partial = summary_of(text), 0
    figures = {
        layer["name"]: layer["total_us"] or layer["mean_us"] for layer in whole["networks"][0]["layers"]
    }
    for size in range(1, len(text), len(text) // 97 + 1):
        try:
            summary = summary_of(text[:size])
        except FormatError:
            continue
        if summary["complete"]:
            assert summary["networks"] == whole["networks"], size
            continue
        for layer in (layer for network in summary["networks"] for layer in network["layers"]):
            partial += 1
            assert layer["name"] in figures
            if sample in ("armnn-json", "ncnn", "openvino", "rknn", "torch-table", "trtexec"):
                assert (layer["total_us"] or layer["mean_us"]) == figures[layer["name"]]
    assert partial


@settings(suppress_health_check=[HealthCheck.function_scoped_fixture], max_examples=40)
@given(
    edits=st.lists(
        st.tuples(st.floats(0, 1), st.integers(0, 9), st.text('0123456789e-.,;:"{}[]%\n\0\\ ', max_size=9)),
        max_size=4,
    )
)
@pytest.mark.parametrize("sample", SAMPLES)
def test_damage_is_read_or_refused(sample, edits):
    text = SAMPLES[sample]
    for place, removed, inserted in edits:
        at = int(place * len(text))
        text = text[:at] + inserted + text[at + removed :]
    try:
        json.dumps(summary_of(text), allow_nan=False)
    except FormatError as error:
        assert "profile.txt" in str(error)  # noqa: PT017


@pytest.mark.parametrize(
    "sample", ["armnn-text", "ncnn", "rknn", "tflite-text", "tflite-micro", "torch-table"]
)
def test_a_table_from_a_web_page_or_a_terminal(sample):
    text = SAMPLES[sample]
    assert summary_of(text.replace(" ", "\xa0")) == summary_of(text)
    assert summary_of("".join(f"\x1b[32m{line}\x1b[0m\n" for line in text.splitlines())) == summary_of(text)


@pytest.mark.parametrize("sample", SAMPLES)
def test_a_programs_own_timings_are_not_taken_for_a_profile(sample):
    log = "Frame decode    12.50ms | queue 3\nLoading took 31 ticks\n"
    assert summary_of(log + SAMPLES[sample]) == summary_of(SAMPLES[sample])


def test_a_cut_gzip_gives_what_it_holds():
    packed = gzip.compress(profiles.trtexec([(f"layer{n}", n + 1) for n in range(2000)]).encode())
    summary = summary_of(packed[: len(packed) // 2])
    totals = column(summary["networks"][0], "total_us")
    assert 800 < len(totals) < 1200
    assert totals == [1000 * (n + 1) for n in range(len(totals))]
    assert not summary["complete"]


def test_a_wrong_gzip_checksum_is_told():
    summary = summary_of(gzip.compress(SAMPLES["openvino"].encode())[:-8] + bytes(8))
    assert "gzip" in summary["notes"][0]


def test_a_pipe():
    os.mkfifo("pipe")
    writer = threading.Thread(target=Path("pipe").write_text, args=[SAMPLES["trtexec"]])
    writer.start()
    assert len(ls.load("pipe").summary().networks[0].layers) == 2
    writer.join()


def test_a_file_past_the_limit_is_refused_unread():
    with Path("big.json").open("w") as file:
        file.write(SAMPLES["trtexec"])
        file.truncate(source.MAX_UNPACKED_BYTES + 1)
    assert "limit of 16 GiB" in refusal("report", "big.json")


def test_a_gzip_past_the_limit_is_refused_early():
    packer = zlib.compressobj(wbits=31)
    start = packer.compress(SAMPLES["openvino"].encode()) + packer.flush(zlib.Z_FULL_FLUSH)
    megabyte = packer.compress(b"log line\n" * 120_000) + packer.flush(zlib.Z_FULL_FLUSH)
    # Only a tenth of the limit can be unpacked, so the refusal must come before that.
    Path("big.gz").write_bytes(start + megabyte * 100 + b"\xff" * len(megabyte) * 2900)
    assert "limit of 1 GiB" in refusal("report", "big.gz")


@pytest.mark.parametrize("opening", ['[{"count" : 1}, {"timeMs" : ', '{"ArmNN": {'])
def test_deep_nesting_is_refused(opening):
    Path("deep.json").write_text(opening + "[" * 200_000)
    assert "limit of 500 levels" in refusal("report", "deep.json")


@pytest.mark.parametrize(
    ("content", "message"),
    [
        (b"", "is empty"),
        (b"[]", "recorded nothing"),
        (b"shopping list", "trtexec"),
        (bytes(range(1, 256)), "benchmark_app"),
        (b"\x1c\0\0\0TFL3\0\0", "layerscope run file"),
        (b"version https://git-lfs.github.com/spec/v1", "git lfs pull"),
        (b"PK\x03\x04" + bytes(40), "Unpack"),
        (b'[\n  { "startComputeMs" : 1 }\n]', "--exportProfile"),
        (b"Inference timings in us: Init: 5", "--enable_op_profiling"),
        ("Inference timings in us: Init: 5".encode("utf-16"), "--enable_op_profiling"),
        (b"squeezenet  min =    3.10  max =    3.30  avg =    3.20", "-DNCNN_BENCHMARK=ON"),
        (b"Total Time(us): 17219\nFPS: 58.08", "perf_debug=True"),
        (b"NVIDIA Tegra Profiler Report 1.0", "is an Nsight Systems report"),
        (b"Time (%),Total Time (ns),Instances,Avg (ns),Name", "is an Nsight Systems report"),
        (b"==PROF== Connected to process 7", "is an Nsight Compute report"),
        (b'{"traceEvents": [{"ph": "M", "args": {"name": "/host:CPU"}}]}', "is a TensorFlow or JAX trace"),
        (b"Msg Timestamp,Message,Time,Unit of Measurement", "is a Qualcomm QNN profile"),
        (b"Sort by time cost !\nNode Type\tAvg(ms)\t%", "is MNN's profile"),
    ],
)
def test_what_is_no_profile_is_explained(content, message):
    Path("file").write_bytes(content)
    assert message in refusal("report", "file")
    assert not is_profile(Path("file"))


def test_models_folders_and_missing_files():
    assert "layerscope run" in refusal("report", onnx_model("squeezenet"))
    assert "is a folder" in refusal("report", ".")
    assert "No such file" in refusal("report", "absent.json")
    assert not any(map(is_profile, [onnx_model("squeezenet"), Path(), Path("absent.json")]))
    assert is_profile(DATA / "profiler.txt")


def test_names_stay_text():
    Path("p.json").write_text(profiles.trtexec([("=1+1", 3), ("\x1b[31mred", 2), ("[bold]a|b[/bold]", 1)]))
    table, sheet, page = (
        cli("report", "p.json", "--format", view).stdout for view in ("table", "csv", "markdown")
    )
    assert "\x1b" not in table + sheet + page
    assert "[bold]a|b[/bold]" in table
    assert "'=1+1" in sheet
    assert r"a\|b" in page
