"""A capture of format 1.0 opens, whole, for ever. Never write these two files again: add new ones."""

import json
from pathlib import Path

import pytest

import layerscope as ls

CAPTURE = Path(__file__).with_name("format-1.0.lsc")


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


def test_it_gives_its_summary():
    expected = json.loads(CAPTURE.with_suffix(".json").read_text())
    assert_holds(ls.load(CAPTURE).summary().to_dict(), expected)


def test_it_holds_every_kind_of_record():
    capture = ls.load(CAPTURE)._data
    later = ("shapes", "functions", "stacks", "stack_samples", "steps", "requests", "activities")
    assert all(len(value) for name, value in vars(capture).items() if name not in ("machine", *later))
    assert capture.shapes == {}  # Format 1.0 has no input shapes.
    assert capture.machine.cores == 2
