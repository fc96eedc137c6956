"""The input and result types of a rule."""

from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import NamedTuple

import numpy as np

from layerscope.analysis.layer_times import Floats, layer_times
from layerscope.analysis.network_summary import LayerSummary, NetworkSummary
from layerscope.analysis.op_kinds import Kind, layer_kinds
from layerscope.analysis.runs import Runs
from layerscope.analysis.shortening import shortened
from layerscope.analysis.statistics import FEWEST_RUNS
from layerscope.analysis.summary import Finding
from layerscope.formats.wording import first_few
from layerscope.records.capture_data import CaptureData
from layerscope.records.definitions import Series
from layerscope.records.lookup import Column, find, group_rows
from layerscope.records.network import Network
from layerscope.records.system_counters import INVOLUNTARY_SWITCHES
from layerscope.records.tables import Table

_NAMED_IN_TEXT = 3
_NAMED_IN_ALL = 10
_LONGEST_NAME = 70
_DISTURBED_MEAN = 1.5


class Lead(NamedTuple):
    stake_us: float
    finding: Finding
    layers: Sequence[LayerSummary] = ()


def lead(
    id: str,
    stake_us: float,
    message: str,
    *,
    evidence: str,
    next_step: str,
    layers: Sequence[LayerSummary] = (),
    most_layers: int | None = _NAMED_IN_ALL,
) -> Lead:
    names = tuple(layer.name for layer in layers[:most_layers])
    finding = Finding(id=id, message=message, evidence=evidence, next_step=next_step, layers=names)
    return Lead(stake_us, finding, layers)


@dataclass(frozen=True, eq=False)
class Case:
    """One network of a capture, or one of its shape groups summarised as if it were the whole network."""

    capture: CaptureData
    definition: Network
    network: NetworkSummary
    runs: Runs

    @property
    def is_range(self) -> bool:
        return bool(self.runs.group and not self.runs.group.shape)

    @cached_property
    def steady_runs(self) -> Table:
        """Only plain runs or only profiled runs, since a profiler changes their duration."""
        plain, profiled = self.runs.plain, self.runs.profiled
        return plain if 2 * len(plain) >= len(profiled) else profiled

    def classes_of(self, runs: Table) -> Column:
        return self.runs.classes[find(self.runs.every["number"], runs["number"])]

    def size_factors(self, runs: Table) -> Floats:
        """Factors for each run's times, so that a range's larger inputs do not look like slow runs."""
        factors = np.ones(len(runs))
        if self.is_range and len(runs):
            durations = np.maximum(runs["duration"], 1)
            for rows in group_rows(self.classes_of(runs)):
                factors[rows] = 1 / np.median(durations[rows])
            factors *= np.median(durations)
        return factors

    def at_one_size(self, runs: Table) -> Table:
        """The runs, with their durations scaled by `size_factors`."""
        scaled = runs.copy()
        scaled["duration"] = np.rint(runs["duration"] * self.size_factors(runs))
        return scaled

    @cached_property
    def by_run(self) -> Floats | None:
        """Layer times in nanoseconds, a row for each profiled run, scaled by `size_factors`."""
        by_run = layer_times(self.capture, self.definition, self.runs).by_run
        return None if by_run is None else by_run * self.size_factors(self.runs.profiled)[:, None]

    def positions(self, layers: Sequence[LayerSummary]) -> list[int]:
        """In the network's `layers`. Names cannot tell, since they may repeat."""
        positions = {id(layer): index for index, layer in enumerate(self.network.layers)}
        return [positions[id(layer)] for layer in layers]

    def undisturbed(self, layers: Sequence[LayerSummary]) -> list[LayerSummary]:
        """The layers whose times are not inflated by waiting for a core on a busy machine."""
        if not layers or self.network.basis == "device" or self.by_run is None:
            return list(layers)
        if len(self.by_run) < FEWEST_RUNS and self.preemptions(self.runs.profiled) >= len(self.by_run):
            return []
        times = self.by_run[:, self.positions(layers)] / 1000
        floors = np.quantile(times, 0.1, axis=0, method="lower")
        usual = times.mean(axis=0) if self.is_range else [self.time_us([layer]) for layer in layers]
        return [layer for layer, floor, time in zip(layers, floors, usual, strict=True) if 2 * floor >= time]

    @cached_property
    def means_are_disturbed(self) -> bool:
        """Whether the mean profiled run holds much time spent waiting for a core."""
        runs, mean_us = self.runs.profiled, self.network.profiled_us
        if not len(runs) or not mean_us or self.network.basis == "device" or self.network.shapes_vary:
            return False
        floor_us = np.quantile(self.at_one_size(runs)["duration"], 0.1, method="lower") / 1000
        return bool(mean_us > _DISTURBED_MEAN * floor_us) and self.preemptions(runs) >= len(runs) / 10

    def preemptions(self, runs: Table) -> float:
        """How often the process lost a core during some runs. 0 if that was not recorded."""
        series = [each for each in self.capture.series if each.name == INVOLUNTARY_SWITCHES]
        return sum(float(during(each, runs)["value"].sum()) for each in readings(self.capture, series))

    @cached_property
    def kinds(self) -> list[Kind]:
        return layer_kinds(self.network.layers, self.network.connections)

    @cached_property
    def timed(self) -> list[tuple[LayerSummary, Kind]]:
        """The layers that took any time, slowest first. A span of offloaded work is not one layer."""
        every = zip(self.network.layers, self.kinds, strict=True)
        pairs = [(layer, kind) for layer, kind in every if layer.share and kind != "offloaded"]
        return sorted(pairs, key=lambda pair: -share_of([pair[0]]))

    def time_us(self, layers: Iterable[LayerSummary]) -> float:
        return sum(layer.time_us(self.network.basis) or 0.0 for layer in layers)

    def calls(self, layer: LayerSummary) -> float:
        """In the span of time that the layer's own figure covers."""
        runs = self._runs_in_totals
        return layer.calls / runs if layer.calls and runs else 1.0

    @cached_property
    def _runs_in_totals(self) -> int | None:
        return self.network.profiled_inferences if self.network.per_inference else 1

    @cached_property
    def run_us(self) -> float:
        network = self.network
        if network.latency:
            return network.latency.mean_us if network.shapes_vary else network.latency.median_us
        return network.profiled_us or self.time_us(network.layers)

    def stake(self, fraction: float) -> float:
        """Convert a fraction of each run into time over the whole capture."""
        return fraction * self.run_us * (self.network.inferences or 1)


def share_of(layers: Iterable[LayerSummary]) -> float:
    return sum(layer.share or 0.0 for layer in layers)


def is_reference(backend: str | None) -> bool:
    return (backend or "").lower() == "cpuref"


def name_of(layer: LayerSummary) -> str:
    return shortened(layer.own_names[0] or layer.op or "(unnamed)", _LONGEST_NAME)


def listed(names: Iterable[str], most: int = _NAMED_IN_TEXT) -> str:
    return first_few(list(dict.fromkeys(names)), most)


def readings(capture: CaptureData, series: Iterable[Series]) -> Iterator[Table]:
    """Each series' samples in time order and in its own units. Those never sampled are left out."""
    for each in series:
        samples = capture.samples[capture.samples["series"] == each.id]
        samples = samples[np.isfinite(samples["value"])]
        samples["value"] *= each.multiplier
        if len(samples):
            yield samples[np.argsort(samples["time"], kind="stable")]


def during(samples: Table, runs: Table) -> Table:
    """The samples from the start of the first of some runs to the end of the last."""
    begin, end = runs["start"][0], runs["start"][-1] + runs["duration"][-1]
    return samples[np.flatnonzero((samples["time"] >= begin) & (samples["time"] <= end))]
