import os
import struct
import threading
import time
from contextlib import suppress
from pathlib import Path

import numpy as np
import pytest

import layerscope as ls
from layerscope.armnn import sockets
from layerscope.armnn.client import channels, connect
from layerscope.armnn.client.connect import Connect, connector_for
from layerscope.errors import OutputError, UsageError
from layerscope.platforms.sockets import Credentials
from layerscope.protocol import messages, packets, static_guid
from layerscope.records.network import Averages, LayerAverage
from layerscope.runtime.runtime import Runtime
from layerscope.service.states import State

from support.wire import (
    ScriptedHost,
    capture_of_stream,
    chain,
    check_as_gatord_does,
    decoded,
    encoded,
    layer_calls,
    messages_of,
    real_stream,
    record_runs,
    unique_socket,
    until,
)

ACTIVATE, DEACTIVATE = packets.ActivateTimeline(), packets.DeactivateTimeline()
END_OF_LIFE = static_guid("ARMNN_PROFILING_EOL")


class Counting(ls.Backend):
    id = "counting"

    def declare_counters(self, profiling):
        profiling.register_category("Empty")
        profiling.register_category("Test")
        profiling.register_device("NPU 0", cores=2)
        profiling.register_counter_set("pmu", count=3)
        profiling.register_counter("Test", "Cycles", "Per core", device="NPU 0", counter_set="pmu")
        profiling.register_counter("Test", "Level", "Halves", kind="absolute", multiplier=0.5)


@pytest.fixture
def host():
    with ScriptedHost() as scripted:
        yield scripted


def runtime_for(host, **options):
    return Runtime(
        registry=ls.BackendRegistry(), connector=connector_for(options.pop("connect", host.name)), **options
    )


def totals(capture):
    samples = capture.samples
    return {
        (each.name, each.core): samples["value"][samples["series"] == each.id].sum() * each.multiplier
        for each in capture.series
    }


def test_handshake(host):
    with runtime_for(host) as runtime:
        metadata = host.accept()
        assert (metadata.pid, metadata.info, metadata.largest_packet) == (os.getpid(), "layerscope", 4096)
        host.send(packets.RequestDirectory(), ACTIVATE, packets.PeriodicSelection(10_000, (4,)))
        assert host.expect(object) == metadata, "commands are refused, and the metadata comes again"
        assert runtime.service.state is State.WAITING_FOR_ACK
        host.send(
            packets.Acknowledgement(), packets.Acknowledgement(), packets.UnknownPacket(0x08000000, b"?")
        )
        host.send(packets.PerJobSelection(1, (4,)), packets.RequestDirectory(), packets.PeriodicSelection())
        host.expect(packets.PeriodicSelection)
        assert runtime.service.state is State.ACTIVE
    host.to_the_end()
    armnn_s_directory = decoded(real_stream("basic"))[1]
    assert [each for each in host.packets if each != metadata] == [
        armnn_s_directory,
        armnn_s_directory,
        packets.TimelineDirectory(),
        packets.PeriodicSelection(0),
    ]


def test_selection_and_gatord_s_clock(host):
    before = time.clock_gettime_ns(time.CLOCK_MONOTONIC_RAW)
    with runtime_for(host) as runtime:
        host.greet()
        record_runs(runtime.service.add_network(chain(1)), 3)
        host.send(packets.PeriodicSelection(1000, (4, 999, 0, 4)))
        assert host.expect(object) == packets.PeriodicSelection(10_000, (0, 4))
        sample = host.expect(packets.PeriodicCapture)
        assert sample.values == ((0, 1), (4, 3))
        assert before - 10**5 <= sample.timestamp <= time.clock_gettime_ns(time.CLOCK_MONOTONIC_RAW) + 10**5


def test_times_follow_the_raw_clock_wherever_it_is(host, monkeypatch):
    monkeypatch.setattr(
        "layerscope.armnn.client.translator.raw_clock_ns", lambda: time.monotonic_ns() + 10**12
    )
    with runtime_for(host) as runtime:
        host.greet(ACTIVATE)
        (start,) = record_runs(runtime.service.add_network(chain(1)), 1)
    assert host.to_the_end().inferences["start"][0] == pytest.approx(start + 10**12, abs=10**6)


def test_late_activation_describes_networks_correctly_and_ends_their_lives(host):
    with runtime_for(host) as runtime:
        runtime.service.add_network(chain(2)).close()
        recorder = runtime.service.add_network(chain(120))
        record_runs(recorder, 2)
        runtime.service.flush()
        for _ in range(2):
            host.obeyed(ACTIVATE) if host.app else host.greet(ACTIVATE)
            record_runs(recorder, 3)
            runtime.service.flush()
            host.obeyed(DEACTIVATE)
            record_runs(recorder, 5)
            runtime.service.flush()
        host.obeyed(ACTIVATE)
        recorder.close()
    heard = host.to_the_end()
    (network,) = heard.networks
    assert (network.layers, network.connections) == (chain(120).layers, chain(120).connections)
    assert (len(heard.inferences), len(heard.executions), heard.complete) == (6, 720, True)
    assert (heard.executions["duration"] == 10 * (heard.executions["layer"] + 1)).all()
    every, declared = messages_of(host.packets), {0}
    for message in every:
        if isinstance(message, messages.Relationship):
            assert {message.head, message.tail, message.attribute} <= declared
        declared.add(message.guid)
    backends = [each for each in every if getattr(each, "attribute", 0) == static_guid("backendId")]
    assert len(backends) == 3 * 120, "each activation gives each layer one workload"
    networks = {each.head for each in every if getattr(each, "tail", 0) == static_guid("network")}
    assert ({every[-1].head}, every[-1].attribute) == (networks, END_OF_LIFE)


def test_layers_that_come_in_a_batch_are_sent_late_with_their_true_times(host):
    with runtime_for(host) as runtime:
        host.greet(ACTIVATE)
        recorder, start = runtime.service.add_network(chain(0)), time.monotonic_ns()
        number = recorder.record_inference(start, start + 5000, True)
        recorder.record_inference(start + 6000, start + 7000, False)
        runtime.service.flush()
        recorder.describe(layers=chain(3).layers, connections=chain(3).connections)
        recorder.record_layers(layer_calls(3, [start]), [number])
    heard = host.to_the_end()
    profiled, plain = np.sort(heard.inferences, order="start")
    assert (profiled["profiled"], plain["profiled"], heard.networks[0].connections) == (
        1,
        0,
        ((0, 1), (1, 2)),
    )
    assert (heard.executions["start"] - profiled["start"]).tolist() == [0, 1000, 2000]


def test_runs_with_averages_only_get_no_layers(host):
    with runtime_for(host) as runtime:
        host.greet(ACTIVATE)
        recorder = runtime.service.add_network(chain(1))
        number = recorder.record_inference(10**12, 10**12 + 9, True)
        recorder.record_layers(Averages(layers=(LayerAverage(mean_ns=5),)), [number])
    heard = host.to_the_end()
    assert (heard.inferences["profiled"].tolist(), len(heard.executions)) == ([True], 0)


def test_backend_counters_and_values_past_32_bits(host, caplog):
    with runtime_for(host) as runtime:
        profiling = runtime.service.add_backend(Counting())
        directory = host.greet()
        assert [each.name for each in directory.categories] == ["ArmNN_Runtime", "Test"]
        host.send(packets.PeriodicSelection(10_000, (5, 6, 7)))
        host.expect(packets.PeriodicSelection)
        profiling.report({0: 3 << 32, 1: 0.5, 2: -1})
        profiling.report({1: 1.5, 2: -2})
        profiling.report({2: 103})
    heard = totals(host.to_the_end())
    assert heard == {("Cycles", 0): 3 << 32, ("Cycles", 1): 2, ("Level", None): 51.5}
    assert ["clamped" in record.getMessage() for record in caplog.records] == [True]


def test_a_directory_that_grows_past_4096_bytes_is_announced(host):
    with runtime_for(host) as runtime:
        host.greet()
        profiling = runtime.service.add_backend(Counting())
        for number in range(700):
            profiling.register_counter("Test", f"Counter {number}", "One of many")
        host.expect(packets.Directory, lambda each: len(each.categories[-1].counters) == 702)
        host.send(packets.PeriodicSelection(10_000, tuple(range(8, 708))))
        host.expect(packets.PeriodicSelection)
        profiling.report(dict.fromkeys(range(3, 703), 1))
    assert list(totals(host.to_the_end()).values()) == [1] * 700


def test_a_backend_s_own_timeline(host):
    with runtime_for(host) as runtime:
        profiling = runtime.service.add_backend(Counting())
        host.greet(ACTIVATE)
        entity, label = profiling.entity(4256), profiling.label("größe")
        profiling.commit()
    host.to_the_end()
    assert messages_of(host.packets)[-2:] == [messages.Entity(entity), messages.Label(label, "gr\\xf6\\xdfe")]


def test_it_connects_when_a_host_appears_and_again_when_it_restarts():
    # A path in this test's own folder: nobody else can be there before our host is.
    with Runtime(registry=ls.BackendRegistry(), connector=connector_for(Path("host.sock"))) as runtime:
        recorder = runtime.service.add_network(chain(2))
        record_runs(recorder, 1)
        runtime.service.flush()
        with ScriptedHost("./host.sock") as first:
            first.greet(ACTIVATE)
        Path("host.sock").unlink()
        until(lambda: not runtime.service.timeline and runtime.service.state is State.NOT_CONNECTED)
        with ScriptedHost("./host.sock") as second:
            second.greet(ACTIVATE)
            record_runs(recorder, 4)
            runtime.close()
            heard = second.to_the_end()
    assert (heard.networks[0].layers, len(heard.executions)) == (chain(2).layers, 8)


def test_a_stalled_host_costs_the_capture_nothing(host, caplog):
    with runtime_for(host, capture="own.lsc") as runtime:
        host.greet(ACTIVATE)
        recorder = runtime.service.add_network(chain(100))
        for _ in range(2):
            record_runs(recorder, 1000)
            runtime.service.flush()
    summary = ls.load("own.lsc").summary(warmup=0)
    assert (summary.complete, summary.lost_events, summary.networks[0].layers[0].calls) == (True, 0, 2000)
    until(lambda: runtime.service.state is State.NOT_CONNECTED)
    assert "misses part of the profile" in caplog.text


def test_a_slow_host_is_told_what_it_missed(host, monkeypatch):
    monkeypatch.setattr("layerscope.service.attachment._MAX_QUEUED_BYTES", 0)
    with runtime_for(host) as runtime:
        host.greet(ACTIVATE)
        record_runs(runtime.service.add_network(chain(2)), 2)
    (note,) = host.to_the_end().notes
    assert (note.incomplete, "the host read too slowly" in note.text) == (True, True)


def test_a_host_that_reads_a_trickle_is_left_at_the_end_with_a_warning(host, monkeypatch, caplog):
    monkeypatch.setattr(channels, "_SEND_BUFFER_BYTES", 4096)

    def trickle():
        with suppress(OSError):
            while host.app.recv(4096):
                time.sleep(0.02)

    with runtime_for(host) as runtime:
        host.greet(ACTIVATE)
        threading.Thread(target=trickle, daemon=True).start()
        record_runs(runtime.service.add_network(chain(100)), 1000)  # At that pace, this would take minutes.
    until(lambda: "misses part of the profile" in caplog.text)


def test_the_outgoing_file_outlives_a_host_that_dies_inside_a_packet(host, monkeypatch):
    monkeypatch.setattr(channels, "_SEND_BUFFER_BYTES", 4096)
    with runtime_for(host, connect=Connect(host.name, outgoing="out.bin")) as runtime:
        host.greet(ACTIVATE)
        record_runs(recorder := runtime.service.add_network(chain(10)), 100)
        host.expect(packets.Timeline, lambda _: len(host.data) > 20_000)
        host.app.close()
        host.greet(ACTIVATE)
        record_runs(recorder, 1)
    assert len(host.to_the_end().executions) == 10
    written = ls.load("out.bin").summary(warmup=0)
    assert (written.complete, written.networks[0].inferences) == (True, 101)


def test_a_network_that_is_never_unloaded_ends_with_the_profile(host):
    with runtime_for(host) as runtime:
        host.greet(ACTIVATE)
        runtime.service.add_network(chain(1))
    host.to_the_end()
    assert messages_of(host.packets)[-1].attribute == END_OF_LIFE


def test_nothing_of_the_timeline_follows_its_deactivation(host):
    with runtime_for(host) as runtime:
        host.greet(ACTIVATE)
        runtime.service.add_network(chain(1))
        host.expect(packets.Timeline, lambda each: isinstance(each.messages[0], messages.Entity))
        host.obeyed(DEACTIVATE)
    host.to_the_end()
    assert host.packets[-1] == packets.PeriodicSelection(0)


@pytest.mark.parametrize(("values", "warned"), [((0.37, 0.8), True), ((0.37, 80.5), False), ((0, 1), False)])
def test_a_backend_s_level_that_rounding_spoils_is_warned_of(host, caplog, values, warned):
    with runtime_for(host) as runtime:
        profiling = runtime.service.add_backend(Counting())
        host.greet()
        host.send(packets.PeriodicSelection(10_000, (7,)))
        host.expect(packets.PeriodicSelection)
        for value in values:
            profiling.report({2: value})
    host.to_the_end()
    assert ("'Level', so it is rounded" in caplog.text) == warned


def test_a_host_that_sends_nonsense_is_left(host, caplog):
    with runtime_for(host) as runtime:
        host.greet(ACTIVATE)
        host.app.sendall(struct.pack("<II", 0x40000, 3) + b"bad")
        host.obeyed()
        host.app.sendall(b"HTTP/1.1 400 Bad Request\r\n\r\n")
        host.to_the_end()
        host.app.close()
        assert not runtime.service.timeline
        host.greet()
    assert "sent invalid data" in caplog.text


def test_commands_in_pieces_and_commands_left_unread(host):
    with runtime_for(host):
        host.greet()
        for byte in encoded([packets.PeriodicSelection(20_000, (1,))]):
            host.app.sendall(bytes([byte]))
        assert host.expect(packets.PeriodicSelection) == packets.PeriodicSelection(20_000, (1,))
        host.send(*[packets.PerJobSelection()] * 2000)
    host.to_the_end()


def test_a_forked_child_leaves_the_connection_alone(host):
    with runtime_for(host) as runtime:
        host.greet(ACTIVATE)
        recorder = runtime.service.add_network(chain(2))
        if not (child := os.fork()):
            runtime.close()
            os._exit(0)
        assert os.waitpid(child, 0)[1] == 0
        record_runs(recorder, 2)
    assert len(host.to_the_end().executions) == 4


def test_a_host_of_another_user_gets_nothing_unless_allowed(host, monkeypatch, caplog):
    monkeypatch.setattr(connect, "peer_credentials", lambda _: Credentials(1, os.geteuid() + 1))
    with runtime_for(host), host.server.accept()[0] as refused:
        assert refused.recv(100) == b""
    assert "--any-user" in caplog.text
    with ScriptedHost() as other, runtime_for(other, connect=Connect(other.name, any_user=True)):
        assert other.accept().pid == os.getpid()


def test_capture_files_hold_the_socket_s_bytes(host):
    with runtime_for(host, connect=Connect(host.name, outgoing="out.bin", incoming="in.bin")) as runtime:
        host.greet(ACTIVATE)
        record_runs(runtime.service.add_network(chain(2)), 2)
    host.to_the_end()
    assert Path("out.bin").read_bytes() == host.data
    assert decoded(Path("in.bin").read_bytes()) == [
        packets.Acknowledgement(),
        ACTIVATE,
        packets.PeriodicSelection(),
    ]


def test_file_only_mode():
    options = Connect(unique_socket(), outgoing="out.bin", file_only=True)
    with Runtime(registry=ls.BackendRegistry(), connector=connector_for(options)) as runtime:
        record_runs(runtime.service.add_network(chain(3)), 2)
    check_as_gatord_does(data := Path("out.bin").read_bytes())
    assert decoded(data)[1:4] == decoded(real_stream("fileonly"))[1:4]
    heard = capture_of_stream(data)
    assert (len(heard.executions), len(heard.samples), heard.complete) == (6, 0, True)


def test_waiting_for_a_host_that_never_comes(caplog):
    with ls.Runtime(registry=ls.BackendRegistry(), connect=Connect("./absent.sock", wait=0.05)):
        assert "No host answered at ./absent.sock" in caplog.text


def test_bad_options():
    for options in ({"socket": ""}, {"socket": "x" * 108}, {"file_only": True}, {"wait": -1}):
        with pytest.raises(UsageError):
            Connect(**options)
    with pytest.raises(UsageError, match="Cannot connect to 5"):
        ls.Runtime(connect=5)
    with pytest.raises(OutputError, match="folder does not exist"):
        ls.Runtime(connect=Connect("./absent.sock", outgoing="no/such.bin"))


def test_gatord_s_address_is_padded():
    assert sockets.socket_address(Connect().socket) == b"\0gatord_namespace" + bytes(91)
