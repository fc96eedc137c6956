"""The calibration, on an engine whose true costs are known, under a clock that only it moves."""

from contextlib import closing
from dataclasses import dataclass

import pytest
from msgspec.structs import astuple

from layerscope.engine import calibration
from layerscope.records.network import Averages, LayerAverage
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
