import struct
import tracemalloc
from contextlib import suppress
from itertools import pairwise

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from layerscope.errors import LayerscopeError
from layerscope.protocol import Decoder, Encoder, ProtocolError, messages, packets, static_guid
from layerscope.protocol.columns import decode_columns
from layerscope.protocol.stream import FrameDecoder
from layerscope.protocol.vocabulary import well_known

from support.wire import EXPECTED, STREAMS, decoded, encoded, real_stream

U16, U32, U64 = (st.integers(0, (1 << bits) - 1) for bits in (16, 32, 64))
ASCII = st.text(st.characters(max_codepoint=127), max_size=12)
PLAIN = st.text(st.characters(exclude_characters="\0", codec="utf-8"), max_size=8)
ORDERS = st.sampled_from(["little", "big"])


def several(strategy):
    return st.lists(strategy, max_size=4).map(tuple)


def timelines(threads):
    return st.builds(
        packets.Timeline,
        several(
            st.builds(messages.Label, U64, ASCII)
            | st.builds(messages.Entity, U64)
            | st.builds(messages.EventClass, U64, U64)
            | st.builds(messages.Relationship, st.sampled_from(messages.RelationshipKind), U64, U64, U64, U64)
            | st.builds(messages.Event, U64, threads, U64)
        ),
    )


COUNTERS = st.builds(
    packets.CounterRecord,
    uid=st.integers(0, 9),
    max_uid=st.integers(9, 0xFFFF),
    name=ASCII,
    description=ASCII,
    units=st.none() | ASCII,
    absolute=st.booleans(),
    stepped=st.booleans(),
    multiplier=st.floats(allow_nan=False, allow_infinity=False).filter(bool),
    device=U16,
    counter_set=U16,
)
METADATA = st.builds(
    packets.Metadata,
    pid=U32,
    info=PLAIN,
    hardware=PLAIN,
    software=PLAIN,
    process=PLAIN,
    largest_packet=U32,
    packet_versions=several(st.tuples(U32, U32)),
)
OTHERS = st.one_of(
    st.builds(
        packets.Directory,
        devices=several(st.builds(packets.DeviceRecord, uid=U16, name=ASCII, cores=U16)),
        counter_sets=several(st.builds(packets.CounterSetRecord, uid=U16, name=ASCII, count=U16)),
        categories=several(st.builds(packets.CategoryRecord, name=ASCII, counters=several(COUNTERS))),
    ),
    st.builds(packets.PeriodicSelection, U32, several(U16)),
    st.builds(packets.PerJobSelection, U64, several(U16)),
    st.builds(packets.PeriodicCapture, U64, several(st.tuples(U16, U32))),
    st.builds(packets.PerJobCapture, U64, U64, several(st.tuples(U16, U32)), st.booleans()),
    st.builds(packets.UnknownPacket, st.just(0x08000000), st.binary(max_size=9)),
    st.sampled_from([packets.Acknowledgement(), packets.RequestDirectory(), packets.PeriodicSelection()]),
    st.sampled_from([packets.ActivateTimeline(), packets.DeactivateTimeline(), packets.PerJobSelection()]),
)


@st.composite
def streams(draw):
    width = draw(st.sampled_from([4, 8]))
    directory = packets.TimelineDirectory(thread_bytes=width, unterminated=draw(st.booleans()))
    rest = st.lists(OTHERS | timelines(U32 if width == 4 else U64), max_size=5)
    return [draw(METADATA), directory, *draw(rest)]


@pytest.mark.parametrize("path", sorted(STREAMS.glob("*.bin")), ids=lambda path: path.name)
def test_real_captures_encode_back_to_the_same_bytes(path):
    data = path.read_bytes()
    values = decoded(data)
    assert not any(isinstance(each, packets.UnknownPacket) for each in values)
    assert encoded(values) == data
    decoder = Decoder()
    assert [packet for byte in data for packet in decoder.feed(bytes([byte]))] == values


def test_what_the_hosts_sent():
    assert decoded(real_stream("toggle", "host")) == [
        packets.Acknowledgement(),
        packets.ActivateTimeline(),
        packets.PeriodicSelection(1000, (4, 999, 0)),
        packets.DeactivateTimeline(),
        packets.ActivateTimeline(),
        packets.DeactivateTimeline(),
        packets.PeriodicSelection(),
        packets.PerJobSelection(),
    ]
    assert decoded(real_stream("basic", "host"))[1:] == [
        packets.RequestDirectory(),
        packets.PeriodicSelection(10000, (0, 1, 2, 3, 4)),
        packets.PeriodicSelection(),
    ]
    assert decoded(real_stream("backend", "host"))[1:] == [
        packets.PeriodicSelection(20000, (4, 5, 6, 7, 8)),
        packets.PeriodicSelection(10000, (7,)),
        packets.PeriodicSelection(0),
    ]


def test_devices_and_counter_sets():
    directory, facts = decoded(real_stream("backend"))[1], EXPECTED["captures"]["backend"]
    assert [{"name": each.name, "cores": each.cores} for each in directory.devices] == facts["devices"]
    assert [{"name": each.name, "count": each.count} for each in directory.counter_sets] == facts[
        "counter_sets"
    ]


def test_defaults_are_armnn_s():
    metadata, _, timeline_directory, labels, *_ = decoded(real_stream("fileonly"))
    assert metadata == packets.Metadata(pid=16650, info="ArmNN", software="Armnn 22.0", process="driver")
    assert timeline_directory == packets.TimelineDirectory()
    assert labels == well_known()
    assert len(encoded([timeline_directory])) == 8 + 443
    assert len(encoded([packets.TimelineDirectory(unterminated=False)])) == 8 + 447


def test_static_guids():
    assert static_guid("CpuRef") == 0x867C36F997E2B29C
    assert static_guid("12345678") == 0x8C5B90A33A04DCA5


def test_big_endian_bytes():
    assert (
        encoded([packets.PeriodicSelection(0x01020304, (5,))], "big").hex() == "0004000000000006010203040005"
    )
    assert encoded([packets.Metadata(pid=1)], "big")[8:12] == bytes.fromhex("45495434")


@settings(max_examples=30)
@given(streams(), ORDERS, st.lists(st.integers(0, 2000), max_size=8))
def test_round_trip_in_any_chunking(values, order, cuts):
    data, decoder = encoded(values, order), Decoder()
    chunks = [data[start:end] for start, end in pairwise([0, *sorted(cuts), None])]
    assert [packet for chunk in chunks for packet in decoder.feed(chunk)] == values
    decoder.finish()
    assert decoder.byte_order == order


@given(st.lists(timelines(U32), min_size=1, max_size=4), ORDERS, st.sampled_from([4, 8]))
def test_columns_agree_with_values(values, order, width):
    data = encoded([packets.TimelineDirectory(thread_bytes=width), *values], order)
    columns = decode_columns([frame.body for frame in FrameDecoder(order).frames(data)][1:], width)
    every = [message for each in values for message in each.messages]
    names = [each for each in every if isinstance(each, messages.Label | messages.EventClass)]
    assert (columns.names, columns.errors) == (list(dict.fromkeys(names)), [])
    for kind, rows in ((messages.Relationship, columns.relationships), (messages.Event, columns.events)):
        assert [kind(*row[1:]) for row in rows.tolist()] == [each for each in every if isinstance(each, kind)]


@settings(max_examples=300)
@given(
    st.sampled_from(["backend", "fileonly"]),
    st.lists(st.tuples(st.integers(0, 3000), st.integers(0, 255)), max_size=4),
    st.integers(0, 9000),
)
def test_damage_parses_or_raises_the_one_error(name, changes, length):
    data = bytearray(real_stream(name))
    for at, value in changes:
        data[at % len(data)] = value
    offset = 0
    try:
        decoded(bytes(data[:length]))
    except ProtocolError as error:
        offset = error.offset
    assert 0 <= offset <= length


@given(
    st.lists(st.lists(st.sampled_from([0, 1, 2, 4, 5, 9, 1 << 31]), max_size=14), min_size=1),
    st.binary(max_size=2),
)
def test_columns_find_the_faults_that_values_do(bodies, spare):
    values = [
        packets.UnknownPacket(0x04010000, struct.pack(f"<{len(each)}I", *each) + spare) for each in bodies
    ]
    frames, errors = list(FrameDecoder().frames(encoded(values))), []
    for frame in frames:
        try:
            FrameDecoder().decode(frame)
        except ProtocolError as error:
            errors.append(str(error))
    assert list(map(str, decode_columns([frame.body for frame in frames], 4).errors)) == errors


def test_an_error_gives_its_offset_and_spoils_only_its_packet():
    good = encoded([packets.Timeline((messages.Entity(1),))])
    bad = struct.pack("<IIIQI", 0x04010000, 16, 1, 2, 99)
    decoder = Decoder()
    with pytest.raises(ProtocolError, match="no message with the id 99, at byte 40") as caught:
        list(decoder.feed(good + bad + good))
    assert isinstance(caught.value, LayerscopeError)
    assert list(decoder.feed(b"")) == decoded(good)


def test_every_cut_inside_a_packet_is_an_error():
    data, whole = real_stream("basic", "host"), []
    for length in range(len(data) + 1):
        with suppress(ProtocolError):
            decoded(data[:length])
            whole.append(length)
    assert whole == [0, 8, 16, 38, 46]


def test_a_huge_packet_is_refused_from_its_header():
    tracemalloc.start()
    try:
        with pytest.raises(ProtocolError, match="over the limit of 16,777,215, at byte 4"):
            list(Decoder().feed(struct.pack("<II", 0x20000, 1 << 31)))
        assert tracemalloc.get_traced_memory()[1] < 1 << 20
    finally:
        tracemalloc.stop()


def test_pointers_that_all_name_one_record_are_refused():
    count, name = 20_000, struct.pack("<I", 100_000) + bytes(100_000)
    table = struct.pack(f"<6I{count}I", count << 16, 24, 0, 0, 0, 0, *[4 * count] * count)
    with pytest.raises(ProtocolError, match="overlap"):
        decoded(encoded([packets.UnknownPacket(0x20000, table + struct.pack("<II", 1 << 16, 8) + name)]))


@pytest.mark.parametrize(
    "packet",
    [
        packets.PeriodicCapture(0, ((1, 1 << 32),)),
        packets.PeriodicCapture(-1),
        packets.PeriodicSelection(None, (1,)),
        packets.Timeline((messages.Label(1, "é"),)),
        packets.Timeline((messages.Event(1, 1 << 32, 2),)),
        packets.TimelineDirectory(thread_bytes=2),
        packets.Metadata(pid=1, process="a\0b"),
        packets.Directory(devices=(packets.DeviceRecord(uid=1, name="x", cores=1 << 16),)),
    ],
)
def test_what_the_wire_cannot_carry_is_refused(packet):
    with pytest.raises(ProtocolError):
        Encoder().encode(packet)
