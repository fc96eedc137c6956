"""Activation memory, on models whose answers are known by construction."""

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

import layerscope as ls
from layerscope.graph import Attention, Graph, Node, Tensor, find_footprint

from support.engine_models import ROWS, WIDTHS, in_float32, network_of, planted_model
from support.onnx_graphs import graph, node, save_model, value, weights
from support.programs import record_program


def memory_of(model, **how):
    network = network_of(ls.run(model, runs=1, warmup=0, threads=1, **how))
    return network["memory"], [layer["name"] for layer in network["layers"]]


def residual(rows=8):
    """`a` is alive until `sum`, across a wide tensor and a view of it."""
    nodes = [
        node("MatMul", "x w1", "a"),
        node("MatMul", "a w2", "wide"),
        node("Identity", "wide", "view"),
        node("MatMul", "view w3", "narrow"),
        node("Mul", "narrow a", "sum"),
    ]
    constants = {"w1": weights(4, 10), "w2": weights(10, 100), "w3": weights(100, 10)}
    return save_model(nodes, [value("x", [rows, 4])], ["sum"], constants)


def test_a_skip_connection_stays_alive_and_a_view_takes_nothing():
    memory, names = memory_of(residual(), options={"optimization": "none"})
    assert memory["live_bytes"] == [8 * 4 * columns for columns in (14, 114, 114, 124, 34)]
    assert (memory["peak_tensor_bytes"], names[memory["peak_layer"]]) == (8 * 4 * 124, "narrow_node")
    alive = [(each["name"], each["bytes"], each["layer"]) for each in memory["peak_tensors"]]
    assert alive == [("wide", 3200, 1), ("a", 320, 0), ("narrow", 320, 3), ("x", 128, None)]
    assert memory["weight_bytes"] == 4 * (40 + 1000 + 1000)
    assert memory["basis"]["peak_tensor_bytes"] == "estimated"
    assert memory["peak_allocator_bytes"] >= 3200


@pytest.mark.parametrize("rows", [(2, 16), (16, 2)])
def test_the_largest_shape_gives_the_figures(rows):
    capture = ls.run(residual("rows"), runs=1, warmup=0, dims={"rows": rows})
    assert network_of(capture)["memory"]["peak_tensor_bytes"] == 16 * 4 * 124
    assert "(estimated, on 16x4)" in capture.summary().render(width=200)


def test_a_recorded_program_has_activations_and_no_figure_that_needs_an_experiment(monkeypatch):
    monkeypatch.delenv("LAYERSCOPE_SKIP")
    residual()
    record_program(
        "import numpy, onnxruntime\nsession = onnxruntime.InferenceSession('model.onnx')\n"
        "for _ in range(300): session.run(None, {'x': numpy.ones((8, 4), 'float32')})\n",
        *("-o", "app.lsc"),
    )
    network = network_of(ls.load("app.lsc"))
    assert network["memory"]["peak_tensor_bytes"] == 8 * 4 * 124
    assert network["limits"] is None
    assert "layerscope run" in network["memory"]["unknown"]["peak_resident_bytes"]


def test_only_the_branch_that_ran_counts():
    def branch(name, width):
        nodes = [node("MatMul", f"a {name}_w", f"{name}_wide"), node("ReduceSum", f"{name}_wide", name)]
        return graph(nodes, [], [name], {f"{name}_w": weights(4, width)})

    choice = node("If", "flag", "y", then_branch=branch("yes", 50), else_branch=branch("no", 500))
    model = save_model([node("Abs", "x", "a"), choice], [value("x", [2, 4]), value("flag", [], bool)], ["y"])
    for flag, width in ((True, 50), (False, 500)):
        memory, _ = memory_of(model, inputs={"flag": np.array(flag)})
        assert memory["peak_tensor_bytes"] == 32 + 1 + 32 + 2 * width * 4 + 4
        assert memory["weight_bytes"] == 4 * 4 * 550


def test_text_has_no_size_so_the_peak_is_unknown():
    model = save_model([node("Cast", "x", "words", to=8)], [value("x", [4])], ["words"])
    memory, _ = memory_of(model)
    assert (memory["peak_tensor_bytes"], memory["peak_layer"], memory["live_bytes"]) == (None, None, [])
    assert "'words'" in memory["unknown"]["peak_tensor_bytes"]


@pytest.mark.parametrize("engine", ["onnxruntime", "litert", "openvino", "torch"])
def test_every_engine_agrees_on_the_planted_model(engine, tmp_path):
    memory, _ = memory_of(planted_model(engine, tmp_path), options=in_float32(engine))
    (narrow, middle), (_, wide) = WIDTHS["light"], WIDTHS["heavy"]
    # The input is seen by all but PyTorch. The peak is in `tanh` or, where that is fused, in `heavy`.
    x = 0 if engine == "torch" else narrow
    assert memory["peak_tensor_bytes"] in (4 * ROWS * (x + 2 * wide), 4 * ROWS * (x + middle + wide))
    assert sum(each["bytes"] for each in memory["peak_tensors"]) == memory["peak_tensor_bytes"]
    assert memory["weight_bytes"] == pytest.approx(4 * sum(a * b for a, b in WIDTHS.values()), rel=0.01)
    assert memory["basis"]["peak_tensor_bytes"] == ("measured" if engine == "torch" else "estimated")


def sized(**sizes):
    return {key: Tensor(dtype="uint8", shape=(size,)) for key, size in sizes.items()}


def test_a_tensor_inside_a_fused_layer_is_never_stored():
    first, second = (
        Node(name="", op="", inputs=("x",), outputs=("t",)),
        Node(name="", op="", inputs=("t",), outputs=("y",)),
    )
    model = Graph(nodes=[first, second], tensors=sized(x=1, t=100, y=10), inputs=("x",), outputs=("y",))
    assert find_footprint(model, {first: 0, second: 0}).live_bytes == (11,)
    assert find_footprint(model, {first: 0, second: 1}).live_bytes == (101, 111)


@pytest.mark.parametrize(("after", "peak"), [(100, 202), (101, 404)])
def test_a_cache_that_does_not_grow_is_counted_once(after, peak):
    step = Node(name="", op="", kind=Attention(cache=1), inputs=("q", "k", "v"), outputs=("y", "k2", "v2"))
    tensors = sized(q=1, y=1, k=100, v=100, k2=after, v2=after)
    model = Graph(nodes=[step], tensors=tensors, inputs=step.inputs, outputs=step.outputs)
    assert find_footprint(model, {step: 0}).peak_bytes == peak


@given(
    st.lists(st.tuples(st.integers(1, 99), st.sets(st.integers(0, 20), max_size=3)), min_size=1, max_size=12)
)
def test_any_graph_agrees_with_a_count_at_each_step(steps):
    reads = [{each % at for each in sources} if at else set() for at, (_, sources) in enumerate(steps)]
    nodes = [
        Node(name="", op="", inputs=tuple(map(str, each)), outputs=(str(at),))
        for at, each in enumerate(reads)
    ]
    model = Graph(nodes=nodes, tensors=sized(**{str(at): size for at, (size, _) in enumerate(steps)}))
    expected = tuple(
        sum(
            steps[made][0]
            for made in range(now + 1)
            if made == now or any(made in each for each in reads[now:])
        )
        for now in range(len(steps))
    )
    assert find_footprint(model, model.position).live_bytes == expected
