"""What Python works out for the page: the graph's layout, the module map, and the timeline's selection."""

import base64
import itertools

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from msgspec.structs import replace

from layerscope.analysis.network_summary import LayerSummary
from layerscope.records import system_counters
from layerscope.records.definitions import CounterKind, Label, Series, Track
from layerscope.records.directory import RUNTIME_CATEGORY
from layerscope.records.network import Layer, Network
from layerscope.records.tables import KERNELS, SAMPLES, SCOPES, make_table
from layerscope.reports.html import charts, thinning, timeline
from layerscope.reports.html.graph import graph, heat_of
from layerscope.reports.html.layer_details import distinct_labels
from layerscope.reports.html.module_map import module_map
from layerscope.reports.html.palette import layer_colours
from layerscope.reports.html.tiling import tile

from support.page_captures import ORIGIN_NS, block_layers, capture_of, layer_ns, network_items, page_data


def summarised(layers):
    return capture_of(network_items(tuple(layers), runs=4)).summary().networks[0]


TWENTY = summarised(block_layers(20))
LABELS = distinct_labels(TWENTY)
EDGES = st.lists(st.tuples(st.integers(0, 19), st.integers(0, 19)), min_size=1, max_size=60)


def timeline_of(*sources):
    return page_data(capture_of(*sources).summary().render("html"))["timeline"]


def unpacked(row, name):
    return np.frombuffer(base64.b64decode(row[name]), "<u4" if name == "name" else "<f8")


@given(EDGES)
def test_any_graph_even_with_cycles_keeps_its_edges_and_no_nodes_overlap(edges):
    drawn = graph(replace(TWENTY, connections=tuple(edges)), LABELS)
    (width, height), (right, bottom) = drawn["size"], drawn["bounds"]
    assert {(a, b) for a, b, _ in drawn["edges"]} == {(a, b) for a, b in edges if a != b}
    assert all(0 < x < right and 0 < y < bottom for x, y in drawn["nodes"])
    for (x, y), (u, v) in itertools.combinations(drawn["nodes"], 2):
        assert abs(x - u) > width or abs(y - v) > height


@given(EDGES, st.permutations(range(20)))
def test_edges_run_from_the_foot_of_the_producer_to_the_head_of_the_consumer(edges, order):
    acyclic = tuple((order[min(edge)], order[max(edge)]) for edge in edges)
    drawn = graph(replace(TWENTY, connections=acyclic), LABELS)
    half = drawn["size"][1] // 2
    for a, b, path in drawn["edges"]:
        (x, y), (u, v) = drawn["nodes"][a], drawn["nodes"][b]
        assert path.startswith(f"M{x} {y + half}")
        assert path.endswith(f"V{v - half}")
        assert v > y or u > x


def test_the_slowest_layer_is_the_hottest():
    assert heat_of(TWENTY)["steps"] == np.minimum(layer_ns(20) * 7 // layer_ns(20).max(), 6).tolist()


def tree(boxes):
    return {box.name: tree(box.children) for box in boxes}


def leaves(boxes):
    return [leaf for box in boxes for leaf in leaves(box.children) or [box]]


@given(st.lists(st.text("ab/.", max_size=30), min_size=1, max_size=12))
def test_the_module_map_holds_every_layer_once(names):
    network = summarised(Layer(name=name) for name in names)
    boxes = leaves(module_map(network, layer_colours(network), distinct_labels(network)))
    assert sorted(index for box in boxes for index in box.layers) == list(range(len(names)))
    assert sum(box.share for box in boxes) == pytest.approx(1)


def test_a_module_that_is_nearly_all_one_thing_has_no_heading():
    names = ["/net/block/a/Conv", "/net/block/b/dense/MatMul", "/net/block/b/dense/Add", "head"]
    items = network_items(tuple(Layer(name=name) for name in names), times=[4000, 4000, 100, 900])
    network = capture_of(items).summary().networks[0]
    block, head = module_map(network, layer_colours(network), distinct_labels(network))
    dense = {"b/dense/MatMul": {}, "b/dense/Add": {}}
    assert tree([block, head]) == {"net/block": {"b/dense": dense, "a/Conv": {}}, "head": {}}
    assert (block.headed, block.children[0].headed) == (True, False)
    assert (block.share, block.time_us) == pytest.approx((0.9, 8.1))


@given(st.lists(st.floats(1e-9, 1), min_size=1, max_size=30), st.floats(1, 2000), st.floats(1, 2000))
def test_tiles_have_the_areas_asked_for_and_do_not_overlap(sizes, width, height):
    sizes.sort(reverse=True)
    parts = tile(sizes, width, height)
    assert [part.width * part.height for part in parts] == pytest.approx(np.divide(sizes, sum(sizes)))
    assert all(max(part.left + part.width, part.top + part.height) < 1 + 1e-9 for part in parts)
    for a, b in itertools.combinations(parts, 2):
        assert b.left >= a.left + a.width - 1e-9 or b.top >= a.top + a.height - 1e-9


@given(st.lists(st.floats(-1e9, 1e9), min_size=1, max_size=300), st.integers(4, 40))
def test_thinning_keeps_the_extremes_and_the_ends(values, most):
    kept = thinning.extremes(np.array(values), most).tolist()
    assert len(kept) <= most
    assert {0, len(values) - 1, int(np.argmin(values)), int(np.argmax(values))} <= set(kept)


def test_a_small_timeline_is_whole_and_nested():
    drawn = timeline_of(network_items(block_layers(8), runs=6))
    scopes, runs, *_, layers = drawn["tracks"][0]["rows"]
    assert drawn["notes"] == []
    assert len(unpacked(scopes, "start")) == 6
    kinds = [drawn["names"][name]["text"].split()[2] for name in unpacked(runs, "name")]
    assert kinds == ["warm-up", "warm-up", "unprofiled", "profiled", "unprofiled", "profiled"]
    assert unpacked(layers, "duration").tolist() == (np.tile(layer_ns(8), 2) / 1000).tolist()
    assert [drawn["names"][name]["layer"] for name in unpacked(layers, "name")] == [*range(8)] * 2


def test_bands_name_the_modules_that_divide_a_run_up():
    drawn = timeline_of(network_items(block_layers(12), runs=6))
    bands = drawn["tracks"][0]["rows"][2]
    names = [drawn["names"][name]["text"] for name in unpacked(bands, "name")]
    assert names == ["stage0/block0", "stage0/block1", "stage0/block2"] * 2
    assert unpacked(bands, "duration")[:3] * 1000 == pytest.approx(layer_ns(12).reshape(3, 4).sum(axis=1))


def test_a_large_timeline_keeps_whole_first_and_slowest_runs_and_statistics_cover_all(monkeypatch):
    for kind, most in {"executions": 100, "inferences": 50, "scopes": 50}.items():
        monkeypatch.setitem(timeline.MOST_SPANS, kind, most)
    data = page_data(
        capture_of(network_items(block_layers(8), runs=402, slowest=301)).summary().render("html")
    )
    drawn = data["timeline"]
    scopes, runs, *_, layers = drawn["tracks"][0]["rows"]
    starts = unpacked(layers, "start")
    assert 50 < len(starts) <= 100
    assert len(starts) % 8 == 0
    assert f"{len(starts)} of 1,600 layer calls" in drawn["notes"][0]
    for name, (start, duration, _) in drawn["landmarks"]["0"].items():
        assert start in unpacked(runs, "start")
        assert start - 2 in unpacked(scopes, "start")
        assert name == "First" or np.count_nonzero((starts > start) & (starts < start + duration)) == 8
    assert drawn["landmarks"]["0"]["Slowest"][1] == (3 * layer_ns(8).sum() + 1000) / 1000
    assert data["networks"]["0"]["groups"][0]["figures"][0]["figures"]["Calls"] == ["200"]


def test_one_run_too_large_for_the_timeline_keeps_its_longest_calls(monkeypatch):
    monkeypatch.setitem(timeline.MOST_SPANS, "executions", 3)
    layers = timeline_of(network_items(block_layers(8), runs=4))["tracks"][0]["rows"][-1]
    assert sorted(unpacked(layers, "duration") * 1000) == sorted(layer_ns(8))[-3:]


def test_too_many_tracks_and_too_deep_a_nest_are_announced():
    count = timeline.MOST_TRACKS + 5
    wide = make_table(SCOPES, start=0, duration=np.arange(count) + 1, track=np.arange(count))
    deep = make_table(SCOPES, start=100 + np.arange(30), duration=1000 - 2 * np.arange(30))
    drawn = timeline_of([Label(id=0, text="step"), wide, deep])
    assert len(drawn["tracks"][0]["rows"]) == timeline.DEEPEST
    assert drawn["tracks"][-1]["name"] == "5 other tracks"
    assert unpacked(drawn["tracks"][-1]["rows"][0], "duration").tolist() == [
        0.002,
        0.003,
        0.004,
        0.005,
        0.006,
    ]
    assert drawn["notes"] == [
        "The 40 busiest of 45 tracks have a lane each. The rest share one.",
        "Spans nested more than 16 deep are left out.",
    ]


def test_kernels_have_their_device_track_and_belong_to_their_layer():
    kernel = make_table(KERNELS, start=ORIGIN_NS, duration=700, track=7, layer=2, inference=3, label=7)
    device = [Track(id=7, name="GPU queue"), Label(id=7, text="gemm"), kernel]
    drawn = timeline_of(network_items(block_layers(4), runs=4), device)
    track = drawn["tracks"][1]
    name = drawn["names"][unpacked(track["rows"][0], "name")[0]]
    assert (track["name"], name["text"], name["layer"]) == ("GPU queue", "gemm", 2)


def test_the_programs_counters_come_first_idle_ones_of_ours_are_left_out_and_readings_have_units():
    def counter(id, category, name, units, values):
        yield Series(id=id, category=category, name=name, units=units, kind=CounterKind.ABSOLUTE)
        yield make_table(SAMPLES, time=ORIGIN_NS + np.arange(len(values)), series=id, value=values)

    lanes = timeline_of(
        counter(0, RUNTIME_CATEGORY, "Network loads", "networks", [1, 0, 0, 0]),
        counter(1, system_counters.CATEGORY, "Major page faults", "faults", [0, 0]),
        counter(2, system_counters.CATEGORY, "Resident memory", "bytes", [46.2e6, 1.261e9]),
        counter(3, "App", "Queue depth", "items", [0, 0]),
    )["counters"]
    assert [(lane["name"], lane["range"], lane["readings"]) for lane in lanes] == [
        ("Queue depth", "0 items", ["0", "0"]),
        ("Resident memory", "46.2 MB to 1.26 GB", ["46.2 MB", "1.26 GB"]),
    ]


def test_every_run_that_has_a_point_is_on_the_timeline(monkeypatch):
    monkeypatch.setitem(timeline.MOST_SPANS, "inferences", 20)
    monkeypatch.setattr(charts, "MOST_POINTS", 40)
    data = page_data(capture_of(network_items(block_layers(4), runs=400)).summary().render("html"))
    starts = unpacked(data["timeline"]["tracks"][0]["rows"][1], "start") + data["timeline"]["origin"]
    points = [run[0] for trace in data["charts"]["runs-0"]["data"] for run in trace["runs"]]
    assert 20 < len(points) <= len(starts) < 100
    assert all(np.abs(starts - point).min() < 1 for point in points)


def test_the_page_of_untimed_layers_reads_each_a_bounded_number_of_times(monkeypatch):
    def reads(count):
        summary = capture_of([Network(name="untimed", layers=block_layers(count))]).summary()
        field, seen = LayerSummary.mean_us, itertools.count()
        with monkeypatch.context() as patch:
            patch.setattr(
                LayerSummary, "mean_us", property(lambda layer: (next(seen), field.__get__(layer))[1])
            )
            summary.render("html")
        return next(seen)

    assert reads(200) <= 2 * reads(100)
