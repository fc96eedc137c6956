"""Captures with exactly the times that a test wants, and small real models with a known difference."""

import numpy as np

from layerscope.api.capture import Capture
from layerscope.records.capture_data import build_capture
from layerscope.records.definitions import CounterKind, Series
from layerscope.records.network import UNLISTED_SHAPE, InputShape, Layer, Network, Tensor
from layerscope.records.tables import EXECUTIONS, INFERENCES, SAMPLES, make_table
from layerscope.service.network_log import MOST_LISTED_SHAPES

from support.needs import need_module
from support.timed_runs import run_items


def layer(name, op="Conv", size=None, **fields):
    outputs = () if size is None else (Tensor(shape=(size,)),)
    return Layer(name=name, op=op, outputs=outputs, **{"sources": (name,)} | fields)


def inserted(name, op, serves):
    return Layer(name=name, op=op, serves=(serves,))


def staged_items(
    layers, layer_us, *, runs=40, plain_us=None, outside_us=0, macs=np.nan, bytes=np.nan, **network
):
    """`layer_us` is a time for each layer, or a row of them for each run. Plain runs come first."""
    times = np.asarray(layer_us, float) * 1000
    times = (np.tile(times, (runs, 1)) if times.ndim == 1 else times).round().astype(np.int64)
    plain = times.sum(axis=1) if plain_us is None else np.rint(np.multiply(plain_us, 1000)).astype(np.int64)
    definition = Network(layers=tuple(layers), **{"name": "net", "warmup": 0} | network)
    return run_items(
        definition, times, plain, outside_ns=outside_us * 1000, plain_first=True, macs=macs, bytes=bytes
    )


def staged(layers, layer_us, *, extra=(), **how):
    return capture_of(*staged_items(layers, layer_us, **how), *extra)


def capture_of(*items):
    return Capture(build_capture("staged", items))


def counter(id, name, values, until_us, kind=CounterKind.ABSOLUTE, core=None):
    """The items of a system counter, sampled evenly from the start."""
    times = np.linspace(0, until_us * 1000, len(values))
    return [
        Series(id=id, category="System", name=name, kind=kind, core=core),
        make_table(SAMPLES, time=times, series=id, value=values),
    ]


def correlated_noise(random, count, spread, correlation):
    """A stationary first-order autoregression."""
    noise = random.normal(0, spread, count)
    for index in range(1, count):
        noise[index] = correlation * noise[index - 1] + np.sqrt(1 - correlation**2) * noise[index]
    return noise


def branches_model(path, widths, rows=128, inner=256):
    """Matrix products side by side, named dense_0 and so on. Each costs in proportion to its width."""
    onnx = need_module("onnx")
    helper, floats, random = onnx.helper, onnx.TensorProto.FLOAT, np.random.default_rng(0)
    graph = helper.make_graph(
        [helper.make_node("MatMul", ["x", f"w{i}"], [f"y{i}"], f"dense_{i}") for i in range(len(widths))],
        "branches",
        [helper.make_tensor_value_info("x", floats, [rows, inner])],
        [helper.make_tensor_value_info(f"y{i}", floats, [rows, width]) for i, width in enumerate(widths)],
        [
            onnx.numpy_helper.from_array(random.standard_normal((inner, width), np.float32), f"w{i}")
            for i, width in enumerate(widths)
        ],
    )
    onnx.save(helper.make_model(graph, opset_imports=[helper.make_opsetid("", 17)], ir_version=8), path)
    return path


def shaped(lengths, profiled, layer_us, *, overhead=1.0, scale=1.0, layers=("a", "b"), extra=(), **network):
    """A program's runs on inputs of 1 x length. `layer_us(lengths)` gives a column of times for each layer.

    A layer does 1,000 MACs in each of those microseconds. `scale` stretches single runs.
    """
    lengths, numbers = np.asarray(lengths), np.arange(len(lengths))
    profiled = np.isin(numbers, profiled)
    true_ns = np.column_stack(layer_us(lengths)) * 1000.0
    times = np.rint(true_ns * (np.where(profiled, overhead, 1) * scale)[:, None]).astype(np.int64)
    durations = times.sum(axis=1)
    starts = np.cumsum(durations) - durations
    distinct, first, which = np.unique(lengths, return_index=True, return_inverse=True)
    ids = np.argsort(np.argsort(first)) + 1
    ids[ids > MOST_LISTED_SHAPES] = UNLISTED_SHAPE
    shapes = [
        InputShape(id=id, inputs=(Tensor(name="x", dtype="float32", shape=(1, length)),))
        for id, length in zip(ids.tolist(), distinct.tolist(), strict=True)
        if id != UNLISTED_SHAPE
    ]
    runs = make_table(
        INFERENCES,
        start=starts,
        duration=durations,
        number=numbers,
        profiled=profiled,
        shape=ids[which],
        size=lengths,
    )
    calls = make_table(
        EXECUTIONS,
        start=(starts[:, None] + np.cumsum(times, axis=1) - times)[profiled],
        duration=times[profiled],
        self_time=times[profiled],
        layer=np.arange(len(layers)),
        inference=numbers[profiled, None],
        macs=true_ns[profiled],
    )
    layers = tuple(layer(each) if isinstance(each, str) else each for each in layers)
    return [Network(name="net", layers=layers, **network), *shapes, runs, calls.ravel(), *extra]
