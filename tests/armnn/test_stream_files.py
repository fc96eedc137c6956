import gzip
from pathlib import Path

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from msgspec.structs import replace

import layerscope as ls
from layerscope.analysis.summarise import summarise
from layerscope.exports import export
from layerscope.protocol import messages, packets, static_guid, vocabulary
from layerscope.protocol.vocabulary import Word
from layerscope.records.capture_data import build_capture
from layerscope.records.definitions import CounterKind, Loss, Note, Series, Track
from layerscope.records.network import Layer, Network
from layerscope.records.tables import EXECUTIONS, INFERENCES, SAMPLES, make_table

from support.command import cli, cli_json, refusal
from support.wire import (
    EXPECTED,
    STREAMS,
    capture_of_stream,
    chain,
    check_as_gatord_does,
    decoded,
    encoded,
    layer_calls,
    messages_of,
    real_stream,
)

NAMES = [name for name in EXPECTED["captures"] if name != "profiler"]
OPENING = [packets.Metadata(pid=1, process="app"), packets.TimelineDirectory(), vocabulary.well_known()]


def facts(capture):
    """What a capture says, whatever the order of its rows and the numbering of its runs."""
    return (
        [(each.layers, each.connections) for each in capture.networks],
        sorted(capture.inferences[["start", "duration", "network", "profiled"]].tolist()),
        sorted(capture.executions[["start", "duration", "self_time", "network", "layer"]].tolist()),
        sorted((t, capture.series[s].name, value) for t, s, value in capture.samples.tolist()),
        capture.complete,
    )


def exported(capture):
    export(capture, "armnn", Path("out.bin"))
    check_as_gatord_does(data := Path("out.bin").read_bytes())
    return data


def with_messages(name, change):
    """A real stream, with each timeline packet's messages changed."""
    return [
        packets.Timeline(tuple(change(each.messages))) if isinstance(each, packets.Timeline) else each
        for each in decoded(real_stream(name))
    ]


@pytest.mark.parametrize("name", NAMES)
def test_real_captures_give_the_known_facts(name):
    expected = EXPECTED["captures"][name]
    report = cli_json("report", STREAMS / f"{name}.app.bin", "--warmup", 0)
    assert (report["format"], report["complete"], report["lost_events"]) == ("armnn-stream", True, 0)
    totals = {each["name"]: each["total"] for each in report["counters"]}
    assert expected.get("counter_totals", {}).items() <= totals.items()
    runs = expected["inferences_with_timeline_on"]
    assert len(report["networks"]) == bool(runs)
    for network in report["networks"]:
        names = [layer["name"] for layer in network["layers"]]
        assert (network["name"], network["engine"]) == (EXPECTED["process_name"], "armnn")
        assert names == EXPECTED["layers"]
        assert [[names[a], names[b]] for a, b in network["connections"]] == EXPECTED["connections"]
        assert network["inferences"] == runs
        assert {(layer["calls"], layer["backend"]) for layer in network["layers"]} == {(runs, "CpuRef")}
        assert [layer["op"] for layer in network["layers"]] == ["Input", *[None] * 5, "Output"]

    capture, (first, last) = capture_of_stream(real_stream(name)), expected["monotonic_raw_ns"]
    times = np.concatenate([capture.executions["start"], capture.samples["time"]])
    assert first <= times.min() <= times.max() <= last
    assert {each.pid for each in (*capture.tracks, *capture.series)} == {expected["pid"]}
    # In a chain, layers run in the order of the graph: this is what late activation gets wrong.
    assert np.sort(capture.executions, order="start")["layer"].tolist() == list(range(7)) * runs


@pytest.mark.parametrize("name", [name for name in NAMES if name != "backend"])
def test_guids_are_those_of_armnn_s_api(name):
    expected, every = EXPECTED["captures"][name], messages_of(decoded(real_stream(name)))
    links = {(each.head, each.tail) for each in every if isinstance(each, messages.Relationship)}
    for layer, guid in expected["layer_guids"].items():
        assert {(guid, static_guid(layer)), (expected["network_guid"], guid)} <= links


@pytest.mark.parametrize("name", ["backend", "gator_counters"])
def test_backend_counters(name):
    capture = capture_of_stream(real_stream(name))
    for counter in EXPECTED["captures"]["backend"]["backend_counters"]:
        cores = sorted(
            (each for each in capture.series if each.name == counter["name"]), key=lambda s: s.core
        )
        for series, value in zip(cores, counter["every_sample_per_core"], strict=True):
            for field in ("category", "description", "units", "multiplier", "device", "counter_set"):
                assert getattr(series, field) == counter[field]
            assert (series.kind == "absolute", series.stepped) == (counter["class"], counter["interpolation"])
            assert set(capture.samples["value"][capture.samples["series"] == series.id]) == {value}


@pytest.mark.parametrize("chunk", [7, 500, 4096])
def test_chunking_changes_nothing(chunk):
    data = real_stream("fileonly" if chunk < 10 else "toggle")
    assert facts(capture_of_stream(data, chunk)) == facts(capture_of_stream(data))


def test_a_packet_for_each_message_changes_nothing():
    values = decoded(real_stream("fileonly"))
    split = [*values[:3], *(packets.Timeline((each,)) for each in messages_of(values))]
    assert facts(capture_of_stream(encoded(split), 48)) == facts(capture_of_stream(real_stream("fileonly")))


def test_big_endian_with_wide_threads_and_another_hash():
    def elsewhere(message):
        fields = [name for name in message.__struct_fields__ if name not in ("text", "kind", "timestamp")]
        changed = {name: value ^ 0x55 for name in fields if (value := getattr(message, name)) >> 63}
        wide = {"thread": message.thread + (1 << 40)} if "thread" in fields else {}
        return replace(message, **changed, **wide)

    values = [
        packets.TimelineDirectory(thread_bytes=8) if isinstance(each, packets.TimelineDirectory) else each
        for each in with_messages("toggle", lambda found: map(elsewhere, found))
    ]
    capture = capture_of_stream(encoded(values, "big"))
    assert facts(capture) == facts(capture_of_stream(real_stream("toggle")))
    assert capture.tracks[0].tid > 1 << 40


def test_a_description_that_stops_is_marked_and_no_time_goes_to_a_wrong_layer():
    toggled = messages_of(decoded(real_stream("toggle")))
    stop = toggled.index(messages.Entity(EXPECTED["captures"]["toggle"]["layer_guids"]["relu1"])) - 5
    first_run = next(
        i for i, each in enumerate(toggled) if getattr(each, "tail", 0) == static_guid("inference")
    )
    second_activation = toggled.index(toggled[0], 1)
    cut = packets.Timeline((*toggled[:stop], *toggled[first_run - 11 : second_activation]))
    capture = capture_of_stream(encoded([*OPENING[:2], cut]))
    layers = capture.networks[0].layers
    ran = [layers[index].name for index in np.sort(capture.executions, order="start")["layer"]]
    assert ran[:2] == ["input", "conv1"]
    assert len({name for name in ran[2:7] if name.startswith("<undescribed")}) == 5
    assert ran[7:] == ran[:7]
    assert not capture.complete
    assert "5 layers ran without a description" in capture.notes[0].text


def test_runs_may_come_before_their_description():
    every = messages_of(decoded(real_stream("toggle")))
    run = next(i for i, each in enumerate(every) if getattr(each, "tail", 0) == static_guid("inference")) - 11
    second_activation = every.index(every[0], 1)
    late = [packets.Timeline(tuple(every[run:second_activation])), packets.Timeline(tuple(every[:run]))]
    capture = capture_of_stream(encoded([*OPENING, *late]), 1000)
    assert [layer.name for layer in capture.networks[0].layers] == EXPECTED["layers"]
    assert np.sort(capture.executions, order="start")["layer"].tolist() == list(range(7)) * 2
    assert capture.complete


def described(network, workloads, names=("type", "type")):
    """Two layers with the GUIDs 0 and 1, joined at two slots."""
    found = [messages.Entity(network), *vocabulary.typed(0, network, Word.NETWORK)]
    for layer, (name, workload) in enumerate(zip(names, workloads, strict=True)):
        found += vocabulary.tagged(0, layer, name, Word.NAME) + vocabulary.typed(0, layer, Word.LAYER)
        found += vocabulary.kept(workload - 1, network, layer, Word.CHILD)
        found += vocabulary.kept(0, 0, layer, Word.CONNECTION) * (2 * layer)
        found += vocabulary.workload(0, workload, layer, f"Backend{network}")
    return packets.Timeline(tuple(found))


def run_of(guid, network, workloads, thread=1):
    """Its start, its executions and its end."""
    executions = [
        vocabulary.execution(guid + 10 + 8 * i, guid, workload, guid + i, guid + i + 1, thread)
        for i, workload in enumerate(workloads)
    ]
    start = vocabulary.inference_start(guid, network, guid, thread)
    end = vocabulary.happened(guid + 50, guid, Word.END, guid + 9, thread)
    return [packets.Timeline(tuple(each)) for each in (start, *executions, end)]


def test_one_graph_loaded_twice_with_threads_that_interleave():
    first, second = run_of(100, 10, (12, 14), thread=7), run_of(200, 20, (22, 24), thread=8)
    mixed = [packet for pair in zip(first, second, strict=True) for packet in pair]
    data = encoded([*OPENING, described(10, (12, 14)), described(20, (22, 24)), *OPENING, *mixed])
    capture = capture_of_stream(data, 100)
    assert [each.name for each in capture.networks] == ["app", "app #2"]
    for network, backend in zip(capture.networks, ("Backend10", "Backend20"), strict=True):
        assert network.layers == (Layer(name="type", backend=backend),) * 2
        assert network.connections == ((0, 1),)
    rows = np.sort(capture.executions, order="start")
    assert rows[["start", "network", "layer"]].tolist() == [
        (100, 0, 0),
        (101, 0, 1),
        (200, 1, 0),
        (201, 1, 1),
    ]
    assert [capture.tracks[track].tid for track in rows["track"]] == [7, 7, 8, 8]


def test_an_inference_that_ends_before_its_executions_are_sent():
    start, *executions, end = run_of(100, 10, (12, 14))
    capture = capture_of_stream(encoded([*OPENING, described(10, (12, 14)), start, end, *executions]), 20)
    assert capture.inferences[["duration", "profiled"]].tolist() == [(9, True)]
    assert capture.executions["inference"].tolist() == capture.inferences["number"].tolist() * 2


def test_lost_and_spoilt_packets_are_marked():
    start, first, _, end = run_of(100, 10, (12, 14))
    endless = packets.Timeline(run_of(100, 10, (12, 14))[2].messages[:-2])
    spoilt, stray = packets.UnknownPacket(0x04010000, b"\x09\0\0\0"), packets.PeriodicCapture(5, ((77, 1),))
    capture = capture_of_stream(
        encoded([*OPENING, described(10, (12, 14)), spoilt, stray, start, first, endless, end])
    )
    assert (len(capture.inferences), len(capture.executions)) == (1, 1)
    assert (capture.complete, capture.lost_events) == (False, 2)
    assert "1 packet could not be read" in capture.notes[0].text


def test_a_file_that_is_cut_short_or_gzipped():
    Path("cut.bin").write_bytes(real_stream("fileonly")[:-100])
    report = cli_json("report", "cut.bin")
    assert (report["complete"], report["networks"][0]["inferences"]) == (False, 1)
    Path("whole.gz").write_bytes(gzip.compress(real_stream("fileonly")))
    assert ls.load("whole.gz").summary().networks[0].inferences == 2


def test_a_host_s_file_is_refused_with_the_reason():
    assert "outgoing capture file" in refusal("report", STREAMS / "basic.host.bin")


@settings(max_examples=150)
@given(st.lists(st.tuples(st.integers(0, 23422), st.integers(0, 255)), max_size=30), st.integers(0, 40000))
def test_damaged_streams_still_give_a_summary(changes, length):
    data = bytearray(real_stream("toggle"))
    for at, value in changes:
        data[at] = value
    capture = capture_of_stream(bytes(data[:length]), 8000)
    assert (capture.executions["duration"] >= 0).all()
    assert len(summarise(capture).networks) == len(capture.networks)


@pytest.mark.parametrize("name", NAMES)
def test_export_reads_back_the_same(name):
    cli("export", STREAMS / f"{name}.app.bin", "--format", "armnn", "-o", "out.bin")
    check_as_gatord_does(data := Path("out.bin").read_bytes())
    assert facts(capture_of_stream(data)) == facts(capture_of_stream(real_stream(name)))


def test_export_sends_armnn_s_messages_in_armnn_s_order():
    def shape(data):
        """With dynamic GUIDs numbered as they appear, and what only a live process knows left out."""
        numbers, shapes = {}, []
        for message in messages_of(decoded(data)):
            fields = [getattr(message, name) for name in message.__struct_fields__ if name != "timestamp"]
            if not isinstance(message, messages.Label):
                first = isinstance(message, messages.Relationship | messages.Event)
                fields[first:] = [
                    v if v >> 63 else numbers.setdefault(v, len(numbers)) for v in fields[first:]
                ]
            shapes.append((type(message), *fields))
        return shapes

    real, ours = shape(real_stream("fileonly")), shape(exported(capture_of_stream(real_stream("fileonly"))))
    assert ours[: len(real)] == real
    (event, *_), (_, _, _, network, _, event_class) = ours[len(real) :]
    assert (event, network, event_class) == (messages.Event, 0, static_guid("ARMNN_PROFILING_EOL"))


def runs_of(network, count, *extra):
    starts = 10**9 + 10**7 * np.arange(count)
    runs = make_table(INFERENCES, start=starts, duration=10**6, number=np.arange(count), profiled=True)
    return build_capture("test", [network, runs, layer_calls(len(network.layers), starts), *extra])


def test_a_large_export_is_split_into_packets_and_batches():
    capture = runs_of(chain(300), 40)
    export(capture, "armnn", Path("out.bin"))
    assert facts(capture_of_stream(Path("out.bin").read_bytes(), 300_000)) == facts(capture)


def test_nested_layers_keep_their_self_time_across_chunks():
    calls = make_table(
        EXECUTIONS, start=np.arange(40), duration=100 - 2 * np.arange(40), layer=np.arange(40), inference=0
    )
    capture = build_capture("test", [chain(40), make_table(INFERENCES, duration=100, profiled=True), calls])
    assert facts(capture_of_stream(exported(capture), 1000)) == facts(capture)


def test_names_that_the_wire_cannot_carry():
    names = ["größe\n", "a" * 3000 + "b" * 3000, ""]
    network = Network(
        name="é", layers=tuple(Layer(name=name, backend="Ü" * 999) for name in names), laid_out=True
    )
    (read,) = capture_of_stream(exported(runs_of(network, 1))).networks
    assert [each.name[:14] for each in read.layers] == ["gr\\xf6\\xdfe\\n", "a" * 14, "<Unnamed>"]
    assert read.layers[1].name.endswith("b")
    assert read.laid_out
    assert read.layers[0].backend.endswith("\\xdc")


def test_no_inference_is_invented_and_no_profiled_run_passes_for_plain():
    loose = make_table(EXECUTIONS, start=[-5, 10], duration=3, layer=[0, 1], track=3)
    read = capture_of_stream(exported(build_capture("test", [chain(2), Track(id=3, tid=44), loose])))
    assert (len(read.inferences), read.executions["inference"].tolist()) == (0, [-1, -1])
    assert (read.executions["start"].tolist(), read.tracks[0].tid, read.complete) == ([0, 15], 44, True)

    runs = make_table(
        INFERENCES, start=[0, 10, 20], duration=5, number=[0, 1, 2], profiled=[False, True, False]
    )
    read = capture_of_stream(exported(build_capture("test", [chain(2), runs])))
    assert np.sort(read.inferences, order="start")["profiled"].tolist() == [False, True, False]


def test_an_export_says_what_its_source_lacks():
    gaps = Note(text="It was killed.", incomplete=True), Loss(events=3, reason="a full disk")
    read = capture_of_stream(exported(runs_of(chain(2), 1, *gaps)))
    assert [note.text for note in read.notes if note.incomplete] == [
        "chain: It was killed.",
        "chain: Its source lost 3 events.",
    ]


def test_counter_values_that_do_not_fit_32_bits(caplog):
    values = {
        ("cycles", CounterKind.DELTA): [2e10, 7],
        ("seconds", CounterKind.DELTA): [0.25, 0.5],
        ("bytes", CounterKind.ABSOLUTE): [6 << 30, 5 << 30],
        ("größe", CounterKind.ABSOLUTE): [0.375, 0.125],
        ("wide", CounterKind.ABSOLUTE): [2000, 0.37],
        ("cold", CounterKind.ABSOLUTE): [-3, -4, 9],
    }
    items = []
    for id, ((name, kind), samples) in enumerate(values.items()):
        items.append(Series(id=id, category="My app", name=name, kind=kind, units="µs/%"))
        items.append(make_table(SAMPLES, time=1000 * np.arange(len(samples)), series=id, value=samples))
    read = {
        each.name: each
        for each in summarise(capture_of_stream(exported(build_capture("test", items)))).counters
    }
    assert (read["cycles"].total, read["seconds"].total) == (2e10 + 7, 0.75)
    assert (read["bytes"].max, read["gr\\xf6\\xdfe"].min, read["cold"].min) == (6 << 30, 0.125, 0)
    assert (read["wide"].max, read["wide"].min) == (2000, pytest.approx(0.37, rel=1e-5))
    assert (read["cold"].category, read["cold"].units) == ("My_app", "us_per_percent")
    assert [("'cold'" in record.getMessage()) for record in caplog.records] == [True]
