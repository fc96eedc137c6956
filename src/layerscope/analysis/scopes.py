"""Summarises the application's scopes, by name."""

import numpy as np

from layerscope.analysis.summary import ScopeSummary
from layerscope.records.capture_data import CaptureData
from layerscope.records.lookup import Column, group_rows
from layerscope.records.nesting import self_times


def summarise_scopes(capture: CaptureData) -> list[ScopeSummary]:
    """Longest first. Self time leaves out the scopes and the inferences inside."""
    scopes = capture.scopes
    if not len(scopes):
        return []
    own = _self_times(capture)
    # Each process has its own label for a name.
    numbers = {text: number for number, text in enumerate({label.text: None for label in capture.labels})}
    name_of_label = np.array([numbers[label.text] for label in capture.labels], np.int32)
    summaries = [
        _summarise(capture.labels[scopes["label"][rows[0]]].text, scopes["duration"][rows], own[rows])
        for rows in group_rows(name_of_label[scopes["label"]])
    ]
    return sorted(summaries, key=lambda scope: (-scope.total_us, scope.name))


def _self_times(capture: CaptureData) -> Column:
    tables = capture.scopes, capture.inferences
    start, duration, track = (
        np.concatenate([table[name] for table in tables]) for name in ("start", "duration", "track")
    )
    track = track.astype(np.min_scalar_type(len(capture.tracks)))
    return self_times(start, duration, track)[: len(capture.scopes)]


def _summarise(name: str, durations: Column, own: Column) -> ScopeSummary:
    median, p95 = (np.percentile(durations, [50, 95], overwrite_input=True) / 1000).tolist()
    return ScopeSummary(
        name=name,
        calls=len(durations),
        total_us=int(durations.sum()) / 1000,
        self_us=int(own.sum()) / 1000,
        median_us=median,
        p95_us=p95,
    )
