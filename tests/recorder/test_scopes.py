"""These run on the C hot path, and again on its twin from test_twin.py."""

import asyncio
import contextlib
import copy
import enum
import inspect
import pickle
import sys
import threading
import time
import weakref
from pathlib import Path

import pytest

import layerscope as ls
from layerscope.api.readers import read_profile
from layerscope.errors import UsageError
from layerscope.recorder import scopes, switch
from layerscope.recorder.core import core
from layerscope.records.nesting import NO_PARENT, parents

from support.programs import calls, run_program

PATH = Path("p.lsc")


def spans():
    """The name of each scope and of its parent, in start order."""
    capture = read_profile(PATH)
    rows = capture.scopes[capture.scopes["start"].argsort(kind="stable")]
    names = [capture.labels[label].text for label in rows["label"]]
    holders = parents(rows["start"], rows["duration"], rows["track"])
    return [(name, None if at == NO_PARENT else names[at]) for name, at in zip(names, holders, strict=True)]


def test_a_span_lies_between_readings_of_the_monotonic_clock():
    with ls.profile(PATH):
        before = time.monotonic_ns()
        with ls.scope("work"):
            inside = time.monotonic_ns()
        after = time.monotonic_ns()
    capture = read_profile(PATH)
    (row,) = capture.scopes
    assert before <= row["start"] <= inside <= row["start"] + row["duration"] <= after
    track = capture.tracks[row["track"]]
    assert (track.name, track.tid) == ("MainThread", threading.get_native_id())


def test_an_exception_ends_the_scopes_and_passes_through():
    with ls.profile(PATH):
        with pytest.raises(KeyError), ls.scope("outer"), ls.scope("inner"):
            raise KeyError
        with ls.scope("next"):
            pass
    assert spans() == [("outer", None), ("inner", "outer"), ("next", None)]


def test_recursion_nests_and_self_time_counts_each_moment_once():
    @ls.scope("descend")
    def descend(depth):
        """Down."""
        return depth and descend(depth - 1) + 1

    with ls.profile(PATH) as profile:
        assert descend(depth=40) == 40
    assert spans() == [("descend", None)] + [("descend", "descend")] * 40
    assert profile.capture.summary().scopes[0].self_us == read_profile(PATH).scopes["duration"].max() / 1000
    assert (descend.__name__, descend.__doc__, str(inspect.signature(descend))) == (
        "descend",
        "Down.",
        "(depth)",
    )


def test_one_object_can_be_entered_again_and_through_an_exit_stack():
    kept = ls.scope("kept")
    with ls.profile(PATH), contextlib.ExitStack() as stack:
        for _ in range(9):
            stack.enter_context(kept)
    assert spans() == [("kept", None)] + [("kept", "kept")] * 8


def test_threads_that_share_an_object_each_end_their_own_span():
    shared, entered, release, times = ls.scope("shared"), threading.Event(), threading.Event(), {}

    def other():
        with shared:
            entered.set()
            release.wait()

    with ls.profile(PATH):
        with shared:
            (thread := threading.Thread(target=other, name="other")).start()
            entered.wait()
        release.set()
        thread.join()
    capture = read_profile(PATH)
    for row in capture.scopes:
        times[capture.tracks[row["track"]].name] = row["start"], row["start"] + row["duration"]
    assert times["MainThread"][0] < times["other"][0] < times["MainThread"][1] < times["other"][1]


def test_no_span_is_lost_among_busy_threads():
    def work():
        for number in range(5000):
            with ls.scope("outer"), ls.scope(f"inner {number % 50}"):
                pass

    interval = sys.getswitchinterval()
    sys.setswitchinterval(1e-5)
    try:
        with ls.profile(PATH):
            threads = [threading.Thread(target=work) for _ in range(4)]
            [each.start() for each in threads]
            [each.join() for each in threads]
    finally:
        sys.setswitchinterval(interval)
    assert calls(PATH) == {"outer": 20_000} | {f"inner {number}": 400 for number in range(50)}
    assert all(parent == (None if name == "outer" else "outer") for name, parent in spans())


def test_interleaved_tasks_do_not_nest_in_each_other():
    @ls.scope("request")
    async def request(name, turns):
        with ls.scope(name):
            for _ in range(turns):
                await asyncio.sleep(0)
        return name

    async def serve():
        with ls.scope("serve"):
            return await asyncio.gather(request("long", 9), request("short", 2))

    with ls.profile(PATH):
        assert asyncio.run(serve()) == ["long", "short"]
        with ls.scope("after"):
            pass
    assert inspect.iscoroutinefunction(request)
    assert spans() == [
        ("serve", None), ("request", None), ("long", "request"), ("request", None), ("short", "request"),
        ("after", None),
    ]  # fmt: skip
    capture = read_profile(PATH)
    assert capture.tracks[capture.scopes["track"][-1]].name == "MainThread"


def test_tasks_that_have_gone_give_their_tracks_to_new_ones():
    @ls.scope("request")
    async def request():
        await asyncio.sleep(0)

    async def serve():
        for _ in range(200):
            await asyncio.gather(request(), request())

    with ls.profile(PATH):
        asyncio.run(serve())
    assert spans() == [("request", None)] * 400
    assert len(read_profile(PATH).tracks) < 10


def test_a_decorated_generator_is_timed_step_by_step_without_its_consumer():
    @ls.scope("make")
    def make():
        try:
            assert (yield 1) == "sent"
            yield 2
        except KeyError:
            yield 3
        return "end"

    with ls.profile(PATH):
        generator = make()
        assert next(generator) == 1
        with ls.scope("use"):
            pass
        assert (generator.send("sent"), generator.throw(KeyError())) == (2, 3)
        with pytest.raises(StopIteration, match="end"):
            next(generator)
    assert inspect.isgeneratorfunction(make)
    assert spans() == [("make", None), ("use", None), *[("make", None)] * 3]


def test_a_decorated_generator_keeps_no_item_and_can_be_closed():
    closed = []

    @ls.scope("make")
    def make():
        try:
            yield set()
        finally:
            closed.append(True)

    generator = make()
    item = weakref.ref(next(generator))
    assert item() is None
    generator.close()
    assert closed


def test_a_decorated_async_generator():
    @ls.scope("stream")
    async def stream():
        for number in range(3):
            await asyncio.sleep(0)
            yield number

    async def gather():
        return [number async for number in stream()]

    with ls.profile(PATH):
        assert asyncio.run(gather()) == [0, 1, 2]
    assert calls(PATH) == {"stream": 4}


def test_generators_suspended_in_scopes_of_one_name_each_end_their_own():
    def hold():
        with ls.scope("held"):
            yield

    with ls.profile(PATH):
        first, second = hold(), hold()
        next(first), next(second), first.close()
        (thread := threading.Thread(target=second.close)).start()
        thread.join()
    early, late = read_profile(PATH).scopes
    assert (
        early["start"] < late["start"] < early["start"] + early["duration"] < late["start"] + late["duration"]
    )
    assert early["track"] == late["track"]


def test_a_bare_decorator_and_methods():
    class Camera:
        @ls.scope
        def read(self):
            return self

        @ls.scope("open")
        @classmethod
        def open(cls):
            return cls()

    with ls.profile(PATH):
        assert isinstance(Camera.open().read(), Camera)
    assert calls(PATH) == {"open": 1, Camera.read.__qualname__: 1}


def test_scopes_that_straddle_the_start_or_the_end_are_left_out():
    early, late = ls.scope("early"), ls.scope("late")
    early.__enter__()
    with ls.profile(PATH) as first:
        with early:
            late.__enter__()
        early.__exit__(None, None, None)
    assert calls(PATH) == {"early": 1}
    assert "1 scope still open" in str(first.capture.summary())
    with ls.profile(PATH):
        late.__exit__(None, None, None)
        late.__exit__(None, None, None)
    assert calls(PATH) == {}


def test_pausing_leaves_out_the_scopes_that_begin_in_the_pause():
    shared = ls.scope("shared")
    with ls.profile(PATH) as profile:
        with shared:
            profile.pause()
            with shared, ls.scope("paused"):
                pass
            inside = time.monotonic_ns()
        with ls.scope("began paused"):
            profile.resume()
            with ls.scope("resumed"):
                pass
    assert spans() == [("shared", None), ("resumed", None)]
    first = read_profile(PATH).scopes[0]
    assert first["start"] + first["duration"] >= inside


def test_what_does_not_fit_is_counted_and_heads_the_report():
    with ls.profile(PATH) as profile:
        core.reset(100)
        for _ in range(20_000):
            with ls.scope("flood"):
                pass
    summary = profile.capture.summary()
    assert summary.lost_events > 0
    assert summary.scopes[0].calls + summary.lost_events == 20_000
    assert f"{summary.lost_events:,} events lost" in str(summary).splitlines()[0]


def test_odd_names_are_kept():
    class Stage(enum.StrEnum):
        READ = "read"

    with ls.profile(PATH):
        for name in ("", "日本\n", "bad \udcff", Stage.READ, "read", "x" * 5000):
            with ls.scope(name):
                pass
    assert calls(PATH) == {"": 1, "日本\n": 1, "bad \\udcff": 1, "read": 2, "x" * scopes.MOST_NAME_LENGTH: 1}


def test_names_past_the_limit_share_one(monkeypatch):
    monkeypatch.setattr(scopes, "MOST_NAMES", len(scopes.by_name) + 2)
    with ls.profile(PATH):
        for number in range(10):
            with ls.scope(f"request {number}"):
                pass
    assert calls(PATH) == {"request 0": 1, "request 1": 1, scopes.OTHER_NAMES: 8}


@pytest.mark.parametrize("name", [None, 3, b"bytes", ["list"]])
def test_a_name_must_be_text(name):
    with pytest.raises(UsageError, match="Give a string"):
        ls.scope(name)


@pytest.mark.parametrize("target", [dict, property(len), 3])
def test_only_functions_are_decorated(target):
    with pytest.raises(UsageError, match="above a def"):
        ls.scope("name")(target)


def test_scopes_leak_no_memory():
    def churn():
        for _ in range(2000):
            with ls.scope("leak"), ls.scope("leak") as _, (kept := ls.scope("leak")), kept, kept:
                pass

    switch.begin(10)
    switch.set_recording(True)
    try:
        churn()
        before = sys.getallocatedblocks()
        churn()
        assert sys.getallocatedblocks() - before < 500
    finally:
        switch.end()


def test_scopes_and_counters_import_nothing_heavy():
    source = """
        import sys, layerscope as ls
        with ls.scope("a"):
            ls.counter("b").add(1)
        print(sorted({"numpy", "asyncio"} & set(sys.modules)))
    """
    assert run_program(source).stdout == "[]\n"


def test_an_object_that_holds_a_scope_can_be_copied_and_sent_to_another_process():
    held = {"timed": ls.scope("kept")}
    with ls.profile(PATH), copy.deepcopy(held)["timed"]:
        pass
    assert calls(PATH) == {"kept": 1}
    run_program(f"""
        import pickle, layerscope as ls
        with ls.profile("there.lsc"), ls.scope("first"), pickle.loads({pickle.dumps(held)!r})["timed"]:
            pass
    """)
    assert calls("there.lsc") == {"first": 1, "kept": 1}
