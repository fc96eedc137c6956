"""Made-up captures whose every figure is known, for the page's tests and benchmark."""

import itertools
import json
import re

import numpy as np

from layerscope.api.capture import Capture
from layerscope.records.capture_data import build_capture
from layerscope.records.definitions import CounterKind, Label, Machine, Series, Track
from layerscope.records.network import Layer, Network, Tensor
from layerscope.records.tables import EXECUTIONS, INFERENCES, SAMPLES, SCOPES, make_table

OPS = ("Conv", "Relu", "MatMul", "Add")
ORIGIN_NS = 10**15
WARMUP = 2


def block_layers(count):
    """Blocks of four layers, in stages of three blocks."""
    return tuple(
        Layer(
            name=f"node_{index}",
            op=OPS[index % 4],
            backend="Cpu" if index % 4 else "Npu",
            sources=(f"/stage{index // 12}/block{index // 4}/{OPS[index % 4]}",),
            inputs=(Tensor(dtype="float32", shape=(1, index + 1, 56, 56)),),
            outputs=(Tensor(dtype="float32", shape=(1, index + 2, 56, 56)),),
        )
        for index in range(count)
    )


def layer_ns(count):
    """Every layer's time is different, and the slowest is the third."""
    times = 10_000 + 20_000 * (np.arange(count) % 2 == 0) + 100 * np.arange(count)
    times[2:3] += times.max()
    return times


def network_items(layers, runs=20, slowest=None, id=0, name="blocks", times=None, **fields):
    """After the warm-up, odd runs are profiled. Run number `slowest` takes three times as long."""
    count = len(layers)
    chain = [(index, index + 1) for index in range(count - 1)]
    skips = [(index - 4, index) for index in range(7, count, 4)]
    fields = {"connections": tuple(chain + skips), "warmup": WARMUP} | fields
    yield Network(id=id, name=name, engine="engine", engine_version="1.2", threads=1, layers=layers, **fields)
    yield Track(id=id, name=f"thread of {name}")

    number = np.arange(runs)
    stretch = np.where(number < WARMUP, 2, 1) * np.where(number == slowest, 3, 1)
    times = stretch[:, None] * (times or layer_ns(count))
    duration = times.sum(axis=1) + 1000
    start = ORIGIN_NS + np.cumsum(duration + 10_000) - duration
    profiled = (number % 2 == 1) & (number >= WARMUP)
    where = {"track": id, "network": id}
    yield make_table(INFERENCES, start=start, duration=duration, number=number, profiled=profiled, **where)
    layer = np.tile(np.arange(count), profiled.sum())
    yield make_table(
        EXECUTIONS,
        start=(start[:, None] + 500 + np.cumsum(times, axis=1) - times)[profiled].ravel(),
        duration=times[profiled].ravel(),
        layer=layer,
        inference=np.repeat(number[profiled], count),
        macs=np.where(layer % 2, 0, 1e6 * (1 + layer % 7)),
        bytes=1e4 * (1 + layer % 23),
        **where,
    )
    yield Label(id=id, text=f"frame of {name}")
    yield make_table(SCOPES, start=start - 2000, duration=duration + 4000, track=id, label=id)
    yield Series(id=id, category="App", name=f"queue of {name}", kind=CounterKind.ABSOLUTE, units="items")
    yield make_table(SAMPLES, time=start - 3000, series=id, value=100 + number)
    yield Machine(cpu="Test CPU", cores=4)


def capture_of(*sources):
    return Capture(build_capture("test", itertools.chain(*sources)))


def save_page(capture, path, **view):
    path.write_text(capture.summary().render("html", **view), encoding="utf-8")
    return path


def page_data(html):
    return json.loads(re.search(r'<script id="data" type="application/json">(.*?)</script>', html)[1])
