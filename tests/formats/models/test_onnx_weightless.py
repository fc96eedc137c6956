import io
import random

import pytest

from layerscope.formats.models.onnx import read_graph
from layerscope.formats.models.onnx.weightless import without_weights

from support.onnx_graphs import onnx, small_cnn


def test_all_but_the_weights_is_kept():
    model = onnx.load(small_cnn())
    model.model_version = -1
    kept = without_weights(io.BytesIO(model.SerializeToString()))
    for each in model.graph.initializer:
        assert each.raw_data
        each.ClearField("raw_data")
    assert kept == model.SerializeToString()


@pytest.mark.parametrize("content", [b"", bytes(100), b"\xff" * 100, b"\x14\0\0\0ORTM", b"not a model"])
def test_other_files_have_no_graph(content):
    assert read_graph(content) is None


def test_a_model_cut_inside_its_graph_has_none():
    whole = small_cnn().read_bytes()
    for size in random.Random(0).sample(range(len(whole) - 100), 50):
        assert read_graph(whole[:size]) is None
