import pytest
from hypothesis import given
from hypothesis import strategies as st
from rich.cells import cell_len

from layerscope.analysis.shortening import shortened, shortened_together

NAMES = [
    "/encoder/layer.{}/intermediate/dense/MatMul +6",
    "↳ /encoder/layer.{}/attention/self/query/MatMul",
    "model.language_model.layers.{}.self_attn.q_proj",
    "StatefulPartitionedCall/model/block_{}_expand_relu/Relu",
]


@pytest.mark.parametrize("width", [14, 20, 28, 40])
@pytest.mark.parametrize("name", NAMES)
def test_the_block_number_survives(name, width):
    names = [name.format(block) for block in range(10, 16)]
    for short in (shortened_together(names, width), [shortened(each, width) for each in names]):
        assert [str(block) in each for block, each in enumerate(short, 10)] == [True] * 6


@given(st.text("ab1./_ …界", max_size=60), st.integers(1, 40))
def test_any_name_fits_and_one_that_fits_is_left_alone(name, width):
    short = shortened(name, width)
    assert cell_len(short) <= width
    assert short == name or cell_len(name) > width
