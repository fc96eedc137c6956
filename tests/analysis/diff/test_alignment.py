import re

import pytest
from hypothesis import given
from hypothesis import strategies as st

import layerscope as ls
from layerscope.analysis.diff import alignment
from layerscope.records.network import Layer

from support.needs import real_profile
from support.staged import inserted, layer, staged


def compare(a, b, a_fields=None, b_fields=None):
    sides = (
        staged(each, [10] * len(each), runs=2, **fields or {})
        for each, fields in ((a, a_fields), (b, b_fields))
    )
    return ls.diff(*sides)


def groups(diff):
    return sorted((" ".join(each.a), " ".join(each.b)) for each in diff.layers)


def test_fusion_and_renaming_are_seen_through():
    a = [layer("conv"), layer("norm", "BatchNormalization"), layer("relu", "Relu"), layer("head", "Gemm")]
    b = [layer("fused", sources=("conv", "norm", "relu")), layer("head_nchwc", "Gemm", sources=("head",))]
    diff = compare(a, b)
    assert groups(diff) == [("conv norm relu", "fused"), ("head", "head_nchwc")]
    assert not any(each.inferred for each in diff.layers)


def test_groups_can_be_many_to_many():
    a = [layer("pq", sources=("p", "q")), layer("r")]
    b = [layer("p"), layer("qr", sources=("q", "r"))]
    assert groups(compare(a, b)) == [("pq r", "p qr")]


def test_five_quantised_nodes_meet_one_matmul():
    a = [layer("/q/MatMul", "MatMul"), layer("/k/MatMul", "MatMul")]
    b = [
        layer("x_QuantizeLinear", "DynamicQuantizeLinear"),
        layer("/q/MatMul_quant_scales_mul", "Mul"),
        layer("/q/MatMul_quant", "MatMulInteger"),
        layer("y_cast", "Cast"),
        layer("rescale", "Mul"),
        layer("/k/MatMul_quant", "MatMulInteger"),
    ]
    diff = compare(a, b, None, {"connections": ((0, 1), (0, 2), (0, 5), (2, 3), (3, 4), (1, 4))})
    first = diff.layers[0]
    assert (first.name, first.a, first.b) == ("/q/MatMul", ["/q/MatMul"], [each.name for each in b[:5]])
    assert [part.glue for part in first.b_parts] == [True, True, False, True, True]
    assert first.glue_delta_us == first.delta_us == 40
    assert not first.inferred


def test_an_inserted_node_goes_to_the_layer_that_it_serves():
    a = [layer("first"), layer("second")]
    b = [layer("first"), inserted("reorder", "ReorderOutput", "first"), layer("second")]
    assert groups(compare(a, b)) == [("first", "first reorder"), ("second", "second")]


def test_a_transpose_that_both_sides_have_is_a_layer():
    both = [layer("turn", "Transpose"), layer("conv")]
    assert groups(compare(both, both)) == [("conv", "conv"), ("turn", "turn")]


def test_the_rest_is_added_or_removed():
    a = [layer("in"), layer("old", "Relu"), layer("mid"), layer("out")]
    b = [layer("in"), layer("mid"), layer("new", "Relu"), layer("out")]
    diff = compare(a, b)
    assert {each.name: (each.status, each.delta_us) for each in diff.layers[:2]} == {
        "old": ("removed", -10),
        "new": ("added", 10),
    }
    assert diff.a.aligned_share == diff.b.aligned_share == 0.75


def test_one_renamed_layer_is_matched_by_its_place():
    diff = compare([layer("in"), layer("old"), layer("out")], [layer("in"), layer("new"), layer("out")])
    assert [(each.name, each.b_name) for each in diff.layers if each.inferred] == [("old", "new")]


def test_without_common_names_shapes_show_which_layer_is_new():
    a = [layer(f"a{size}", size=size) for size in (64, 32, 16)]
    b = [layer(f"b{size}", size=size) for size in (64, 48, 32, 16)]
    diff = compare(a, b)
    assert groups(diff) == [("", "b48"), ("a16", "b16"), ("a32", "b32"), ("a64", "b64")]
    assert all(each.inferred for each in diff.layers if each.status == "matched")


def test_branches_that_run_in_another_order_are_matched_by_the_graph():
    a = [layer("stem", size=1), layer("left", size=2), layer("leftmost", size=2), layer("right", size=3)]
    b = [layer("s", size=1), layer("r", size=3), layer("l", size=2), layer("ll", size=2)]
    diff = compare(a, b, {"connections": ((0, 1), (1, 2), (0, 3))}, {"connections": ((0, 1), (0, 2), (2, 3))})
    assert groups(diff) == [("left", "l"), ("leftmost", "ll"), ("right", "r"), ("stem", "s")]


def test_an_activation_follows_its_convolution_into_a_fusion_with_other_names():
    a = [layer("conv"), layer("relu", "Relu"), layer("pool", "MaxPool")]
    b = [layer("fused", sources=("x", "y")), layer("z", "Pooling")]
    assert groups(compare(a, b)) == [("conv relu", "fused"), ("pool", "z")]


def test_from_one_file_a_missing_activation_was_fused_unless_it_was_removed():
    a, b, one = [layer("conv"), layer("gelu", "Gelu")], [layer("conv")], {"model_sha256": "0"}
    assert groups(compare(a, b, one, one)) == [("conv gelu", "conv")]
    assert groups(compare(a, b, one, one | {"removed": ("gelu",)})) == [("conv", "conv"), ("gelu", "")]


def test_numbers_that_an_exporter_shifted_are_not_trusted():
    a = [layer(f"Conv_{i}", size=size) for i, size in enumerate((8, 16, 32, 64))]
    b = [layer(f"Conv_{i}", size=size) for i, size in enumerate((4, 8, 16, 32, 64))]
    assert groups(compare(a, b)) == [("", "Conv_0")] + [(f"Conv_{i}", f"Conv_{i + 1}") for i in range(4)]


@pytest.mark.parametrize("name", ["", "NeonConvolution2dWorkload"])
def test_layers_with_one_name_are_told_apart(name):
    layers = [Layer(name=name, op="Conv")] * 3
    diff = ls.diff(staged(layers, [10, 20, 30]), staged(layers, [10, 25, 30]))
    assert [(each.a_us, each.b_us) for each in diff.layers] == [(20, 25), (10, 10), (30, 30)]


def test_the_trtexec_files_align_convolution_by_convolution():
    paths = [real_profile(f"trtexec/resnet_a100_{name}.json") for name in ("fp16", "qat")]

    def convolutions(names):
        return sorted({int(number) for name in names for number in re.findall(r"\bConv_(\d+)", name)})

    diff = ls.diff(*paths)
    pairs = [(convolutions(each.a), convolutions(each.b)) for each in diff.layers]
    a, b = (convolutions([path.read_text()]) for path in paths)
    assert len(a) == 20
    assert sorted(pair for pair in pairs if any(pair)) == [([x], [y]) for x, y in zip(a, b, strict=True)]
    assert all(each.inferred for each in diff.layers)
    assert (diff.verdict, diff.basis) == ("inconclusive", "profiled")


def test_networks_too_large_to_align_are_refused(monkeypatch):
    monkeypatch.setattr(alignment, "MOST_PAIRS", 8)
    a, b = ([layer(name) for name in names] for names in ("abc", "xyz"))
    assert len(compare(a, a).layers) == 3
    with pytest.raises(ls.LayerscopeError, match="too large to align"):
        compare(a, b)


NAMES = st.sampled_from(["", "a", "b", "a_quant", "Conv_1", "Conv_2", "n3"])
LAYERS = st.lists(
    st.builds(
        Layer,
        name=NAMES,
        op=st.sampled_from([None, "Conv", "Relu", "Cast", "QuantizeLinear", "Transpose", "Mul", "Odd"]),
        sources=st.lists(NAMES, max_size=2).map(tuple),
        serves=st.lists(NAMES, max_size=1).map(tuple),
    ),
    min_size=1,
    max_size=8,
)
EDGES = st.lists(st.tuples(st.integers(0, 8), st.integers(0, 8)), max_size=8).map(tuple)


@given(LAYERS, LAYERS, EDGES, EDGES)
def test_every_layer_is_counted_once_and_the_books_balance(a, b, a_edges, b_edges):
    diff = compare(a, b, {"connections": a_edges, "outside_us": 3, "plain_us": []}, {"connections": b_edges})
    assert sorted(name for each in diff.layers for name in each.a) == sorted(each.name for each in a)
    assert sorted(name for each in diff.layers for name in each.b) == sorted(each.name for each in b)
    assert diff.delta_us == pytest.approx(10 * (len(b) - len(a)) - 3)
    assert diff.unattributed_delta_us == pytest.approx(-3)


@given(LAYERS, EDGES)
def test_a_network_aligns_wholly_with_itself(layers, edges):
    diff = compare(layers, layers, {"connections": edges}, {"connections": edges})
    assert all(each.a == each.b for each in diff.layers)


@pytest.mark.parametrize(
    "modules", [("blocks.0.up", "blocks.0.down"), ("net/blocks.0/up", "net/blocks.0/down")]
)
def test_a_torch_module_meets_its_export_by_module(modules):
    paths = "model.blocks.0.up", "model.blocks.0.down"
    a = [layer(f"mm{at}", "aten::mm", sources=(path,), module=path) for at, path in enumerate(paths)]
    b = [layer(f"node_{at}", "MatMul", module=module) for at, module in enumerate(modules)]
    diff = compare(a, b[::-1], {"engine": "torch"}, {"engine": "onnxruntime"})
    assert groups(diff) == [("mm0", "node_0"), ("mm1", "node_1")]
    assert not any(each.inferred for each in diff.layers)


def test_a_layer_with_a_twin_is_not_paired_with_one_of_other_work():
    a = [layer("p", "MatMul"), layer("q", "Conv")]
    b = [layer("y", "MatMul"), layer("c", "Conv"), layer("z", "MatMul")]
    diff = compare(a, b, {"macs": [1e8, 7]}, {"macs": [1e6, 7, 1e8]})
    assert ("p", "y") not in groups(diff)
