"""Captures with times that the test chooses."""

import numpy as np

from layerscope.records.capture_data import build_capture
from layerscope.records.network import Layer, Network
from layerscope.records.tables import EXECUTIONS, INFERENCES, make_table


def run_items(network, layer_ns, plain_ns, *, gap_ns=0, outside_ns=0, plain_first=False, **work):
    """`layer_ns` has a row for each profiled run. Layers run in order, each followed by `gap_ns`."""
    steps = layer_ns + gap_ns
    totals = steps.sum(axis=1) + outside_ns
    durations = np.concatenate([plain_ns, totals] if plain_first else [totals, plain_ns])
    starts, numbers = np.cumsum(durations) - durations, np.arange(len(durations))
    profiled = numbers >= len(plain_ns) if plain_first else numbers < len(totals)
    calls = make_table(
        EXECUTIONS,
        network=network.id,
        start=starts[profiled, None] + np.cumsum(steps, axis=1) - steps,
        duration=layer_ns,
        self_time=layer_ns,
        layer=np.arange(len(network.layers)),
        inference=numbers[profiled, None],
        **work,
    )
    runs = make_table(
        INFERENCES, start=starts, duration=durations, network=network.id, number=numbers, profiled=profiled
    )
    return [network, runs, calls.ravel()[: layer_ns.size]]


def timed_runs(layers, layer_ns, plain_ns=(), gap_ns=1000, extra=(), **network):
    layers = tuple(Layer(name=each) if isinstance(each, str) else each for each in layers)
    times = np.array(layer_ns, np.int64).reshape(-1, len(layers))
    definition = Network(**{"name": "net", "layers": layers} | network)
    items = run_items(definition, times, np.array(plain_ns, np.int64), gap_ns=gap_ns)
    return build_capture("layerscope", [*items, *extra])
