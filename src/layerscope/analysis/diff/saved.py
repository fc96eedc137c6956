"""Evidence from two captures that were made at different times."""

import re
from collections.abc import Iterator, Sequence
from dataclasses import replace

import numpy as np

from layerscope.analysis.checks import highest_p95
from layerscope.analysis.diff.evidence import Evidence, ShapeEvidence, SideEvidence, layer_column, mixed
from layerscope.analysis.diff.matching import match_groups, size_factors
from layerscope.analysis.diff.result import Basis
from layerscope.analysis.findings.case import Case
from layerscope.analysis.findings.trust import busy_machine
from layerscope.analysis.layer_times import Floats, layer_times
from layerscope.analysis.network_summary import NetworkSummary
from layerscope.analysis.networks import analyse_network, network_label, summarise_runs
from layerscope.analysis.runs import Runs, Warmup
from layerscope.analysis.statistics import FEWEST_RUNS, Centre, Estimate, of_series, stretches
from layerscope.errors import UsageError
from layerscope.formats.wording import plural
from layerscope.records.capture_data import CaptureData
from layerscope.records.definitions import Machine
from layerscope.records.network import Network
from layerscope.records.tables import Table

_LAYER_STRETCHES = 20
_MUCH_LEFT_OUT = 0.25
_CENTRES: dict[Basis, Centre] = {"latency": "median", "profiled": "mean"}
"""As in a report, whose layer times add up to the mean profiled run."""


class SavedSide:
    """A recorded network's runs, or those of one shape group."""

    def __init__(
        self, label: str, capture: CaptureData, network: Network, runs: Runs, summary: NetworkSummary
    ) -> None:
        self.label, self.capture, self.runs, self.summary = label, capture, runs, summary
        self._network = network
        self.rows: dict[Basis, Table] = {"latency": runs.plain, "profiled": runs.profiled}
        self.layer_total = float(layer_column(self.summary, "profiled").sum())

    @classmethod
    def of(cls, label: str, capture: CaptureData, network: Network, warmup: Warmup) -> "SavedSide":
        analysis = analyse_network(capture, network, warmup)
        side = cls(label, capture, network, analysis.runs, analysis.summary)
        if not (side.has("latency") or side.has("profiled")):
            fix = "Give a smaller --warmup." if side.summary.warmup else "Record it while it runs."
            raise UsageError(f"{label} has no times for {network.name}. {fix}")
        return side

    def part(self, runs: Runs) -> "SavedSide":
        summary = summarise_runs(self.capture, self._network, runs)
        return SavedSide(self.label, self.capture, self._network, runs, summary)

    def busy_machine(self) -> str | None:
        lead = busy_machine(Case(self.capture, self._network, self.summary, self.runs))
        return lead.finding.evidence if lead else None

    def has(self, basis: Basis) -> bool:
        averaged = basis == "profiled" and (self.summary.profiled_us or self.layer_total)
        return bool(self.rows[basis]["duration"].any() or averaged)

    @property
    def p95_us(self) -> float | None:
        return highest[0] if (highest := highest_p95(self.summary)) else None

    @property
    def is_totals(self) -> bool:
        return not (self.summary.per_inference or self.summary.inferences or self.summary.profiled_us)

    def evidence(self, basis: Basis, size_factors: Floats) -> tuple[SideEvidence, Estimate]:
        """With the estimate of its time. Each run's time is divided by its factor."""
        times = self.rows[basis]["duration"] / 1000 / size_factors
        whole = Estimate(self.summary.profiled_us or self.layer_total)
        if times.any():
            whole = of_series(times, _CENTRES[basis])
            # A clock too coarse for these runs reads most of them as 0.
            whole = whole if whole.value > 0 else Estimate(float(times.mean()))
        side = SideEvidence(
            network=self.summary,
            machine=self.capture.machine,
            time_us=whole.value,
            p95_us=self.p95_us,
            runs=len(times) or self.summary.profiled_inferences,
            samples_us=stretches(times, _CENTRES[basis]).tolist() if len(times) else [],
            layer_us=layer_column(self.summary, basis) / (size_factors.mean() if len(times) else 1),
        )
        return side, whole

    def layer_stretches(self, basis: Basis) -> Floats | None:
        by_run = layer_times(self.capture, self._network, self.runs).by_run
        if by_run is None or len(by_run) < FEWEST_RUNS or self.summary.basis == "device":
            return None
        return stretches(by_run, _CENTRES[basis], _LAYER_STRETCHES) / 1000


def evidence_of_saved(a: SavedSide, b: SavedSide) -> Evidence:
    basis = _common_basis(a, b)
    notes, warnings = list(_notes(a, b, basis)), list(_warnings(a, b))
    varied = [name for name, side in (("A", a), ("B", b)) if side.summary.shapes_vary]
    if varied and a.runs.groups and b.runs.groups:
        evidence = _by_shape(a, b, basis)
    else:
        evidence = _of_like_runs(a, b, basis, (np.ones(len(a.rows[basis])), np.ones(len(b.rows[basis]))))
        warnings += [
            f"{name} ran on several input shapes, and the other side does not give its shapes. The times "
            "compare only if both had the same mix."
            for name in varied
        ]
    return replace(
        evidence,
        a=replace(evidence.a, p95_us=a.p95_us),
        b=replace(evidence.b, p95_us=b.p95_us),
        notes=notes,
        warnings=[*warnings, *evidence.warnings],
    )


def _of_like_runs(a: SavedSide, b: SavedSide, basis: Basis, factors: tuple[Floats, Floats]) -> Evidence:
    before, after = a.layer_stretches(basis), b.layer_stretches(basis)

    def change_of(old: Sequence[int], new: Sequence[int]) -> Estimate:
        if before is None or after is None:
            return Estimate(0.0)
        return of_series(after[:, new].sum(axis=1), "mean") - of_series(before[:, old].sum(axis=1), "mean")

    (first, old_whole), (second, new_whole) = a.evidence(basis, factors[0]), b.evidence(basis, factors[1])
    return Evidence(
        a=first,
        b=second,
        basis=basis,
        rounds=None,
        seconds=min(float(side.rows[basis]["duration"].sum()) for side in (a, b)) / 1e9,
        log_ratio=new_whole.log() - old_whole.log(),
        change_of=change_of,
        notes=[],
        warnings=[],
    )


def _by_shape(a: SavedSide, b: SavedSide, basis: Basis) -> Evidence:
    """Each shape group that both sides have, and a whole that gives both sides the same mix of them."""
    parts = [(each.group, a.part(each.a), b.part(each.b)) for each in match_groups(a.runs, b.runs)]
    parts = [(group, old, new) for group, old, new in parts if old.has(basis) and new.has(basis)]
    if not parts:
        first, second = ("; ".join(each.label for each in side.summary.shape_groups) for side in (a, b))
        raise UsageError(
            f"The sides have no input shape in common: {a.label} ran on {first}, and {b.label} on {second}. "
            "Record both on the same inputs."
        )
    evidence = [
        _of_like_runs(old, new, basis, size_factors(old.rows[basis], new.rows[basis]))
        for _, old, new in parts
    ]
    counts = np.array([[len(side.runs.every) for side in sides] for _, *sides in parts])
    weights = (counts / counts.sum(axis=0)).sum(axis=1)
    # A shape that ran too seldom for an interval would leave the whole without one.
    if any(has_interval := [each.log_ratio.error is not None for each in evidence]):
        weights *= has_interval
    shapes = [
        ShapeEvidence(label=group.label, phase=group.phase, weight=weight, evidence=part)
        for (group, _, _), part, weight in zip(
            parts, evidence, (weights / weights.sum()).tolist(), strict=True
        )
    ]
    warnings = [
        *_unmatched("A", a.runs, [old.runs for _, old, _ in parts]),
        *_unmatched("B", b.runs, [new.runs for _, _, new in parts]),
    ]
    return replace(mixed(shapes), seconds=sum(each.seconds for each in evidence), warnings=warnings)


def _unmatched(name: str, runs: Runs, compared: list[Runs]) -> Iterator[str]:
    numbers = np.concatenate([each.every["number"] for each in compared])
    left = [(each.group, ~np.isin(each.every["number"], numbers)) for each in runs.groups]
    # The ends of two ranges seldom coincide, which is not worth a warning.
    if missing := [
        (group.label, rows.sum()) for group, rows in left if group and rows.mean() > _MUCH_LEFT_OUT
    ]:
        labels, counts = zip(*missing, strict=True)
        yield (
            f"Not compared, since the other side has no times on such inputs: {plural(sum(counts), 'run')} "
            f"of {name} on {'; '.join(labels)}."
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
    """The names that select a model: with or without its file extension.

    The `.5` of `v1.5` is not an extension.
    """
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
    yield "A and B were recorded separately, so drift in the machine's speed cannot be ruled out."
    if basis == "profiled":
        lacking = " and ".join(name for name, side in (("A", a), ("B", b)) if not side.has("latency"))
        yield f"Every run of {lacking} had a profiler on, so profiled time is compared on both sides."
    if min(runs := (len(a.rows[basis]), len(b.rows[basis]))) < FEWEST_RUNS:
        first, second = (plural(count, "run") if count else "averages alone" for count in runs)
        yield f"An interval needs {FEWEST_RUNS} single runs on each side. A has {first}, and B has {second}."


def _warnings(a: SavedSide, b: SavedSide) -> Iterator[str]:
    if a.is_totals:
        yield "Neither side counts inferences, so these are totals: they compare only if both did equal work."
    for name, side in (("A", a), ("B", b)):
        if busy := side.busy_machine():
            yield f"Other programs kept the cores busy while {name} was recorded. {busy}"
        if side.capture.lost_events:
            yield f"{name} lost {plural(side.capture.lost_events, 'event')}, so its times may be too low."
        if not side.capture.sound:
            yield f"Do not rely on this comparison: the figures of {name} do not add up."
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
    """Identify the machine by its hardware. The host name is not used, since it changes with each CI job."""
    return [
        machine.cpu,
        machine.architecture,
        f"with {plural(machine.cores, 'core')}" if machine.cores else None,
    ]


def _differ(first: str | None, second: str | None) -> bool:
    return bool(first and second and first != second)
