"""MACs and bytes, against counts made by hand."""

import numpy as np
import pytest

import layerscope as ls

from support.needs import need_module
from support.onnx_graphs import node, save_model, value, weights

need_module("onnxruntime")

MICROSOFT = {"domain": "com.microsoft"}
QUANTISED = {"s": np.float32(0.1), "z": np.uint8(0)}

CASES = {
    "grouped conv": (
        node("Conv", "x w", "y", group=2, strides=[2, 2]),
        [1, 4, 9, 9],
        {"w": weights(6, 2, 3, 3)},
        6 * 4 * 4 * 2 * 9,
    ),
    "transposed conv": (
        node("ConvTranspose", "x w", "y", strides=[2, 2]),
        [1, 4, 5, 5],
        {"w": weights(4, 3, 2, 2)},
        4 * 25 * 3 * 4,
    ),
    "transposed gemm": (
        node("Gemm", "x w", "y", transA=1, transB=1),
        [7, 3],
        {"w": weights(5, 7)},
        3 * 7 * 5,
    ),
    "batched matmul": (node("MatMul", "x w", "y"), [2, 3, 4, 5], {"w": weights(5, 6)}, 2 * 3 * 4 * 5 * 6),
    "weights on the left": (node("MatMul", "w x", "y"), [5, 6], {"w": weights(4, 5)}, 4 * 5 * 6),
    "einsum": (
        node("Einsum", "x w", "y", equation="...ij,jk->...ik"),
        [2, 3, 4],
        {"w": weights(4, 5)},
        2 * 3 * 4 * 5,
    ),
    "two-way lstm": (
        node("LSTM", "x w r", "y", hidden_size=3, direction="bidirectional"),
        [5, 2, 4],
        {"w": weights(2, 12, 4), "r": weights(2, 12, 3)},
        2 * 5 * 2 * 12 * (4 + 3),
    ),
    "gru": (
        node("GRU", "x w r", "y", hidden_size=3),
        [5, 1, 4],
        {"w": weights(1, 9, 4), "r": weights(1, 9, 3)},
        5 * 9 * 7,
    ),
    "attention": (
        node("Attention", "x w b", "y", num_heads=2, **MICROSOFT),
        [2, 5, 8],
        {"w": weights(8, 24), "b": weights(24)},
        2 * 5 * 8 * 24 + 2 * 2 * 5 * 5 * 8,
    ),
    "multi-head attention": (
        node("MultiHeadAttention", "x k k", "y", num_heads=2, **MICROSOFT),
        [1, 5, 8],
        {"k": weights(1, 7, 8)},
        2 * 5 * 7 * 8,
    ),
    "channels that the engine pads": (
        node("Conv", "x w", "y"),
        [1, 20, 9, 9],
        {"w": weights(20, 20, 3, 3)},
        20 * 49 * 20 * 9,
    ),
    "depthwise channels that it pads": (
        node("Conv", "x w", "y", group=20),
        [1, 20, 9, 9],
        {"w": weights(20, 1, 3, 3)},
        20 * 49 * 9,
    ),
    "relu": (node("Relu", "x", "y"), [3], {}, 0),
    "unknown": (node("Scaler", "x", "y", scale=[2.0], offset=[1.0], domain="ai.onnx.ml"), [1, 3], {}, None),
}


def profiled(nodes, inputs, constants, **options):
    return (
        ls.run(save_model(nodes, inputs, ["y"], constants), runs=1, warmup=1, threads=1, **options)
        .summary()
        .networks[0]
    )


@pytest.mark.parametrize("case", CASES)
def test_macs(case):
    operator, shape, constants, macs = CASES[case]
    assert profiled([operator], [value("x", shape)], constants).macs == macs


@pytest.mark.parametrize(
    ("operator", "shape", "kernel", "macs"),
    [("QLinearConv", [1, 3, 6, 6], (4, 3, 3, 3), 4 * 16 * 27), ("QLinearMatMul", [2, 8], (8, 5), 80)],
)
def test_quantised_macs(operator, shape, kernel, macs):
    constants = QUANTISED | {"w": np.ones(kernel, np.uint8)}
    network = profiled([node(operator, "x s z w s z s z", "y")], [value("x", shape, np.uint8)], constants)
    assert network.macs == macs


def test_work_follows_the_shapes_that_ran_and_counts_repacked_weights():
    (layer,) = profiled(
        [node("MatMul", "x w", "y")], [value("x", ["rows", 8])], {"w": weights(8, 5)}, dims={"rows": 3}
    ).layers
    assert (layer.macs, layer.bytes) == (3 * 8 * 5, 4 * (24 + 40 + 15))


def test_a_look_up_touches_only_the_rows_that_it_takes():
    (layer,) = profiled(
        [node("Gather", "table ids", "y")], [value("ids", [6], np.int64)], {"table": weights(999, 4)}
    ).layers
    assert layer.bytes == 6 * 8 + 2 * 6 * 4 * 4


def recorded(nodes, feed, constants, outputs=("y",), opset=17):
    """Its only layer, as a program runs it on these inputs."""
    inputs = [value(name, each.shape, each.dtype) for name, each in feed.items()]
    model = save_model(nodes, inputs, outputs, constants, opset=opset)
    (layer,) = ls.run(model, inputs=feed, runs=1, warmup=1, threads=1).summary().networks[0].layers
    return layer


@pytest.mark.parametrize(("cache", "macs"), [(47, 2 * 48 * 32), (2048, None)])
def test_attention_counts_only_a_cache_that_is_known_to_be_full(cache, macs):
    heads = {"num_heads": 2, "kv_num_heads": 1}
    attention = node("GroupQueryAttention", "q k v pk pv used total", "y nk nv", **heads, **MICROSOFT)
    feed = {"q": weights(1, 1, 32), "k": weights(1, 1, 16), "v": weights(1, 1, 16)}
    feed |= {"pk": weights(1, 1, cache, 16), "pv": weights(1, 1, cache, 16)}
    feed |= {"used": np.array([47], np.int32), "total": np.array(48, np.int32)}
    assert recorded([attention], feed, {}, ("y", "nk", "nv")).macs == macs


def test_attention_that_also_returns_its_scores():
    attention = node("Attention", "q k v", "y")
    attention.output.extend(["", "", "scores"])
    feed = {"q": weights(1, 2, 5, 8), "k": weights(1, 2, 7, 8), "v": weights(1, 2, 7, 4)}
    assert recorded([attention], feed, {}, ("y", "scores"), opset=23).macs == 2 * 5 * 7 * (8 + 4)


def test_a_rotary_embedding_reads_one_row_of_its_tables_for_each_token():
    rotary = node("RotaryEmbedding", "x positions cos sin", "y", **MICROSOFT)
    feed = {"x": weights(1, 2, 3, 8), "positions": np.arange(3)[None]}
    layer = recorded([rotary], feed, {"cos": weights(1000, 4), "sin": weights(1000, 4) + 1})
    assert layer.bytes == 2 * 4 * 48 + 8 * 3 + 2 * 3 * 4 * 4


def test_a_quantised_look_up_reads_only_its_rows_and_their_scales():
    gather = node("GatherBlockQuantized", "table ids scales", "y", block_size=32, bits=8, **MICROSOFT)
    constants = {"table": np.ones((500, 64), np.uint8), "scales": weights(500, 2)}
    layer = recorded([gather], {"ids": np.arange(3)}, constants)
    assert layer.bytes == 3 * (8 + 64 + 2 * 4 + 64 * 4)
