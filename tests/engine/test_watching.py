"""The kit's side of `record`, on a stand-in engine."""

import gc
import threading
import types

import numpy as np
import pytest

import layerscope as ls
from layerscope.engine import (
    Layer,
    Network,
    ObjectMap,
    Patches,
    WatchedModel,
    describe_arrays,
    make_executions,
    schedule,
    try_in_subprocess,
)
from layerscope.engine.watched_process import WatchedProcess
from layerscope.service.network_log import NetworkLog


class Watched(WatchedModel):
    def __init__(self, watcher):
        super().__init__(watcher, Network(name="toy", layers=(Layer(name="only"),)))
        self.profiled = []

    def describe_inputs(self, arguments, named):
        return describe_arrays({"x": arguments[0]})

    def start_profiler(self, call):
        self.profiled.append(call.argument(1, "tag"))
        return True

    def read_layers(self, call):
        return make_executions(start=[call.start_ns], duration=[1])


class Clock:
    def __init__(self):
        self.seconds = 1.0

    def __call__(self):
        return self.seconds


@pytest.fixture
def clock(monkeypatch):
    monkeypatch.setattr(schedule, "monotonic", clock := Clock())
    return clock


@pytest.fixture
def watch():
    """Gives an engine whose `run` is hooked, and the model that records its calls."""
    processes = []

    def watch(kind=Watched, **limits):
        notes = []
        process = WatchedProcess(
            add_network=lambda network: NetworkLog(network, lambda item: None),
            adopt=None,
            schedule=schedule.LayerSchedule(**limits),
            note=notes.append,
        )
        process.budget.random.seed(0)
        processes.append(process)
        engine = types.SimpleNamespace(run=lambda x, tag=None: x + 1, process=process, notes=notes)
        model = kind(process.watcher)
        process.watcher.time_runs(engine, "run", lambda arguments, named: model)
        return engine, model

    yield watch
    for each in processes:
        each.close()


def serve(engine, clock, runs, size=4, seconds=1.0):
    for number in runs:
        clock.seconds += seconds
        engine.run(np.zeros(size), number)


def test_profiled_runs_are_spread_over_the_program_and_follow_no_period(clock, watch):
    engine, model = watch()
    serve(engine, clock, range(20_000))
    chosen = np.array(model.profiled)
    assert list(chosen[:2]) == [0, 2]
    assert np.histogram(chosen, bins=4, range=(0, 20_000))[0] == pytest.approx([200] * 4, rel=0.3)
    for period in (2, 3, 5, 25):
        assert np.mean(chosen % period == 0) == pytest.approx(1 / period, abs=0.05)


def test_a_shape_that_comes_late_is_profiled_at_once(clock, watch):
    engine, model = watch()
    serve(engine, clock, range(1000))
    serve(engine, clock, range(1000, 1003), size=400)
    assert model.profiled[-2:] == [1000, 1002]


def test_costly_profiling_takes_a_hundredth_of_the_time(clock):
    budget = schedule.Budget()
    budget.random.seed(0)
    chooser, spent = schedule.RandomRuns(budget), 0
    for _ in range(200_000):
        clock.seconds += 0.01
        chooser.countdown -= 1
        if chooser.countdown < 0 and chooser.choose():
            budget.spend(0.05)
            spent += 0.05
    assert spent / clock.seconds == pytest.approx(0.01, rel=0.15)


def test_a_tiny_models_first_runs_are_not_swamped_by_profiled_ones(clock):
    """Each profiled run costs as much as 15 plain ones, and the starting credit would pay for 33."""
    profiled = []
    for seed in range(50):
        budget = schedule.Budget()
        budget.random.seed(seed)
        chooser = schedule.RandomRuns(budget)
        profiled.append(0)
        for _ in range(300):
            clock.seconds += 0.0002
            chooser.countdown -= 1
            if chooser.countdown < 0 and chooser.choose():
                chooser.charge(0.003)
                clock.seconds += 0.003
                profiled[-1] += 1
    assert 3 <= min(profiled) <= max(profiled) < 0.05 * 300


@pytest.mark.parametrize(
    ("limits", "chosen"),
    [
        ({"runs": 0}, []),
        ({"runs": 3}, [0, 1, 2]),
        ({"seconds": 4.5}, [0, 1, 2, 3, 4]),
        ({"runs": 2, "period": 7.5}, [0, 1, 9, 10, 18, 19]),
    ],
)
def test_the_first_runs_can_be_asked_for(clock, watch, limits, chosen):
    engine, model = watch(**limits)
    serve(engine, clock, range(20))
    assert model.profiled == chosen


def test_runs_in_a_pause_use_none_of_the_profiled_ones(clock, watch):
    engine, model = watch(runs=2)
    engine.process.set_paused(True)
    serve(engine, clock, range(5))
    engine.process.set_paused(False)
    serve(engine, clock, range(5, 10))
    assert model.profiled == [5, 6]


@pytest.mark.parametrize("method", ["start_profiler", "stop_profiler", "read_layers"])
def test_a_fault_is_told_once_and_costs_only_the_layers(watch, caplog, method):
    engine, model = watch(type("Faulty", (Watched,), {method: lambda self, call: 1 / 0}), runs=5)
    assert [engine.run(np.array(each)) for each in range(4)] == [1, 2, 3, 4]
    assert len(engine.notes) == caplog.text.count("ZeroDivisionError") == 1
    assert len(model._log.poll()[0]) == 4
    with pytest.raises(KeyboardInterrupt), engine.process.watcher.guard:
        raise KeyboardInterrupt


def test_the_programs_own_error_reaches_it_and_is_no_inference(watch):
    engine, model = watch(runs=1)
    for _ in range(2):
        with pytest.raises(TypeError, match="concatenate"):
            engine.run("text")
    assert (model._log.poll(), engine.notes) == ([], [])


def test_closing_finishes_the_work_in_hand_and_then_removes_the_hooks(watch):
    engine, model = watch()
    log, hooked, watcher, go_on = [], engine.run, engine.process.watcher, threading.Event()
    watcher.later(lambda: (go_on.wait(60), log.append("read")))
    watcher.at_close(lambda: log.append(("closed", watcher.is_watching)))
    threading.Timer(0.05, go_on.set).start()
    engine.process.close()
    assert log == ["read", ("closed", False)]
    assert engine.run is hooked.__wrapped__
    assert (hooked(np.array(1)), model._log.poll()) == (2, [])


@pytest.mark.parametrize("limits", [{"runs": -1}, {"runs": 1.5}, {"seconds": float("nan")}, {"period": 0}])
def test_bad_limits_are_refused(limits):
    with pytest.raises(ls.LayerscopeError, match="Give"):
        ls.profile("app.lsc", **{f"layer_{name}": value for name, value in limits.items()})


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


def test_an_object_map_neither_hashes_nor_keeps_its_keys():
    class Unhashable:
        __hash__ = None

    facts, key = ObjectMap(), Unhashable()
    facts.put(key, "known")
    assert facts == {id(key): "known"}
    del key
    gc.collect()
    assert not facts


def test_only_runs_that_our_own_work_delays_are_left_out_of_the_latency(watch, monkeypatch):
    engine, model = watch(runs=0)
    monkeypatch.setattr("layerscope.service.network_log.monotonic_ns", iter([1000, 1100]).__next__)
    with engine.process.own_work():
        pass
    for start, end in [(0, 900), (950, 1050), (0, 100_000), (1200, 1300)]:
        model._log.record_inference(start, end, False)
    assert model._log.poll()[0]["profiled"].tolist() == [False, True, False, False]


@pytest.mark.parametrize(
    ("body", "failure"),
    [
        ("pass", None),
        ("raise OSError('no slot')", "no slot"),
        ("import os; os.abort()", "crashed"),
    ],
)
def test_a_trial_cannot_harm_the_program(tmp_path, monkeypatch, body, failure):
    (library := tmp_path / "trial_module.py").write_text(f"def trial():\n    {body}\n")
    monkeypatch.syspath_prepend(tmp_path)
    trial = types.FunctionType((lambda: None).__code__, {"__name__": "trial_module"}, "trial")
    found = try_in_subprocess(trial, library)
    assert found is None if failure is None else failure in found
