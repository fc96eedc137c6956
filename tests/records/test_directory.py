import math

import pytest
from hypothesis import given
from hypothesis import strategies as st

from layerscope import CounterDirectory
from layerscope.errors import UsageError


@pytest.fixture
def directory():
    directory = CounterDirectory()
    directory.register_category("NPU")
    directory.register_device("npu 0", cores=4, category="NPU")
    directory.register_counter_set("pmu", count=2, category="NPU")
    directory.register_counter("NPU", "Stalls", "Cycles lost")
    return directory


def contents(directory):
    return directory.categories, directory.devices, directory.counter_sets, directory.counters


def test_a_counter_takes_a_uid_for_each_core(directory):
    inherited = directory.register_counter("NPU", "a", "d", device="npu 0")
    given_cores = directory.register_counter("NPU", "b", "d", device=1, cores=2)
    none = directory.register_counter("NPU", "c", "d", device="npu 0", cores=0)
    assert [list(each.uids) for each in (inherited, given_cores, none)] == [[1, 2, 3, 4], [5, 6], [7]]
    assert [each.cores for each in (inherited, given_cores, none)] == [4, 2, 0]
    assert [inherited.series(uid).core for uid in inherited.uids] == [0, 1, 2, 3]
    assert none.series(7).core is None


def test_everything_is_found_by_name_and_by_uid(directory):
    counter = directory.register_counter(
        "NPU", "Power", "Draw", kind="absolute", interpolation="step", multiplier=-0.5, units="mW",
        device="npu 0", counter_set="pmu",
    )  # fmt: skip
    assert directory.counter(4) is directory.counter_named("NPU", "Power") is counter
    assert directory.device(1) is directory.device("npu 0") is counter.device
    assert directory.counter_set(2) is directory.counter_set("pmu") is counter.counter_set
    assert (counter.device.category, counter.counter_set.count) == ("NPU", 2)
    series = counter.series(2)
    assert (series.kind, series.stepped, series.multiplier, series.units) == ("absolute", True, -0.5, "mW")
    missing = directory.counter(5), directory.counter_named("GPU", "Power"), directory.device(2)
    assert missing == (None, None, None)


def counter(name="New", description="d", category="NPU", **details):
    return lambda directory: directory.register_counter(category, name, description, **details)


@pytest.mark.parametrize(
    ("register", "message"),
    [
        (lambda d: d.register_category(""), "category name '' .* one or more"),
        (lambda d: d.register_category("a b"), "'a b' .* A-Z"),
        (lambda d: d.register_category("a\n"), "A-Z"),
        (lambda d: d.register_category("NPU"), "'NPU' is registered already"),
        (lambda d: d.register_device(""), "device name ''"),
        (lambda d: d.register_device("né"), "'né' .* ASCII"),
        (lambda d: d.register_device("npu 0"), "'npu 0' is registered already"),
        (lambda d: d.register_device("x", category="GPU"), "no category 'GPU'"),
        (lambda d: d.register_device("x", cores=-1), "cores -1"),
        (lambda d: d.register_counter_set("a-b"), "'a-b' .* A-Z"),
        (lambda d: d.register_counter_set("pmu"), "'pmu' is registered already"),
        (lambda d: d.register_counter_set("x", category="GPU"), "no category 'GPU'"),
        (lambda d: d.register_counter_set("x", count=1.5), "count 1.5"),
        (counter(""), "counter name ''"),
        (counter(None), "counter name None"),
        (counter("a\0b"), "NUL"),
        (counter("Stalls"), "'Stalls' is registered already"),
        (counter(description=""), "description ''"),
        (counter(description="5 €"), "'5 €' .* ASCII"),
        (counter(units=""), "units ''"),
        (counter(units="m/s"), "'m/s' .* A-Z"),
        (counter(kind="sum"), "'sum' .* delta or absolute"),
        (counter(interpolation=2), "2 .* linear or step"),
        (counter(multiplier=0), "multiplier 0 .* other than 0"),
        (counter(multiplier=math.inf), "multiplier inf .* finite"),
        (counter(multiplier=math.nan), "multiplier nan"),
        (counter(multiplier="2"), "multiplier '2'"),
        (counter(category="GPU"), "no category 'GPU'"),
        (counter(device="gpu"), "no device 'gpu'"),
        (counter(device=2), "no device 2"),
        (counter(counter_set=1), "no counter set 1"),
        (counter(uid=0), "uid 0, which 'Stalls' has"),
        (counter(uid=0xFFFF, cores=2), "uid 65536, and uids end at 65535"),
        (counter(cores=1 << 40), "from 0 to 65535"),
    ],
)
def test_a_refusal_names_the_value_and_changes_nothing(directory, register, message):
    before = contents(directory)
    with pytest.raises(UsageError, match=message):
        register(directory)
    assert contents(directory) == before
    assert directory.register_counter("NPU", "Next", "d").uid == 1
    assert directory.register_device("next").uid == 3


def test_uids_run_out(directory):
    assert directory.register_counter("NPU", "Wide", "d", cores=0xFFFF).uids[-1] == 0xFFFF
    with pytest.raises(UsageError, match="uids end at 65535"):
        directory.register_counter("NPU", "One more", "d")


def test_a_name_may_repeat_in_another_category(directory):
    directory.register_category("GPU")
    assert directory.register_counter("GPU", "Stalls", "d").uid == 1


def test_clearing_starts_afresh_and_leaves_a_copy_alone(directory):
    copy, before = directory.copy(), contents(directory)
    directory.clear()
    assert contents(directory) == ({}, [], [], [])
    directory.register_category("NPU")
    assert directory.register_counter("NPU", "Stalls", "Again").uid == 0
    assert contents(copy) == before


@given(st.lists(st.tuples(st.none() | st.integers(0, 30), st.integers(0, 5))))
def test_no_two_counters_share_a_uid(requests):
    directory, taken = CounterDirectory(), []
    directory.register_category("c")
    for number, (uid, cores) in enumerate(requests):
        if uid is not None and set(taken) & set(range(uid, uid + max(cores, 1))):
            with pytest.raises(UsageError, match="overlap"):
                directory.register_counter("c", str(number), "d", uid=uid, cores=cores)
        else:
            taken += directory.register_counter("c", str(number), "d", uid=uid, cores=cores).uids
    assert [uid for each in directory.counters for uid in each.uids] == sorted(set(taken)) == sorted(taken)
