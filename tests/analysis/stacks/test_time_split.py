"""What stack samples say, on captures whose every figure is known."""

import pytest

import layerscope as ls
from layerscope.records.definitions import Label, Track
from layerscope.records.stacks import Function, Stack
from layerscope.records.tables import SCOPES, STACK_SAMPLES, make_table

from support.command import cli, cli_json
from support.export_samples import save
from support.sampled import MS, requests, samples


def in_ms(parts):
    return {each.name: each.time_us / 1000 for each in parts}


def test_the_split_leaves_out_imports_and_threads_that_only_wait():
    split = ls.load(requests()).summary().time_split
    assert in_ms(split.models) == {"net": 200}
    assert in_ms(split.functions) == {"decode": 300}
    assert in_ms(split.waiting) == {"accept": 500}
    assert (split.imports_us, split.inferences) == (100_000, 50)


def test_functions_in_json():
    functions = {each["name"]: each for each in cli_json("report", requests())["functions"]}
    fields = ("self_us", "total_us", "model_us", "waiting_us")
    assert {name: [each[field] / 1000 for field in fields] for name, each in functions.items()} == {
        "resize": [300, 300, 0, 0],
        "main": [0, 600, 200, 500],
        "handle": [0, 500, 200, 0],
        "decode": [0, 300, 0, 0],
        "watchdog": [0, 0, 0, 1100],
        "accept": [0, 0, 0, 500],
    }
    assert list(functions)[-2:] == ["watchdog", "accept"]
    assert (functions["decode"]["file"], functions["decode"]["line"]) == ("/srv/app.py", 6)


def test_the_call_tree_reaches_the_layers():
    tree = ls.load(requests(decode_ms=8)).summary().call_tree
    assert [(each.depth, each.name, round(each.time_us / 1000)) for each in tree] == [
        (0, "main", 1000),
        (1, "handle", 600),
        (2, "decode", 400),
        (2, "net", 200),
        (3, "stem (Conv)", 150),
        (3, "fc (Gemm)", 50),
        (1, "accept", 400),
        (2, "(waiting)", 400),
    ]


@pytest.mark.parametrize("format", ["table", "markdown"])
def test_the_report_starts_with_the_split(format):
    first_screen = cli("report", requests(), "--format", format).stdout.splitlines()[:14]
    assert "Where the time goes" in first_screen[0]
    (line,) = (each for each in first_screen if "decode" in each)
    assert all(text in line for text in ("app.py:6", "300 ms", "6.00 ms", "30.0%"))


@pytest.mark.parametrize(("decode_ms", "count", "found"), [(6, 50, True), (3, 50, False), (6, 10, False)])
def test_the_finding_needs_most_of_the_time_and_enough_samples(decode_ms, count, found):
    findings = ls.load(requests(decode_ms=decode_ms, count=count)).summary().findings
    evidence = [each.evidence for each in findings if each.id == "outside-models"]
    assert evidence == ["decode (app.py:6) takes 60%. The models take 200 ms of 500 ms."] * found


def test_a_wait_counts_only_while_its_whole_process_is_idle():
    tracks = Track(id=0, pid=1, tid=1), Track(id=1, pid=1, tid=2)
    rows = (0, 0, 100, "loop", False), (1, 0, 30, "work", True), (1, 30, 70, "work;fetch", False)
    split = ls.load(save("a.lsc", *tracks, *samples(*rows))).summary().time_split
    assert (in_ms(split.functions), in_ms(split.waiting)) == ({"work": 30}, {"fetch": 70})


def test_a_call_that_a_hook_passes_on_is_the_programs_unless_it_loads_a_model():
    rows = (
        (0, 0, 70, "main;hook;Call.make;Session.__init__", True),
        (0, 70, 20, "main;hook;Call.make;resize", True),
        (0, 90, 10, "main;hook;Call.make", False),
    )
    split = ls.load(save("a.lsc", *samples(*rows))).summary().time_split
    assert (split.profiler_us, split.functions_us, split.waiting_us) == (70_000, 20_000, 10_000)


def test_recursion_counts_once_and_a_comprehension_is_part_of_its_function():
    rows = (
        (0, 0, 10, "walk;<interpreter trampoline>;walk;walk", True),
        (0, 10, 5, "walk;walk.<locals>.<genexpr>", True),
    )
    (walk,) = ls.load(save("a.lsc", *samples(*rows))).summary().functions
    assert (walk.self_us, walk.total_us) == (15_000, 15_000)


def test_lost_and_looping_stacks_still_give_a_report():
    rows = make_table(STACK_SAMPLES, start=[0, MS], duration=MS, stack=[1, 2], running=True)
    path = save("a.lsc", Function(id=0, name="f"), Stack(id=1, parent=1, function=0), rows)
    assert {each.name for each in ls.load(path).summary().functions} == {"f", "<stack lost>"}


def test_a_scope_names_its_slowest_calls():
    durations = [MS] * 20
    durations[7], durations[12] = 90 * MS, 40 * MS
    scopes = make_table(SCOPES, start=[(5 + number) * 100 * MS for number in range(20)], duration=durations)
    path = save("a.lsc", Label(id=0, text="frame"), Track(id=0, name="camera"), scopes)
    (scope,) = cli_json("report", path)["scopes"]
    assert (scope["max_us"], scope["median_us"], scope["total_us"]) == (90_000, 1000, 148_000)
    assert scope["slowest"][:2] == [
        {"start_us": 700_000, "duration_us": 90_000, "track": "camera"},
        {"start_us": 1_200_000, "duration_us": 40_000, "track": "camera"},
    ]
    assert "frame camera 0.700 s 90.0 ms" in " ".join(cli("report", path).stdout.split())
