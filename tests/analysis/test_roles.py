import pytest

from layerscope import Capture
from layerscope.analysis.roles import find_roles
from layerscope.records.network import Layer, Tensor

from support.timed_runs import timed_runs


def roles(names, modules=False):
    layers = [Layer(name="op", op="op", sources=(name,), module=name if modules else None) for name in names]
    return list(dict.fromkeys(role.name for role in find_roles(layers)))


def blocks(*patterns, numbers=range(3)):
    return [pattern.replace("*", str(number)) for number in numbers for pattern in patterns]


@pytest.mark.parametrize(
    ("patterns", "modules"),
    [
        (
            ["model.layers.*", "model.layers.*.mlp.down_proj", "model.layers.*.ln_1", "model.layers.*.ln_2"],
            True,
        ),
        (["/h.*/ln_1/Add", "/h.*/ln_2/Add", "/h.*/attn/Concat_3", "/h.*/attn/Concat_4"], False),
        (["/features/features.*/conv1/Conv", "/features/features.*/conv2/Conv"], False),
        (["net/block_*_expand/Conv2D", "net/block_*_project/Conv2D"], False),
        (["blk.*.attn_q.weight", "ffn_out-*"], False),
    ],
)
def test_only_the_number_of_the_block_is_folded(patterns, modules):
    assert roles([*blocks(*patterns), "head2"], modules) == [*patterns, "head2"]


def test_stages_of_blocks_fold_together_and_keep_both_numbers():
    names = [f"/layer{a}/layer{a}.{b}/conv{c}/Conv" for a in (1, 2) for b in (0, 1) for c in (1, 2)]
    found = find_roles([Layer(name=name, op="Conv") for name in names])
    assert found[4] == ("/layer*/layer*.*/conv1/Conv", "2.0")
    assert len({role.name for role in found}) == 2


def test_the_steps_of_a_sequential_are_not_blocks():
    layers = [
        Layer(name=op, op=op, sources=(f"net.{at}",), module=f"net.{at}")
        for at, op in enumerate(["conv", "relu", "pool", "linear"])
    ]
    assert [role.block for role in find_roles(layers)] == [None] * 4


def test_blocks_with_no_names_are_found_from_their_operators_and_shapes():
    block = [("MatMul", 8), ("Gelu", 32), ("MatMul", 32)]
    layers = [
        Layer(name=f"{op}_{at}", op=op, inputs=(Tensor(shape=(1, size)),))
        for at, (op, size) in enumerate([("Gather", 1), *block * 4, ("Softmax", 8)])
    ]
    found = find_roles(layers)
    assert [role.block for role in found] == [None, *"000111222333", None]
    assert [role.name for role in found[4:7]] == [
        "MatMul like MatMul_1",
        "Gelu_*",
        "MatMul like MatMul_3",
    ]


def test_a_role_has_its_count_total_and_spread():
    times = [[1000, 100, 1000, 100, 4000, 100]] * 5
    summary = Capture(timed_runs(blocks("/b.*/MatMul", "/b.*/Add"), times, warmup=0)).summary()
    group = summary.to_dict(by="role")["networks"][0]["groups"][0]
    assert (group["name"], group["mean_us"]) == ("/b.*/MatMul", 6)
    assert group["blocks"] == {"count": 3, "min_us": 1, "median_us": 1, "max_us": 4, "slowest": "2"}
    assert "1.00–4.00 µs" in summary.render(by="role")
