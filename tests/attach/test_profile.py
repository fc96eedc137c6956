import os
import signal
import sys
import threading
from pathlib import Path

import pytest

import layerscope as ls
from layerscope.api.readers import read_profile
from layerscope.attach.control_folder import ControlFolder
from layerscope.errors import OutputError, UsageError

from support.programs import calls, install_toy_engine, run_program


def process_state():
    handlers = [signal.getsignal(each) for each in signal.valid_signals()]
    return dict(os.environ), list(sys.meta_path), handlers, threading.enumerate(), os._exit


def test_it_installs_no_signal_handler_or_visible_thread_and_undoes_the_rest():
    with ls.profile("first.lsc"):
        pass
    before = process_state()
    with pytest.raises(KeyError), ls.profile("p.lsc") as profile:  # noqa: PT012
        assert process_state()[2:] == before[2:]
        raise KeyError
    assert process_state() == before
    assert profile.capture.summary().complete


def test_a_bad_path_is_refused_before_the_block_and_leaves_nothing_behind():
    before = process_state()
    with pytest.raises(OutputError, match="folder does not exist"), ls.profile("no/p.lsc"):
        pytest.fail("the block ran")
    assert process_state() == before
    with ls.profile("p.lsc"), ls.scope("after"):
        pass
    assert calls("p.lsc") == {"after": 1}


def test_misuse_is_explained():
    profile = ls.profile("p.lsc")
    with pytest.raises(UsageError, match="not running"):
        profile.pause()
    with profile:
        with pytest.raises(UsageError, match="once the `with` block has ended"):
            _ = profile.capture
        with pytest.raises(UsageError, match="Choose another path"), ls.profile("p.lsc"):
            pass


def test_a_profile_inside_another_gets_its_own_stretch():
    ticks = ls.counter("Ticks", category="Nested")
    with ls.profile("outer.lsc") as outer:
        with ls.scope("before"):
            ticks.add(10)
        with ls.profile("inner.lsc") as inner, ls.scope("inside"):
            ticks.add(1)
        with ls.scope("after"):
            ticks.add(100)
    assert calls("inner.lsc") == {"inside": 1}
    assert calls("outer.lsc") == {"before": 1, "inside": 1, "after": 1}
    for profile, total in ((inner, 1), (outer, 111)):
        summary = profile.capture.summary()
        assert summary.complete
        assert [each.total for each in summary.counters if each.category == "Nested"] == [total]


@pytest.mark.parametrize("early", [True, False])
def test_an_engine_is_watched_whenever_it_is_imported_and_only_inside_the_block(early, monkeypatch):
    install_toy_engine(monkeypatch)
    run_program(f"""
        import asyncio, sys, layerscope as ls
        if {early}:
            import toy_engine

        @ls.scope("task")
        async def task():
            model.run(1)

        with ls.profile("p.lsc", layer_runs=2) as profile:
            assert {early} == ("toy_engine" in sys.modules)
            import toy_engine
            model = toy_engine.Model()
            with ls.scope("thread"):
                assert model.run(1) == 2
            profile.pause()
            model.run(1)
            profile.resume()
            asyncio.run(task())
            model.run(1)
        assert toy_engine.LOADER_SEEN == ("SourceFileLoader",) * 2
        assert not hasattr(toy_engine.Model.run, "__wrapped__")
    """)
    summary = ls.load("p.lsc").summary()
    (network,) = summary.networks
    assert (network.inferences, network.profiled_inferences, network.layers[0].calls) == (3, 2, 2)
    inside = dict(zip(("thread", "task"), read_profile(Path("p.lsc")).inferences["duration"], strict=False))
    assert {each.name: round((each.total_us - each.self_us) * 1000) for each in summary.scopes} == inside


def test_children_follow_the_pause_and_the_end_of_the_profile():
    run_program("""
        import multiprocessing, time, layerscope as ls
        from layerscope.attach.agent import current_agent

        def work(name, paused=False):
            while (profile := current_agent()) and profile.part and profile.paused != paused:
                time.sleep(0.01)
            with ls.scope(name):
                return name

        if __name__ == "__main__":
            with ls.profile("p.lsc") as profile:
                pools = [multiprocessing.get_context(each).Pool(1) for each in ("fork", "spawn")]
                [pool.apply(work, ["first"]) for pool in pools]
                profile.pause()
                [pool.apply(work, ["paused", True]) for pool in pools]
                profile.resume()
                [pool.apply(work, ["resumed"]) for pool in pools]
            assert [pool.apply(work, ["after"]) for pool in pools] == ["after"] * 2
    """)
    assert calls("p.lsc") == {"first": 2, "resumed": 2}
    assert ls.load("p.lsc").summary().complete


def test_a_forked_child_repeats_nothing_of_its_parents(monkeypatch):
    install_toy_engine(monkeypatch)
    run_program("""
        import os, sys, layerscope as ls, toy_engine
        items, model = ls.counter("Items"), toy_engine.Model()
        with ls.profile("p.lsc", layer_runs=9), ls.scope("whole"):
            with ls.scope("parent"):
                items.add(1), model.run(1)
            if not (child := os.fork()):
                os.chdir("/")
                with ls.scope("child"):
                    items.add(10), model.run(1), model.run(1)
                sys.exit()
            os.waitpid(child, 0)
            with ls.scope("parent"):
                pass
    """)
    summary = ls.load("p.lsc").summary()
    assert summary.complete
    assert calls("p.lsc") == {"whole": 1, "parent": 2, "child": 1}
    assert sorted(each.total for each in summary.counters if each.name == "Items") == [1, 10]
    assert sorted((each.inferences, each.layers[0].calls) for each in summary.networks) == [(1, 1), (2, 2)]


def test_a_child_forked_in_a_pause_records_once_it_is_over(monkeypatch):
    install_toy_engine(monkeypatch)
    run_program("""
        import multiprocessing, layerscope as ls, toy_engine
        model = toy_engine.Model()

        def work():
            model.run(1)

        with ls.profile("p.lsc", layer_runs=0) as profile:
            profile.pause()
            work()
            early, late = (multiprocessing.get_context("fork").Pool(1) for _ in range(2))
            early.apply(work)
            profile.resume()
            late.apply(work)
    """)
    assert sorted(each.inferences for each in ls.load("p.lsc").summary().networks) == [0, 0, 1]


def test_a_block_that_is_never_left_ends_at_exit(monkeypatch):
    Path("temporary").mkdir()
    monkeypatch.setenv("TMPDIR", str(Path("temporary").absolute()))
    run_program("""
        import layerscope as ls
        ls.profile("p.lsc").__enter__()
        with ls.scope("work"):
            pass
    """)
    assert calls("p.lsc") == {"work": 1}
    assert ls.load("p.lsc").summary().complete
    assert not list(Path("temporary").iterdir())


def test_ctrl_c_while_a_profile_ends_still_finishes_its_capture(monkeypatch):
    end = ControlFolder.end

    def interrupted(folder):
        end(folder)
        raise KeyboardInterrupt

    monkeypatch.setattr(ControlFolder, "end", interrupted)
    with pytest.raises(KeyboardInterrupt), ls.profile("app.lsc"), ls.scope("work"):
        pass
    summary = ls.load("app.lsc").summary()
    assert (summary.complete, [each.name for each in summary.scopes]) == (True, ["work"])
