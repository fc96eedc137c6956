import itertools
import threading
import time

import numpy as np
import pytest

import layerscope as ls
from layerscope.errors import LayerscopeError, UsageError
from layerscope.runtime.runtime import Runtime
from layerscope.service import sampler
from layerscope.service.messages import Reading
from layerscope.service.states import State

from support.backends import Listener, Meter, ToyEngine, eventually, registry_of, totals

HOUR_US = 3600 * 10**6


class TwoBackends:
    """A has the uids 5 to 7, and B 8 to 10. Nothing but the one peer selects counters."""

    def __init__(self):
        self.a, self.b, self.listener = Meter("a"), Meter("b"), Listener()
        self.runtime = Runtime(registry=registry_of(self.a, self.b))
        self.link = self.runtime.service.attach(self.listener)

    def select(self, period_us, uids, readings):
        """The selection that is used, and the values of the first sample."""
        self.listener.messages.clear()
        selection = self.link.select(period_us, uids)
        eventually(lambda: len(self.listener.of(Reading)) >= readings)
        self.runtime.service.flush()
        return selection, [each.values for each in self.listener.of(Reading)]


@pytest.fixture
def two():
    two = TwoBackends()
    with two.runtime:
        yield two


def test_only_the_selected_backend_is_active(two):
    assert two.select(HOUR_US, [8, 9], 1) == ((HOUR_US, (8, 9)), [{8: 1, 9: 2}])
    assert (two.a.activations, two.b.activations) == ([], [(HOUR_US, [0, 1])])
    assert two.select(HOUR_US, [5, 7], 1) == ((HOUR_US, (5, 7)), [{5: 1, 7: 3}])
    assert (two.a.activations, two.b.activations[1:]) == ([(HOUR_US, [0, 2])], [(0, [])])


def test_a_mixed_selection_gives_each_backend_its_own_in_order(two):
    selection, readings = two.select(HOUR_US, [10, 6, 999, 8, 5, 10, 6, 11, 2], 3)
    assert selection == (HOUR_US, (2, 5, 6, 8, 10))
    assert (two.a.activations, two.b.activations) == ([(HOUR_US, [0, 1])], [(HOUR_US, [0, 2])])
    assert readings == [{2: 2}, {5: 1, 6: 2}, {8: 1, 10: 3}]


@pytest.mark.parametrize(("period_us", "uids"), [(10_000, []), (0, [5, 8]), (10_000, [99])])
def test_no_counters_or_no_period_stops_everything(two, period_us, uids):
    two.select(HOUR_US, [5, 8], 2)
    assert two.select(period_us, uids, 0) == ((0, ()), [])
    assert two.a.activations[-1] == two.b.activations[-1] == (0, [])
    time.sleep(0.05)
    two.runtime.close()
    assert two.listener.of(Reading) == []


def test_a_peers_period_is_at_least_ten_milliseconds(two):
    assert two.link.select(1, [5]).period_us == 10_000


def test_an_activation_error_is_a_warning_and_the_next_selection_works(two, caplog):
    def activate(profiling, period_us, ids):
        if period_us == 15939:
            raise LayerscopeError("ActivateCounters example test error")

    two.a.activate_counters = activate
    readings = two.select(15939, [5, 8], 1)[1]
    assert not any(5 in values for values in readings)
    [warning] = caplog.records
    assert (warning.levelname, "ActivateCounters example test error" in warning.message) == ("WARNING", True)
    two.link.select(HOUR_US, [5])
    eventually(lambda: two.listener.total(5))


def test_each_sink_has_its_own_selection_and_its_deltas_sum_to_the_total():
    class Reads(Meter):
        reads = 0

        def read_counters(self, profiling):
            self.reads += 1
            return {0: 3, 1: 1 << 40}

    backend, quick, slow = Reads(counters=2, kind="delta"), Listener(), Listener()
    with Runtime("a.lsc", registry=registry_of(backend), period_ms=2) as runtime:
        eventually(lambda: backend.reads > 3)
        runtime.service.attach(quick).select(10_000, [5])
        runtime.service.attach(slow).select(HOUR_US, [5, 6])
        eventually(lambda: len(quick.of(Reading)) > 3 and slow.of(Reading))
    stored = totals(ls.load("a.lsc").summary())
    assert stored["meter 0"] == quick.total(5) == slow.total(5) == 3 * backend.reads
    assert stored["meter 1"] == slow.total(6) == backend.reads << 40
    assert (quick.total(6), len(slow.of(Reading))) == (0, 2)
    assert backend.activations == [(2000, [0, 1]), (0, [])]


def test_deltas_that_many_threads_report_sum_to_the_total():
    backend = Meter(counters=1, kind="delta")
    backend.read_counters = lambda profiling: None

    def report():
        for _ in range(2000):
            backend.profiling.report({0: (1 << 33) + 1})

    with ls.Runtime("a.lsc", registry=registry_of(backend), period_ms=1):
        threads = [threading.Thread(target=report) for _ in range(6)]
        for thread in threads:
            thread.start()
        for thread in threads:
            thread.join()
    assert totals(ls.load("a.lsc").summary())["meter 0"] == 12_000 * ((1 << 33) + 1)


def test_samples_keep_to_a_grid_however_long_each_takes(monkeypatch):
    """On a clock that only the sampler moves: by sleeping, and by 3 ms or 25 ms in a reading."""
    now, times = [10**9], []
    costs = itertools.chain([3, 3, 25], itertools.repeat(3))

    really_sleep = sampler.Sampler._sleep

    def sleep(self, seconds):
        if seconds > 1 or len(times) >= 8:
            really_sleep(self, 0.01)
        else:
            now[0] += round(seconds * 1e9)

    def read(profiling):
        times.append((now[0] - 10**9) / 1e6)
        now[0] += next(costs) * 10**6

    monkeypatch.setattr(sampler.Sampler, "_sleep", sleep)
    monkeypatch.setattr(sampler, "monotonic_ns", lambda: now[0])
    backend = Meter()
    backend.read_counters = read
    with ls.Runtime("a.lsc", registry=registry_of(backend), period_ms=10):
        eventually(lambda: len(times) >= 8)
    assert times[:8] == [0, 10, 20, 45, 50, 60, 70, 80]


def test_a_last_sample_is_taken_at_the_end():
    backend, level = Meter(counters=1), [1]
    backend.read_counters = lambda profiling: {0: level[0]}
    with Runtime("a.lsc", registry=registry_of(backend), period_ms=HOUR_US / 1000) as runtime:
        runtime.service.flush()
        level[0] = 7
    counter = ls.load("a.lsc").summary().counters[-1]
    assert (counter.name, counter.min, counter.max) == ("meter 0", 1, 7)


HOOKS = ["declare_counters", "profiling_changed", "activate_counters", "read_counters"]


@pytest.mark.parametrize("hook", HOOKS)
@pytest.mark.parametrize("fault", ["raises", "exits", "hangs"])
def test_a_faulty_backend_is_logged_once_and_the_others_go_on(hook, fault, caplog, monkeypatch):
    monkeypatch.setattr(sampler, "HANG_SECONDS", 0.3 if fault == "hangs" else 30)
    bad, good, release, reads = Meter("bad"), Meter("good", kind="delta"), threading.Event(), []
    good.read_counters = lambda profiling: reads.append(1) or {0: 1}

    def fail(*arguments):
        if fault == "hangs":
            release.wait()
        raise SystemExit if fault == "exits" else OSError("the driver is gone")

    setattr(bad, hook, fail)
    with ls.Runtime("a.lsc", registry=registry_of(bad, good), period_ms=2):
        eventually(lambda: caplog.records)
        seen = len(reads)
        eventually(lambda: len(reads) > seen + 3)
        release.set()
        eventually(lambda: len(reads) > seen + 6)
    [warning] = caplog.messages
    assert "'bad'" in warning
    assert hook in warning
    assert fault != "raises" or "the driver is gone" in warning
    summary = ls.load("a.lsc").summary()
    assert summary.complete
    assert totals(summary)["good 0"] == len(reads)
    assert warning in " ".join(str(summary).split())


@pytest.mark.parametrize("answer", [{9: 1}, {0: "many"}, [1, 2], {0: 1 << 2000}])
def test_a_nonsensical_answer_sets_only_its_backend_aside(answer, caplog):
    bad = Meter("bad")
    bad.read_counters = lambda profiling: answer
    with ls.Runtime("a.lsc", registry=registry_of(bad, Meter("good"))):
        pass
    assert len(caplog.messages) == 1
    assert {each.category for each in ls.load("a.lsc").summary().counters} == {"ArmNN_Runtime", "good"}


def test_numpy_numbers_are_values():
    backend = Meter(counters=2)
    backend.read_counters = lambda profiling: {np.int64(0): np.float32(1.5), 1: np.uint64(1 << 40)}
    ls.Runtime("a.lsc", registry=registry_of(backend)).close()
    assert [each.max for each in ls.load("a.lsc").summary().counters[5:]] == [1.5, 1 << 40]


def test_a_deregistered_backend_is_stopped_and_keeps_its_uids_if_it_returns():
    registry = registry_of(meter := Meter())
    with ls.Runtime("a.lsc", registry=registry):
        registry.deregister("meter")
        assert (meter.told[-1], meter.activations[-1]) == (("profiling", False), (0, []))
        registry.register(meter)
        assert (meter.told[-1], meter.activations[-1]) == (("profiling", True), (50_000, [0, 1, 2]))
        assert list(meter.profiling.ids) == [5, 6, 7]


LEGAL = {
    (State.UNINITIALISED, State.NOT_CONNECTED),
    (State.NOT_CONNECTED, State.WAITING_FOR_ACK),
    (State.WAITING_FOR_ACK, State.ACTIVE),
    (State.WAITING_FOR_ACK, State.NOT_CONNECTED),
    (State.ACTIVE, State.NOT_CONNECTED),
}


@pytest.mark.parametrize(("old", "new"), list(itertools.product(State, State)))
def test_only_legal_transitions_are_made(old, new):
    with Runtime(registry=registry_of(), enabled=False) as runtime:
        service = runtime.service
        for state in list(State)[: list(State).index(old) + 1]:
            service.move_to(state)
        if old is new or (old, new) in LEGAL:
            service.move_to(new)
            assert service.state is new
        else:
            with pytest.raises(UsageError, match=f"from {old.value} to {new.value}"):
                service.move_to(new)
            assert service.state is old


def test_options_can_be_reset():
    meter, listener = Meter(), Listener()
    with Runtime("a.lsc", registry=registry_of(meter), enabled=False) as runtime:
        assert (runtime.service.state, meter.told) == (State.UNINITIALISED, [])
        runtime.configure(enabled=True, period_ms=20)
        assert runtime.service.state is State.NOT_CONNECTED
        runtime.service.attach(listener)
        runtime.configure(period_ms=30, timeline=True)
        runtime.configure(counters=False)
        runtime.configure(enabled=False, timeline=False)
        assert (runtime.service.state, listener.closed) == (State.UNINITIALISED, True)
        runtime.configure(enabled=True, counters=True)
    assert [period for period, _ in meter.activations] == [20_000, 30_000, 0, 30_000, 0]
    assert [enabled for _, enabled in meter.told] == [True, True, False, False, True, False]
    assert totals(ls.load("a.lsc").summary())["Backends registered"] == 1


@pytest.mark.parametrize(
    ("options", "message"),
    [({"enabled": False, "timeline": True}, "while profiling is off"), ({"period_ms": 0}, "1 ms or more")],
)
def test_bad_options_are_refused_before_the_file_is_touched(options, message, tmp_path):
    with pytest.raises(UsageError, match=message):
        ls.Runtime("a.lsc", **options)
    assert not list(tmp_path.iterdir())


def test_without_counters_no_backend_is_activated():
    with Runtime("a.lsc", registry=registry_of(meter := Meter()), counters=False) as runtime:
        runtime.service.flush()
    assert (meter.activations, ls.load("a.lsc").summary().counters) == ([], [])


def test_nothing_is_recorded_while_profiling_is_off():
    registry = registry_of(ToyEngine(), leaver := Meter())
    with ls.Runtime("a.lsc", registry=registry) as runtime:
        network = runtime.load("model")
        network.run(1)
        runtime.configure(enabled=False)
        network.run(1)
        runtime.load("unseen").unload()
        registry.deregister("meter")
        runtime.configure(enabled=True)
        network.run(1)
        assert not leaver.profiling.enabled
    summary = ls.load("a.lsc").summary()
    assert list(totals(summary).values()) == [1, 1, 2, 0, 2]
    assert summary.networks[0].inferences == 2
