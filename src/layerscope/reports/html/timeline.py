"""The timeline's data: spans in rows, as packed columns, and counters on the same axis."""

from collections import defaultdict
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from layerscope.analysis.runs import Runs
from layerscope.analysis.summary import Summary
from layerscope.formats.wording import plural
from layerscope.records.capture_data import CaptureData
from layerscope.records.definitions import Track
from layerscope.records.lookup import Column, group_rows
from layerscope.records.nesting import parents
from layerscope.records.tables import Table
from layerscope.reports.html import thinning
from layerscope.reports.html.counter_lanes import counter_lanes
from layerscope.reports.html.module_bands import module_bands
from layerscope.reports.html.network_view import NetworkView
from layerscope.reports.html.page import Json, packed
from layerscope.reports.html.span_names import SpanNames

MOST_SPANS = {"executions": 100_000, "kernels": 25_000, "inferences": 25_000, "scopes": 40_000}
MOST_TRACKS = 40
DEEPEST = 16
_OVERVIEW_BINS = 600
_NOUNS = {"executions": "layer calls", "kernels": "kernels", "inferences": "inferences", "scopes": "scopes"}


@dataclass(frozen=True)
class _Spans:
    start: Column
    duration: Column
    track: Column
    name: Column
    depth: Column

    def where(self, chosen: Column) -> "_Spans":
        return _Spans(*(column[chosen] for column in vars(self).values()))


def why_no_timeline(capture: CaptureData) -> str | None:
    if len(capture.samples) or any(len(getattr(capture, kind)) for kind in MOST_SPANS):
        return None
    if capture.averages:
        return "The source has averages only, with no single events to place in time."
    return "No event was recorded."


def timeline(
    capture: CaptureData,
    summary: Summary,
    runs: list[Runs],
    views: list[NetworkView],
    run_starts: list[float],
) -> Json:
    """`run_starts` are in microseconds. Charts lead to those runs, so they are never left out."""
    slowest_scopes = _slowest_scopes(capture, summary)
    kept = _selection(capture, runs, run_starts, slowest_scopes)
    origin, end = _extent(capture)
    names = SpanNames(capture, summary, runs, {view.index for view in views})
    outer = _nested([kept.scopes, kept.inferences], [names.scopes(kept.scopes), names.runs(kept.inferences)])
    bands, modules, which = module_bands(kept.executions, summary.networks)
    banded = _nested([bands], [names.modules(bands, modules, which)])
    inner = _nested([kept.executions], [names.layers(kept.executions)])
    device = _nested([kept.kernels], [names.kernels(kept.kernels)])
    tracks, track_notes = _tracks(capture, [outer, banded, inner, device], origin)
    counters, counter_notes = counter_lanes(capture, origin)
    return {
        "origin": origin / 1000,
        "length": max(end - origin, 1) / 1000,
        "names": names.entries,
        "tracks": tracks,
        "counters": counters,
        "activity": _activity(capture, origin, end),
        "landmarks": {
            group.key: {
                name: _window(table[0], origin) for name, table in thinning.landmarks(group.runs).items()
            }
            for view in views
            for group in view.groups
        },
        "slowestScopes": [_window(capture.scopes[row], origin) for row in slowest_scopes],
        "laidOut": any(entry.get("laidOut") for entry in names.entries),
        "notes": _selection_notes(capture, kept) + _averaged_notes(capture) + track_notes + counter_notes,
    }


def _slowest_scopes(capture: CaptureData, summary: Summary) -> list[int]:
    """For each of the summary's scopes, the row of its longest call."""
    scopes, longest = capture.scopes, defaultdict(list)
    for rows in group_rows(scopes["label"]):
        row = int(rows[scopes["duration"][rows].argmax()])
        longest[capture.labels[scopes["label"][row]].text].append(row)
    return [max(longest[scope.name], key=scopes["duration"].item) for scope in summary.scopes]


def _selection(
    capture: CaptureData, runs: list[Runs], run_starts: list[float], slowest_scopes: list[int]
) -> CaptureData:
    kept: dict[str, Any] = {}
    for kind in ("executions", "kernels", "inferences"):
        kept[kind] = table = getattr(capture, kind)
        if len(table) > MOST_SPANS[kind]:
            linked = np.isin(table["start"] / 1000, run_starts if kind == "inferences" else [])
            best = thinning.best_ranked(table[~linked], _ranks(table, runs)[~linked], MOST_SPANS[kind])
            kept[kind] = np.concatenate([table[linked], best])
    scopes = capture.scopes
    if len(scopes) > MOST_SPANS["scopes"]:
        ranks = thinning.span_ranks(scopes)
        marked = [table[:1] for each in runs for table in thinning.landmarks(each).values()]
        ranks[thinning.touching(scopes, np.concatenate([capture.inferences[:0], *marked]))] = 0
        ranks[slowest_scopes] = -1
        scopes = thinning.best_ranked(scopes, ranks, MOST_SPANS["scopes"])
    return replace(capture, scopes=scopes, **kept)


def _ranks(table: Table, runs: list[Runs]) -> Column:
    numbers = table["number" if "number" in (table.dtype.names or ()) else "inference"]
    ranks = np.full(len(table), np.inf)
    for network in np.unique(table["network"]):
        own = table["network"] == network
        ranks[own] = thinning.run_ranks(runs[network], numbers[own])
    loose = np.isinf(ranks)
    ranks[loose] = thinning.span_ranks(table[loose])
    return ranks


def _selection_notes(capture: CaptureData, kept: CaptureData) -> list[str]:
    counts = {noun: (len(getattr(kept, kind)), len(getattr(capture, kind))) for kind, noun in _NOUNS.items()}
    parts = [f"{shown:,} of {count:,} {noun}" for noun, (shown, count) in counts.items() if shown < count]
    if not parts:
        return []
    rule = (
        "the first, typical and slowest inferences" if len(kept.inferences) else "the first and the longest"
    )
    if len(kept.inferences) and len(kept.scopes) < len(capture.scopes):
        rule += ", and the first and longest scopes"
    return [f"This is a selection of {', '.join(parts)}: {rule}. Statistics cover everything."]


def _averaged_notes(capture: CaptureData) -> list[str]:
    return ["Layers whose source keeps only averages have no spans."] if capture.averages else []


def _extent(capture: CaptureData) -> tuple[int, int]:
    tables = [getattr(capture, kind) for kind in MOST_SPANS]
    starts = [capture.samples["time"], *(table["start"] for table in tables)]
    ends = [capture.samples["time"], *(table["start"] + table["duration"] for table in tables)]
    return min(int(each.min()) for each in starts if len(each)), max(
        int(each.max()) for each in ends if len(each)
    )


def _nested(tables: list[Table], names: list[Column]) -> _Spans:
    start, duration, track = (
        np.concatenate([table[column] for table in tables]) for column in ("start", "duration", "track")
    )
    parent = parents(start, duration, track)
    # An instant on the border between two layers is inside neither.
    parent[(duration == 0) & ((start == start[parent]) | (start == start[parent] + duration[parent]))] = -1
    depth, ancestor = np.zeros(len(start), np.int64), parent
    for _ in range(DEEPEST):
        depth += ancestor >= 0
        ancestor = np.where(ancestor >= 0, parent[ancestor], -1)
    return _Spans(start, duration, track, np.concatenate(names), depth)


def _tracks(capture: CaptureData, tiers: list[_Spans], origin: int) -> tuple[list[Json], list[str]]:
    """In each lane, each tier of spans has rows of its own, below those of the tier before."""
    tracks = capture.tracks
    busy = sum(np.bincount(each.track, each.duration + 1, len(tracks)) for each in tiers)
    used = np.flatnonzero(busy)
    busiest = np.sort(np.argsort(-np.asarray(busy), kind="stable")[: min(len(used), MOST_TRACKS)])
    several_processes = len({tracks[index].pid for index in used}) > 1
    lanes = [
        {
            "name": track.label,
            "detail": _process(capture, track) if several_processes else "",
            "ids": [track.id],
        }
        for track in (tracks[index] for index in busiest)
    ]
    notes = []
    if others := np.setdiff1d(used, busiest).tolist():
        lanes.append({"name": plural(len(others), "other track"), "detail": "", "ids": others})
        notes.append(
            f"The {len(busiest)} busiest of {len(used):,} tracks have a lane each. The rest share one."
        )
    if any((each.depth >= DEEPEST).any() for each in tiers):
        notes.append(f"Spans nested more than {DEEPEST} deep are left out.")
    return [lane | {"rows": _rows(tiers, lane["ids"], origin)} for lane in lanes], notes


def _process(capture: CaptureData, track: Track) -> str:
    if track.pid is None:
        return track.process or ""
    unfinished = any(track.pid in note.unfinished_pids for note in capture.notes)
    return " · ".join(filter(None, (f"pid {track.pid}", "did not finish" * unfinished, track.process)))


def _rows(tiers: list[_Spans], tracks: Any, origin: int) -> list[Json]:
    own = [each.where(np.isin(each.track, tracks) & (each.depth < DEEPEST)) for each in tiers]
    return [_row(each.where(each.depth == depth), origin) for each in own for depth in np.unique(each.depth)]


def _row(spans: _Spans, origin: int) -> Json:
    spans = spans.where(np.argsort(spans.start, kind="stable"))
    return {
        "start": packed((spans.start - origin) / 1000, "<f8"),
        "duration": packed(spans.duration / 1000, "<f8"),
        "name": packed(spans.name, "<u4"),
    }


def _activity(capture: CaptureData, origin: int, end: int) -> list[float]:
    """For the strip above the timeline: the longest inference, or else span, in each slice of the capture."""
    tables = (capture.inferences, capture.scopes, capture.executions, capture.kernels)
    spans = next((table for table in tables if len(table)), tables[0])
    scale = _OVERVIEW_BINS / (end - origin + 1)
    first, last = (
        ((at - origin) * scale).astype(np.int64)
        for at in (spans["start"], spans["start"] + spans["duration"])
    )
    longest = np.zeros(_OVERVIEW_BINS + 1)
    np.maximum.at(longest, first, spans["duration"])
    for index in np.flatnonzero(last > first):
        covered = longest[first[index] : last[index] + 1]
        np.maximum(covered, spans["duration"][index], out=covered)
    heights: list[float] = np.sqrt(longest[:_OVERVIEW_BINS] / (longest.max() or 1)).round(2).tolist()
    return heights


def _window(span: np.void, origin: int) -> list[float]:
    """What `visit` in timeline.js takes."""
    return [int(span["start"] - origin) / 1000, int(span["duration"]) / 1000, int(span["track"])]
