"""Measures what an engine's profiler adds to its own figures, on this machine."""

from array import array
from collections.abc import Callable
from contextlib import ExitStack, closing
from typing import Any

import numpy as np

from layerscope.platforms.clock import monotonic_ns
from layerscope.records.network import Averages, ProfilerCost
from layerscope.records.steadiness import usual
from layerscope.records.tables import Table
from layerscope.runtime.executable import Executable
from layerscope.runtime.inputs import InputRequest

_SHORT, _LONG = 2, 130
_ROUNDS, _RUNS = 6, 8
_PACE_NS = 1_500_000


def calibrate(model: Executable) -> ProfilerCost | None:
    """The cost at the machine's present speed."""
    with closing(Calibration(model.calibration_chain)) as calibration:
        return calibration.cost()


class Calibration:
    """Times chains of two lengths with no profiler, which gives the true cost of a tiny layer.

    What the profiler reports for such a layer, beyond that, is its own cost. Both can double from one second
    to the next on a shared core, so the long chain is kept, to follow the machine's speed.
    """

    def __init__(self, make_chain: Callable[[int], Executable | None]) -> None:
        self._cost: ProfilerCost | None = None
        self._later_times = array("q")
        with ExitStack() as self._open:
            if short := make_chain(_SHORT):
                with closing(short):
                    if long := make_chain(_LONG):
                        self._long = _Chain(self._open.enter_context(closing(long)))
                        self._cost = _compare(_Chain(short), self._long)
            self._open = self._open.pop_all()

    def keep_pace(self) -> None:
        """Measure the machine's current speed.

        Call this between the model's runs: it leaves the model's caches cold.
        """
        if self._cost:
            self._long.warm_up()
            until = monotonic_ns() + _PACE_NS
            while monotonic_ns() < until:
                self._later_times.append(self._long.run())

    def cost(self) -> ProfilerCost | None:
        """The calibrated cost, scaled to the machine's typical speed during the calls of `keep_pace`, if
        there were any.
        """
        if not (cost := self._cost) or not self._later_times:
            return cost
        slower = usual(self._later_times) / usual(self._long.times)
        return ProfilerCost(
            event_ns=cost.event_ns * slower,
            dispatch_ns=cost.dispatch_ns * slower,
            run_ns=cost.run_ns * slower,
        )

    def close(self) -> None:
        self._open.close()


class _Chain:
    def __init__(self, executable: Executable) -> None:
        self.executable = executable
        self.times: list[int] = []
        self._bound: Any = executable.bind(next(executable.input_choices(InputRequest())).values)

    def run(self) -> int:
        start = monotonic_ns()
        self.executable.run(self._bound)
        return monotonic_ns() - start

    def warm_up(self) -> None:
        """After other work, a chain takes several runs to regain its speed."""
        for _ in range(_RUNS):
            self.run()

    def time_plain(self) -> None:
        self.warm_up()
        self.times += [self.run() for _ in range(_RUNS)]

    def profile(self) -> None:
        self.executable.rehearse_profiled(self._bound)
        for _ in range(_RUNS):
            self.executable.run_profiled(self._bound)
        self.executable.pause_profiler()


def _compare(short: _Chain, long: _Chain) -> ProfilerCost | None:
    for _ in range(_ROUNDS):
        short.time_plain()
        long.time_plain()
        long.profile()
    reported_ns, calls = _reported(long.executable.collect(force=True))
    if not calls:
        return None
    layer_ns = max(usual(long.times) - usual(short.times), 0.0) / (_LONG - _SHORT)
    return ProfilerCost(
        event_ns=(reported_ns - layer_ns * _LONG) / calls,
        dispatch_ns=layer_ns * _LONG / calls,
        run_ns=max(usual(short.times) - layer_ns * _SHORT, 0.0),
    )


def _reported(times: Table | Averages | None) -> tuple[float, float]:
    """The time and the number of the layer calls that the profiler gives for a run."""
    if isinstance(times, Averages):
        layers = times.layers
        return sum(each.mean_ns or 0.0 for each in layers), sum(each.calls or 0.0 for each in layers)
    if times is None or not len(times):
        return 0.0, 0.0
    # On a busy machine most runs of the chain are stalled somewhere, but few calls of any one layer are.
    by_layer = [times["self_time"][times["layer"] == layer] for layer in np.unique(times["layer"])]
    runs = _ROUNDS * _RUNS
    return sum(usual(calls) * len(calls) for calls in by_layer) / runs, len(times) / runs
