"""Works out figures for runs that can be compared, and blends them into those of a range or a network.

Profiled runs are not a fair sample: a rare shape is profiled far more often than it runs. So nothing is
averaged across shapes directly. Each class of shapes gets its own layer times, correction and overhead, and
then counts for as many runs, and as much time, as the program really spent on it.
"""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from layerscope.analysis.correction import correct, usable
from layerscope.analysis.layer_times import Floats, LayerTimes, layer_times, layer_times_of_each
from layerscope.analysis.runs import Runs
from layerscope.records.capture_data import CaptureData
from layerscope.records.network import Network

_LEAST_OVERHEAD = 0.8
_MOST_OVERHEAD = 3.0
_MOST_ADDED_NS_A_RUN, _MOST_ADDED_NS_A_CALL = 5e6, 2e5
"""Several times what the slowest profiler adds on a slow embedded device."""


@dataclass(frozen=True, kw_only=True, eq=False)
class Part:
    """One class of shapes that has layer times."""

    runs: Runs
    times: LayerTimes
    corrected: Floats | None
    event_ns: float | None
    notes: tuple[str, ...]
    count: float
    """How many of the program's runs it stands for: its own, and those of nearby classes with no layers."""
    spent_ns: float
    """The time that those runs took."""


@dataclass(frozen=True, kw_only=True, eq=False)
class Figures:
    """Of a shape group, or of a whole network."""

    times: LayerTimes
    """Per inference, over the real mix of shapes."""
    corrected: Floats | None
    event_ns: float | None
    total_ns: Floats
    total_calls: Floats
    """These two are sums over the profiled runs."""
    parts: list[Part]
    overhead: float | None
    is_comparable: bool
    """False if profiled and plain runs differ in a way that no profiler explains."""
    spent_ns: float
    """The time of the runs after warm-up, less the profiler's overhead where that is known."""


def figures_of_groups(capture: CaptureData, network: Network, groups: Sequence[Runs]) -> list[Figures]:
    classes = [runs.by_class() for runs in groups]
    times = iter(layer_times_of_each(capture, network, [each for of_group in classes for each in of_group]))
    return [_of_group(network, of_group, [next(times) for _ in of_group]) for of_group in classes]


def figures_over_all_shapes(
    capture: CaptureData, network: Network, runs: Runs, overhead: float | None
) -> Figures:
    """For an engine that has already averaged its layer times over every shape."""
    return replace(_of_group(network, [runs], [layer_times(capture, network, runs)]), overhead=overhead)


def blend(groups: Sequence[Figures]) -> Figures:
    """A network's figures, from those of its groups."""
    parts = [part for group in groups for part in group.parts]
    known = [(group.overhead, group.spent_ns) for group in groups if group.overhead is not None]
    return _from_parts(
        parts,
        [group.times for group in groups],
        overhead=_mean(*zip(*known, strict=True)) if known else None,
        is_comparable=True,
        spent_ns=sum(group.spent_ns for group in groups),
    )


def _of_group(network: Network, classes: list[Runs], times: list[LayerTimes]) -> Figures:
    overhead, is_comparable = _overhead(classes, times)
    counts = np.array([len(runs.every) - runs.warmup for runs in classes])
    spent = np.array([_spent_ns(runs, overhead or 1.0) for runs in classes])
    timed = [index for index, each in enumerate(times) if each.is_timed]
    parts = []
    if timed:
        sizes = np.log([runs.every["size"].mean() + 1 if len(runs.every) else 1 for runs in classes])
        nearest = np.abs(sizes[:, None] - sizes[timed]).argmin(axis=1)
        nearest[timed] = np.arange(len(timed))
        weights = zip(np.bincount(nearest, counts), np.bincount(nearest, spent), strict=True)
        for index, (count, spent_ns) in zip(timed, weights, strict=True):
            correction, notes = usable(correct(network, classes[index], times[index]))
            parts.append(
                Part(
                    runs=classes[index],
                    times=times[index],
                    corrected=correction.time if correction else None,
                    event_ns=correction.event_ns if correction else None,
                    notes=notes,
                    count=float(count),
                    spent_ns=float(spent_ns),
                )
            )
    return _from_parts(
        parts, times, overhead=overhead, is_comparable=is_comparable, spent_ns=float(spent.sum())
    )


def _spent_ns(runs: Runs, overhead: float) -> float:
    slowed = runs.profiled["duration"].sum() + runs.disturbed["duration"].sum()
    return float(runs.plain["duration"].sum() + slowed / overhead)


def _overhead(classes: list[Runs], times: list[LayerTimes]) -> tuple[float | None, bool]:
    """The ratio of profiled to plain runs within each class, as a median over the profiled runs."""
    pairs = [
        (np.median(runs.profiled["duration"]), plain, np.nansum(each.calls), len(runs.profiled))
        for runs, each in zip(classes, times, strict=True)
        if len(runs.plain) and len(runs.profiled) and (plain := np.median(runs.plain["duration"]))
    ]
    if not pairs:
        return None, True
    profiled, usual, calls, counts = np.array(pairs).T
    ratio, added = (
        np.median(np.repeat(each, counts.astype(int))) for each in (profiled / usual, profiled - usual)
    )
    too_much = ratio > _MOST_OVERHEAD and added > _MOST_ADDED_NS_A_RUN + _MOST_ADDED_NS_A_CALL * calls.max()
    return (None, False) if ratio < _LEAST_OVERHEAD or too_much else (float(ratio), True)


def _from_parts(parts: list[Part], all_times: list[LayerTimes], **rest: Any) -> Figures:
    times = [part.times for part in parts]
    counts = [part.count for part in parts]
    to_total = [(each.inferences or np.nan) if each.per_inference else 1 for each in times]
    corrected = [part.corrected for part in parts if part.corrected is not None]
    is_corrected = bool(parts) and len(corrected) == len(parts)
    blended = _blended(times, counts) if parts else _without_layers(all_times)
    unknown = np.full(len(blended.time), np.nan)
    return Figures(
        times=blended,
        corrected=blend_columns(corrected, counts) if is_corrected else None,
        event_ns=_mean([part.event_ns for part in parts], counts) if is_corrected else None,
        total_ns=sum_known([each.time * by for each, by in zip(times, to_total, strict=True)] or [unknown]),
        total_calls=sum_known(
            [each.calls * by for each, by in zip(times, to_total, strict=True)] or [unknown]
        ),
        parts=parts,
        **rest,
    )


def _without_layers(times: list[LayerTimes]) -> LayerTimes:
    """Profiled runs may still have been timed as a whole."""
    ran = [each for each in times if each.inferences]
    if len(ran) < 2:
        return (ran or times)[0]
    counts = [each.inferences or 0 for each in ran]
    return replace(
        ran[0], inferences=sum(counts), inference_ns=_mean([each.inference_ns for each in ran], counts)
    )


def _blended(times: list[LayerTimes], counts: list[float]) -> LayerTimes:
    if len(times) == 1:
        return times[0]
    inferences = [each.inferences for each in times]
    median, p95 = _percentiles(times, counts, (0.5, 0.95))

    def work(name: str) -> Floats:
        """A layer's work is unknown if it is so in any class in which the layer ran."""
        columns = [np.where(each.calls == 0, 0, getattr(each, name)) for each in times]
        return np.where(np.isnan(columns).any(axis=0), np.nan, blend_columns(columns, counts))

    return LayerTimes(
        per_inference=True,
        inferences=None if None in inferences else sum(filter(None, inferences)),
        inference_ns=_mean([each.inference_ns for each in times], counts),
        overlap_ns=_mean([each.overlap_ns for each in times], counts) or 0.0,
        time=blend_columns([each.time for each in times], counts),
        calls=blend_columns([each.calls for each in times], counts),
        median=median,
        p95=p95,
        device=blend_columns([each.device for each in times], counts),
        macs=work("macs"),
        bytes=work("bytes"),
    )


def _percentiles(times: list[LayerTimes], counts: list[float], fractions: Sequence[float]) -> list[Floats]:
    """Each layer's percentiles, with every profiled run weighted by the runs that it stands for."""
    tables = [each.by_run for each in times if each.by_run is not None]
    if len(tables) < len(times):
        return [np.full(len(times[0].time), np.nan) for _ in fractions]
    lengths = [len(table) for table in tables]
    weights = np.repeat(_normalised(counts) / lengths, lengths)
    by_run = np.concatenate(tables)
    order = np.argsort(by_run, axis=0)
    below, layers = np.cumsum(weights[order], axis=0), np.arange(by_run.shape[1])
    return [by_run[order[np.argmax(below >= each, axis=0), layers], layers] for each in fractions]


def blend_columns(columns: Sequence[Floats], weights: Sequence[float]) -> Floats:
    """The weighted mean. A layer that one column lacks did not run there, and counts as 0."""
    return sum_known([column * weight for column, weight in zip(columns, _normalised(weights), strict=True)])


def sum_known(columns: Sequence[Floats]) -> Floats:
    return np.where(np.isnan(columns).all(axis=0), np.nan, np.nansum(columns, axis=0))


def _mean(values: Sequence[float | None], weights: Sequence[float]) -> float | None:
    return None if None in values else float(np.array(values) @ _normalised(weights))


def _normalised(weights: Sequence[float]) -> Floats:
    """Equal, if they are all 0, as when every run was warm-up."""
    known: Floats = np.array(weights, np.float64) if sum(weights) > 0 else np.ones(len(weights))
    return known / float(known.sum())
