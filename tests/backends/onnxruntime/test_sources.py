"""Executed nodes are told in the user's own names."""

from collections import Counter
from types import SimpleNamespace

import numpy as np
import pytest

import layerscope as ls

from support.models import ONNX_MODELS, onnx_model
from support.needs import need_module
from support.onnx_graphs import graph, helper, node, onnx, save_model, small_cnn, value, weights

need_module("onnxruntime")

PRODUCTS = ("Conv", "ConvTranspose", "Gemm", "MatMul", "MatMulInteger")


def profiled(model, **options):
    return ls.run(model, runs=2, warmup=1, threads=1, **options).summary().networks[0]


def covering(network, source):
    (layer,) = [layer for layer in network.layers if source in layer.sources]
    return layer


@pytest.mark.parametrize("level", ["none", "basic", "extended", "all"])
def test_every_node_is_covered_once_at_each_optimisation_level(level):
    network = profiled(small_cnn(), options={"optimization": level})
    covered = Counter(source for layer in network.layers for source in layer.sources)
    assert covered == Counter(each.name for each in onnx.load("model.onnx").graph.node)
    assert all(layer.sources or layer.serves for layer in network.layers)
    assert {layer.backend for layer in network.layers} == {"CPUExecutionProvider"}


def test_fused_nodes_list_their_sources_with_the_principal_first():
    network = profiled(small_cnn())
    assert covering(network, "/stem/norm").sources == ("/stem/conv", "/stem/norm", "/stem/relu")
    assert covering(network, "/head/bias").sources == ("/head/matmul", "/head/bias")


def test_unnamed_nodes_go_by_their_outputs():
    named = profiled(small_cnn())
    model = onnx.load("model.onnx")
    output_of = {each.name: each.output[0] for each in model.graph.node}
    for each in model.graph.node:
        each.name = ""
    onnx.save(model, "unnamed.onnx")
    expected = [(tuple(map(output_of.get, layer.sources)), layer.macs) for layer in named.layers]
    assert [(layer.sources, layer.macs) for layer in profiled("unnamed.onnx").layers] == expected


def test_inserted_nodes_serve_the_layer_that_needed_them():
    nodes = [node("MatMul", "x w", "y"), node("Add", "y b", "z")]
    network = profiled(
        save_model(nodes, [value("x", [2, 3, 8])], ["z"], {"w": weights(8, 4), "b": weights(4)})
    )
    assert [(layer.op, layer.sources, layer.serves) for layer in network.layers] == [
        ("Reshape", (), ("y_node", "z_node")),
        ("Gemm", ("y_node", "z_node"), ()),
        ("Reshape", (), ("y_node", "z_node")),
    ]
    assert network.connections == ((0, 1), (1, 2))


def test_folded_nodes_are_listed_as_removed():
    nodes = [node("MatMul", "a a", "folded"), node("MatMul", "x folded", "y")]
    network = profiled(save_model(nodes, [value("x", [1, 8])], ["y"], {"a": weights(8, 8)}))
    assert [layer.sources for layer in network.layers] == [("y_node",)]
    assert network.removed == ("folded_node",)


def test_a_merged_duplicate_is_covered_by_its_twin():
    nodes = [node("MatMul", "x w", "a"), node("MatMul", "x w", "b"), node("Mul", "a b", "y")]
    network = profiled(save_model(nodes, [value("x", [1, 8])], ["y"], {"w": weights(8, 8)}))
    assert [set(layer.sources) for layer in network.layers] == [{"a_node", "b_node"}, {"y_node"}]
    assert network.macs == 64


def test_a_loop_body_counts_once_though_its_names_repeat_the_outer_graphs():
    body = graph(
        [node("Identity", "go", "again", ""), node("MatMul", "state w", "next", "")],
        [value("step", [], np.int64), value("go", [], bool), value("state", [64, 64])],
        [value("again", [], bool), value("next", [64, 64])],
    )
    loop = helper.make_node("Loop", ["count", "", "first"], ["y"], "loop", body=body)
    constants = {"w": weights(64, 64), "count": np.int64(7)}
    network = profiled(
        save_model([node("MatMul", "x w", "first", ""), loop], [value("x", [64, 64])], ["y"], constants)
    )
    inner, outer = covering(network, "next"), covering(network, "first")
    assert (inner.calls, outer.calls) == (14, 2)
    assert network.macs == 8 * 64**3
    assert network.unattributed_us >= 0
    assert sum(layer.mean_us for layer in network.layers) + network.unattributed_us == pytest.approx(
        network.profiled_us
    )


@pytest.mark.parametrize(("condition", "taken"), [(True, "sine"), (False, "cosine")])
def test_only_the_branch_that_ran_is_listed(condition, taken):
    branches = {
        "then_branch": graph([node("Sin", "x", "sine", "")], [], [value("sine", [4])]),
        "else_branch": graph([node("Cos", "x", "cosine", "")], [], [value("cosine", [4])]),
    }
    model = save_model(
        [node("If", "flag", "y", **branches)], [value("flag", [], bool), value("x", [4])], ["y"]
    )
    network = profiled(model, inputs={"flag": condition})
    assert [layer.sources for layer in network.layers] == [("y_node",), (taken,)]
    assert network.connections == ((0, 1),)


def walk(graph):
    for each in graph.node:
        yield each
        for attribute in each.attribute:
            yield from walk(attribute.g)


@pytest.mark.parametrize("name", ONNX_MODELS)
def test_real_models_run_with_no_flags_and_are_attributed(name):
    path = onnx_model(name)
    network = ls.run(path, runs=1, warmup=1, threads=1).summary().networks[0]
    assert sum(layer.share for layer in network.layers if layer.sources or layer.serves) >= 0.98
    ops = {each.name or each.output[0]: each.op_type for each in walk(onnx.load(path).graph)}
    covered = Counter(source for layer in network.layers for source in layer.sources)
    assert set(covered) <= set(ops)
    # Silero holds a second network for 8 kHz, in a branch that does not run.
    products = [label for label, op in ops.items() if op in PRODUCTS and not label.startswith("8k/")]
    assert [label for label in products if covered[label] != 1] == []
    assert all(covering(network, label).macs > 0 for label in products)
    assert all(layer.macs is not None for layer in network.layers)
    if name == "resnet50":
        assert round(network.macs / 1e9, 2) == 4.09
    if name == "ocr_detector":
        assert [len(layer.sources) for layer in network.layers if layer.op == "Gelu"] == [5] * 13


FUNCTIONS = """
<ir_version: 10, opset_import: ["": 17, "local": 1]>
model (float[8, 4] x, float[8, 4] z, float[4, 4] wq, float[4, 16] wk, float[4, 32] wv)
    => (float[8, 52] a, float[8, 52] y) {
    [first] a = local.Block <axis = 1> (x, wq, wk, wv)
    [second] y = local.Block <axis = -1> (z, wq, wk, wv)
}
<domain: "local", opset_import: ["": 17]>
Linear (input, weight) => (output) { [product] p = MatMul(input, weight) [act] output = Sigmoid(p) }
<domain: "local", opset_import: ["": 17, "local": 1]>
Block <axis> (input, a, b, c) => (output) {
    [query] q = local.Linear(input, a)
    [key] k = local.Linear(input, b)
    [value] v = local.Linear(input, c)
    [join] output = Concat <axis: int = @axis> (q, k, v)
}
"""


@pytest.mark.parametrize("level", ["none", "all"])
def test_the_nodes_of_local_functions_are_named_under_their_calls(level):
    onnx.save(onnx.parser.parse_model(FUNCTIONS), "model.onnx")
    network = profiled("model.onnx", options={"optimization": level})
    for call in ("first", "second"):
        products = [covering(network, f"{call}/{part}/product") for part in ("query", "key", "value")]
        assert [(layer.op, layer.macs) for layer in products] == [("MatMul", 32 * n) for n in (4, 16, 32)]
        assert covering(network, f"{call}/join").op == "Concat"
    assert all(layer.sources for layer in network.layers)


def test_modules_come_from_pytorchs_metadata_where_names_have_none():
    product = node("MatMul", "x w", "y", "node_matmul")
    product.metadata_props.add(key="pkg.torch.onnx.name_scopes", value="['', 'head', 'head.fc', 'matmul']")
    network = profiled(save_model([product], [value("x", [2, 8])], ["y"], {"w": weights(8, 4)}))
    (layer,) = network.layers
    assert (layer.module, layer.label, layer.sources) == ("head.fc", "head.fc/matmul", ("node_matmul",))


def test_an_input_type_that_numpy_lacks_is_refused_with_a_way_that_works():
    spec = helper.make_tensor_value_info("x", onnx.TensorProto.BFLOAT16, [3])
    with pytest.raises(ls.LayerscopeError, match=r"bfloat16.*layerscope record"):
        profiled(save_model([node("Cast", "x", "y", to=1)], [spec], ["y"]))


@pytest.mark.parametrize("per_channel", [True, False])
def test_quantised_convolutions_that_read_one_tensor_keep_their_own_names(per_channel):
    quantization = need_module("onnxruntime.quantization")
    reads = {"stem": "x", "main": "r0", "after": "main_out", "shortcut": "r0", "left": "r1", "right": "r1"}
    convolutions = {name: node("Conv", f"{x} {name}_w", f"{name}_out", name) for name, x in reads.items()}
    stem, main, after, shortcut, left, right = convolutions.values()
    nodes = [stem, node("Relu", "stem_out", "r0"), main, after, shortcut]
    nodes += [node("Add", "after_out shortcut_out", "s"), node("Relu", "s", "r1"), left, right]
    nodes += [node("Add", "left_out right_out", "y")]
    random = np.random.default_rng(0)
    constants = {f"{name}_w": random.normal(size=(8, 8, 1, 1)).astype("f") for name in reads}
    model = save_model(nodes, [value("x", [1, 8, 6, 6])], [value("y", [1, 8, 6, 6])], constants)
    samples = iter([{"x": random.random((1, 8, 6, 6), "f")}, None])
    unsigned = {
        "activation_type": quantization.QuantType.QUInt8,
        "weight_type": quantization.QuantType.QUInt8,
    }
    reader = SimpleNamespace(get_next=samples.__next__)
    quantization.quantize_static(model, "qdq.onnx", reader, per_channel=per_channel, **unsigned)
    network = profiled("qdq.onnx")
    products = [[name for name in layer.sources if name in reads] for layer in network.layers if layer.macs]
    assert sorted(products) == [[name] for name in sorted(reads)]
    assert not set(network.removed) & set(reads)
