"""One small model gives the same inputs, MACs and bytes on every engine that can run it."""

from pathlib import Path

import numpy as np
import pytest

import layerscope as ls
from layerscope.runtime.inputs import InputRequest
from layerscope.runtime.runtime import Runtime

from support.engine_models import in_float32
from support.needs import need_module
from support.onnx_graphs import node, save_model, value, weights

ROWS, WIDTH, OUTPUTS, IDS = 7, 32, 24, 60
TABLE, MATRIX = weights(ROWS, WIDTH), weights(WIDTH, OUTPUTS)


def as_onnx():
    nodes = [
        node("Reshape", "ids flat", "rows"),
        node("Gather", "table rows", "x"),
        node("MatMul", "x w", "y"),
    ]
    constants = {"flat": np.array([IDS]), "table": TABLE, "w": MATRIX}
    return save_model(nodes, [value("ids", [2, IDS // 2], np.int32)], [value("y", [IDS, OUTPUTS])], constants)


def as_tflite():
    schema = need_module("ai_edge_litert.schema_py_generated")
    from layerscope.backends.litert.builder import ModelBuilder

    model = ModelBuilder()
    ids, flat = model.tensor("ids", [2, IDS // 2], "int32"), model.constant("flat", np.array([IDS], np.int32))
    rows = model.operator("RESHAPE", [ids, flat], model.tensor("rows", [IDS], "int32"))
    x, y = model.tensor("x", [IDS, WIDTH]), model.tensor("y", [IDS, OUTPUTS])
    model.operator("GATHER", [model.constant("table", TABLE), rows], x, options=schema.GatherOptionsT())
    product = [x, model.constant("w", MATRIX.T), -1]
    model.operator("FULLY_CONNECTED", product, y, options=schema.FullyConnectedOptionsT())
    model.connect([ids], [y])
    Path("model.tflite").write_bytes(model.content())
    return Path("model.tflite")


CASES = [("onnxruntime", as_onnx), ("openvino", as_onnx), ("litert", as_tflite), ("openvino", as_tflite)]


def made_up_ids(engine, model):
    with Runtime() as runtime:
        executable = runtime.load(model, engine=engine, threads=1).executable
        return next(executable.input_choices(InputRequest())).values["ids"]


def test_ids_that_pass_through_a_reshape_are_the_same_and_use_the_whole_table():
    first, *others = (made_up_ids(engine, write()) for engine, write in CASES)
    assert set(first.flat) == set(range(ROWS))
    for each in others:
        np.testing.assert_array_equal(each, first)


@pytest.mark.parametrize(("engine", "write"), CASES)
def test_macs_and_bytes_are_the_same(engine, write):
    capture = ls.run(write(), engine=engine, runs=1, warmup=1, threads=1, options=in_float32(engine))
    (network,) = capture.summary().networks
    (product,) = (layer for layer in network.layers if layer.macs)
    (gather,) = (layer for layer in network.layers if layer.op.lower() == "gather")
    assert network.macs == product.macs == IDS * WIDTH * OUTPUTS
    assert product.bytes == 4 * (IDS * WIDTH + WIDTH * OUTPUTS + IDS * OUTPUTS)
    assert gather.bytes == 4 * (IDS + 2 * IDS * WIDTH)


@pytest.mark.parametrize("engine", ["litert", "openvino"])
def test_indices_follow_the_axis_of_their_look_up(engine):
    model = Path(__file__).with_name("gather-axis-1.tflite")
    (network,) = ls.run(model, engine=engine, runs=1, warmup=1, threads=1).summary().networks
    assert network.inferences == 3
    assert "gather" in [layer.op.lower() for layer in network.layers]
