from unittest import mock

import numpy as np
from hypothesis import given
from hypothesis import strategies as st

from layerscope.records import nesting

SPANS = st.lists(
    st.tuples(st.integers(0, 30), st.integers(0, 30), st.sampled_from([0, 1, 1 << 30])), max_size=40
)


def slow_parents(spans):
    order = sorted(range(len(spans)), key=lambda row: (spans[row][0], -spans[row][1]))
    result = [nesting.NO_PARENT] * len(spans)
    for position, row in enumerate(order):
        start, duration, track = spans[row]
        for other in order[:position]:
            if spans[other][2] == track and sum(spans[other][:2]) >= start + duration:
                result[row] = other
    return result


@given(SPANS, st.integers(1, 50))
def test_parents_and_self_times_agree_with_brute_force(spans, chunk_rows):
    columns, expected = np.array(spans, np.int64).reshape(-1, 3).T, slow_parents(spans)
    own = [set(range(start, start + duration)) for start, duration, _ in spans]
    for (start, duration, _), parent in zip(spans, expected, strict=True):
        if parent != nesting.NO_PARENT:
            own[parent] -= set(range(start, start + duration))
    assert nesting.parents(*columns).tolist() == expected
    with mock.patch.object(nesting, "_CHUNK_ROWS", chunk_rows):
        assert nesting.self_times(*columns).tolist() == list(map(len, own))
