"""The Perfetto export, as the real trace processor reads it."""

import numpy as np

from layerscope.records.definitions import Label, Track
from layerscope.records.tables import KERNELS, SCOPES, make_table

from support.command import cli, refusal
from support.export_samples import ODD_NAME, averages, save, timeline
from support.needs import need_module, real_profile
from support.sampled import requests
from support.trace_processor import query_trace

need_module("perfetto")

TOTALS = "select category, count(*) n, sum(dur) total from slice group by 1 order by 1"


def exported(capture, *options):
    cli("export", capture, "--format", "perfetto", "-o", "out.pftrace", *options)
    return "out.pftrace"


def test_slices_nest_on_their_thread_with_details_and_counters():
    kernel = (Label(id=1, text="gemm"), make_table(KERNELS, start=10**9 + 15_000, duration=99_000, label=1))
    slices, threads, details, counters, kernels = query_trace(
        exported(timeline(extra=kernel)),
        "select name, depth, count(*) n, sum(dur) total from slice where category != 'kernel' group by 1, 2",
        "select t.name thread, tid, p.name process, pid, count(*) n from slice join thread_track k"
        " on track_id = k.id join thread t using (utid) join process p using (upid)",
        "select key, display_value from args where arg_set_id ="
        " (select arg_set_id from slice where name = 'conv_fused' order by ts desc) and key like 'debug.%'",
        "select name, unit, count(*) n, sum(value) total from counter join counter_track t on track_id=t.id",
        "select t.name, dur, extract_arg(s.arg_set_id, 'debug.layer') layer from slice s"
        " join track t on track_id = t.id where s.name = 'gemm'",
    )
    assert set(slices) == {
        ("frame", 0, 3, 750_000),
        ("net", 1, 6, 570_000),
        ("conv_fused", 2, 3, 150_000),
        ("reorder", 2, 3, 30_000),
        (ODD_NAME, 2, 3, 60_000),
    }
    assert threads == [("main", 41, "app", 40, 18)]
    assert {key.removeprefix("debug."): value for key, value in details} == {
        "network": "net", "op": "Conv", "backend": "CPU", "sources": "conv, relu", "inputs": "1x3",
        "inference": "4", "self_ns": "50000", "macs": "600",
    }  # fmt: skip
    assert counters == [("App: Power", "W", 3, 6)]
    assert kernels == [("main (device)", 99_000, "conv_fused")]


def test_spans_that_do_not_nest_keep_their_times():
    random = np.random.default_rng(0)
    count = 15_000
    start, duration = random.integers(-50, 20_000, count), random.integers(0, 30, count)
    scopes = make_table(SCOPES, start=start, duration=duration, track=random.integers(0, 3, count))
    tracks = [Track(id=0, pid=1, tid=2), Track(id=1, name="task", pid=1, tid=2), Track(id=2)]
    (slices,) = query_trace(exported(save("a.lsc", *tracks, scopes)), "select ts, dur from slice")
    assert sorted(slices) == sorted(zip(start - start.min(), duration, strict=True))


def test_a_range_of_inferences():
    (totals,) = query_trace(exported(timeline(), "--inferences", "2-3"), TOTALS)
    assert totals[:2] == [("inference", 2, 190_000), ("layer", 3, 80_000)]


def test_a_real_gpu_trace():
    totals, on_device = query_trace(
        exported(real_profile("torch/alexnet_a100.json.gz")),
        TOTALS,
        "select iif(name like 'Mem%', substr(name, 1, 6), 'compute') kind, count(*) n, sum(dur) total"
        " from slice where category = 'kernel' group by 1",
    )
    # The sums of the trace's own gpu_memcpy, gpu_memset and kernel events.
    assert on_device == [("Memcpy", 16, 55_503_000), ("Memset", 3, 8_000), ("compute", 79, 10_692_000)]
    assert totals[1][:2] == ("layer", 359)


def test_averages_have_no_timeline():
    assert "only averages" in refusal("export", averages(), "--format", "perfetto", "-o", "out.pftrace")


def test_sampled_stacks_nest_on_a_track_beside_their_thread():
    (slices,) = query_trace(
        exported(requests()),
        "select s.name, depth, count(*) n, sum(dur) / 1000000 ms, extract_arg(arg_set_id, 'debug.line') line"
        " from slice s join track t on track_id = t.id where t.name = 'main (Python stacks)'"
        " and depth in (1, 2) group by 1, 2",
    )
    assert set(slices) == {
        ("(imports)", 1, 1, 100, None),
        ("handle", 1, 50, 500, 6),
        ("decode", 2, 50, 300, 6),
        ("net", 2, 50, 200, None),
        ("accept", 1, 50, 500, 6),
        ("(waiting)", 2, 50, 500, None),
    }
