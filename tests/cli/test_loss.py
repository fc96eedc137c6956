"""Loss is always told, nothing else is called loss, and an ordinary mishap gives no traceback."""

import os
import re
import resource
import signal
import socket
import subprocess
import sys
from contextlib import ExitStack
from pathlib import Path

import psutil
import pytest

import layerscope as ls
from layerscope.armnn.sockets import socket_address
from layerscope.formats.capture import read_capture
from layerscope.records.network import Layer, Network
from layerscope.records.tables import EXECUTIONS, INFERENCES, make_table

from support.command import cli, command_line
from support.engine_models import planted_onnx
from support.export_samples import save, timeline
from support.programs import record_program, run_program, wait_until, write_program
from support.wire import listening, real_stream, unique_socket


@pytest.mark.parametrize("format", ["table", "json", "csv", "markdown", "html"])
def test_every_format_warns_of_damage_and_only_of_damage(format):
    assert cli("report", timeline(), "--format", format).stderr == ""
    Path("cut.lsc").write_bytes(Path("app.lsc").read_bytes()[:-60])
    assert "Warning: The profile is incomplete" in cli("report", "cut.lsc", "--format", format).stderr


@pytest.mark.parametrize(
    "command", [["diff", "cut.lsc", "app.lsc", "--format", "csv"], ["export", "cut.lsc", "--format", "armnn"]]
)
def test_other_commands_warn_of_damage(command):
    Path("cut.lsc").write_bytes(Path(timeline()).read_bytes()[:-5])
    assert re.search("Warning: .*(incomplete|cut short)", cli(*command, "-o", "out").stderr)


@pytest.mark.parametrize("recorded", [True, False], ids=["record", "profile"])
def test_a_capture_of_several_processes_is_incomplete_wherever_it_is_cut(recorded):
    source = f"""
        import contextlib, os, layerscope as ls
        with {"contextlib.nullcontext()" if recorded else "ls.profile('app.lsc')"}:
            for name in "abc":
                if not os.fork():
                    with ls.scope(name):
                        pass
                    os._exit(0)
                os.wait()
    """
    (record_program if recorded else run_program)(source)
    whole = Path("app.lsc").read_bytes()
    between_blocks = [at for at in range(len(whole)) if whole.startswith(b"\x28\xb5\x2f\xfd", at)]
    assert len(between_blocks) > 6
    for end in (*between_blocks, len(whole)):
        notes = read_capture(whole[:end], "cut").notes
        assert any(note.incomplete for note in notes) == (end < len(whole)), end


def test_a_host_that_runs_out_of_descriptors_says_so():
    with listening("--socket", name := unique_socket(), "-o", "heard.lsc") as host, ExitStack() as clients:
        resource.prlimit(host.pid, resource.RLIMIT_NOFILE, (20, 20))
        for _ in range(30):
            client = clients.enter_context(socket.socket(socket.AF_UNIX))
            client.connect(socket_address(name))
            client.sendall(real_stream("basic"))
        wait_until(lambda: all(os.path.lexists(f"/proc/{host.pid}/fd/{each}") for each in range(20)))
        host.send_signal(signal.SIGINT)
        told = "".join(iter(lambda: "" if "Saved" in (line := host.stderr.readline()) else line, ""))
    assert "ulimit -n" in told
    assert told.count("\n") == 1, told
    assert not ls.load("heard.lsc").summary().complete


@pytest.mark.parametrize("free", [1, 2, 3])
def test_a_host_whose_descriptors_run_out_part_way_through_a_program_says_so(free):
    with listening("--socket", name := unique_socket(), "-o", "heard.lsc") as host:
        taken = {int(each.name) for each in Path(f"/proc/{host.pid}/fd").iterdir()}
        unused = [each for each in range(100) if each not in taken]
        resource.prlimit(host.pid, resource.RLIMIT_NOFILE, (unused[free],) * 2)
        with socket.socket(socket.AF_UNIX) as client:
            client.connect(socket_address(name))
            client.sendall(real_stream("basic"))
            wait_until(lambda: os.path.lexists(f"/proc/{host.pid}/fd/{unused[0]}"))
            host.send_signal(signal.SIGINT)
            told = "".join(iter(lambda: "" if "Saved" in (line := host.stderr.readline()) else line, ""))
    assert "fault" not in told
    assert ("ulimit -n" in told) != ls.load("heard.lsc").summary().complete


@pytest.mark.parametrize("format", ["armnn-json", "armnn-text"])
@pytest.mark.parametrize("name", ["n" * 100_000, 'a": {"b": "c'], ids=["long", "quoted"])
def test_an_export_with_an_odd_layer_name_reads_back_whole(name, format):
    network = Network(name="net", layers=(Layer(name=name, op="Conv"), Layer(name="last", op="Relu")))
    layers = make_table(EXECUTIONS, start=[2000, 6000], duration=[3000, 1000], layer=[0, 1])
    save("a.lsc", network, make_table(INFERENCES, start=[1000], duration=9000, profiled=True), layers)
    cli("export", "a.lsc", "--format", format, "-o", "out")
    summary = ls.load("out").summary(warmup=0)
    assert summary.complete
    assert [layer.total_us for layer in summary.networks[0].layers] == pytest.approx([3, 1])


@pytest.mark.parametrize("command", [["report", "app.lsc"], ["diff", "app.lsc", "app.lsc"], ["counters"]])
def test_a_closed_standard_output(command):
    timeline()
    closed = subprocess.run(
        ["sh", "-c", 'exec "$@" >&-', "sh", *command_line(*command)], stderr=subprocess.PIPE, text=True
    )
    assert (closed.returncode, "Traceback" in closed.stderr) == (2, False)
    assert "standard output, which is closed" in closed.stderr


def test_a_reader_that_has_left_ends_the_command_quietly():
    reading, writing = os.pipe()
    os.close(reading)
    with os.fdopen(writing) as pipe:
        result = subprocess.run(command_line("report", timeline()), stdout=pipe, stderr=subprocess.PIPE)
    assert (result.returncode, result.stderr) == (128 + signal.SIGPIPE, b"")


@pytest.mark.parametrize("module", ["click", "numpy", "onnxruntime.capi"])
def test_ctrl_c_while_a_module_loads_gives_no_traceback(module):
    source = f"""
        import runpy, signal, sys

        def interrupt(event, arguments):
            if event == "import" and arguments[0] == {module!r}:
                signal.raise_signal(signal.SIGINT)

        sys.addaudithook(interrupt)
        runpy.run_module("layerscope", run_name="__main__")
    """
    command = [sys.executable, write_program(source), "run", planted_onnx(Path())]
    result = subprocess.run(command, capture_output=True, text=True)
    assert result.returncode in (-signal.SIGINT, 128 + signal.SIGINT)
    assert "Traceback" not in result.stderr


def test_a_full_temporary_folder_is_named_as_the_cause(monkeypatch):
    """Filling a real one takes a mount."""

    def fail(*_):
        raise RuntimeError("the engine wrote half a file")

    monkeypatch.setattr("shutil.disk_usage", lambda path: psutil.disk_usage(str(path))._replace(free=0))
    monkeypatch.setattr("layerscope.formats.scratch._filled", set())
    monkeypatch.setattr("layerscope.cli.commands.report.load", lambda *_, **__: fail())
    assert "is full. Make room, or set TMPDIR" in cli("report", timeline(), status=2).stderr
