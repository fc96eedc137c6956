"""The capture file gives back what was written, and every whole block of a damaged one."""

from pathlib import Path

import msgspec
import numpy as np
import pytest
import zstandard
from hypothesis import given
from hypothesis import strategies as st

import layerscope as ls
from layerscope.formats.capture import CaptureWriter, blocks, read_capture
from layerscope.records.definitions import Label, Track
from layerscope.records.tables import SAMPLES, SCOPES, make_table

from support.command import refusal

BLOCKS, ROWS = 4, 5


@pytest.fixture
def written():
    """A file's bytes, and where each block of scopes ends."""
    path, ends = Path("a.lsc"), []
    writer = CaptureWriter(path)
    writer.write([Label(id=7, text="decode")])
    for block in range(BLOCKS):
        ends.append(path.stat().st_size)
        writer.write(
            [make_table(SCOPES, start=np.arange(ROWS) * 10 + block * 100, duration=block + 1, label=7)]
        )
    ends.append(path.stat().st_size)
    writer.close()
    return path.read_bytes(), ends


def frame(content):
    return zstandard.ZstdCompressor(write_checksum=True).compress(content)


@given(st.lists(st.tuples(st.integers(-(2**63), 2**63 - 1), st.floats(allow_nan=False)), min_size=1))
def test_columns_round_trip(rows):
    times, values = zip(*rows, strict=True)
    table = make_table(SAMPLES, time=times, value=values)
    assert blocks.decode_block(blocks.encode_table(1, table))[1][0].tobytes() == table.tobytes()


def test_a_cut_at_any_byte_gives_the_whole_blocks_before_it(written):
    data, ends = written
    assert read_capture(data, "a").complete
    for length in range(1, len(data)):
        Path("cut.lsc").write_bytes(data[:length])
        summary = ls.load("cut.lsc").summary()
        assert not summary.complete
        assert sum(scope.calls for scope in summary.scopes) == ROWS * sum(end <= length for end in ends[1:])


def test_a_flipped_bit_costs_only_its_own_block(written):
    data, ends = written
    whole = read_capture(data, "a").scopes.tolist()
    for bit in range(len(data) * 8):
        damaged = bytearray(data)
        damaged[bit // 8] ^= 1 << bit % 8
        recording = read_capture(bytes(damaged), "a")
        hit = np.searchsorted(ends, bit // 8, "right") - 1
        survivors = [row for index, row in enumerate(whole) if index // ROWS != hit]
        # A few bits of a zstd frame mean nothing.
        assert recording.scopes.tolist() == (whole if recording.complete else survivors)


def test_a_damaged_header_is_still_recognised(written):
    Path("a.lsc").write_bytes(b"X" + written[0][1:])
    summary = ls.load("a.lsc").summary()
    assert (summary.complete, summary.scopes[0].calls) == (False, BLOCKS * ROWS)


def test_what_a_later_minor_version_adds_is_skipped(written):
    def block(body, **header):
        packed = msgspec.msgpack.encode({"writer": 1, "novelty": 1} | header)
        return frame(len(packed).to_bytes(4, "little") + packed + body)

    definitions = [{"type": "weather"}, {"type": "label", "id": 0, "text": "new", "colour": "red"}]
    later = [
        block(b"?", kind="holograms"),
        block(msgspec.msgpack.encode(definitions), kind="definitions"),
        block(
            b"\x09" + (2000).to_bytes(8, "little"),
            kind="scopes",
            rows=1,
            columns=[["mood", "|u1"], ["duration", "<i8"]],
        ),
        block(b"", kind="end"),
    ]
    Path("a.lsc").write_bytes(blocks.file_header(1, 9) + b"".join(later))
    summary = ls.load("a.lsc").summary()
    assert (summary.complete, [(each.name, each.total_us) for each in summary.scopes]) == (
        True,
        [("new", 2.0)],
    )


def test_a_newer_major_version_says_to_upgrade():
    Path("new.lsc").write_bytes(blocks.file_header(2, 0))
    assert "format 2.0" in (message := refusal("report", "new.lsc"))
    assert "Upgrade" in message


def test_writers_that_share_a_file_keep_their_own_ids():
    writers = [CaptureWriter(Path("a.lsc")), CaptureWriter(Path("a.lsc"), join=True)]
    for writer, name in zip(writers, "ab", strict=True):
        writer.write([Label(id=0, text=name), make_table(SCOPES, duration=ord(name) * 1000)])
    writers[0].close()
    assert not ls.load("a.lsc").summary().complete
    writers[1].close()
    summary = ls.load("a.lsc").summary()
    assert summary.complete
    assert {scope.name: scope.total_us for scope in summary.scopes} == {"a": 97, "b": 98}


def test_an_oversized_block_is_not_unpacked():
    bomb = frame(bytes(blocks.MAX_BLOCK_BYTES + 1))
    assert not read_capture(blocks.file_header() + bomb, "a").complete


def test_a_process_that_did_not_finish_is_named():
    writers = [CaptureWriter(Path("a.lsc")), CaptureWriter(Path("a.lsc"), join=True)]
    for writer, pid in zip(writers, (41, 42), strict=True):
        writer.write([Track(id=0, pid=pid), make_table(SCOPES, duration=1000)])
    writers[0].close()
    assert ls.load("a.lsc").summary().notes[-1] == "Processes that did not finish: 42."
    writers[1].close()
