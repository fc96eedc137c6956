"""The calibration, on an engine whose true costs are known, under a clock that only it moves."""

from contextlib import closing
from dataclasses import dataclass

import numpy as np
import pytest
from msgspec.structs import astuple

from layerscope.engine import calibration
from layerscope.records.network import Averages, LayerAverage
from layerscope.records.tables import EXECUTIONS, make_table
from layerscope.runtime.executable import Executable

EVENT_NS, DISPATCH_NS, RUN_NS = 2600, 400, 10_000


@dataclass
class Machine:
    now: int = 0
    slowness: int = 1
    open_chains: int = 0


class Chain(Executable):
    def __init__(self, machine, length):
        self.machine, self.length = machine, length
        machine.open_chains += 1

    def run(self, bound):
        self.machine.now += (RUN_NS + self.length * DISPATCH_NS) * self.machine.slowness

    run_profiled = rehearse_profiled = run

    def collect(self, *, force):
        layer = LayerAverage(mean_ns=(EVENT_NS + DISPATCH_NS) * self.machine.slowness, calls=1)
        return Averages(layers=(layer,) * self.length)

    def close(self):
        self.machine.open_chains -= 1


def test_the_cost_follows_the_machines_speed(monkeypatch):
    machine = Machine()
    monkeypatch.setattr(calibration, "monotonic_ns", lambda: machine.now)
    with closing(calibration.Calibration(lambda length: Chain(machine, length))) as calibrated:
        assert astuple(calibrated.cost()) == pytest.approx((EVENT_NS, DISPATCH_NS, RUN_NS))
        machine.slowness = 2
        calibrated.keep_pace()
        assert astuple(calibrated.cost()) == pytest.approx((2 * EVENT_NS, 2 * DISPATCH_NS, 2 * RUN_NS))
    assert machine.open_chains == 0


class StalledChain(Chain):
    """Every profiled run loses its core for 10 ms, in one layer or another."""

    runs = 0

    def run_profiled(self, bound):
        self.runs += 1

    def collect(self, *, force):
        times = np.full((self.runs, self.length), EVENT_NS + DISPATCH_NS)
        times[np.arange(self.runs), np.arange(self.runs) % self.length] += 10_000_000
        run, layer = np.indices(times.shape).reshape(2, -1)
        return make_table(EXECUTIONS, self_time=times.ravel(), inference=run, layer=layer)


def test_a_busy_machine_does_not_inflate_the_cost_of_an_event(monkeypatch):
    machine = Machine()
    monkeypatch.setattr(calibration, "monotonic_ns", lambda: machine.now)
    with closing(calibration.Calibration(lambda length: StalledChain(machine, length))) as calibrated:
        assert astuple(calibrated.cost()) == pytest.approx((EVENT_NS, DISPATCH_NS, RUN_NS))
