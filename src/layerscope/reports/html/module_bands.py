"""Bands above the timeline's layers that name their module: most layers are too thin to hold a name."""

import numpy as np

from layerscope.analysis.grouping import TOP_LEVEL, dividing_depth, group_layers
from layerscope.analysis.network_summary import NetworkSummary
from layerscope.records.lookup import Column
from layerscope.records.tables import NO_INFERENCE, Table

_FEWEST_CALLS_A_BAND = 3


def main_modules(network: NetworkSummary) -> list[str]:
    """Each layer's module, at the first depth that divides the time up. Empty for a layer with none."""
    names = [""] * len(network.layers)
    if depth := dividing_depth(network):
        for group in group_layers(network, "module", depth):
            for index in group.layers:
                names[index] = "" if group.name == TOP_LEVEL else group.name
    return names


def module_bands(executions: Table, networks: list[NetworkSummary]) -> tuple[Table, list[str], Column]:
    """A span for each unbroken run of calls in one module; the modules' names; and which is each span's."""
    calls = executions[np.lexsort((executions["start"], executions["track"]))]
    positions = {"": 0}
    module = np.zeros(len(calls), np.int64)
    for network in np.unique(calls["network"]):
        of_layer = [positions.setdefault(name, len(positions)) for name in main_modules(networks[network])]
        own = calls["network"] == network
        module[own] = np.take(of_layer, calls["layer"][own])
    keys = np.column_stack([module, calls["track"], calls["network"], calls["inference"]])
    firsts = np.flatnonzero(np.diff(keys, axis=0, prepend=-1).any(axis=1))
    bands = calls[firsts]
    if len(bands):
        bands["duration"] = np.maximum.reduceat(calls["start"] + calls["duration"], firsts) - bands["start"]
    # With no inference to end it, a band could run on through idle time into the next one.
    kept = (module[firsts] > 0) & (bands["inference"] != NO_INFERENCE)
    kept &= np.count_nonzero(kept) * _FEWEST_CALLS_A_BAND <= len(calls)
    return bands[kept], list(positions), module[firsts][kept]
