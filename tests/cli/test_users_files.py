"""No command loses a file of the user's, or leaves files of its own behind."""

import os
import re
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest

import layerscope as ls
from layerscope.errors import OutputError
from layerscope.formats.output import unused_path

from support.command import cli, cli_process, command_line, refusal
from support.engine_models import planted_onnx
from support.export_samples import timeline
from support.programs import calls, earlier_capture, wait_until, write_program
from support.wire import unique_socket

WEIGHTS = np.random.default_rng(0).normal(size=2000).astype(np.float32).tobytes()
PRECIOUS = {
    "model.onnx.data": WEIGHTS,
    "model.bin": WEIGHTS,
    "model.xml": b'<?xml version="1.0"?>\n<net name="model" version="11"></net>\n',
    "model.safetensors": b"\x02\0\0\0\0\0\0\0{}",
    "onnx__MatMul_1042": WEIGHTS,
    "zero.bias": bytes(64),
    "config.json": b'{"model_type": "bert"}',
    "helpers.py": b"SIZE = 224\n",
    "serve": b"#!/bin/sh\nexec python app.py\n",
}


def names(folder="."):
    return sorted(each.name for each in Path(folder).iterdir())


@pytest.mark.parametrize("through_link", [False, True])
@pytest.mark.parametrize("name", PRECIOUS)
def test_no_output_replaces_part_of_a_model_or_a_program(name, through_link):
    capture, model = timeline(), planted_onnx(Path())
    Path(name).write_bytes(PRECIOUS[name])
    output = "link" if through_link else name
    if through_link:
        Path(output).symlink_to(name)
    before = names()
    for command in (
        ["report", capture, "-o", output],
        ["diff", capture, capture, "-o", output],
        ["export", capture, "--format", "armnn-json", "-o", output],
        ["run", model, "-o", output],
        ["record", "-o", output, "--", "touch", "ran"],
        ["listen", "--socket", unique_socket(), "-o", output, "--", "touch", "ran"],
    ):
        assert re.search("would be lost|names the capture, not a report", refusal(*command)), command
    for write in (ls.load(capture).save, lambda path: ls.profile(path).__enter__()):
        with pytest.raises(OutputError, match="would be lost"):
            write(output)
    assert (Path(name).read_bytes(), names()) == (PRECIOUS[name], before)


def test_a_capture_replaces_only_a_capture_or_an_empty_file():
    capture = ls.load(timeline())
    Path("notes.lsc").write_text("Things to try")
    with pytest.raises(OutputError, match="is not a capture"):
        capture.save("notes.lsc")
    Path("empty").touch()
    Path("cut.lsc").write_bytes(earlier_capture("whole.lsc")[:30])
    for name in ("empty", "cut.lsc", "whole.lsc"):
        capture.save(name)
        assert calls(name) == calls("app.lsc")


@pytest.mark.parametrize(
    ("command", "output"),
    [
        (["report"], "out.html"),
        (["report"], "out"),
        (["export", "--format", "armnn"], "out.bin"),
        (["export", "--format", "perfetto"], "out.pb"),
    ],
)
def test_a_command_replaces_its_own_earlier_output(command, output):
    for _ in range(2):
        cli(*command, timeline(), "-o", output)
    assert names() == ["app.lsc", output]


def test_a_program_that_does_not_start_leaves_the_earlier_capture():
    earlier = earlier_capture("kept.lsc")
    Path("broken").write_text("#!/no/such/interpreter\n")
    Path("broken").chmod(0o755)
    assert cli_process("record", "-o", "kept.lsc", "--", "./broken").returncode
    assert (Path("kept.lsc").read_bytes(), names()) == (earlier, ["broken", "kept.lsc"])
    result = cli_process("record", "-o", "kept.lsc", "--", sys.executable, "-c", "import nonesuch")
    assert (result.returncode, Path("kept.lsc").read_bytes()) == (1, earlier)
    assert "kept.lsc is kept" in result.stderr


def test_commands_that_start_together_save_under_different_names():
    source = """
        import sys, layerscope as ls
        with ls.scope(sys.argv[1]):
            pass
    """
    command = command_line("record", "--", sys.executable, write_program(source))
    started = {name: subprocess.Popen([*command, name], stderr=subprocess.PIPE, text=True) for name in "ab"}
    for name, process in started.items():
        assert calls(process.communicate()[1].split("Saved ")[1].split()[0]) == {name: 1}


def test_a_name_is_reserved_before_its_file_is_written():
    with unused_path("m", ".lsc") as first, unused_path("m", ".lsc") as second:
        assert (first.name, second.name) == ("m.lsc", "m-2.lsc")
    assert names() == []


def test_the_next_command_removes_what_a_killed_one_left(monkeypatch):
    (temporary := Path("temporary").absolute()).mkdir()
    monkeypatch.setenv("TMPDIR", str(temporary))
    capture, model = timeline(), planted_onnx(Path())
    Path("download.part").write_text("the user's own")
    before = names()
    with subprocess.Popen(command_line("run", model, "--seconds", 100)) as process:
        try:
            wait_until(lambda: len(names()) > len(before) + 1 and os.listdir(temporary))  # noqa: PTH208
        finally:
            process.kill()
    assert cli_process("report", capture).returncode == 0
    assert names() == before
    assert [each for each in names(temporary) if "layerscope" in each] == []
