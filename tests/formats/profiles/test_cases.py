"""Small files in the shape of real ones that were once misread or refused, with the right values."""

from pathlib import Path

import pytest

import layerscope as ls

from support.command import cli, cli_json
from support.profiles import column, summary_of

CASES = Path(__file__).with_name("cases")
NEON_CONVOLUTION = "NeonConvolution2dWorkload_Execute_#3"


def report(name):
    return cli_json("report", CASES / name, "--warmup", "0")


def slowest(network):
    return max(network["layers"], key=lambda layer: layer["share"] or 0)


@pytest.mark.parametrize(
    ("name", "complete", "inferences", "layers", "top", "field", "value", "share"),
    [
        ("tflite-summary-only.txt", False, 40, 2, "CONV_2D", "mean_us", 15000, 0.75),
        ("tflite-micro.csv", True, 1, 3, "CONV_2D", "ticks", 9000, 0.9),
        ("torch-cpu-op.json", True, 1, 2, "aten::embedding_bag", "cpu_us", 9000, 0.9),
        ("torch-memcpy.json", True, 1, 2, "aten::copy_", "device_us", 3000, 0.75),
        ("torch-device-wait.json", True, None, 3, "pe_exe", "device_us", 3000, 0.75),
        ("torch-kernels-only.json", True, None, 2, "sum_columns", "device_us", 75, 0.75),
        ("torch-table.txt", True, None, 3, "aten::addmm", "total_us", 1_500_000, 0.75),
        ("openvino-timedelta.txt", True, None, 2, "stem", "mean_us", 1250, 1250 / 1400),
        ("armnn-negative-clock.json", True, 2, 2, NEON_CONVOLUTION, "mean_us", 5000, 5 / 6),
        ("armnn-fragment.txt", False, None, 1, "NeonPooling2dWorkload_Execute_#6", "total_us", 420, 1),
        ("ort-webgpu.json", True, 2, 2, "project", "device_us", 4000, 4000 / 4050),
        ("ort-pasted-lines.txt", False, 2, 2, "stem", "mean_us", 800, 0.8),
    ],
)  # fmt: skip
def test_the_slowest_layer(name, complete, inferences, layers, top, field, value, share):
    summary = report(name)
    (network,) = summary["networks"]
    assert (summary["complete"], summary["sound"]) == (complete, True)
    assert (network["inferences"], len(network["layers"])) == (inferences, layers)
    layer = slowest(network)
    assert (layer["name"], layer[field], layer["share"]) == (top, value, pytest.approx(share))


def test_signatures_are_networks():
    found = [
        (each["name"], each["inferences"], column(each, "mean_us"), each["unattributed_us"])
        for each in report("tflite-signatures.csv")["networks"]
    ]
    assert found == [("step", 10, [2000, 8000], 0), ("prime", 1, [20_000, 180_000], 0)]


def test_cycles_are_scaled_to_their_delegate():
    (network,) = report("tflite-hexagon-cycles.txt")["networks"]
    assert column(network, "mean_us") == pytest.approx([0, 1000, 3000, 1000])
    assert "cycles" in network["notes"][0]


@pytest.mark.parametrize("tab", ["\t", "\\t"])
def test_kernel_names_show_the_operator(tab, monkeypatch):
    monkeypatch.setenv("COLUMNS", "80")
    Path("kernels.csv").write_text((CASES / "tflite-kernel-names.csv").read_text().replace("\t", tab))
    table = cli("report", "kernels.csv").stdout
    assert "\nFully Connected GEMM:3" in table
    assert "\\t" not in table


def test_what_a_second_session_left_of_the_first_is_read():
    summary = report("ort-two-sessions.json")
    assert [column(each, "name") for each in summary["networks"]] == [["dec0"], ["enc0", "enc1"]]
    assert column(summary["networks"][1], "mean_us") == [900, 100]
    assert not summary["complete"]


def test_joined_profiles_are_networks():
    text = (CASES / "ort-webgpu.json").read_text()
    summary = summary_of(text * 2)
    assert [column(each, "device_us") for each in summary["networks"]] == [[50, 4000]] * 2
    assert summary["complete"]


def test_an_operator_that_ran_on_both_processors_counts_both_times():
    text = (CASES / "torch-cpu-op.json").read_text().replace("aten::embedding_bag", "aten::addmm")
    (layer,) = summary_of(text)["networks"][0]["layers"]
    assert (layer["cpu_us"], layer["device_us"], layer["backend"]) == (9000, 1000, "CPU")


def test_an_operator_on_the_cpu_explains_a_change():
    Path("b.json").write_text((CASES / "torch-cpu-op.json").read_text().replace('"dur": 9000', '"dur": 4000'))
    first = cli_json("diff", CASES / "torch-cpu-op.json", "b.json", "--warmup", "0")["layers"][0]
    assert (first["name"], first["delta_us"]) == ("aten::embedding_bag", -5000)


@pytest.mark.parametrize("path", sorted(CASES.iterdir()), ids=lambda path: path.name)
def test_saved_again_or_as_a_capture(path):
    text = path.read_text()
    clean = summary_of(text)
    ls.load("profile.txt").save("saved.lsc")
    saved = ls.load("saved.lsc").summary(warmup=0).to_dict()
    assert (saved["networks"], saved["complete"]) == (clean["networks"], clean["complete"])
    pasted = "From my board:\n```\n" + text.rstrip("\n").replace("\n", "\n\n") + "\n```\n"
    assert summary_of(pasted.replace("\n", "\r\n").encode("utf-8-sig")) == clean


@pytest.mark.parametrize("name", ["tflite-micro.csv", "torch-table.txt", "torch-cpu-op.json"])
def test_every_view_names_the_slowest_layer(name):
    top = slowest(report(name)["networks"][0])["name"]
    for view in ("table", "csv", "markdown", "html"):
        cli("report", CASES / name, "--format", view, "-o", f"out.{view}")
        assert top in Path(f"out.{view}").read_text().replace("\\", "")
