import json
from pathlib import Path

import pytest

import layerscope as ls

from support.command import cli
from support.engine_models import PLANTED_NODES, planted_model
from support.programs import earlier_capture, write_program


def test_demo(windows, monkeypatch):
    monkeypatch.delenv("LAYERSCOPE_SKIP")
    assert b"Conv" in windows.cli("demo", "--runs", 2)[0]
    assert len(list(Path().glob("*.html"))) == 1


@pytest.mark.parametrize("engine", ["litert", "openvino"])
def test_other_engines(windows, engine):
    model = planted_model(engine, ".")
    options = ["--option", "precision=f32"] if engine == "openvino" else []
    (network,) = windows.cli_json("run", model, "--runs", 5, "--cpus", 0, *options)["networks"]
    assert (network["engine"], network["threads"]) == (engine, 1)
    assert "heavy" in {name for layer in network["layers"] for name in layer["sources"]}


def test_a_capture_from_linux_is_reported_and_exported_under_a_legacy_code_page(windows):
    cli("run", planted_model("onnxruntime", ".").rename("réseau 一.onnx"), "--runs", 5, "-o", "a.lsc")
    table = windows.cli("report", "a.lsc")[0].decode("cp1252")
    assert table.startswith("réseau \\u4e00")
    assert "####" in table
    assert "\\u25" not in table
    for format in ("csv", "markdown"):
        there = windows.cli("report", "a.lsc", "--format", format)[0].decode("utf-8")
        assert there == cli("report", "a.lsc", "--format", format).stdout_bytes.decode()
    script = """
    from layerscope.cli import main
    for format in "perfetto", "parquet", "armnn", "armnn-json":
        main(["export", "a.lsc", "--format", format, "-o", "é " + format], standalone_mode=False)
    """
    windows.run(write_program(script))
    assert ls.load("é armnn").summary().networks[0].inferences
    assert json.loads(Path("é armnn-json").read_text())
    assert PLANTED_NODES[0].encode() in Path("é perfetto").read_bytes()


def test_a_program_that_fails_at_once_leaves_the_earlier_capture(windows):
    before = earlier_capture("kept.lsc")
    windows.cli("record", "-o", "kept.lsc", "--", "python", "-c", "raise SystemExit(3)", status=3)
    assert Path("kept.lsc").read_bytes() == before
    Path("text.exe").write_text("no program")
    windows.cli("record", "-o", "kept.lsc", "--", ".\\text.exe", status=2)
    assert Path("kept.lsc").read_bytes() == before
    assert not list(Path().glob("*.part"))


def test_a_crash_keeps_its_status_and_a_killed_record_takes_its_program_along(windows):
    script = """
    import os, subprocess, sys, time, psutil
    record = [sys.executable, "-m", "layerscope", "record", "--", sys.executable, "-c"]
    assert subprocess.call([*record, "import os; os._exit(-1073741819)"]) == 0xC0000005
    waiting = "import os, time; time.sleep(1); print(os.getpid(), flush=True); time.sleep(600)"
    launcher = subprocess.Popen([*record, waiting], stdout=subprocess.PIPE)
    program = psutil.Process(int(launcher.stdout.readline()))
    launcher.kill()
    program.wait(30)
    """
    windows.run(write_program(script))


def test_a_paused_worker_uses_no_cpu(windows):
    script = """
    import subprocess, sys, time
    from layerscope.platforms.processes import set_paused
    source = "import time\\nwhile True: print(flush=True); time.sleep(0.01)"
    with open("ticks", "wb") as ticks:
        child = subprocess.Popen([sys.executable, "-c", source], stdout=ticks)
        try:
            while not ticks.seek(0, 2):
                time.sleep(0.05)
            grew = []
            for paused in True, False:
                set_paused(child.pid, paused)
                time.sleep(0.3)
                before = ticks.seek(0, 2)
                time.sleep(1.5)
                grew.append(ticks.seek(0, 2) > before)
        finally:
            child.kill()
    assert grew == [False, True]
    """
    windows.run(write_program(script))


def test_what_needs_a_socket_says_so_and_the_rest_works(windows):
    assert b"Unix sockets" in windows.cli("listen", status=2)[1]
    script = """
    import layerscope as ls
    with ls.profile("a.lsc", connect=True), ls.scope("work"):
        pass
    with ls.profile("b.lsc", connect=ls.Connect(outgoing="stream", file_only=True)):
        pass
    """
    assert b"Going on without a host" in windows.run(write_program(script))[1]
    assert ls.load("a.lsc").summary().scopes[0].calls == 1
    assert Path("stream").stat().st_size
