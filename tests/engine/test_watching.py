import gc
import threading
import time
import weakref

import pytest

from layerscope.engine.patches import Patches
from layerscope.engine.schedule import LayerSchedule
from layerscope.engine.watching import Watcher
from layerscope.errors import UsageError
from layerscope.records.network import Network
from layerscope.runtime.unwatched import unwatched
from layerscope.service.network_log import NetworkLog

from support.programs import wait_until


def new_recorder(network):
    return NetworkLog(network, lambda item: None)


@pytest.fixture
def watcher():
    notes = []
    watcher = Watcher(add_network=new_recorder, adopt=None, window=LayerSchedule(), note=notes.append)
    watcher.notes = notes
    yield watcher
    watcher.close()


def logged_window(watcher, any_thread=True, **limits):
    log = []
    actions = {"start": lambda: log.append("start"), "stop": lambda: log.append("stop")}
    return watcher.add_window(**actions, any_thread=any_thread, limits=LayerSchedule(**limits)), log


def run(window):
    if profiled := window.due and window.enter():
        window.leave()
    return profiled


def test_a_window_closes_by_run_count(watcher):
    window, log = logged_window(watcher, runs=3, seconds=1000)
    assert [run(window) for _ in range(5)] == [True] * 3 + [False] * 2
    assert log == ["start", "stop"]


def test_a_window_closes_by_time_while_the_program_is_idle_and_comes_again(watcher):
    window, log = logged_window(watcher, seconds=0.01, period=0.01)
    for count in (1, 2):
        wait_until(lambda: run(window))
        wait_until(lambda: log[-1] == "stop")
        assert (window.count, log) == (count, ["start", "stop"] * count)


def test_a_window_tied_to_its_thread_closes_at_the_next_run(watcher):
    window, log = logged_window(watcher, any_thread=False, seconds=0.3)
    assert run(window)
    time.sleep(0.45)
    assert not run(window)
    assert log == ["start", "stop"]


@pytest.mark.parametrize(("restartable", "paused_runs", "left"), [(True, 9, 3), (False, 3, 3), (False, 5, 1)])
def test_warming_up_in_a_pause_spares_the_window(watcher, restartable, paused_runs, left):
    watcher.set_paused(True)
    window = watcher.add_window(
        stop=list, restartable=restartable, limits=LayerSchedule(runs=3, seconds=1000)
    )
    assert [run(window) for _ in range(paused_runs)] == [not restartable] * paused_runs
    watcher.set_paused(False)
    assert sum(run(window) for _ in range(9)) == left


def test_no_runs_means_no_window(watcher):
    window, log = logged_window(watcher, runs=0)
    assert not run(window)
    watcher.close()
    assert log == []


def test_runs_that_always_overlap_do_not_hold_it_open_and_are_never_cut(watcher):
    inside, seen_at_stop = [], []
    window = watcher.add_window(stop=lambda: seen_at_stop.append(len(inside)), limits=LayerSchedule(runs=10))

    def work():
        while window.due and window.enter():
            inside.append(None)
            time.sleep(0.002)
            inside.pop()
            window.leave()

    threads = [threading.Thread(target=work, daemon=True) for _ in range(4)]
    [each.start() for each in threads]
    [each.join(60) for each in threads]
    assert seen_at_stop == [0]


def test_closing_finishes_windows_then_their_work_then_undoes(watcher):
    log = []
    window = watcher.add_window(stop=lambda: watcher.later(lambda: (time.sleep(0.05), log.append("parsed"))))
    watcher.at_close(lambda: log.append(("undone", unwatched.depth)))
    run(window)
    watcher.close()
    assert log == ["parsed", ("undone", 1)]
    assert not run(window)


def test_only_an_open_window_is_kept_alive(watcher):
    window, log = logged_window(watcher, seconds=1000)
    run(window)
    window = weakref.ref(window)
    gc.collect()
    watcher.close_windows()
    assert log == ["start", "stop"]
    wait_until(lambda: window() is None)


def test_a_fault_is_told_once_and_ends_layer_detail(watcher, caplog):
    for _ in range(2):
        window = watcher.add_window(start=lambda: 1 / 0, stop=pytest.fail)
        assert not run(window)
        assert not window.due
    assert len(watcher.notes) == caplog.text.count("ZeroDivisionError") == 1
    with pytest.raises(KeyboardInterrupt), watcher.guard:
        raise KeyboardInterrupt


@pytest.mark.parametrize(
    "limits",
    [{"runs": -1}, {"runs": 1.5}, {"seconds": 0}, {"seconds": float("nan")}, {"period": 0}],
)
def test_bad_limits_are_refused(limits):
    with pytest.raises(UsageError, match="Give"):
        LayerSchedule(**limits)


def test_patches_are_undone_unless_someone_has_wrapped_them():
    class Base:
        def run(self):
            return 1

        def load(self):
            return 1

    class Derived(Base):
        pass

    patches = Patches()
    for name in ("run", "load"):
        patches.wrap(Derived, name, lambda original: lambda self: original(self) + 1)
    assert (Derived().run(), Derived.run.__name__) == (2, "run")
    theirs = Derived.load = lambda self: 3
    patches.undo()
    assert "run" not in vars(Derived)
    assert Derived.load is theirs


def test_runs_that_overlap_our_own_slow_work_are_not_plain(watcher):
    def slow_work():
        with watcher.slowing_runs():
            pass

    recorder = watcher.add_network(Network(name="model"))
    for during_the_run in (list, list, slow_work, list, list):
        recorder.time_run(during_the_run, (), {}, 0, 0)
    with watcher.slowing_runs():
        loaded_meanwhile = watcher.add_network(Network(name="other"))
        for each in (recorder, loaded_meanwhile):
            each.time_run(list, (), {}, 0, 0)
    recorder.time_run(list, (), {}, 0, 0)
    assert recorder.poll()[0]["profiled"].tolist() == [False, False, True, False, False, True, False]
    assert loaded_meanwhile.poll()[0]["profiled"].tolist() == [True]
