"""Evidence from two recordings that were made apart."""

import re
from collections.abc import Iterator, Sequence

import numpy as np

from layerscope.analysis.diff.evidence import Evidence, SideEvidence, layer_column, on_device
from layerscope.analysis.diff.result import Basis
from layerscope.analysis.layer_times import Floats, layer_times
from layerscope.analysis.networks import network_label, summarise_network
from layerscope.analysis.runs import Warmup, select_runs
from layerscope.analysis.statistics import FEWEST_RUNS, Centre, Estimate, of_series, stretches
from layerscope.errors import UsageError
from layerscope.formats.wording import plural
from layerscope.records.capture_data import CaptureData
from layerscope.records.definitions import Machine
from layerscope.records.network import Network

_LAYER_STRETCHES = 20
_CENTRES: dict[Basis, Centre] = {"latency": "median", "profiled": "mean"}
"""As in a report, whose layer times add up to the mean profiled run."""


class SavedSide:
    def __init__(self, label: str, capture: CaptureData, network: Network, warmup: Warmup) -> None:
        self.label = label
        self.capture = capture
        self.summary = summarise_network(capture, network, warmup)
        runs = select_runs(capture, network, warmup)
        self._times: dict[Basis, Floats] = {
            "latency": runs.plain["duration"] / 1000,
            "profiled": runs.profiled["duration"] / 1000,
        }
        self._by_run = layer_times(capture, network, runs).by_run
        self.layer_total = float(layer_column(self.summary, "profiled", False).sum())
        if not (self.has("latency") or self.has("profiled")):
            fix = "Give a smaller --warmup." if self.summary.warmup else "Record it while it runs."
            raise UsageError(f"{label} has no times for {network.name}. {fix}")

    def has(self, basis: Basis) -> bool:
        averaged = basis == "profiled" and (self.summary.profiled_us or self.layer_total)
        return bool(self._times[basis].any() or averaged)

    def single_runs(self, basis: Basis) -> int:
        return len(self._times[basis])

    @property
    def is_totals(self) -> bool:
        return not (self.summary.per_inference or self.summary.inferences or self.summary.profiled_us)

    def whole(self, basis: Basis) -> Estimate:
        if self._times[basis].any():
            estimate = of_series(self._times[basis], _CENTRES[basis])
            # A clock too coarse for these runs reads most of them as 0.
            return estimate if estimate.value > 0 else Estimate(float(self._times[basis].mean()))
        return Estimate(self.summary.profiled_us or self.layer_total)

    def evidence(self, basis: Basis, device: bool) -> SideEvidence:
        times = self._times[basis]
        return SideEvidence(
            network=self.summary,
            machine=self.capture.machine,
            time_us=self.whole(basis).value,
            runs=len(times) or self.summary.profiled_inferences,
            samples_us=stretches(times, _CENTRES[basis]).tolist() if len(times) else [],
            layer_us=layer_column(self.summary, basis, device),
        )

    def layer_stretches(self, basis: Basis) -> Floats | None:
        if self._by_run is None or len(self._by_run) < FEWEST_RUNS:
            return None
        return stretches(self._by_run, _CENTRES[basis], _LAYER_STRETCHES) / 1000


def evidence_of_saved(a: SavedSide, b: SavedSide) -> Evidence:
    basis = _common_basis(a, b)
    device = on_device(a.summary, b.summary)
    before, after = (None, None) if device else (a.layer_stretches(basis), b.layer_stretches(basis))

    def change_of(old: Sequence[int], new: Sequence[int]) -> Estimate:
        if before is None or after is None:
            return Estimate(0.0)
        return of_series(after[:, new].sum(axis=1), "mean") - of_series(before[:, old].sum(axis=1), "mean")

    return Evidence(
        a=a.evidence(basis, device),
        b=b.evidence(basis, device),
        basis=basis,
        rounds=None,
        log_ratio=b.whole(basis).log() - a.whole(basis).log(),
        change_of=change_of,
        notes=list(_notes(a, b, basis)),
        warnings=list(_warnings(a, b)),
    )


def choose_networks(sides: Sequence[tuple[str, CaptureData]], name: str | None) -> list[Network]:
    """The network that `name` picks on each side that has several, or else the only one that ran."""
    candidates = [_that_ran(label, capture) for label, capture in sides]
    if name is not None and not any(_called(networks, name) for networks in candidates):
        known = ", ".join(dict.fromkeys(each for networks in candidates for each in networks))
        raise UsageError(f"Neither side has a network called '{name}'. Choose from: {known}.")
    chosen = []
    for (label, _), networks in zip(sides, candidates, strict=True):
        fitting = list(networks.values()) if name is None or len(networks) == 1 else _called(networks, name)
        if len(fitting) != 1:
            names = ", ".join(networks)
            raise UsageError(f"{label} holds {len(networks)} networks. Choose one with --network: {names}.")
        chosen.append(fitting[0])
    return chosen


def _that_ran(label: str, capture: CaptureData) -> dict[str, Network]:
    """By label."""
    tables = capture.inferences, capture.executions, capture.kernels
    ran = {*capture.averages, *(each for table in tables for each in np.unique(table["network"]).tolist())}
    if not ran:
        raise UsageError(f"{label} holds no run of a network, so there is nothing to compare. Record one.")
    return {network_label(capture, each): each for each in capture.networks if each.id in ran}


def _called(networks: dict[str, Network], name: str) -> list[Network]:
    exact = [each for label, each in networks.items() if name in (label, each.name)]
    return exact or [each for each in networks.values() if _spellings(name) & _spellings(each.name)]


def _spellings(name: str) -> set[str]:
    """People give a model's name with or without its file's ending. The 5 of `v1.5` is none."""
    return {name.casefold(), re.sub(r"\.[a-z]\w*$", "", name.casefold())}


def _common_basis(a: SavedSide, b: SavedSide) -> Basis:
    if a.is_totals != b.is_totals:
        raise UsageError(
            f"{(a if a.is_totals else b).label} counts no inferences, so its totals cannot be compared with "
            "times for one inference. Record both sides in the same way."
        )
    shared = [basis for basis in _CENTRES if a.has(basis) and b.has(basis)]
    if not shared:
        plain, profiled = (a, b) if a.has("latency") else (b, a)
        raise UsageError(
            f"{plain.label} has only runs without a profiler and {profiled.label} only runs with one, so "
            "their times cannot be compared. Record both sides in the same way."
        )
    return shared[0]


def _notes(a: SavedSide, b: SavedSide, basis: Basis) -> Iterator[str]:
    yield "The sides were recorded apart: drift of the machine between the recordings cannot be seen."
    if basis == "profiled":
        lacking = " and ".join(name for name, side in (("A", a), ("B", b)) if not side.has("latency"))
        yield f"Every run of {lacking} had a profiler on, so profiled time is compared on both sides."
    if min(runs := (a.single_runs(basis), b.single_runs(basis))) < FEWEST_RUNS:
        first, second = (plural(count, "run") if count else "averages alone" for count in runs)
        yield f"An interval needs {FEWEST_RUNS} single runs on each side. A has {first}, and B has {second}."


def _warnings(a: SavedSide, b: SavedSide) -> Iterator[str]:
    if a.is_totals:
        yield "Neither side counts inferences, so these are totals: they compare only if both did equal work."
    for name, side in (("A", a), ("B", b)):
        if side.capture.lost_events:
            yield f"{name} lost {plural(side.capture.lost_events, 'event')}, so its times may be too low."
        if not side.capture.sound:
            yield f"Do not rely on this comparison: the figures of {name} do not balance."
        elif not side.capture.complete:
            yield f"{name} is cut short or damaged."
    first, second = a.capture.machine, b.capture.machine
    if first and second and any(map(_differ, _hardware(first), _hardware(second))):
        here, there = (" ".join(filter(None, _hardware(each))) for each in (first, second))
        yield f"The machines differ: {here} in A, {there} in B."
    threads = [side.summary.threads or "not given" for side in (a, b)]
    if threads[0] != threads[1]:
        yield f"The threads differ: {threads[0]} in A, {threads[1]} in B."


def _hardware(machine: Machine) -> list[str | None]:
    """Not the host's name, which is new for each job of a CI service."""
    return [
        machine.cpu,
        machine.architecture,
        f"with {plural(machine.cores, 'core')}" if machine.cores else None,
    ]


def _differ(first: str | None, second: str | None) -> bool:
    return bool(first and second and first != second)
