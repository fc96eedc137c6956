"""Generated inputs are valid for what they seem to be, and the same every time."""

import numpy as np
import pytest

import layerscope as ls
from layerscope.runtime.generated_inputs import generate_inputs
from layerscope.runtime.inputs import InputRequest, InputSpec


def first(specs, **request):
    specs = [
        InputSpec(name=name, dtype=np.dtype(dtype), shape=shape) for name, (dtype, shape) in specs.items()
    ]
    return next(generate_inputs(specs, InputRequest(**request))).values


TEXT = dict.fromkeys(
    ("input_ids", "attention_mask", "position_ids", "token_type_ids"), ("int64", ("batch", "sequence"))
)


def test_text_inputs():
    values = first(TEXT | {"input_lengths": ("int32", ("batch",)), "sr": ("int64", ())}, dims={"sequence": 4})
    assert values["attention_mask"].tolist() == [[1, 1, 1, 1]]
    assert values["position_ids"].tolist() == [[0, 1, 2, 3]]
    assert not values["token_type_ids"].any()
    assert (values["input_lengths"].tolist(), values["sr"].tolist()) == ([4], 16000)


def test_one_inputs_shape_carries_over_to_those_that_share_its_dimensions():
    for request in ({"shapes": {"input_ids": (2, 7)}}, {"given": {"input_ids": np.ones((2, 7), np.int32)}}):
        assert {(each.shape, each.dtype.name) for each in first(TEXT, **request).values()} == {
            ((2, 7), "int64")
        }


@pytest.mark.parametrize(
    ("declared", "chosen"),
    [
        ((None, 3, None, None), (1, 3, 224, 224)),
        ((None, None, None, 3), (1, 224, 224, 3)),
        ((2, None, 128), (2, 1, 128)),
    ],
)
def test_default_sizes(declared, chosen):
    one, again = (first({"x": ("float16", declared)})["x"] for _ in range(2))
    assert (one.shape, one.dtype, one.tobytes()) == (chosen, np.float16, again.tobytes())


@pytest.mark.parametrize(
    ("request_", "message"),
    [
        ({"given": {"input_ids": np.ones((1, 2), np.float32)}}, "takes int64, not float32"),
        ({"given": np.ones((1, 2), np.int64)}, "Name them"),
        ({"dims": {"batch": 1 << 40}}, "over the limit"),
        ({"dims": {"batch": -1}}, "negative"),
    ],
)
def test_refusals(request_, message):
    with pytest.raises(ls.LayerscopeError, match=message):
        first(TEXT, **request_)


@pytest.mark.parametrize("total", ["past_sequence_length + 1", "total_sequence_length"])
@pytest.mark.parametrize(
    ("dims", "length"),
    [({}, 128), ({"past_sequence_length": 64}, 192), ({"past_sequence_length": 7, "sequence_length": 1}, 8)],
)
def test_a_decoders_mask_covers_its_cache_and_its_new_tokens(total, dims, length):
    specs = {
        "attention_mask": ("int64", ("batch", total)),
        "input_ids": ("int64", ("batch", "sequence_length")),
        "past_key_values.0.key": ("float32", ("batch", 4, "past_sequence_length", 16)),
    }
    assert first(specs, dims=dims)["attention_mask"].shape == (1, length)
