"""Backends, peers and an engine for tests of the profiling service."""

import threading
import time
from collections import Counter

import numpy as np

from layerscope.errors import ModelError
from layerscope.records.capture_data import CaptureBuilder
from layerscope.records.network import Layer, Network, Tensor
from layerscope.records.tables import EXECUTIONS, make_table
from layerscope.runtime.backend import Backend
from layerscope.runtime.executable import Executable, TimedRun
from layerscope.runtime.registry import BackendRegistry
from layerscope.service.messages import Reading


def registry_of(*backends):
    registry = BackendRegistry()
    for backend in backends:
        registry.register(backend)
    return registry


def eventually(condition, seconds=30):
    deadline = time.monotonic() + seconds
    while not (result := condition()):
        assert time.monotonic() < deadline, "It never happened."
        time.sleep(0.002)
    return result


def totals(summary):
    """The sum of each delta counter, by name."""
    sums = Counter()
    for counter in summary.counters:
        if counter.total is not None:
            sums[counter.name] += counter.total
    return dict(sums)


class Meter(Backend):
    """Each sample is the local id plus 1. It keeps what it is told."""

    def __init__(self, id="meter", counters=3, kind="absolute"):
        self.id, self.counters, self.kind = id, counters, kind
        self.told, self.activations = [], []

    def declare_counters(self, profiling):
        self.profiling = profiling
        profiling.register_category(self.id)
        for number in range(self.counters):
            profiling.register_counter(self.id, f"{self.id} {number}", "A counter", kind=self.kind)

    def profiling_changed(self, profiling, enabled):
        self.told.append(("profiling", enabled))

    def timeline_changed(self, profiling, enabled):
        self.told.append(("timeline", enabled))

    def activate_counters(self, profiling, period_us, ids):
        self.activations.append((period_us, list(ids)))

    def read_counters(self, profiling):
        return {status.id: status.id + 1 for status in profiling.active_counters()}


class Listener:
    """A peer that keeps its messages."""

    def __init__(self):
        self.messages, self.closed = [], False

    def write(self, messages):
        self.messages += messages

    def close(self):
        self.closed = True

    def abandon(self):
        pass

    def of(self, kind):
        return [message for message in self.messages if isinstance(message, kind)]

    def total(self, uid):
        return sum(reading.values.get(uid, 0) for reading in self.of(Reading))


class Memory:
    """A sink that keeps its items, and can be held up."""

    def __init__(self):
        self.builder, self.open = CaptureBuilder(), threading.Event()
        self.held = False
        self.open.set()

    def write(self, items):
        self.held = not self.open.is_set()
        self.open.wait()
        for item in items:
            self.builder.add(item)

    def close(self):
        self.capture = self.builder.build("test")


class TwoLayers(Executable):
    """Doubles its input and adds 1, and times each step."""

    def __init__(self, one_shot_profiler):
        self.one_shot_profiler = one_shot_profiler
        tensor = Tensor(dtype="float32", shape=(1, 4))
        self.network = Network(
            name="two layers",
            engine="toy",
            layers=(
                Layer(name="double", op="Mul", inputs=(tensor,), outputs=(tensor,), parameters={"by": "2"}),
                Layer(name='add "one"', op="ADD_SCALAR", backend="Toy"),
            ),
        )
        self._times, self.collections = [], 0

    def run(self, bound):
        return bound * 2 + 1

    def run_profiled(self, bound):
        start = time.monotonic_ns()
        doubled = bound * 2
        middle = time.monotonic_ns()
        result = doubled + 1
        end = time.monotonic_ns()
        self._times.append((start, middle, end))
        return TimedRun(result, start, end)

    def rehearse_profiled(self, bound):
        self.run(bound)

    def collect(self, *, force):
        if not force:
            return None
        times, self._times = np.array(self._times), []
        self.collections += 1
        return make_table(
            EXECUTIONS,
            start=times[:, :2].ravel(),
            duration=np.diff(times).ravel(),
            layer=[0, 1] * len(times),
            inference=np.arange(len(times)).repeat(2),
        )

    def close(self):
        pass


class ToyEngine(Backend):
    id = "toy"

    def accepts(self, model):
        return True

    def load(self, model, options):
        if model.name == "broken":
            raise ModelError("This model is broken.")
        return TwoLayers(one_shot_profiler=model.name == "one-shot")
