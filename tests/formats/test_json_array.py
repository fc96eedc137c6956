import json
import tracemalloc
from pathlib import Path
from typing import Any
from unittest import mock

import pytest
from hypothesis import HealthCheck, given, settings
from hypothesis import strategies as st

from layerscope.errors import FormatError
from layerscope.formats import json_array
from layerscope.formats.json_array import JsonArray
from layerscope.formats.source import Source

TRICKY = st.text('a{}[],:"\\ é', max_size=8) | st.just('},{"id')
VALUES = st.recursive(
    st.none() | st.booleans() | st.integers(-999, 999) | TRICKY,
    lambda inner: st.lists(inner, max_size=3) | st.dictionaries(st.just("id") | TRICKY, inner, max_size=3),
    max_leaves=8,
)
ELEMENTS = st.lists(st.fixed_dictionaries({"id": st.integers(0, 9), "args": VALUES}), min_size=1, max_size=12)


def array_of(text, key=None):
    Path("a.json").write_text(text)
    return JsonArray(Source(Path("a.json")), dict[str, Any], key)


@settings(suppress_health_check=[HealthCheck.function_scoped_fixture], max_examples=200)
@given(ELEMENTS, st.sampled_from([None, 1]), st.integers(20, 200), st.floats(0, 1))
def test_any_layout_chunk_size_and_cut_gives_the_whole_elements(elements, indent, chunk, cut):
    def document(count):
        return json.dumps({"v": 1, "events": elements[:count]}, indent=indent)

    text = document(len(elements))
    size = int(cut * len(text))
    ends = [len(document(n + 1)[: document(n + 1).rindex("]")].rstrip()) for n in range(len(elements))]
    with mock.patch.object(json_array, "CHUNK_CHARS", chunk):
        for kept in (len(text), size):
            array = array_of(text[:kept], "events")
            assert [each for batch in array for each in batch] == elements[: sum(end <= kept for end in ends)]
            assert (array.closed, array.skipped) == (kept > text.rindex("]"), 0)


def test_the_members_around_the_array():
    array = array_of('log {x}\n{"before": [1], "events": [{"a": 1}], "after": "z"}\nbye', "events")
    assert list(array) == [[{"a": 1}]]
    assert array.siblings() == {"before": [1], "events": [], "after": "z"}


def test_what_c_programs_print_for_numbers_that_are_none():
    array = array_of('[{"a": -nan, "b": "x: nan"}, {"a": inf}, {"a": NaN}, {"a": 1}]')
    assert [each for batch in array for each in batch] == [
        {"a": None, "b": "x: nan"},
        {"a": None},
        {"a": None},
        {"a": 1},
    ]


def test_quotes_in_a_name_and_a_missing_value_are_mended():
    array = array_of('[{"a": "say "hi"", "b": {"c": , "d": "x"}}, {"a": "\\q"}]')
    assert [each for batch in array for each in batch] == [
        {"a": 'say "hi"', "b": {"c": None, "d": "x"}},
        {"a": "\\q"},
    ]
    assert (array.closed, array.skipped) == (True, 0)


def test_two_events_that_ran_together_are_not_mended_into_one():
    array = array_of('[{"a": "one"}, {"a": "tw{"a": "three"}, {"a": "four"}]')
    assert ([each["a"] for batch in array for each in batch], array.skipped) == (["one", "four"], 1)


def test_a_second_profile_is_not_passed_over_in_silence():
    array = array_of('[{"a": 1}]\n[{"a": 2}]\n')
    assert list(array) == [[{"a": 1}]]
    assert "more than one profile" in next(array.remarks()).text


def test_memory_does_not_grow_with_the_file():
    array = array_of("[" + ",".join([json.dumps({"a": "x" * 1000})] * 40_000) + "]")
    tracemalloc.start()
    count = sum(map(len, array))
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert count == 40_000
    assert peak < 12 << 20


def test_an_endless_element_is_refused():
    with pytest.raises(FormatError, match="16 MiB"):
        list(array_of('[{"a": "' + "x" * (40 << 20)))
