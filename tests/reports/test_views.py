"""The text views."""

import csv
import io
import json
import os
import pty
import subprocess
from pathlib import Path

import pytest
from rich.cells import cell_len

import layerscope as ls
from layerscope.formats.wording import duration, quantity
from layerscope.records.definitions import Loss
from layerscope.records.network import Layer

from support.command import cli, cli_process, command_line, refusal
from support.staged import capture_of, layer, staged_items
from support.timed_runs import timed_runs

HOSTILE = [
    "=cmd|' /C calc'!A0",
    "\x1b[2J[bold]red[/bold]",
    "a|b\n<img src=x>",
    "畳み込み" * 30,
    "/very" * 40 + "/end",
]


def saved(names, **options):
    layers = [Layer(name=name, op="Conv") for name in names]
    times = [1000 * (len(names) - index) for index in range(len(names))]
    ls.Capture(timed_runs(layers, times, plain_ns=[5000], **options)).save("a.lsc")
    return "a.lsc"


def test_the_table():
    assert cli("report", saved("abc"), "--top", 2).stdout.split("\n\nFindings")[0].splitlines() == [
        "net",
        "Latency   5.00 µs median (min 5.00 µs), 1 run",
        "Profiled  9.00 µs mean, 1 run, profiler overhead +80%",
        "Start-up  first run 9.00 µs",
        "Left out  1 profiled (9.00 µs)",
        "",
        "Layer         Op       Time  Share",
        "a             Conv  3.00 µs  50.0%  ██████",
        "b             Conv  2.00 µs  33.3%  ████",
        "1 more              1.00 µs  16.7%",
        "unattributed        3.00 µs",
    ]


def test_names_stay_text_and_the_table_fits_80_columns():
    table = cli("report", saved(HOSTILE)).stdout
    assert max(map(cell_len, table.splitlines())) <= 80
    assert "\x1b" not in table
    assert "\\x1b[2J[bold]red[/bold]" in table
    assert "/very/end  " in table


def test_csv_holds_no_formula_and_json_holds_names_whole():
    rows = list(csv.DictReader(io.StringIO(cli("report", saved(HOSTILE), "--format", "csv").stdout)))
    assert (len(rows), rows[0]["name"], rows[0]["mean_us"], rows[0]["macs"]) == (
        5,
        f"'{HOSTILE[0]}",
        "5.0",
        "",
    )
    cli("report", "a.lsc", "-o", "out.json")
    assert [
        layer["name"] for layer in json.loads(Path("out.json").read_bytes())["networks"][0]["layers"]
    ] == HOSTILE


def test_markdown_cells_stay_whole():
    text = cli("report", saved(HOSTILE), "--format", "markdown").stdout
    assert {line.replace("\\|", "").count("|") for line in text.splitlines() if line.startswith("|")} == {6}
    assert "<img" not in text.replace("\\<", "")


def test_loss_heads_the_report():
    report = cli("report", saved("ab", extra=[Loss(events=12, reason="the disk was slow")])).stdout
    assert report.startswith("12 events lost")


@pytest.mark.parametrize(("environment", "coloured"), [({}, True), ({"NO_COLOR": "1"}, False)])
def test_colour_on_a_terminal(environment, coloured):
    ours, theirs = pty.openpty()
    inherited = {key: value for key, value in os.environ.items() if "COLOR" not in key}
    subprocess.run(
        command_line("report", saved("ab")),
        stdout=theirs,
        env=inherited | {"TERM": "xterm"} | environment,
        check=True,
    )
    shown = os.read(ours, 1 << 16)
    os.close(ours)
    os.close(theirs)
    assert b"Latency" in shown
    assert (b"\x1b[" in shown) == coloured


def test_an_ascii_terminal_still_gets_the_report():
    result = cli_process("report", saved("ab"), env=os.environ | {"PYTHONIOENCODING": "ascii"})
    assert (result.returncode, "unattributed" in result.stdout) == (0, True)


def test_a_report_never_replaces_its_input():
    assert "is an input" in refusal("report", saved("ab"), "-o", "./a.lsc")
    assert ls.load("a.lsc").summary().complete


@pytest.mark.parametrize(
    ("command", "cause"),
    [
        (("report", "a.lsc", "-o", "old.onnx"), "is a model"),
        (("report", "a.lsc", "-o", "old.onnx", "--format", "csv"), "is a model"),
        (("export", "a.lsc", "-o", "old.onnx", "--format", "armnn"), "is a model"),
        (("run", "new.onnx", "-o", "old.onnx"), "is a model"),
        (("report", "a.lsc", "-o", "old.lsc"), "names no format"),
        (("diff", "a.lsc", "a.lsc", "-o", "old.pdf"), "names no format"),
        (("run", "new.onnx", "-o", "old.html"), "layerscope report old.lsc -o old.html"),
        (("record", "-o", "old.json", "true"), "names the capture"),
    ],
)
def test_an_output_of_the_wrong_kind_is_refused_and_nothing_is_lost(command, cause):
    saved("ab")
    output = Path(command[command.index("-o") + 1])
    output.write_text("precious")
    assert cause in refusal(*command)
    assert output.read_text() == "precious"


@pytest.mark.parametrize(("runs", "shown"), [(19, []), (20, ["p95"]), (100, ["p95", "p99"])])
def test_a_percentile_needs_enough_runs(runs, shown):
    text = str(ls.Capture(timed_runs("a", [1000], plain_ns=[5000] * runs)).summary())
    assert [each for each in ("p95", "p99") if each in text] == shown


def test_a_depth_groups_by_module():
    path = saved(["x/a/1", "x/b/2", "y/a/3"])
    rows = list(csv.DictReader(io.StringIO(cli("report", path, "--depth", 1, "--format", "csv").stdout)))
    assert [(row["name"], row["layers"]) for row in rows] == [("x", "2"), ("y", "1")]
    assert "--by module" in refusal("report", path, "--by", "op", "--depth", 1)


def test_networks_of_one_name_are_numbered_and_keep_their_own_findings():
    layers = [layer(name) for name in "abc"]
    items = [*staged_items(layers, [100, 100, 100], id=0), *staged_items(layers, [900, 100, 100], id=1)]
    summary = capture_of(*items).summary()
    assert [(each.name, each.label) for each in summary.networks] == [("net", "net#1"), ("net", "net#2")]
    assert [(each.id, each.network) for each in summary.findings] == [("dominant-layer", "net#2")]
    assert "\nnet#2\n" in str(summary)


@pytest.mark.parametrize(("runs", "trusted"), [(1, False), (3, True)])
def test_a_cold_run_alone_gives_no_advice_on_layers(runs, trusted):
    summary = ls.Capture(timed_runs("abc", [9e5, 1e5, 1e5] * runs, load_ns=1, warmup=0)).summary()
    assert ("dominant-layer" in [each.id for each in summary.findings]) == trusted
    assert ("include the first run" not in str(summary)) == trusted


def test_numbers():
    assert [duration(each) for each in (0.004, 0.5, 99.96, 999.7, 1234.5, 2.5e6, None)] == [
        "0 µs", "0.50 µs", "100 µs", "1.00 ms", "1.23 ms", "2.50 s", "–",
    ]  # fmt: skip
    assert [quantity(4_089_184_256, "MAC"), quantity(50_923), quantity(0.125)] == [
        "4.09 GMAC",
        "50,923",
        "0.12",
    ]


def test_a_full_disk_behind_standard_output_is_no_fault_of_ours():
    with Path("/dev/full").open("w") as full:
        result = subprocess.run(
            command_line("report", saved("ab")), stdout=full, stderr=subprocess.PIPE, text=True
        )
    assert (result.returncode, result.stderr.splitlines()) == (
        2,
        ["Error: Cannot write to standard output: No space left on device. Send it elsewhere."],
    )


def test_a_dash_is_standard_output_or_is_refused():
    assert "unattributed" in cli("report", saved("ab"), "-o", "-").stdout
    assert "Name a file" in refusal("export", "a.lsc", "--format", "armnn", "-o", "-")
    assert not Path("-").exists()
