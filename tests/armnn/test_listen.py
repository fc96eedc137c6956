import json
import os
import pty
import select
import signal
import socket
import subprocess
import sys
from pathlib import Path

import pytest
from msgspec.structs import replace

import layerscope as ls
from layerscope.armnn import sockets
from layerscope.armnn.client.connect import Connect, connector_for
from layerscope.armnn.host import server
from layerscope.platforms.sockets import Credentials, peer_credentials
from layerscope.protocol import Decoder, packets
from layerscope.runtime.runtime import Runtime

from support.command import cli, cli_json, cli_process, command_line, refusal
from support.models import onnx_model
from support.needs import need_module
from support.programs import earlier_capture
from support.wire import (
    EXPECTED,
    PATIENCE,
    ScriptedHost,
    chain,
    decoded,
    encoded,
    hosting,
    listening,
    real_stream,
    record_runs,
    unique_socket,
    until,
)


def commands_to(client, count, order="little"):
    decoder, found = Decoder(order), []
    while len(found) < count:
        data = client.recv(4096)
        assert data, "the host hung up"
        found += decoder.feed(data)
    return found


def replay(name, stream_name="basic"):
    """Connect as the Arm NN program of a real stream, and wait for the host's three commands."""
    client = socket.socket(socket.AF_UNIX)
    client.settimeout(PATIENCE)
    client.connect(sockets.socket_address(name))
    client.sendall(real_stream(stream_name))
    commands_to(client, 3)
    return client


@pytest.mark.parametrize(
    ("patterns", "uids"),
    [
        ((), tuple(range(9))),
        (("inferences RUN", "demo_npu/busy*"), (4, 6, 7)),
        (("Demo_Memory", "Network_*loads"), (0, 1, 8)),
    ],
)
def test_commands(patterns, uids):
    with hosting(counters=patterns, period_ms=25) as host, host.connect() as client:
        metadata, directory, *_ = decoded(real_stream("backend"))
        client.sendall(encoded([metadata, metadata, directory, directory], "big"))
        assert commands_to(client, 3, "big") == [
            packets.Acknowledgement(),
            packets.ActivateTimeline(),
            packets.PeriodicSelection(25_000, uids),
        ]


def test_no_timeline_and_a_pattern_that_fits_nothing(caplog):
    with hosting(counters=("nothing",), timeline=False) as host, host.connect() as client:
        client.sendall(real_stream("backend"))
        assert commands_to(client, 3)[1:] == [packets.DeactivateTimeline(), packets.PeriodicSelection()]
    assert "No counter matches 'nothing'" in caplog.text


def test_several_programs_at_once_and_bad_ones_among_them(caplog):
    with hosting() as host, host.connect() as first, host.connect() as second, host.connect() as silent:
        with host.connect() as stranger, host.connect() as liar:
            stranger.sendall(b"GET / HTTP/1.1\r\n\r\n")
            assert stranger.recv(1) == b""
            liar.sendall(encoded([packets.Metadata(pid=9, process="liar")]) + b"\xff" * 64)
            while liar.recv(4096):
                pass
        for at in range(0, 24_000, 1000):
            first.sendall(real_stream("basic")[at : at + 1000])
            second.sendall(real_stream("toggle")[at : at + 1000])
        silent.sendall(b"\0")
    summary = ls.load(host.path).summary(warmup=0)
    assert sorted((each.inferences, each.layers[3].calls) for each in summary.networks) == [(4, 4), (5, 5)]
    assert len({each.name for each in summary.networks}) == 2
    assert sorted(each.total for each in summary.counters if each.name == "Inferences run") == [5, 8]
    assert [note.text.split(".")[0] for note in host.capture().notes] == ["liar: Reading stopped early"]
    assert "does not speak Arm NN's protocol" in caplog.text
    assert summary.machine is None, "their process ids show that they came from elsewhere"


def test_the_socket_is_drained_while_nothing_is_decoded():
    with hosting() as host:
        pass
    serving = server.Server(host.name, any_user=False)
    try:
        with host.connect() as client:
            client.sendall(bytes(20 << 20))
        until(lambda: serving.arrivals and serving.arrivals[0].gone)
        assert serving.arrivals[0].backlog == 20 << 20
    finally:
        serving.close()


def test_a_backlog_past_the_limit_pauses_the_reading_and_is_marked(monkeypatch):
    monkeypatch.setattr(server, "MAX_BACKLOG_BYTES", 1000)
    with hosting() as host:
        replay(host.name).close()
        until(lambda: not host.listener.connected)
    assert len(host.capture().inferences) == 5
    assert "faster than the host could read" in host.capture().notes[0].text


@pytest.mark.parametrize("allowed", [False, True])
def test_another_user_s_program(allowed, monkeypatch, caplog):
    monkeypatch.setattr(server, "peer_credentials", lambda _: Credentials(1, os.geteuid() + 1))
    with hosting(any_user=allowed) as host, host.connect() as client:
        client.sendall(real_stream("basic"))
        until(lambda: host.listener.fragile)  # Hanging up on it would abort it.
    assert len(host.capture().inferences) == 5 * allowed
    assert ("--any-user" in caplog.text) != allowed


@pytest.mark.skipif(os.geteuid() != 0, reason="only root can start a process of another user")
@pytest.mark.parametrize("allowed", [False, True])
def test_a_real_second_user(allowed):
    program = (
        "import os, socket, sys; os.setuid(65534); client = socket.socket(socket.AF_UNIX);"
        "client.connect(bytes.fromhex(sys.argv[1])); client.sendall(sys.stdin.buffer.read())"
    )
    with hosting(any_user=allowed) as host:
        address = sockets.socket_address(host.name).hex()
        subprocess.run([sys.executable, "-c", program, address], input=real_stream("basic"), check=True)
    assert len(host.capture().inferences) == 5 * allowed


def test_credentials_come_from_the_kernel():
    left, right = socket.socketpair()
    with left, right:
        assert peer_credentials(left) == (os.getpid(), os.geteuid())
    assert Credentials(1, 0).trusted


@pytest.mark.parametrize("name", [unique_socket(), "./taken.sock"], ids=["abstract", "path"])
def test_a_socket_in_use_starts_nothing_and_replaces_nothing(name):
    kept = earlier_capture("kept.lsc")
    with ScriptedHost(name):
        message = refusal("listen", "--socket", name, "-o", "kept.lsc", "--", "touch", "ran")
    assert f"The socket {name} is in use" in message
    assert (Path("kept.lsc").read_bytes(), Path("ran").exists()) == (kept, False)


def test_a_socket_file_that_a_killed_host_left_is_reused_and_removed():
    ScriptedHost("./host.sock").close()
    with hosting(socket="./host.sock") as host:
        replay(host.name).close()
    assert (len(host.capture().inferences), Path("host.sock").exists()) == (5, False)


def test_refusals():
    Path("file").write_text("precious")
    assert "is not a socket" in refusal("listen", "--socket", "./file")
    assert "No such file" in refusal("listen", "--socket", "./no/such")
    assert "from 10 ms" in refusal("listen", "--socket", "./s", "--period", "1")
    assert "no program 'absent-program'" in refusal("listen", "--socket", "./s", "--", "absent-program")
    assert "folder does not exist" in refusal("listen", "--socket", "./s", "-o", "no/such.lsc")
    assert [(each.name, each.read_text()) for each in Path().iterdir()] == [("file", "precious")]


def test_it_ends_with_its_command_and_passes_on_the_status():
    result = cli("listen", "--socket", unique_socket(), "--", "sh", "-c", "exit 7", status=7)
    assert "No program was recorded" in result.stderr
    assert list(Path().iterdir()) == []


@pytest.mark.parametrize("leaves", ["the program", "a second Ctrl-C"])
def test_ctrl_c_saves_and_then_stays_for_an_old_armnn(leaves):
    name = unique_socket()
    with listening("--socket", name, "-o", "out.lsc", "--format", "json") as host, replay(name) as client:
        host.send_signal(signal.SIGINT)
        assert commands_to(client, 2) == [packets.DeactivateTimeline(), packets.PeriodicSelection()]
        assert host.stderr.readline() == "Saved out.lsc\n"
        assert "Staying until driver ends" in host.stderr.readline()
        assert ls.load("out.lsc").summary().complete
        client.sendall(real_stream("basic") * 50)
        assert host.poll() is None
        client.close() if leaves == "the program" else host.send_signal(signal.SIGINT)
        report = json.loads(host.communicate(timeout=PATIENCE)[0])
    assert (host.returncode, report["networks"][0]["inferences"]) == (0, 5)


def test_a_newer_armnn_is_not_waited_for_and_keeps_its_clock():
    metadata, *rest = decoded(real_stream("basic"))
    with hosting() as host, host.connect() as client:
        client.sendall(encoded([replace(metadata, software="Armnn 29.0"), *rest]))
        commands_to(client, 3)
        assert not host.listener.fragile
    first, last = EXPECTED["captures"]["basic"]["monotonic_raw_ns"]
    assert first < host.capture().inferences["start"].min() < last


def test_the_live_table_on_a_terminal():
    name, (screen, terminal), seen = unique_socket(), pty.openpty(), b""
    environment = os.environ | {"TERM": "xterm", "COLUMNS": "80", "LINES": "40"}

    def read_until(text):
        nonlocal seen
        while text not in seen:
            assert select.select([screen], [], [], PATIENCE)[0], seen
            seen += os.read(screen, 65536)

    arguments = command_line("listen", "--socket", name)
    with subprocess.Popen(arguments, stdout=subprocess.DEVNULL, stderr=terminal, env=environment) as host:
        try:
            read_until(b"Listening at")
            with replay(name):
                for text in (b"Recording 1 program", b"conv1", b"Inferences run"):
                    read_until(text)
            host.send_signal(signal.SIGINT)
            read_until(b"Saved armnn.lsc")
        finally:
            host.kill()
            os.close(screen)
            os.close(terminal)
    assert b"\x1b[r" in seen.rpartition(b"\x1b[1;22r")[2], "the whole screen scrolls again"


def test_our_app_into_our_host_keeps_its_times():
    with hosting() as host, Runtime(connector=connector_for(Connect(host.name, wait=PATIENCE))) as runtime:
        starts = record_runs(runtime.service.add_network(chain(50)), 1000)
        (program,) = host.listener.connected
        until(lambda: len({each.category for each in list(program.tally.series.values())}) > 1)
    heard = host.capture()
    assert (len(heard.executions), heard.complete, heard.machine is not None) == (50_000, True, True)
    assert sorted(heard.inferences["start"]) == pytest.approx(starts, abs=10**7, rel=0)
    assert {"ArmNN_Runtime"} < {each.category for each in heard.series}


@pytest.mark.parametrize("ending", ["cleanly", "killed", "the host first"])
def test_a_program_of_ours_that_is_killed_is_marked(ending):
    options = Connect(unique_socket(), outgoing="out.bin", file_only=True)
    with Runtime(registry=ls.BackendRegistry(), connector=connector_for(options)) as runtime:
        record_runs(runtime.service.add_network(chain(2)), 3)
    *sent, end_of_life = decoded(Path("out.bin").read_bytes())
    with socket.socket(socket.AF_UNIX) as client, hosting() as host:
        client.connect(sockets.socket_address(host.name))
        client.sendall(encoded([*sent, end_of_life] if ending == "cleanly" else sent))
        commands_to(client, 3)
        if ending != "the host first":
            client.close()
    heard = host.capture()
    assert len(heard.executions) == 6
    assert ["as when killed" in note.text for note in heard.notes] == [True] * (ending == "killed")


PROGRAM = """
import sys, time, layerscope as ls
from layerscope.armnn.client.connect import Connect
with ls.profile("own.lsc", connect=Connect(sys.argv[1], wait=60)):
    for name, value in {"Large": 6e9, "Small": 0.37, "Whole": 3}.items():
        ls.gauge(name).set(value)
    ls.counter("Frames").add(5)
    sys.stdin.read()
"""


def test_gauges_of_any_size_through_ls_profile():
    with hosting() as host:
        with subprocess.Popen([sys.executable, "-c", PROGRAM, host.name], stdin=subprocess.PIPE) as program:
            (heard,) = until(lambda: host.listener.connected[:])
            until(lambda: sum(each.category == "App" for each in list(heard.tally.series.values())) == 4)
        assert program.returncode == 0
    counters = {each.name: each for each in ls.load(host.path).summary().counters}
    assert [counters[name].max for name in ("Large", "Small")] == pytest.approx([6e9, 0.37], rel=1e-5)
    assert (counters["Whole"].max, counters["Frames"].total) == (3, 5)


def test_run_connect_gives_the_layers_and_calls_of_its_own_capture():
    need_module("onnxruntime")
    name = unique_socket()
    run = command_line(
        "run", onnx_model("squeezenet"), "--runs", 6, "-o", "own.lsc", "--connect", "--socket", name
    )
    result = cli_process("listen", "--socket", name, "-o", "heard.lsc", "--", *run)
    assert result.returncode == 0, result.stderr
    assert "Warning" not in result.stderr
    (own,), (heard,) = (cli_json("report", path)["networks"] for path in ("own.lsc", "heard.lsc"))
    assert len(own["layers"]) > 20
    for field in ("name", "backend", "calls", "total_us"):
        assert [each[field] for each in heard["layers"]] == [each[field] for each in own["layers"]]
    assert sorted(heard["connections"]) == sorted(own["connections"])
    assert (heard["inferences"], heard["profiled_inferences"]) == (own["inferences"], 6)
