"""Summarises the application's scopes, by name."""

import numpy as np

from layerscope.analysis.summary import ScopeSummary, SlowCall
from layerscope.records.capture_data import CaptureData
from layerscope.records.lookup import Column, group_rows
from layerscope.records.nesting import self_times
from layerscope.records.tables import TABLES, start_times

_SLOWEST = 3


def summarise_scopes(capture: CaptureData) -> list[ScopeSummary]:
    """Longest first. Self time leaves out the scopes and the inferences inside."""
    scopes = capture.scopes
    if not len(scopes):
        return []
    own = _self_times(capture)
    # Each process has its own label for a name.
    numbers = {text: number for number, text in enumerate({label.text: None for label in capture.labels})}
    name_of_label = np.array([numbers[label.text] for label in capture.labels], np.int32)
    origin = _first_moment(capture)
    summaries = [
        _summarise(capture, rows, own[rows], origin) for rows in group_rows(name_of_label[scopes["label"]])
    ]
    return sorted(summaries, key=lambda scope: (-scope.total_us, scope.name))


def _self_times(capture: CaptureData) -> Column:
    tables = capture.scopes, capture.inferences
    start, duration, track = (
        np.concatenate([table[name] for table in tables]) for name in ("start", "duration", "track")
    )
    track = track.astype(np.min_scalar_type(len(capture.tracks)))
    return self_times(start, duration, track)[: len(capture.scopes)]


def _first_moment(capture: CaptureData) -> int:
    times = (start_times(getattr(capture, kind)) for kind in TABLES)
    return min(int(each.min()) for each in times if len(each))


def _longest(durations: Column) -> list[int]:
    """The positions of the longest few. Sorting millions of calls would take far more time and memory."""
    found = {}
    for _ in range(min(_SLOWEST, len(durations))):
        at = int(durations.argmax())
        found[at], durations[at] = durations[at], np.iinfo(durations.dtype).min
    durations[list(found)] = list(found.values())
    return list(found)


def _summarise(capture: CaptureData, rows: Column, own: Column, origin: int) -> ScopeSummary:
    durations = capture.scopes["duration"][rows]
    slowest = [
        SlowCall(
            start_us=(start - origin) / 1000, duration_us=length / 1000, track=capture.tracks[track].label
        )
        for start, length, track, _ in capture.scopes[rows[_longest(durations)]].tolist()
    ]
    median, p95 = (np.percentile(durations, [50, 95], overwrite_input=True) / 1000).tolist()
    return ScopeSummary(
        name=capture.labels[capture.scopes["label"][rows[0]]].text,
        calls=len(durations),
        total_us=int(durations.sum()) / 1000,
        self_us=int(own.sum()) / 1000,
        median_us=median,
        p95_us=p95,
        max_us=slowest[0].duration_us,
        slowest=slowest,
    )
