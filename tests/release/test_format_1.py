"""A capture of each released format opens, whole, for ever. Never write these files again: add new ones."""

import json
from pathlib import Path

import pytest

import layerscope as ls

CAPTURE = Path(__file__).with_name("format-1.0.lsc")
ADDED_IN_1_1 = ("shapes", "functions", "stacks", "stack_samples", "steps", "requests", "activities")


def assert_holds(actual, expected, place="summary"):
    """Later versions may add fields."""
    if isinstance(expected, dict):
        for key, value in expected.items():
            assert_holds(actual[key], value, f"{place}.{key}")
    elif isinstance(expected, list):
        for index, (ours, theirs) in enumerate(zip(actual, expected, strict=True)):
            assert_holds(ours, theirs, f"{place}[{index}]")
    else:
        assert actual == (pytest.approx(expected) if isinstance(expected, float) else expected), place


@pytest.mark.parametrize("name", ["format-1.0", "format-1.1", "format-1.1-run"])
def test_it_gives_its_summary(name):
    expected = json.loads(CAPTURE.with_name(f"{name}.json").read_text())
    assert_holds(ls.load(CAPTURE.with_name(f"{name}.lsc")).summary().to_dict(), expected)


def test_the_captures_of_format_1_1_hold_all_that_it_added():
    recorded, ran = (ls.load(CAPTURE.with_name(f"format-1.1{each}.lsc"))._data for each in ("", "-run"))
    assert all(len(getattr(recorded, name)) for name in ADDED_IN_1_1)
    assert [each.replayed for each in recorded.averages[1].values()] == [True]
    assert all(getattr(ran.networks[0], name) for name in ("pacing", "footprint", "resident", "limits"))


def test_the_capture_of_format_1_0_holds_every_kind_of_record():
    capture = ls.load(CAPTURE)._data
    assert all(len(value) for name, value in vars(capture).items() if name not in ("machine", *ADDED_IN_1_1))
    assert capture.shapes == {}  # Format 1.0 has no input shapes.
    assert capture.machine.cores == 2
