"""The Model Explorer overlay, against the classes in that tool's own wheel."""

import importlib
import json
import sys
from pathlib import Path
from types import ModuleType

import msgspec
import pytest

from layerscope.records.network import Layer

from support.command import cli, refusal
from support.export_samples import averages, timeline
from support.models import package_file
from support.needs import need_module


@pytest.fixture
def schema(monkeypatch):
    """Only the modules of the schema: the package itself imports a web server."""
    names = ("node_data_builder", "utils", "types", "graph_builder", "extension_metadata")
    files = [package_file("ai-edge-model-explorer==0.1.34", f"model_explorer/{name}.py") for name in names]
    package = ModuleType("model_explorer")
    package.__path__ = [str(files[0].parent)]
    monkeypatch.setitem(sys.modules, "model_explorer", package)
    return importlib.import_module("model_explorer.node_data_builder").GraphNodeData


@pytest.mark.parametrize(
    ("capture", "times"), [(timeline, {"conv": 60, "fc": 20}), (averages, {"conv": 6, "fc": 2})]
)
def test_times_go_to_source_nodes_once(schema, capture, times):
    cli("export", capture(), "--format", "model-explorer", "-o", "overlay.json")
    text = Path("overlay.json").read_text()
    overlay = msgspec.json.decode(text, type=schema)
    assert {node: result.value for node, result in overlay.results.items()} == times
    assert [overlay.gradient[0].stop, overlay.gradient[-1].stop] == [0, 1]
    # A field that the tool does not know would be lost on the way back.
    again = json.loads(overlay.to_json_string())
    assert json.loads(text) == {key: again[key] for key in ("name", "results", "gradient")}


def test_a_source_without_the_models_names_is_refused():
    capture = averages(layers=(Layer(name="kernel"),) * 3)
    assert "model's own nodes" in refusal(
        "export", capture, "--format", "model-explorer", "-o", "overlay.json"
    )
    assert not Path("overlay.json").exists()


def test_a_bare_onnx_runtime_profile_gives_its_own_names_with_a_warning():
    capture = averages(layers=tuple(Layer(name=name) for name in ("a", "", "b")), engine="onnxruntime")
    result = cli("export", capture, "--format", "model-explorer", "-o", "overlay.json")
    assert json.loads(Path("overlay.json").read_text())["results"] == {"a": {"value": 5}, "b": {"value": 2}}
    assert "will not match" in result.stderr


def test_the_model_gives_an_onnx_runtime_profile_its_own_names():
    onnx, onnxruntime = need_module("onnx"), need_module("onnxruntime")
    model = onnx.parser.parse_model(
        '<ir_version: 8, opset_import: ["": 17]> g (float[1, 1] x) => (float[1, 1] y) '
        "<float[1, 1] w = {2}, float[1] b = {1}> { t = MatMul(x, w) y = Add(t, b) }"
    )
    model.graph.node[0].name, model.graph.node[1].name = "product", "bias"
    onnx.save(model, "model.onnx")
    options = onnxruntime.SessionOptions()
    options.enable_profiling = True
    session = onnxruntime.InferenceSession("model.onnx", options)
    session.run(None, {"x": [[1.0]]})
    export = ("export", session.end_profiling(), "--format", "model-explorer", "--model", "model.onnx")
    assert "Warning" not in cli(*export, "-o", "overlay.json").stderr
    assert list(json.loads(Path("overlay.json").read_text())["results"]) == ["product"]
    assert "is an input" in refusal(*export, "-o", "model.onnx")


def test_a_node_keeps_its_own_name_where_reports_show_a_shorter_one():
    capture = averages(
        layers=tuple(Layer(name=name, sources=(f"{name};relu",), label=name) for name in "abc")
    )
    cli("export", capture, "--format", "model-explorer", "-o", "overlay.json")
    assert json.loads(Path("overlay.json").read_text())["results"]["a;relu"] == {"value": 5}
